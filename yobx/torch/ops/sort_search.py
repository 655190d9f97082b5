"""Sorting, order statistics, searching, distinct values and histograms."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from yobx.builder.dtypes import BOOL, FLOAT64, is_float
from yobx.lowering import sort_search
from yobx.lowering.segments import count_segments, reduce_segments, segment_count
from yobx.lowering.terms import Term, arange, concat, maximum, minimum, product, vector, where
from yobx.torch.ops.common import Number, at_least_1d, aten, axes_of, formula, numeric, squeezed
from yobx.torch.ops.creation import linspace
from yobx.torch.ops.reductions import largest, smallest
from yobx.torch.translation.scope import OpContext, widened


def _sort_keys(x: Term) -> Term:
    """Returns keys that sort as the elements do, with NaN above infinity.

    For float64 elements, infinity ties with the largest finite number.
    """
    if not is_float(x.dtype):
        return numeric(x)
    return where(x.is_nan(), math.inf, minimum(x.float64(), np.finfo(np.float64).max))


def _top_indices(x: Term, count: Term, axis: int, descending: bool) -> Term:
    """Returns the indices of the first `count` elements in sorted order. Equal elements keep their order."""
    if x.dtype != FLOAT64:
        return sort_search.top_places([(_sort_keys(x), descending)], axis, count)
    # No wider dtype has room for a key above infinity, so a key of its own moves NaN past infinity.
    keys = numeric(x.is_nan()), where(x.is_nan(), math.inf, x)
    return sort_search.top_places([(key, descending) for key in keys], axis, count)


@aten("topk")
def top(at: OpContext, x: Term, count: Number, dim: int, descending: bool, is_sorted: bool = True) -> list[Term]:
    if not x.rank:
        return [x, at.size(0)]
    if not is_sorted:
        at.g.warn("topk with sorted=False leaves the order open, and the file sorts.")
    places = _top_indices(x, at.size(count), dim, descending)
    return [x.pick(places, dim), places]


@aten("sort")
def sort(at: OpContext, x: Term, dim: int, descending: bool = False) -> list[Term]:
    return top(at, x, at_least_1d(x).size(dim), dim, descending)


# `sort` is always stable, so these ignore the flag.
aten("sort.stable")(lambda at, x, stable, dim, descending: sort(at, x, dim, descending))
aten("argsort.stable")(lambda at, x, stable, dim, descending: sort(at, x, dim, descending)[1])
aten("argsort")(lambda at, x, dim, descending: sort(at, x, dim, descending)[1])


def _order_statistic(at: OpContext, x: Term, dim: int, keepdim: bool, rank_in: Callable[[Term], Term]) -> list[Term]:
    """Returns the value and the index of one element of each row along `dim`.

    `rank_in` receives the sorted rows along the last axis, and returns the position of the wanted element in each.
    """
    if not x.rank:
        return [x, at.size(0)]
    values, places = sort(at, x.move(dim, -1), -1)
    ranks = rank_in(values).expand(*values.sizes[:-1], 1)
    results = [y.pick(ranks, -1) for y in (values, places)]
    return [y.move(-1, dim) if keepdim else squeezed(y, [x.rank - 1]) for y in results]


def _count_not_nan(rows: Term) -> Term:
    return (~rows.is_nan()).int64().sum(-1, keepdims=True) if is_float(rows.dtype) else rows.size(-1)


def _median_rank(rows: Term) -> Term:
    """Returns the position of the lower median in each sorted row, or of the first NaN if the row has one."""
    return where(_count_not_nan(rows) < rows.size(-1), _count_not_nan(rows), (rows.size(-1) - 1) / 2)


def _nanmedian_rank(rows: Term) -> Term:
    return maximum(_count_not_nan(rows) - 1, 0) / 2


def _mode_rank(rows: Term) -> Term:
    """Returns where the longest run of equal values ends in each sorted row. The first run wins a tie."""
    matrix = _sort_keys(rows).reshape(product(rows.sizes[:-1]), rows.size(-1))
    places_in_run = arange(rows.size(-1)) - sort_search.search_sorted(matrix, matrix, right=False)
    return places_in_run.argmax(-1).reshape(*rows.sizes[:-1], 1)


def _statistic_converter(rank_in: Callable[[Term], Term]) -> Callable[..., Any]:
    """Makes a converter for an order statistic. Without `dim`, it returns only the value, taken over all elements."""

    def convert(at: OpContext, x: Term, dim: int | None = None, keepdim: bool = False) -> Any:
        if dim is not None:
            return _order_statistic(at, x, dim, keepdim, rank_in)
        result_if_empty = x.constant(math.nan if is_float(x.dtype) else 0)
        elements = x.flat().pad(0, 0, maximum(1 - x.count, 0), result_if_empty)
        return _order_statistic(at, elements, 0, False, rank_in)[0]

    return convert


aten("median.default,dim")(_statistic_converter(_median_rank))
aten("nanmedian.default,dim")(_statistic_converter(_nanmedian_rank))
aten("mode")(_statistic_converter(_mode_rank))


@aten("kthvalue")
def kth_value(at: OpContext, x: Term, k: Number, dim: int, keepdim: bool) -> list[Term]:
    return _order_statistic(at, x, dim, keepdim, lambda rows: at.size(k) - 1)


@formula("quantile.default,scalar nanquantile.default,scalar")
def quantile(at: OpContext, x: Term, q: Any, dim: int | None, keepdim: bool, interpolation: str) -> Term:
    rows, _ = sort(at, x.flat() if dim is None else at_least_1d(x).move(dim, -1), -1)
    q = at.term(q)
    count = _count_not_nan(rows)
    ranks = q.flat() * maximum(count - 1, 0).cast(x.dtype)
    if "nanquantile" not in str(at.node.target):  # A row with a NaN gives its last element, which is a NaN.
        ranks = where(count < rows.size(-1), (rows.size(-1) - 1).cast(x.dtype), ranks)
    rounded_ranks = {"lower": ranks.floor(), "higher": ranks.ceil(), "nearest": ranks.round()}
    ranks = rounded_ranks.get(interpolation, ranks)
    low, high = (rows.pick(rank.int64(), -1) for rank in (ranks.floor(), ranks.ceil()))
    weight = at.term(0.5) if interpolation == "midpoint" else ranks - ranks.floor()
    if interpolation in rounded_ranks:
        y = low
    else:
        y = where(weight < 0.5, low + weight * (high - low), high - (high - low) * (1 - weight))
    return y.move(-1, 0).reshape(*q.sizes, *_reduced_sizes(x, dim, keepdim))


def _reduced_sizes(x: Term, dim: int | None, keepdim: bool) -> list[Number]:
    """Returns the sizes that `x` has after a reduction over `dim`, or over all axes if `dim` is None."""
    reduced = axes_of(x, dim)
    return [1 if axis in reduced else size for axis, size in enumerate(x.sizes) if keepdim or axis not in reduced]


def _promoted(at: OpContext, x: Any, y: Any) -> list[Term]:
    """Casts an op's first two arguments to their common dtype. Half precision rounds a scalar before it is widened."""
    dtype = replace(at, widens=False).common_dtype(0, 1)
    return [numeric(at.term(value, dtype).cast(widened(dtype))) for value in (x, y)]


