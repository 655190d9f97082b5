"""StableHLO's gather and scatter, which read or write one slice of a tensor at each of many corners."""

from __future__ import annotations

from collections.abc import Callable, Collection, Sequence
from typing import NamedTuple

import numpy as np

from yobx.builder.dtypes import BOOL, INT32, INT64
from yobx.lowering.iteration import loop
from yobx.lowering.segments import scatter
from yobx.lowering.terms import Term, arange, maximum, minimum, node, product, where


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
    """Returns slices of these `sizes`, in which None is a whole axis. Each corner is clamped so that its slice fits."""
    batch, kept = layout.batch_sizes(indices), layout.kept_axes(x.rank)
    firsts = layout.coordinates(indices)
    windows: dict[int, Term] = {}
    for axis, size in enumerate(sizes):
        if axis in firsts:
            extent = x.size(axis) if size is None else x.constant(size, INT64) if isinstance(size, int) else size
            firsts[axis] = maximum(minimum(firsts[axis], (x.size(axis) - extent).cast(firsts[axis].dtype)), 0)
            windows |= {axis: extent} if axis in kept else {}
        elif axis not in layout.batching and size is not None and size != x.static_size(axis):
            x = x.cut(axis, 0, size)
    if not kept and len(firsts) == 1 and x.rank == len(batch) == len(layout.batching) + 1:
        return _along_axis(x, firsts[layout.indexed_axes[0]], layout.batching)

    coordinates = _element_coordinates(x, layout, len(batch), firsts, windows)
    places = _merged(x, coordinates) if firsts else _merged(x, coordinates).expand(*batch)
    before = range(min(coordinates, default=0))
    after = [axis for axis in range(len(before), x.rank) if axis not in coordinates]
    rows = x.transpose(*before, *coordinates, *after)
    if len(coordinates) != 1:
        rows = rows.reshape(*map(x.size, before), product([*map(x.size, coordinates)]), *map(x.size, after))
    slices = rows.take(places, len(before))

    # Each axis of `slices` has a place in the result, unless it is collapsed.
    targets = dict(zip(kept, layout.slice_axes, strict=True))
    batch_targets = [axis for axis in range(len(batch) + len(kept)) if axis not in layout.slice_axes]
    order = [*map(targets.get, before), *batch_targets, *map(targets.get, [*windows, *after])]
    if None in order:
        slices = node("Squeeze", slices, [axis for axis, to in enumerate(order) if to is None])
    return slices.transpose(*np.argsort([to for to in order if to is not None]).tolist())


def _along_axis(x: Term, places: Term, batching: dict[int, int]) -> Term:
    """Gathers where all axes of `x` but one are batching axes, as `take_along_axis` does."""
    (free,) = set(range(x.rank)) - set(batching.values())
    return x.transpose(*np.argsort([batching.get(axis, free) for axis in range(x.rank)]).tolist()).pick(places, free)


def _element_coordinates(
    x: Term, layout: SliceLayout, batch_rank: int, firsts: dict[int, Term], windows: dict[int, Term]
) -> dict[int, Term]:
    """Returns the coordinates of the slices' elements along the batching axes and those in `firsts`, in their order.

    They broadcast to the axes of the batch, followed by one axis for each of the sizes in `windows`.
    """

    def steps(count: Term, position: int) -> Term:
        return arange(count).with_trailing_axes(batch_rank + len(windows) - 1 - position)

    found = {axis: steps(x.size(axis), position) for axis, position in layout.batching.items()}
    found |= {axis: first.with_trailing_axes(len(windows)) for axis, first in firsts.items()}
    for position, (axis, size) in enumerate(windows.items(), batch_rank):
        found[axis] = found[axis].int64() + steps(size, position)
    return dict(sorted(found.items()))


def _merged(x: Term, coordinates: dict[int, Term]) -> Term:
    """Returns the indices along the one axis that these axes of `x` merge into."""
    places = x.constant(0, INT64)
    for position, (axis, along) in enumerate(coordinates.items()):
        places = places.int64() * x.size(axis) + along.int64() if position else along
    return places


