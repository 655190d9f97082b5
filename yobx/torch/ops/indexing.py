"""Gathers and scatters."""

from __future__ import annotations

import math
from typing import Any, NamedTuple

import numpy as np

from yobx.builder.dtypes import BOOL, highest, is_float, lowest
from yobx.builder.lowering import arithmetic
from yobx.builder.lowering.indexing import without_overwritten
from yobx.builder.lowering.segments import scatter, scatter_along
from yobx.builder.lowering.terms import Term, call, maximum, node, product, where
from yobx.torch.ops.common import Number, along, aten, formula, numeric, ranked, scaled, unsqueezed
from yobx.torch.scope import Site

_REDUCTIONS = {
    "sum": "add",
    "add": "add",
    "mean": "add",
    "prod": "mul",
    "multiply": "mul",
    "amax": "max",
    "amin": "min",
}

aten("embedding")(lambda at, weight, indices, padding_index: weight.take(indices))
aten("take")(lambda at, x, indices: x.flat().take(indices))
aten("index_select")(lambda at, x, dim, indices: x.take(indices.flat(), dim) if x.rank else x)


@aten("gather")
def gather(at: Site, x: Term, dim: int, indices: Term) -> Term:
    if ranked(indices).rank != ranked(x).rank:  # PyTorch checks nothing where there is no index.
        return x.zeros(indices.shape)
    return ranked(x).pick(ranked(indices), dim).reshape(*indices.sizes)


@aten("take_along_dim")
def take_along_dim(at: Site, x: Term, indices: Term, dim: int | None) -> Term:
    if dim is None:
        return x.flat().take(indices.flat())
    x, indices = ranked(x), ranked(indices)

    def others(y: Term) -> list[Any]:
        return [1 if axis == dim % y.rank else size for axis, size in enumerate(y.sizes)]

    return x.expand(*others(indices)).pick((indices % maximum(x.size(dim), 1)).expand(*others(x)), dim)


def coordinates(x: Term) -> Term:
    """(rank, count): those of each element that is not zero."""
    return node("NonZero", x.cast(BOOL)) if x.rank else node("NonZero", x[None].cast(BOOL))[:0]


aten("nonzero argwhere")(lambda at, x: coordinates(x).T)
aten("nonzero_numpy where")(lambda at, x: [coordinates(ranked(x))[axis] for axis in range(ranked(x).rank)])


@aten("nonzero_static")
def nonzero_static(at: Site, x: Term, size: Number, fill: int) -> Term:
    rows = coordinates(x).T[:size]
    return rows.pad(0, 0, size - rows.size(0), fill)


@aten("masked_select")
def masked_select(at: Site, x: Term, mask: Term) -> Term:
    return x.expand(mask.shape).flat().take(mask.expand(x.shape).flat().nonzero())


@aten("masked_scatter")
def masked_scatter(at: Site, x: Term, mask: Term, source: Term) -> Term:
    x = x.expand(mask.shape)
    places = mask.expand(x.shape).flat().nonzero()
    return scatter(x.flat(), places, source.flat()[: places.size(0)], may_repeat=False).reshape(*x.sizes)


class _Indexed(NamedTuple):
    """A tensor whose indexed axes were moved to the front and merged, with the indices into that one axis."""

    moved: Term
    perm: list[int]
    rows: Term
    places: Term
    #: Where the axes of `places` stand in the result.
    position: int


def _index_arrays(x: Term, indices: list[Term | None]) -> tuple[Term, dict[int, Term]]:
    """A mask counts as one array for each of its axes, and a scalar mask first adds an axis."""
    arrays: dict[int, Term] = {}
    axis = 0
    for index in indices:
        if index is not None and index.dtype in (BOOL, np.uint8):
            x = x if index.rank else unsqueezed(x, [axis])
            found = coordinates(ranked(index))
            arrays |= {axis + i: found[i] for i in range(ranked(index).rank)}
            axis += ranked(index).rank - 1
        elif index is not None:
            arrays[axis] = index.int64()
        axis += 1
    return x, arrays


def _indexed(x: Term, arrays: dict[int, Term]) -> _Indexed:
    axes, count = list(arrays), len(arrays)
    perm = [*axes, *(axis for axis in range(x.rank) if axis not in arrays)]
    places = arrays[axes[0]]  # It may stay negative: it then counts from the end of the merged axis too.
    for axis in axes[1:]:
        places = places * x.size(axis) + arrays[axis] % maximum(x.size(axis), 1)
    moved = x.transpose(*perm)
    rows = moved.reshape(product(moved.sizes[:count]), *moved.sizes[count:])
    return _Indexed(moved, perm, rows, places, axes[0] if axes[-1] - axes[0] == count - 1 else 0)


@aten("index.Tensor _unsafe_index.Tensor")
def index(at: Site, x: Term, indices: list[Term | None]) -> Term:
    x, arrays = _index_arrays(x, indices)
    if len(arrays) == 1:
        ((axis, places),) = arrays.items()
        return x.take(places, axis)
    found = _indexed(x, arrays)
    y, width = found.rows.take(found.places), found.places.rank
    return y.transpose(*range(width, width + found.position), *range(width), *range(width + found.position, y.rank))


