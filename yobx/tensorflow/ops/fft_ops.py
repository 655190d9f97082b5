"""Fourier transforms."""

from __future__ import annotations

from yobx._errors import ConversionError
from yobx.lowering import fourier
from yobx.lowering.complex_numbers import Complex
from yobx.lowering.terms import Term
from yobx.tensorflow.ops.common import Op
from yobx.tensorflow.ops.complex_ops import complex_formula

_SUFFIXES = ("", "2D", "3D", "ND")


def _transformed_axes(op: Op, rank: int, given_axes: tuple[Term, ...]) -> list[int]:
    """Returns the axes that the op transforms. `given_axes` holds the `axes` input of an ND op, and is else empty."""
    count = 1 + _SUFFIXES.index(op.type.partition("FFT")[2])
    if not given_axes:
        return list(range(rank - count, rank))
    axes = [axis % rank for axis in given_axes[0].known_ints("the axes")]
    if axes != list(range(rank - len(axes), rank)):
        raise ConversionError("it must transform the last axes, in order")
    if op.inputs[1].shape != [len(axes)]:
        raise ConversionError("it must have one length for each of its axes")
    return axes


def _as_complex(op: Op, pairs: Term) -> Complex:
    return Complex.from_slices(pairs.cast(op.outputs[0].dtype.real_dtype.name))


@complex_formula(*(f"{kind}FFT{suffix}" for kind in ("", "I") for suffix in _SUFFIXES))
def convert_fft(op: Op, z: Complex, lengths: Term | None = None, *given_axes: Term) -> Complex:
    pairs = z.pairs()
    for index, axis in enumerate(_transformed_axes(op, z.real.rank, given_axes)):
        pairs = pairs if lengths is None else fourier.resized(pairs, axis, lengths.int64()[index])
        pairs = fourier.transform(pairs, axis, inverse=op.type.startswith("I"))
    return _as_complex(op, pairs)


@complex_formula(*(f"RFFT{suffix}" for suffix in _SUFFIXES))
def convert_real_fft(op: Op, x: Term, lengths: Term, *given_axes: Term) -> Complex:
    return _as_complex(op, fourier.transform_real(x, _transformed_axes(op, x.rank, given_axes), lengths.int64()))


@complex_formula(*(f"IRFFT{suffix}" for suffix in _SUFFIXES))
def convert_inverse_real_fft(op: Op, z: Complex, lengths: Term, *given_axes: Term) -> Term:
    pairs, lengths = z.pairs(), lengths.int64()
    for index, axis in enumerate(_transformed_axes(op, z.real.rank, given_axes)[:-1]):
        pairs = fourier.transform(fourier.resized(pairs, axis, lengths[index]), axis, inverse=True)
    return fourier.from_half_spectrum(pairs, lengths[-1])