@formula("searchsorted.Tensor,Scalar")
def search(
    at: OpContext, rows: Term, values: Any, right: bool, side: str | None = None, order: Term | None = None
) -> Term:
    """Returns where each value would go in its sorted row. `order`, if given, holds the indices that sort the rows."""
    if order is not None:
        rows = rows.pick(order, -1)
    rows, values = _promoted(at, rows, values)
    count = product(rows.sizes[:-1])
    table, wanted = (y.reshape(count, y.size(-1)) if rows.rank > 1 else y for y in (rows, values))
    places = sort_search.search_sorted(table, wanted, right=right or side == "right").reshape(*values.sizes)
    return where(values.is_nan(), rows.size(-1), places) if is_float(values.dtype) else places


formula("bucketize.Tensor,Scalar")(lambda at, values, bounds, right: search(at, bounds, values, right))


@formula("isin.Tensor_Tensor,Tensor_Scalar,Scalar_Tensor")
def is_in(at: OpContext, x: Any, members: Any, assume_unique: bool, invert: bool) -> Term:
    x, members = _promoted(at, x, members)
    members = members.flat().take((~members.flat().is_nan()).nonzero()) if is_float(x.dtype) else members.flat()
    members = members.take(sort_search.argsort(members))
    found = sort_search.search_sorted(members, x, right=True) > sort_search.search_sorted(members, x, right=False)
    found = found & ~x.is_nan() if is_float(x.dtype) else found
    return ~found if invert else found


