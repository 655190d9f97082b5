"""Resizing along one axis, with each new pixel a weighted sum of a few source pixels."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from yobx.lowering.polynomials import polynomial
from yobx.lowering.segments import reduce_segments
from yobx.lowering.terms import Term, arange, maximum, minimum, where


class Taps(NamedTuple):
    """The indices and the weights of the source pixels that make up each new pixel. Both are (new size, taps)."""

    places: Term
    weights: Term

    def apply(self, x: Term, axis: int) -> Term:
        """Resizes `x` along `axis`, which must not be negative."""
        weights = self._weights_for(x, axis)
        return (x.take(self.places, axis) * weights).sum(axis + 1)

    def apply_transposed(self, x: Term, axis: int, size: Term) -> Term:
        """Returns the gradient of `apply`, for a source axis of length `size`."""
        rows = x.move(axis, 0)
        return reduce_segments(rows[:, None] * self._weights_for(x, 0), self.places, size).move(0, axis)

    def _weights_for(self, x: Term, axis: int) -> Term:
        """Returns the weights in the dtype of `x`, shaped to broadcast over its axes after `axis`."""
        return self.weights.cast(x.dtype).with_trailing_axes(x.rank - axis - 1)


def _lanczos(radius: int) -> Callable[[Term], Term]:
    def kernel(x: Term) -> Term:
        wave = radius * (x * math.pi).sin() * (x * math.pi / radius).sin() / (math.pi**2 * x * x)
        return where(x > radius, 0, x <= 1e-3, 1, wave)

    return kernel


def _piecewise_kernel(near: list[float], far: list[float]) -> Callable[[Term], Term]:
    """Returns a kernel that is the polynomial `near` below 1, the polynomial `far` below 2, and zero beyond."""
    return lambda x: where(x >= 2, 0, x >= 1, polynomial(x, far), polynomial(x, near))


def keys_cubic(a: float) -> Callable[[Term], Term]:
    """Returns Keys's cubic convolution kernel, which maps a distance to a weight."""
    return _piecewise_kernel([1, 0, -(a + 3), a + 2], [-4 * a, 8 * a, -5 * a, a])


#: Each filter's radius, and its kernel, which maps a distance to a weight.
FILTERS: dict[str, tuple[float, Callable[[Term], Term]]] = {
    **{f"lanczos{radius}": (radius, _lanczos(radius)) for radius in (1, 3, 5)},
    "box": (1, lambda x: where(x < 0.5, 1, x.equals(0.5), 0.5, x.constant(0))),
    "gaussian": (1.5, lambda x: where(x >= 1.5, 0, (-2 * x * x).exp())),
    "keyscubic": (2, keys_cubic(-0.5)),
    "mitchellcubic": (2, _piecewise_kernel([8 / 9, 0, -2, 7 / 6], [16 / 9, -10 / 3, 2, -7 / 18])),
    "triangle": (1, lambda x: maximum(1 - x, 0)),
}


def filtered(centres: Term, size: Term, name: str, widening: Term) -> Taps:
    """Returns the taps of the filter `FILTERS[name]` around each of `centres`, stretched by the factor `widening`.

    Source pixel i spans the coordinates i to i + 1. A centre outside the image gives a pixel of zero.
    """
    radius, kernel = FILTERS[name]
    reach = widening * radius
    centres = centres[:, None]
    first = (centres - reach - 0.5).ceil().int64().clip(0, size - 1)
    last = (centres + reach - 0.5).floor().int64().clip(0, size - 1)
    places = first + arange(minimum(reach.ceil().int64() * 2 + 1, size))
    weights = where(places > last, 0, kernel(abs((places.float32() + 0.5 - centres) * (1 / widening))))
    total = weights.sum(1, keepdims=True)
    is_blank = (centres < 0) | (centres > size.float32()) | (abs(total) < 1000 * float(np.finfo(np.float32).tiny))
    return Taps(minimum(places, last), where(is_blank, 0, weights / total))


def by_area(count: Term, size: Term, scale: Term) -> Taps:
    """Returns taps for `count` new pixels, each of which is the mean of the `scale` source pixels that it covers."""
    start, end = ((arange(count) + side).float32()[:, None] * scale for side in (0, 1))
    lows = start.floor() + arange(scale.ceil().int64() + 1).float32()
    weights = maximum(minimum(lows + 1, end) - maximum(lows, start), 0) / scale
    return Taps(minimum(lows, end.ceil() - 1).int64().clip(0, size - 1), weights)


def linear(positions: Term, size: Term) -> Taps:
    """Returns taps that interpolate linearly at `positions`, where source pixel i lies at position i."""
    low = positions.floor()[:, None]
    places = where(positions.constant([True, False], bool), low, positions.ceil()[:, None])
    return Taps(places.int64().clip(0, size - 1), (positions[:, None] - low) * [-1.0, 1.0] + [1.0, 0.0])
