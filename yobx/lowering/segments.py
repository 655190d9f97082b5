"""Scatters, reductions over segments, and conversions between coordinates and flat indices.

A segment is the group of rows that share an id.
"""

from __future__ import annotations

from typing import Any

from yobx.builder import shape_ops
from yobx.builder.axes import strides
from yobx.lowering.gather_scatter import one_row_per_index, replace_elements, scatter_rows
from yobx.lowering.terms import Term, arange, call, concat, maximum, node, where


def scatter(x: Term, places: Term, updates: Term, reduction: str | None = None, may_repeat: bool = True) -> Term:
    """Returns `x` with its rows at the indices `places` replaced by `updates`, or combined with them by `reduction`.

    Without a reduction, the last update of a row wins. `may_repeat=False` promises that no index occurs twice.
    """
    return call(scatter_rows, x, places, updates, reduction, may_repeat)


def scatter_along(x: Term, axis: int, indices: Term, updates: Term, reduction: str | None) -> Term:
    """Works as ScatterElements does, except that indices may repeat even without a reduction."""
    if reduction is None:
        return call(replace_elements, x, indices, updates, axis % x.rank)
    return node("ScatterElements", x, indices, updates, axis=axis % x.rank, reduction=reduction)


def reduce_segments(x: Term, ids: Term, count: Term, reduction: str | None = "add", start: Any = 0) -> Term:
    """Reduces the rows of `x` that share an id, and returns one row for each id below `count`.

    Each result starts from `start`. Rows whose id is negative or at least `count` are dropped.
    """
    rows = call(one_row_per_index, x, ids)
    ids, count = ids.int64().flat(), count.int64()
    start = start if isinstance(start, Term) else x.constant(start)
    places = where((ids < 0) | (ids >= count), count, ids)  # An extra row collects the rows that are dropped.
    return scatter(start.expand(count + 1, *rows.sizes[1:]), places, rows, reduction)[:count]


def count_segments(ids: Term, count: Term) -> Term:
    """Returns how often each id below `count` occurs."""
    return reduce_segments(ids.constant(1, "int64").expand(ids.shape), ids, count)


def segment_count(ids: Term) -> Term:
    """Returns the largest id plus one, or 0 if there are no ids."""
    return concat([[0], ids.int64().flat() + 1]).max()


def splits_of(lengths: Term) -> Term:
    """Returns the offset at which each segment starts, followed by the offset at which the last one ends."""
    return concat([[0], lengths.int64().cumsum()])


def segment_ids_and_positions(lengths: Term) -> tuple[Term, Term]:
    """Returns, for consecutive segments of these lengths, each row's segment and the row's index within it."""
    lengths = lengths.int64()
    groups = call(shape_ops.repeat_interleave, arange(lengths.size(0)), lengths, 0)
    return groups, arange(groups.size(0)) - lengths.cumsum(exclusive=True).take(groups)


def ravel(coordinates: Term, shape: Term) -> Term:
    """Returns the index in a flattened tensor of `shape` for each row of `coordinates`."""
    return (coordinates.int64() @ call(strides, shape.int64())[:, None])[..., 0]


def unravel(places: Term, shape: Term) -> Term:
    """Returns a row of coordinates for each index in a flattened tensor of `shape`."""
    return places.int64()[..., None] / call(strides, shape.int64()) % maximum(shape.int64(), 1)


def to_dense(indices: Term, shape: Term, values: Term, default: Term) -> Term:
    """Returns a tensor with `values` at `indices`, which are rows of coordinates unless the tensor is a vector."""
    places = ravel(indices, shape) if indices.rank == 2 else indices.flat()
    return scatter(default.expand(shape.prod()), places, values).reshape(shape)