@aten("_unique2 _unique")
def unique(at: OpContext, x: Term, is_sorted: bool, has_inverse: bool, has_counts: bool = False) -> list[Any]:
    firsts, inverse, counts = sort_search.distinct(numeric(x).flat(), sort=True)
    values = x.flat().take(firsts)
    inverse = inverse.reshape(*x.sizes)
    results = [values, inverse if has_inverse else None]
    return [*results, counts] if has_counts else results  # `_unique` has only two results.


def _as_rows(x: Term, dim: int) -> Term:
    """Returns a matrix that has one row for each slice of `x` along `dim`."""
    rows = at_least_1d(x).move(dim, 0)
    return numeric(rows).reshape(rows.size(0), product(rows.sizes[1:]))


@aten("unique_dim")
def unique_slices(at: OpContext, x: Term, dim: int, is_sorted: bool, has_inverse: bool, has_counts: bool) -> list[Any]:
    firsts, inverse, counts = sort_search.distinct(_as_rows(x, dim), sort=True)
    return [x.take(firsts, dim), inverse, counts]


@aten("unique_consecutive")
def unique_consecutive(at: OpContext, x: Term, has_inverse: bool, has_counts: bool, dim: int | None) -> list[Any]:
    source = x.flat() if dim is None else at_least_1d(x)
    rows = _as_rows(source, dim or 0)
    starts_run = concat([at.term([True], BOOL), (~rows[1:].equals(rows[:-1])).any(1)])[: rows.size(0)]
    starts = starts_run.nonzero()
    inverse = starts_run.int64().cumsum() - 1
    counts = concat([starts, vector(rows.size(0))])[1:] - starts
    values = source.take(starts, dim or 0)
    if dim is None:
        inverse = inverse.reshape(*x.sizes)
    return [values, inverse if has_inverse else None, counts if has_counts else None]


@aten("bincount")
def bincount(at: OpContext, x: Term, weights: Term | None, min_length: Number) -> Term:
    count = maximum(segment_count(x), at.size(min_length))
    return count_segments(x, count) if weights is None else reduce_segments(at.term(weights), x, count)


def _histogram_range(x: Term, low: float, high: float, widening: float) -> tuple[Term, Term]:
    """Returns the outer edges of a histogram: `low` and `high` if they differ, and otherwise the extremes of `x`.

    If the edges are still equal, each moves outwards by `widening`.
    """
    first, last = (x.constant(low), x.constant(high)) if low != high else (smallest(x), largest(x))
    first, last = where(x.count > 0, first, low), where(x.count > 0, last, high)
    return where(first.equals(last), first - widening, first), where(first.equals(last), last + widening, last)


@formula("histc")
def even_histogram(at: OpContext, x: Term, bins: int, low: float, high: float) -> Term:
    first, last = _histogram_range(x, low, high, widening=1)
    places = minimum(((x - first) * bins / (last - first)).int64(), bins - 1)
    return count_segments(where((x >= first) & (x <= last), places, -1), at.size(bins))


@formula("histogram.bin_ct")
def histogram_of_range(
    at: OpContext, x: Term, bins: int, limits: list[float] | None, weights: Term | None, density: bool
) -> list[Term]:
    if limits:
        low, high = at.term(limits[0]), at.term(limits[1])
    else:
        low, high = _histogram_range(x, 0, 0, widening=0)
    first = where(low.equals(high), low + -0.5, low)
    last = where(low.equals(high), high + 0.5, high)
    if not limits:  # An empty input has the range from 0 to 1.
        last = where(x.count > 0, last, 1)
        first = where(x.count > 0, first, 0)
    edges = linspace(at, first, last, bins + 1).cast(x.dtype)
    return histogram(at, x, edges, weights, density)


@formula("histogram.bins_tensor")
def histogram(at: OpContext, x: Term, edges: Term, weights: Term | None, density: bool) -> list[Term]:
    bins = edges.size(0) - 1
    places = where(x.equals(edges[-1]), bins - 1, sort_search.search_sorted(edges, x, right=True) - 1)
    totals = reduce_segments(x.constant(1).expand(x.shape) if weights is None else weights, places, bins)
    return [totals / totals.sum() / (edges[1:] - edges[:-1]) if density else totals, edges]
