"""Fourier transforms."""

from __future__ import annotations

from yobx._errors import ConversionError
from yobx.builder.lowering import fourier
from yobx.builder.lowering.complex_numbers import Complex
from yobx.builder.lowering.terms import Term, node
from yobx.tensorflow.ops.common import Op
from yobx.tensorflow.ops.complex_ops import complex_formula

_SUFFIXES = ("", "2D", "3D", "ND")


def _axes(op: Op, rank: int, chosen: tuple[Term, ...]) -> list[int]:
    count = 1 + _SUFFIXES.index(op.type.partition("FFT")[2])
    if not chosen:
        return list(range(rank - count, rank))
    axes = [axis % rank for axis in chosen[0].known_ints("the axes")]
    if axes != list(range(rank - len(axes), rank)):
        raise ConversionError("it must transform the last axes, in order")
    if op.inputs[1].shape != [len(axes)]:
        raise ConversionError("it must have one length for each of its axes")
    return axes


def _parts(op: Op, pairs: Term) -> Complex:
    """By Slice, which onnxruntime runs on a last axis many times faster than Gather."""
    pairs = pairs.cast(op.outputs[0].dtype.real_dtype.name)
    return Complex(*(node("Squeeze", pairs[..., part : part + 1], [-1]) for part in (0, 1)))


@complex_formula(*(f"{kind}FFT{suffix}" for kind in ("", "I") for suffix in _SUFFIXES))
def convert_fft(op: Op, z: Complex, lengths: Term | None = None, *chosen: Term) -> Complex:
    pairs = z.pairs()
    for index, axis in enumerate(_axes(op, z.real.rank, chosen)):
        pairs = pairs if lengths is None else fourier.resized(pairs, axis, lengths.int64()[index])
        pairs = fourier.transform(pairs, axis, inverse=op.type.startswith("I"))
    return _parts(op, pairs)


@complex_formula(*(f"RFFT{suffix}" for suffix in _SUFFIXES))
def convert_real_fft(op: Op, x: Term, lengths: Term, *chosen: Term) -> Complex:
    axes, lengths = _axes(op, x.rank, chosen), lengths.int64()
    for index, axis in enumerate(axes):
        x = fourier.resized(x, axis, lengths[index])
    pairs = fourier.transform(x[..., None], axes[-1]).cut(axes[-1], 0, lengths[-1] / 2 + 1)
    for axis in axes[:-1]:
        pairs = fourier.transform(pairs, axis)
    return _parts(op, pairs)


@complex_formula(*(f"IRFFT{suffix}" for suffix in _SUFFIXES))
def convert_inverse_real_fft(op: Op, z: Complex, lengths: Term, *chosen: Term) -> Term:
    pairs, lengths = z.pairs(), lengths.int64()
    for index, axis in enumerate(_axes(op, z.real.rank, chosen)[:-1]):
        pairs = fourier.transform(fourier.resized(pairs, axis, lengths[index]), axis, inverse=True)
    return fourier.from_half_spectrum(pairs, lengths[-1])
