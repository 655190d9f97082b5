"""Fourier transforms along one axis of complex values, which have a last axis of 2.

All run in float64: in float32, onnxruntime's DFT loses three digits where a length is no power of two.
"""

from __future__ import annotations

import math

from yobx.builder.lowering.complex_numbers import Complex
from yobx.builder.lowering.terms import Term, arange, maximum, minimum, node, where


def resized(x: Term, axis: int, length: Term) -> Term:
    """Cut, or padded with zeros."""
    return x.cut(axis, 0, length).pad(axis, 0, maximum(length - x.size(axis), 0))


def transform(pairs: Term, axis: int, inverse: bool = False) -> Term:
    """`axis` counts from the front. A last axis of 1 holds real values."""
    moved = pairs.float64().move(axis, -2)
    *batch, length, parts = moved.sizes
    count = moved.shape[:-2].prod()
    # The kernel divides by the number of rows and by their length.
    rows = moved.reshape(count, length, parts).pad(0, 0, maximum(1 - count, 0)).pad(1, 0, maximum(1 - length, 0))
    result = node("DFT", rows, None, 1, inverse=inverse)
    return result[:count, :length].reshape(*batch, length, 2).move(-2, axis)


def from_half_spectrum(pairs: Term, length: Term) -> Term:
    """The real signals of this length, from the first halves of their transforms along the last axis but one."""
    places = arange(length)
    mirrored = resized(pairs, -2, length / 2 + 1).take(minimum(places, length - places), -2)
    signs = where((places * 2 > length)[:, None] & [False, True], pairs.constant(-1), 1)
    return transform(mirrored * signs, pairs.rank - 2, inverse=True)[..., 0]


def transform_by_matrix(rows: Term, inverse: bool) -> Term:
    """What DFT gives for (rows, length, 1 or 2), in quadratic time."""
    length = rows.size(1)
    places = arange(length)
    angles = (places * places[:, None] % length).cast(rows.dtype) * (2 * math.pi) / length.cast(rows.dtype)
    waves = Complex(angles.cos(), angles.sin())
    waves = waves.map(lambda part: part / length.cast(rows.dtype)) if inverse else waves.conjugate()
    return Complex.from_pairs(rows.pad(2, 0, 2 - rows.size(2))).times(waves, lambda a, b: a @ b).pairs()
