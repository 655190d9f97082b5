"""Resizes channels-last images as TensorFlow and TFLite do.

Positions are computed with the same float32 arithmetic as there, since its rounding decides which pixels are read.
"""

from __future__ import annotations

from typing import NamedTuple

from yobx.lowering.terms import Term, arange, minimum, node, vector


class Sampling(NamedTuple):
    """Says where in the source each new pixel lies."""

    align_corners: bool
    half_pixel_centers: bool

    def scale(self, old_size: Term, new_size: Term) -> Term:
        shift = ((new_size > 1) & (old_size > 1)).int64() if self.align_corners else 0
        return (old_size - shift).float32() / (new_size - shift).float32()

    def positions(self, old_size: Term, new_size: Term) -> Term:
        """Returns the position of each new pixel along one axis, where source pixel i lies at position i."""
        positions = self._from_edge(old_size, new_size)
        return positions - 0.5 if self.half_pixel_centers else positions

    def nearest(self, old_size: Term, new_size: Term) -> Term:
        """Returns the index of the nearest source pixel for each new pixel along one axis."""
        positions = self._from_edge(old_size, new_size)
        return minimum((positions + 0.5 if self.align_corners else positions).floor().int64(), old_size - 1)

    def _from_edge(self, old_size: Term, new_size: Term) -> Term:
        indices, scale = arange(new_size).float32(), self.scale(old_size, new_size)
        return (indices + 0.5 if self.half_pixel_centers else indices) * scale


def resize_bilinear(x: Term, size: Term, sampling: Sampling) -> Term:
    mode = "half_pixel" if sampling.half_pixel_centers else "asymmetric"
    mode = "align_corners" if sampling.align_corners else mode
    x = x.float32().transpose(0, 3, 1, 2)
    sizes = vector(x.size(0), x.size(1), size.reshape(2))
    resized = node("Resize", x, None, None, sizes, mode="linear", coordinate_transformation_mode=mode)
    return resized.transpose(0, 2, 3, 1)


def resize_nearest(x: Term, size: Term, sampling: Sampling) -> Term:
    """Gathers the pixels. ONNX's Resize rounds in another order, and so would pick other pixels."""
    for axis in (1, 2):
        x = x.take(sampling.nearest(x.size(axis), size.int64()[axis - 1]), axis)
    return x