class Scattering:
    """Turns a scatter into one along the first axis of a table. A row has the axes that each slice covers whole."""

    def __init__(
        self,
        x: Term,
        indices: Term,
        updates: Term,
        layout: SliceLayout,
        whole: Collection[int] = (),
        crops: bool = False,
    ) -> None:
        """The slices are known to cover the `whole` axes of `x`.

        A slice that does not fit is dropped, as in XLA. With `crops`, only its elements that fall outside are.
        """
        along = dict(zip(layout.kept_axes(x.rank), layout.slice_axes, strict=True))
        batch, corners = layout.batch_sizes(indices), layout.coordinates(indices)
        rest = [axis for axis in along if axis in whole and axis not in corners]
        addressed = [axis for axis in range(x.rank) if axis not in (*rest, *layout.batching)]
        firsts = {axis: corners.get(axis, x.constant(0, INT64)).int64() for axis in addressed}
        windows = {axis: updates.size(along[axis]) for axis in addressed if axis in along}
        coordinates = _element_coordinates(x, layout, len(batch), firsts, windows)
        is_inside = x.constant(True, BOOL)
        for position, axis in enumerate(corners):
            first = coordinates[axis] if crops else firsts[axis].with_trailing_axes(len(windows))
            fits = (first >= 0) & (first <= x.size(axis) - (1 if crops else windows.get(axis, 1)))
            is_inside = is_inside & fits if position else fits

        self._row_count = product([*map(x.size, coordinates)] or [x.constant(1, INT64)])
        self._may_drop = is_inside.known is None or not is_inside.known.all()
        places = _merged(x, coordinates)
        places = where(is_inside, places, self._row_count) if self._may_drop else places
        #: The row that each update is for. One that is dropped is for the row after the last.
        self._places = places.expand(*batch, *windows.values()).flat()
        self._operand_axes, self._merged_rank = [*coordinates, *rest], len(coordinates)
        batch_axes = [axis for axis in range(updates.rank) if axis not in layout.slice_axes]
        self._update_axes = [*batch_axes, *(along[axis] for axis in (*windows, *rest))]
        self._update_rank = updates.rank - len(rest)

    def by_reduction(self, x: Term, updates: Term, reduction: str | None, may_repeat: bool = True) -> Term:
        """Combines by one of ScatterElements' reductions. Without one, the last update of an element wins."""
        rows = self._rows(x).pad(0, 0, 1) if self._may_drop else self._rows(x)
        rows = scatter(rows, self._places, self._update_rows(updates), reduction, may_repeat)
        return self._restored(rows[:-1] if self._may_drop else rows, x)

    def by_function(
        self,
        operands: Sequence[Term],
        updates: Sequence[Term],
        combine: Callable[[list[Term]], list[Term]],
        may_repeat: bool = True,
    ) -> list[Term]:
        """`combine` gets old rows of each operand, and then their updates. Each round applies a row's next update."""
        updates = [self._update_rows(x) for x in updates]

        def apply(chosen: Term, tables: Sequence[Term]) -> list[Term]:
            places = self._places.take(chosen)
            combined = combine([*(x.take(places) for x in tables), *(x.take(chosen) for x in updates)])
            return [scatter(x, places, y, may_repeat=False) for x, y in zip(tables, combined, strict=True)]

        def step(i: Term, waiting: Term, *tables: Term) -> list[Term]:
            places = self._places.take(waiting)
            earliest = scatter(self._places.count.expand(self._row_count), places, waiting, "min")
            is_next = earliest.take(places).equals(waiting)
            return [waiting.take((~is_next).nonzero()), *apply(waiting.take(is_next.nonzero()), tables)]

        inside, tables = (self._places < self._row_count).nonzero(), [self._rows(x) for x in operands]
        if may_repeat:
            _, *tables = loop(None, [inside, *tables], step, as_long_as=lambda left, *_: left.count > 0, resizes=True)
        else:
            tables = apply(inside, tables)
        return [self._restored(rows, x) for rows, x in zip(tables, operands, strict=True)]

    def _rows(self, x: Term) -> Term:
        return _as_table(x, self._operand_axes, self._merged_rank)

    def _update_rows(self, updates: Term) -> Term:
        return _as_table(updates, self._update_axes, self._update_rank)

    def _restored(self, rows: Term, x: Term) -> Term:
        order = _with_later_axes(self._operand_axes, x)
        return rows.reshape(*map(x.size, order)).transpose(*np.argsort(order).tolist())


def _with_later_axes(order: Sequence[int], x: Term) -> list[int]:
    """Appends to `order` the axes of `x` that the layout does not know of, such as the pair of a complex number."""
    return [*order, *range(len(order), x.rank)]


def _as_table(x: Term, order: Sequence[int], merged_rank: int) -> Term:
    x = x.transpose(*_with_later_axes(order, x))
    return x if merged_rank == 1 else x.reshape(product(x.sizes[:merged_rank]), *x.sizes[merged_rank:])
