"""StableHLO's pad, reduce_window, gather and scatter."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from yobx.builder.dtypes import BFLOAT16, BOOL, FLOAT16, is_float
from yobx.builder.marks import Mark, marked
from yobx.lowering import reductions
from yobx.lowering.segments import scatter
from yobx.lowering.terms import Term, arange, call, maximum, minimum, node, product, where


def dilate(x: Term, factors: Sequence[Term | int], value: Term) -> Term:
    """Puts `factor - 1` copies of `value` between neighbours along each axis."""
    for axis, factor in enumerate(factors):
        if (factor.known if isinstance(factor, Term) else factor) != 1:
            sizes = x.sizes
            spread = node("Unsqueeze", x, [axis + 1]).pad(axis + 1, 0, factor - 1, value)
            x = spread.reshape(*sizes[:axis], sizes[axis] * factor, *sizes[axis + 1 :])
            x = x.cut(axis, 0, maximum((sizes[axis] - 1) * factor + 1, 0))
    return x


def pad_or_crop(x: Term, before: Sequence[int], after: Sequence[int], value: Term) -> Term:
    """A negative amount crops, even into the padding of the other end."""
    if any(pads := [max(amount, 0) for amount in (*before, *after)]):
        x = node("Pad", x, pads, value)
    for axis, (first, last) in enumerate(zip(before, after, strict=True)):
        x = x.cut(axis, -first if first < 0 else None, last if last < 0 else None)
    return x


def reduce_windows(
    x: Term, start: Term, reduction: str, sizes: Sequence[int], strides: Sequence[int], dilations: Sequence[int]
) -> Term:
    """Reduces each window, and `start` with it, by "add", "mul", "max", "min", "all" or "any".

    It reduces one axis at a time, so the cost grows with the sum of the window's sizes and not with their product.
    """
    dtype = x.dtype
    if reduction in ("all", "any") or dtype == BOOL:
        x, start = x.cast(BOOL).cast(np.int32), start.cast(BOOL).cast(np.int32)
        reduction = "min" if reduction in ("all", "min", "mul") else "max"
    elif dtype in (FLOAT16, BFLOAT16):
        x, start = x.float32(), start.float32()
    for axis, (size, stride, dilation) in enumerate(zip(sizes, strides, dilations, strict=True)):
        if size == 1:
            x = x.cut(axis, step=stride if stride > 1 else None)
        else:
            firsts = node("Range", 0, maximum(x.size(axis) - (size - 1) * dilation, 0), stride)
            x = _reduce(x.take(firsts[:, None] + np.arange(size) * dilation, axis), reduction, axis + 1)
    return node(reduction.capitalize(), x, start).cast(dtype)


def _reduce(x: Term, reduction: str, axis: int) -> Term:
    axes = x.constant([axis], np.int64)
    if reduction in ("max", "min"):
        return call(reductions.reduce_extreme, f"Reduce{reduction.capitalize()}", x, axes, False)
    return call(reductions.reduce_sum if reduction == "add" else reductions.reduce_prod, x, axes, False)


class SliceLayout(NamedTuple):
    """How the slices of a gather's result, or of a scatter's updates, relate to the operand and the indices."""

    #: The axis of the indices along which the coordinates of a slice's corner lie. It may be one past the last.
    coordinate_axis: int
    #: The axes of the result or of the updates that run within a slice. The others are those of the indices.
    slice_axes: Sequence[int]
    #: The axes of the operand along which a slice has size 1, and no axis.
    collapsed_axes: Sequence[int]
    #: The axis of the operand that each coordinate is for.
    indexed_axes: Sequence[int]

    def corners(self, indices: Term) -> Term:
        """Returns the indices as int64, with the coordinates last."""
        axis = self.coordinate_axis
        return indices.int64()[..., None] if axis == indices.rank else indices.int64().move(axis, -1)


def gather_slices(x: Term, indices: Term, layout: SliceLayout, sizes: Sequence[int]) -> Term:
    """Returns the slices of these `sizes`. Each corner is first clamped, so that its slice lies inside `x`."""
    corners, indexed = layout.corners(indices), list(layout.indexed_axes)
    others, batch = [axis for axis in range(x.rank) if axis not in indexed], corners.sizes[:-1]
    places = corners.zeros(*batch)
    for position, axis in enumerate(indexed):
        first = maximum(minimum(corners[..., position], x.size(axis) - sizes[axis]), 0)
        first = first[(..., *[None] * position)]
        places = (places * x.size(axis) + first if position else first)[..., None] + np.arange(sizes[axis])
    for axis in others:
        x = x if x.static_size(axis) == sizes[axis] else x.cut(axis, 0, sizes[axis])
    merged = product([x.size(axis) for axis in indexed])
    rows = x.transpose(*indexed, *others).reshape(merged, *(sizes[axis] for axis in others))
    kept = [axis for axis in (*indexed, *others) if axis not in layout.collapsed_axes]
    slices = rows.take(places).reshape(*batch, *(sizes[axis] for axis in kept))
    batch_axes = [axis for axis in range(slices.rank) if axis not in layout.slice_axes]
    destinations = [*batch_axes, *(layout.slice_axes[sorted(kept).index(axis)] for axis in kept)]
    return slices.transpose(*np.argsort(destinations).tolist())


def scatter_slices(x: Term, indices: Term, updates: Term, layout: SliceLayout, reduction: str | None) -> Term:
    """Writes `updates` into `x`, or combines them with it by `reduction`. It drops each element that falls outside."""
    corners, sizes = layout.corners(indices), updates.sizes
    kept = [axis for axis in range(x.rank) if axis not in layout.collapsed_axes]
    places, is_inside = corners.constant(0), corners.constant(True, BOOL)
    for axis in range(x.rank):
        coordinate = corners.constant(0)
        if axis in layout.indexed_axes:
            shape = (1 if i in layout.slice_axes else size for i, size in enumerate(sizes))
            coordinate = corners[..., layout.indexed_axes.index(axis)].reshape(*shape)
        if axis in kept:
            along = layout.slice_axes[kept.index(axis)]
            coordinate = coordinate + arange(sizes[along])[(..., *[None] * (updates.rank - 1 - along))]
        places = places * x.size(axis) + coordinate
        is_inside = is_inside & (coordinate >= 0) & (coordinate < x.size(axis))
    places = where(is_inside, places, x.count).expand(*sizes)  # An extra element collects what is dropped.
    with marked(x.g, Mark.SKIPS_NAN if reduction in ("max", "min") and is_float(x.dtype) else Mark.NONE):
        return scatter(x.flat().pad(0, 0, 1), places, updates, reduction)[:-1].reshape(*x.sizes)
