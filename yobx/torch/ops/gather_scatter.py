"""Converters for gathers, scatters and advanced indexing."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from yobx.builder.dtypes import BOOL, highest, is_float, lowest
from yobx.builder.marks import Mark, marked
from yobx.lowering import arithmetic
from yobx.lowering.gather_scatter import without_overwritten
from yobx.lowering.segments import scatter, scatter_along
from yobx.lowering.terms import Term, call, maximum, node, product, where
from yobx.torch.ops.common import Number, along, at_least_1d, aten, formula, numeric, scaled, unsqueezed
from yobx.torch.translation.scope import OpContext

#: ScatterElements' reduction for each of PyTorch's. A mean is a sum that is divided afterwards.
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
def gather(at: OpContext, x: Term, dim: int, indices: Term) -> Term:
    if at_least_1d(indices).rank != at_least_1d(x).rank:  # PyTorch allows this only if `indices` is empty.
        return x.zeros(indices.shape)
    return at_least_1d(x).pick(at_least_1d(indices), dim).reshape(*indices.sizes)


@aten("take_along_dim")
def take_along_dim(at: OpContext, x: Term, indices: Term, dim: int | None) -> Term:
    if dim is None:
        return x.flat().take(indices.flat())
    x, indices = at_least_1d(x), at_least_1d(indices)

    def sizes_beside_dim(y: Term) -> list[Any]:
        return [1 if axis == dim % y.rank else size for axis, size in enumerate(y.sizes)]

    return x.expand(*sizes_beside_dim(indices)).pick(
        (indices % maximum(x.size(dim), 1)).expand(*sizes_beside_dim(x)), dim
    )


def coordinates(x: Term) -> Term:
    """Returns the coordinates of the non-zero elements, as a (rank, count) matrix."""
    return node("NonZero", x.cast(BOOL)) if x.rank else node("NonZero", x[None].cast(BOOL))[:0]


aten("nonzero argwhere")(lambda at, x: coordinates(x).T)


@aten("nonzero_numpy where")
def nonzero_per_axis(at: OpContext, x: Term) -> list[Term]:
    return [coordinates(at_least_1d(x))[axis] for axis in range(at_least_1d(x).rank)]


@aten("nonzero_static")
def nonzero_static(at: OpContext, x: Term, size: Number, fill: int) -> Term:
    rows = coordinates(x).T[:size]
    return rows.pad(0, 0, size - rows.size(0), fill)


@aten("masked_select")
def masked_select(at: OpContext, x: Term, mask: Term) -> Term:
    return x.expand(mask.shape).flat().take(mask.expand(x.shape).flat().nonzero())


@aten("masked_scatter")
def masked_scatter(at: OpContext, x: Term, mask: Term, source: Term) -> Term:
    x = x.expand(mask.shape)
    places = mask.expand(x.shape).flat().nonzero()
    return scatter(x.flat(), places, source.flat()[: places.size(0)], may_repeat=False).reshape(*x.sizes)


class _Indexed(NamedTuple):
    """A tensor whose indexed axes were moved to the front and merged, with the indices into that one axis."""

    #: The tensor, transposed by `perm` so that its indexed axes come first.
    moved: Term
    perm: list[int]
    #: `moved` with its indexed axes merged into one.
    rows: Term
    #: The indices into the first axis of `rows`.
    places: Term
    #: The axis of the result at which the axes of `places` start.
    position: int


def _index_arrays(x: Term, indices: list[Term | None]) -> tuple[Term, dict[int, Term]]:
    """Returns `x`, and an int64 index array for each axis of it that `indices` addresses.

    A mask becomes one array for each of its axes. A scalar mask first adds an axis to `x`.
    """
    arrays: dict[int, Term] = {}
    axis = 0
    for index in indices:
        if index is not None and index.dtype in (BOOL, np.uint8):
            x = x if index.rank else unsqueezed(x, [axis])
            found = coordinates(at_least_1d(index))
            arrays |= {axis + i: found[i] for i in range(at_least_1d(index).rank)}
            axis += at_least_1d(index).rank - 1
        elif index is not None:
            arrays[axis] = index.int64()
        axis += 1
    return x, arrays


def _merge_indexed_axes(x: Term, arrays: dict[int, Term]) -> _Indexed:
    axes, count = list(arrays), len(arrays)
    perm = [*axes, *(axis for axis in range(x.rank) if axis not in arrays)]
    places = arrays[axes[0]]  # A negative index may stay, since it counts from the end of the merged axis too.
    for axis in axes[1:]:
        places = places * x.size(axis) + arrays[axis] % maximum(x.size(axis), 1)
    moved = x.transpose(*perm)
    rows = moved.reshape(product(moved.sizes[:count]), *moved.sizes[count:])
    # As in NumPy, the index axes replace adjacent indexed axes in place, and otherwise go first.
    are_adjacent = axes[-1] - axes[0] == count - 1
    return _Indexed(moved, perm, rows, places, axes[0] if are_adjacent else 0)


@aten("index.Tensor _unsafe_index.Tensor")
def index(at: OpContext, x: Term, indices: list[Term | None]) -> Term:
    x, arrays = _index_arrays(x, indices)
    if len(arrays) == 1:
        ((axis, places),) = arrays.items()
        return x.take(places, axis)
    found = _merge_indexed_axes(x, arrays)
    y, width = found.rows.take(found.places), found.places.rank
    return y.transpose(*range(width, width + found.position), *range(width), *range(width + found.position, y.rank))


@aten("index_put _unsafe_index_put _index_put_impl")
def index_put(
    at: OpContext, x: Term, indices: list[Term | None], values: Term, accumulate: bool, unsafe: bool = False
) -> Term:
    values = at.term(values)
    given = [(axis, index) for axis, index in enumerate(indices) if index is not None]
    has_one_mask = len(given) == 1 and given[0][1].dtype == BOOL
    if has_one_mask and not values.rank and not accumulate:  # x[mask] = scalar
        axis, mask = given[0]
        return where(mask.with_trailing_axes(x.rank - axis - mask.rank), values, x)
    found = _merge_indexed_axes(*_index_arrays(x, indices))
    rest, first, width = found.rows.sizes[1:], found.position, found.places.rank
    sizes = [*rest[:first], *found.places.sizes, *rest[first:]]
    values = values.expand(*sizes).reshape(*sizes)
    values = values.transpose(*range(first, first + width), *range(first), *range(first + width, len(sizes)))
    written = _scatter_rows(found.rows, found.places, values, "add" if accumulate else None).reshape(*found.moved.sizes)
    return written.transpose(*map(found.perm.index, range(len(found.perm)))).reshape(*x.sizes)


def _scatter_rows(x: Term, places: Term, values: Term, reduction: str | None) -> Term:
    """Scatters rows. Booleans are added as integers, so that casting the result back gives a logical or."""
    if reduction == "add" and x.dtype == BOOL:
        return scatter(x.int64(), places, values.int64(), reduction)
    return scatter(x, places, values, reduction)


@aten("put")
def put(at: OpContext, x: Term, indices: Term, source: Term, accumulate: bool) -> Term:
    return _scatter_rows(x.flat(), indices, source, "add" if accumulate else None).reshape(*x.sizes)


@formula("scatter.src,value,reduce,value_reduce scatter_reduce.two")
def scatter_elements(
    at: OpContext, x: Term, dim: int, indices: Term, source: Any, reduce: str | None = None, include_self: bool = True
) -> Term:
    if at_least_1d(indices).rank != at_least_1d(x).rank:  # PyTorch allows this only if `indices` is empty.
        return x
    target = at_least_1d(x.int64() if x.dtype == BOOL else x)
    indices, values = at_least_1d(indices), at.term(source)
    if values.rank and indices.rank == values.rank:  # PyTorch allows a source that is larger than the indices.
        values = node("Slice", values, [0] * values.rank, indices.shape)
    values = values.cast(target.dtype).expand(indices.shape)
    reduction = reduce and _REDUCTIONS[reduce]
    if not include_self:  # Reset the elements that get an update, so that their old values do not count.
        neutral = {"add": 0, "mul": 1, "max": lowest(target.dtype), "min": highest(target.dtype)}[str(reduction)]
        target = scatter_along(target, dim, indices, target.constant(neutral).expand(indices.shape), None)
    with marked(at.g, Mark.PROPAGATES_NAN if reduction in ("max", "min") else Mark.NONE):
        y = scatter_along(target, dim, indices, values, reduction)
    if reduce == "mean":
        counts = scatter_along(
            target.constant(include_self).expand(target.shape),
            dim,
            indices,
            target.constant(1).expand(indices.shape),
            "add",
        )
        y = y / maximum(counts, 1) if is_float(y.dtype) else call(arithmetic.floor_div, y, maximum(counts, 1))
    return y.reshape(*x.sizes)


formula("scatter_add")(lambda at, x, dim, indices, source: scatter_elements(at, x, dim, indices, source, "add"))


@formula("index_copy")
def index_copy(at: OpContext, x: Term, dim: int, indices: Term, source: Term) -> Term:
    target, axis = at_least_1d(x), dim % at_least_1d(x).rank
    kept = without_overwritten(at.g, target.name, indices.int64().flat().name, at_least_1d(source).name, axis)
    places, values = (Term(at.g, name, target.depth) for name in kept)
    places = along(places, axis, target.rank).expand(values.shape)
    return node("ScatterElements", target, places, values, axis=axis).reshape(*x.sizes)


@formula("index_reduce")
def index_reduce(
    at: OpContext, x: Term, dim: int, indices: Term, source: Term, reduce: str, include_self: bool = True
) -> Term:
    source = at_least_1d(source)
    return scatter_elements(
        at, x, dim, along(indices.flat(), dim, source.rank).expand(source.shape), source, reduce, include_self
    )


@formula("index_add")
def index_add(at: OpContext, x: Term, dim: int, indices: Term, source: Term, alpha: Number) -> Term:
    return index_reduce(at, x, dim, indices, scaled(at, numeric(source), alpha), "add")


@aten("index_fill.int_Scalar,int_Tensor")
def index_fill(at: OpContext, x: Term, dim: int, indices: Term, value: Any) -> Term:
    target = at_least_1d(x)
    is_filled = scatter(at.term(False, BOOL).expand(target.size(dim)), indices, at.term(True, BOOL))
    return where(along(is_filled, dim, target.rank), at.term(value), target).reshape(*x.sizes)