@aten("index_put _unsafe_index_put _index_put_impl")
def index_put(
    at: Site, x: Term, indices: list[Term | None], values: Term, accumulate: bool, unsafe: bool = False
) -> Term:
    values, given = at.term(values), [(axis, index) for axis, index in enumerate(indices) if index is not None]
    if len(given) == 1 and given[0][1].dtype == BOOL and not values.rank and not accumulate:
        axis, mask = given[0]
        return where(mask[(..., *[None] * (x.rank - axis - mask.rank))], values, x)
    found = _indexed(*_index_arrays(x, indices))
    rest, first, width = found.rows.sizes[1:], found.position, found.places.rank
    sizes = [*rest[:first], *found.places.sizes, *rest[first:]]
    values = values.expand(*sizes).reshape(*sizes)
    values = values.transpose(*range(first, first + width), *range(first), *range(first + width, len(sizes)))
    written = _combined(found.rows, found.places, values, "add" if accumulate else None).reshape(*found.moved.sizes)
    return written.transpose(*map(found.perm.index, range(len(found.perm)))).reshape(*x.sizes)


def _combined(x: Term, places: Term, values: Term, reduction: str | None) -> Term:
    is_logical = reduction == "add" and x.dtype == BOOL
    return (
        scatter(x.int64(), places, values.int64(), reduction) if is_logical else scatter(x, places, values, reduction)
    )


@aten("put")
def put(at: Site, x: Term, indices: Term, source: Term, accumulate: bool) -> Term:
    return _combined(x.flat(), indices, source, "add" if accumulate else None).reshape(*x.sizes)


@formula("scatter.src,value,reduce,value_reduce scatter_reduce.two")
def scatter_elements(
    at: Site, x: Term, dim: int, indices: Term, source: Any, how: str | None = None, with_own: bool = True
) -> Term:
    if ranked(indices).rank != ranked(x).rank:  # PyTorch checks nothing where there is no index.
        return x
    own, indices, values = ranked(x.int64() if x.dtype == BOOL else x), ranked(indices), at.term(source)
    if values.rank and indices.rank == values.rank:
        values = node("Slice", values, [0] * values.rank, indices.shape)
    values = values.cast(own.dtype).expand(indices.shape)
    reduction = how and _REDUCTIONS[how]
    if not with_own:
        neutral = {"add": 0, "mul": 1, "max": lowest(own.dtype), "min": highest(own.dtype)}[str(reduction)]
        own = scatter_along(own, dim, indices, own.constant(neutral).expand(indices.shape), None)
    y = scatter_along(own, dim, indices, values, reduction)
    if how == "mean":
        counts = scatter_along(
            own.constant(with_own).expand(own.shape), dim, indices, own.constant(1).expand(indices.shape), "add"
        )
        y = y / maximum(counts, 1) if is_float(y.dtype) else call(arithmetic.floor_div, y, maximum(counts, 1))
    if reduction in ("max", "min") and is_float(y.dtype):  # The kernel skips NaN.
        y = where(scatter_along(own.is_nan().int64(), dim, indices, values.is_nan().int64(), "add") > 0, math.nan, y)
    return y.reshape(*x.sizes)


formula("scatter_add")(lambda at, x, dim, indices, source: scatter_elements(at, x, dim, indices, source, "add"))


@formula("index_copy")
def index_copy(at: Site, x: Term, dim: int, indices: Term, source: Term) -> Term:
    own, axis = ranked(x), dim % ranked(x).rank
    kept = without_overwritten(at.g, own.name, indices.int64().flat().name, ranked(source).name, axis)
    places, values = (Term(at.g, name, own.depth) for name in kept)
    places = along(places, axis, own.rank).expand(values.shape)
    return node("ScatterElements", own, places, values, axis=axis).reshape(*x.sizes)


@formula("index_reduce")
def index_reduce(at: Site, x: Term, dim: int, indices: Term, source: Term, how: str, with_own: bool = True) -> Term:
    source = ranked(source)
    return scatter_elements(
        at, x, dim, along(indices.flat(), dim, source.rank).expand(source.shape), source, how, with_own
    )


@formula("index_add")
def index_add(at: Site, x: Term, dim: int, indices: Term, source: Term, alpha: Number) -> Term:
    return index_reduce(at, x, dim, indices, scaled(at, numeric(source), alpha), "add")


@aten("index_fill.int_Scalar,int_Tensor")
def index_fill(at: Site, x: Term, dim: int, indices: Term, value: Any) -> Term:
    own = ranked(x)
    is_filled = scatter(at.term(False, BOOL).expand(own.size(dim)), indices, at.term(True, BOOL))
    return where(along(is_filled, dim, own.rank), at.term(value), own).reshape(*x.sizes)
