"""Rows that belong to numbered groups, and the coordinates of flattened tensors."""

from __future__ import annotations

from typing import Any

from yobx.builder import shape_ops
from yobx.builder.lowering.axes import strides
from yobx.builder.lowering.indexing import one_row_per_index, replace_elements, scatter_rows
from yobx.builder.lowering.terms import Term, arange, call, concat, maximum, node, where


def scatter(x: Term, places: Term, updates: Term, reduction: str | None = None, may_repeat: bool = True) -> Term:
    return call(scatter_rows, x, places, updates, reduction, may_repeat)


def scatter_along(x: Term, axis: int, indices: Term, updates: Term, reduction: str | None) -> Term:
    """ScatterElements, in which indices may repeat even without a reduction."""
    if reduction is None:
        return call(replace_elements, x, indices, updates, axis % x.rank)
    return node("ScatterElements", x, indices, updates, axis=axis % x.rank, reduction=reduction)


def reduce_segments(x: Term, ids: Term, count: Term, reduction: str | None = "add", start: Any = 0) -> Term:
    """`count` rows, which begin as `start`. Each row of `x` goes into the one of its id, if there is such."""
    rows, ids, count = call(one_row_per_index, x, ids), ids.int64().flat(), count.int64()
    start = start if isinstance(start, Term) else x.constant(start)
    places = where((ids < 0) | (ids >= count), count, ids)
    return scatter(start.expand(count + 1, *rows.sizes[1:]), places, rows, reduction)[:count]


def count_segments(ids: Term, count: Term) -> Term:
    return reduce_segments(ids.constant(1, "int64").expand(ids.shape), ids, count)


def span(ids: Term) -> Term:
    """One more than the largest id, or 0 if there is none."""
    return concat([[0], ids.int64().flat() + 1]).max()


def splits_of(lengths: Term) -> Term:
    """Where each group starts, and where the last one ends."""
    return concat([[0], lengths.int64().cumsum()])


def members(lengths: Term) -> tuple[Term, Term]:
    """For groups of these lengths, the group of each row and its place in that group."""
    lengths = lengths.int64()
    groups = call(shape_ops.repeat_interleave, arange(lengths.size(0)), lengths, 0)
    return groups, arange(groups.size(0)) - lengths.cumsum(exclusive=True).take(groups)


def ravel(coordinates: Term, shape: Term) -> Term:
    """The place in a flattened tensor for each row of coordinates."""
    return (coordinates.int64() @ call(strides, shape.int64())[:, None])[..., 0]


def unravel(places: Term, shape: Term) -> Term:
    return places.int64()[..., None] / call(strides, shape.int64()) % maximum(shape.int64(), 1)
