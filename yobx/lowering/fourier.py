"""Fourier transforms along one axis. A complex tensor has a last axis of size 2, for its real and imaginary parts."""

from __future__ import annotations

import math
from collections.abc import Sequence

from yobx.builder.dtypes import FLOAT64
from yobx.builder.marks import Mark, marked
from yobx.lowering.complex_numbers import Complex
from yobx.lowering.terms import Term, arange, maximum, minimum, node, where


def resized(x: Term, axis: int, length: Term) -> Term:
    """Returns `x` with `axis` cut to `length`, or padded to it with zeros at the end."""
    return x.cut(axis, 0, length).pad(axis, 0, maximum(length - x.size(axis), 0))


def transform(pairs: Term, axis: int, inverse: bool = False) -> Term:
    """Returns the DFT along `axis`, which must not be negative. A last axis of size 1 means that the input is real.

    The result is float64 for float64, and float32 for any narrower float.
    """
    moved = (pairs if pairs.dtype == FLOAT64 else pairs.float32()).move(axis, -2)
    *batch, length, parts = moved.sizes
    rows = moved.reshape(moved.shape[:-2].prod(), length, parts)
    with marked(rows.g, Mark.MAY_BE_EMPTY):
        result = node("DFT", rows, None, 1, inverse=inverse)
    return result.reshape(*batch, length, 2).move(-2, axis)


def transform_real(x: Term, axes: Sequence[int], lengths: Term) -> Term:
    """Returns the DFT of real signals along `axes`, resized to `lengths`. The last keeps half a spectrum (rfft)."""
    for index, axis in enumerate(axes):
        x = resized(x, axis, lengths[index])
    pairs = transform(x[..., None], axes[-1]).cut(axes[-1], 0, lengths[-1] / 2 + 1)
    for axis in axes[:-1]:
        pairs = transform(pairs, axis)
    return pairs


def from_half_spectrum(pairs: Term, length: Term) -> Term:
    """Returns real signals of `length` samples, given the first half of each spectrum along axis -2 (irfft)."""
    places = arange(length)
    # The second half of a real signal's spectrum is the complex conjugate of the first half, reversed.
    mirrored = resized(pairs, -2, length / 2 + 1).take(minimum(places, length - places), -2)
    signs = where((places * 2 > length)[:, None] & [False, True], pairs.constant(-1), 1)
    return transform(mirrored * signs, pairs.rank - 2, inverse=True)[..., 0]


def transform_by_matrix(rows: Term, inverse: bool) -> Term:
    """Computes the DFT of a (rows, length, 1 or 2) tensor as a matrix product, which takes quadratic time."""
    length = rows.size(1)
    places = arange(length)
    angles = (places * places[:, None] % length).cast(rows.dtype) * (2 * math.pi) / length.cast(rows.dtype)
    waves = Complex(angles.cos(), angles.sin())
    waves = waves.map(lambda part: part / length.cast(rows.dtype)) if inverse else waves.conjugate()
    return Complex.from_pairs(rows.pad(2, 0, 2 - rows.size(2))).times(waves, lambda a, b: a @ b).pairs()
