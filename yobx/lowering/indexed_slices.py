"""StableHLO's gather and scatter, which read or write one slice of a tensor at each of many corners."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from yobx.builder.dtypes import INT32, INT64
from yobx.lowering.terms import Term, arange, maximum, minimum, node, product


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
    #: Pairs of an axis of the operand and one of the indices that run side by side. A slice lacks these axes too.
    batching_axes: Sequence[tuple[int, int]] = ()

    @property
    def batching(self) -> dict[int, int]:
        """For each batching axis of the operand, its partner's position among the axes of a coordinate."""
        return {axis: other - (other > self.coordinate_axis) for axis, other in self.batching_axes}

    def kept_axes(self, rank: int) -> list[int]:
        """Returns the axes of the operand that a slice has, in the order of `slice_axes`."""
        return [axis for axis in range(rank) if axis not in (*self.collapsed_axes, *self.batching)]

    def batch_sizes(self, indices: Term) -> list[Term]:
        return [size for axis, size in enumerate(indices.sizes) if axis != self.coordinate_axis]

    def coordinates(self, indices: Term) -> dict[int, Term]:
        """Returns the corners' coordinates along each indexed axis, as int32 or int64."""
        if indices.dtype == np.uint64:
            indices = minimum(indices, np.uint64(2**62))
        indices, along = indices if indices.dtype == INT32 else indices.int64(), self.coordinate_axis
        if len(self.indexed_axes) == 1:
            return {self.indexed_axes[0]: indices if along == indices.rank else node("Squeeze", indices, [along])}
        return {axis: indices.take(position, along) for position, axis in enumerate(self.indexed_axes)}


def gather_slices(x: Term, indices: Term, layout: SliceLayout, sizes: Sequence[Term | int | None]) -> Term:
    """Returns the slices of these `sizes`, in which None is a whole axis. A corner is clamped so that its slice fits."""
    batch, kept, firsts = layout.batch_sizes(indices), layout.kept_axes(x.rank), {}
    coordinates = layout.coordinates(indices)
    for axis, size in enumerate(sizes):
        if axis in coordinates:
            last = x.size(axis) - (x.size(axis) if size is None else size)
            firsts[axis] = maximum(minimum(coordinates[axis], last.cast(coordinates[axis].dtype)), 0)
        elif axis not in layout.batching and size is not None and size != x.static_size(axis):
            x = x.cut(axis, 0, size)
    windows = {axis: sizes[axis] for axis in firsts if axis in kept}
    if not kept and len(firsts) == 1 and x.rank == len(batch) == len(layout.batching) + 1:
        return _along_axis(x, *firsts.popitem(), layout.batching)

    addressed = sorted([*firsts, *layout.batching])
    others = [axis for axis in range(x.rank) if axis not in addressed]
    before, after = ([axis for axis in others if (axis < min(addressed, default=0)) == side] for side in (True, False))
    extents = {
        axis: x.size(axis) if size is None else x.constant(size, INT64) if isinstance(size, int) else size
        for axis, size in windows.items()
    }
    places, _ = _places(x, layout, batch, firsts, extents)
    rows = x.transpose(*before, *addressed, *after)
    if len(addressed) != 1:
        merged = product([x.size(axis) for axis in addressed])
        rows = rows.reshape(*map(x.size, before), merged, *map(x.size, after))
    slices = rows.take(places, len(before))

    # Each axis of `slices` goes to a place in the result, or has size 1 and goes nowhere.
    targets = dict(zip(kept, layout.slice_axes, strict=True))
    batch_targets = [axis for axis in range(len(batch) + len(kept)) if axis not in layout.slice_axes]
    order = [*map(targets.get, before), *batch_targets, *map(targets.get, [*sorted(windows), *after])]
    if None in order:
        slices = node("Squeeze", slices, [axis for axis, to in enumerate(order) if to is None])
    return slices.transpose(*np.argsort([to for to in order if to is not None]).tolist())


def _along_axis(x: Term, axis: int, places: Term, batching: dict[int, int]) -> Term:
    """All other axes of `x` are batching axes, as in `take_along_axis`."""
    (free,) = set(range(x.rank)) - set(batching.values())
    return x.transpose(*np.argsort([batching.get(i, free) for i in range(x.rank)]).tolist()).pick(places, free)


def _places(
    x: Term, layout: SliceLayout, batch: Sequence[Term], firsts: dict[int, Term], windows: dict[int, Term]
) -> tuple[Term, list[int]]:
    """Returns indices into the axes of `firsts` and the batching axes, merged into one, and then those axes.

    The indices have the axes of the batch, followed by one for each of the sizes in `windows`.
    """
    addressed, rank = sorted([*firsts, *layout.batching]), len(batch) + len(windows)

    def steps(count: Term, axis: int) -> Term:
        return arange(count)[(..., *[None] * (rank - 1 - axis))]

    places = None
    for axis in addressed:
        if axis in firsts:
            along = firsts[axis][(..., *[None] * len(windows))]
            along = along.int64() if windows or len(addressed) > 1 else along
        else:
            along = steps(x.size(axis), layout.batching[axis])
        if axis in windows:
            along = along + steps(windows[axis], len(batch) + sorted(windows).index(axis))
        places = along if places is None else places * x.size(axis) + along
    places = x.constant(0, INT64) if places is None else places
    return places if layout.indexed_axes else places.expand(*batch, *[1] * len(windows)), addressed
