"""The ops that make or take complex tensors, which have a last axis of 2."""

from __future__ import annotations

from yobx.lowering import fourier
from yobx.lowering.complex_numbers import Complex
from yobx.lowering.terms import Term
from yobx.tflite.graph import Op
from yobx.tflite.ops.common import formula, on_levels, register_formulas

register_formulas(
    {
        "COMPLEX_ABS": lambda pairs: Complex.from_slices(pairs).magnitude(),
        "IMAG": lambda pairs: Complex.from_slices(pairs).imag,
        "REAL": lambda pairs: Complex.from_slices(pairs).real,
    },
    on_levels,
)


@formula("RFFT2D")
def convert_real_fft(op: Op, x: Term, lengths: Term) -> Term:
    return fourier.transform_real(x, [x.rank - 2, x.rank - 1], lengths.int64())
