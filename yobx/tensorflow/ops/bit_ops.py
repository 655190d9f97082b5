"""Ops on the bits of numbers."""

from __future__ import annotations

from yobx.lowering import bits
from yobx.lowering.terms import Term
from yobx.tensorflow.ops.common import Op, formula, register_formulas, register_table
from yobx.tensorflow.translation.bindings import numpy_dtype


def _shift_amount(x: Term, amount: Term) -> Term:
    """Clamps a shift to less than the bit width of `x`, as TensorFlow does."""
    return amount.clip(0, 8 * x.dtype.itemsize - 1)


register_table({name: name for name in ("BitwiseAnd", "BitwiseOr", "BitwiseXor")})
register_formulas(
    {
        "Invert": lambda x: -1 - x.int64(),
        "LeftShift": lambda x, y: bits.shift_left(x, _shift_amount(x, y)),
        "PopulationCount": bits.count_ones,
        "RightShift": lambda x, y: bits.shift_right(x, _shift_amount(x, y)),
    }
)


@formula("NextAfter")
def convert_next_after(op: Op, x: Term, towards: Term) -> Term:
    return bits.next_after(x, towards, numpy_dtype(op.outputs[0].dtype))


@formula("Bitcast")
def convert_bitcast(op: Op, x: Term) -> Term:
    return bits.reinterpret(x, numpy_dtype(op.inputs[0].dtype), numpy_dtype(op.outputs[0].dtype))
