"""Sorting, order statistics, searching, distinct values and histograms."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from yobx.builder.dtypes import BOOL, FLOAT64, is_float
from yobx.builder.lowering import searching
from yobx.builder.lowering.segments import count_segments, reduce_segments, span
from yobx.builder.lowering.terms import Term, arange, concat, maximum, minimum, nodes, product, vector, where
from yobx.torch.ops.common import Number, aten, formula, numeric, ranked, squeezed
from yobx.torch.ops.reductions import largest, smallest
from yobx.torch.ops.tensor_build import linspace
from yobx.torch.scope import Site


def _keys(x: Term) -> Term:
    """In the order of the elements, with NaN above infinity. For float64, infinity ties with the largest number."""
    return (
        where(x.is_nan(), math.inf, minimum(x.float64(), np.finfo(np.float64).max)) if is_float(x.dtype) else numeric(x)
    )


def _top(x: Term, count: Term, axis: int, descending: bool) -> Term:
    """The places of the first elements in sorted order. Equal ones keep their order."""

    def first(keys: Term, count: Term) -> Term:
        return nodes("TopK", 2, keys, vector(count), axis=axis % x.rank, largest=descending)[1]

    if x.dtype != FLOAT64:
        return first(_keys(x), count)
    order = first(where(x.is_nan(), math.inf, x), x.size(axis))
    return order.pick(first(numeric(x.is_nan()).pick(order, axis), count), axis)


@aten("topk")
def top(at: Site, x: Term, count: Number, dim: int, descending: bool, is_sorted: bool = True) -> list[Term]:
    if not x.rank:
        return [x, at.size(0)]
    if not is_sorted:
        at.g.warn("topk with sorted=False leaves the order open, and the file sorts.")
    places = _top(x, at.size(count), dim, descending)
    return [x.pick(places, dim), places]


@aten("sort")
def sort(at: Site, x: Term, dim: int, descending: bool = False) -> list[Term]:
    return top(at, x, ranked(x).size(dim), dim, descending)


aten("sort.stable")(lambda at, x, stable, *how: sort(at, x, *how))
aten("argsort")(lambda at, x, *how: sort(at, x, *how)[1])
aten("argsort.stable")(lambda at, x, stable, *how: sort(at, x, *how)[1])


def _in_order(at: Site, x: Term, dim: int, keepdim: bool, choose: Callable[[Term], Term]) -> list[Term]:
    """The value and the place of one element of each row. `choose` gives its rank, from the sorted rows."""
    if not x.rank:
        return [x, at.size(0)]
    values, places = sort(at, x.move(dim, -1), -1)
    ranks = choose(values).expand(*values.sizes[:-1], 1)
    results = [y.pick(ranks, -1) for y in (values, places)]
    return [y.move(-1, dim) if keepdim else squeezed(y, [x.rank - 1]) for y in results]


def _numbers_in(rows: Term) -> Term:
    return (~rows.is_nan()).int64().sum(-1, keepdims=True) if is_float(rows.dtype) else rows.size(-1)


def _median(rows: Term) -> Term:
    return where(_numbers_in(rows) < rows.size(-1), _numbers_in(rows), (rows.size(-1) - 1) / 2)


def _mode(rows: Term) -> Term:
    """The last of the first longest run."""
    matrix = _keys(rows).reshape(product(rows.sizes[:-1]), rows.size(-1))
    lengths = arange(rows.size(-1)) - searching.search_sorted(matrix, matrix, right=False)
    return lengths.argmax(-1).reshape(*rows.sizes[:-1], 1)


def _statistic(choose: Callable[[Term], Term]) -> Callable[..., Any]:
    def convert(at: Site, x: Term, dim: int | None = None, keepdim: bool = False) -> Any:
        if dim is not None:
            return _in_order(at, x, dim, keepdim, choose)
        filler = x.constant(math.nan if is_float(x.dtype) else 0)
        return _in_order(at, x.flat().pad(0, 0, maximum(1 - x.count, 0), filler), 0, False, choose)[0]

    return convert


aten("kthvalue")(lambda at, x, k, dim, keepdim: _in_order(at, x, dim, keepdim, lambda rows: at.size(k) - 1))
aten("median.default,dim")(_statistic(_median))
aten("nanmedian.default,dim")(_statistic(lambda rows: maximum(_numbers_in(rows) - 1, 0) / 2))
aten("mode")(_statistic(_mode))


@formula("quantile.default,scalar nanquantile.default,scalar")
def quantile(at: Site, x: Term, q: Any, dim: int | None, keepdim: bool, interpolation: str) -> Term:
    rows, q = sort(at, x.flat() if dim is None else ranked(x).move(dim, -1), -1)[0], at.term(q)
    count = _numbers_in(rows)
    ranks = q.flat() * maximum(count - 1, 0).cast(x.dtype)
    if "nanquantile" not in str(at.node.target):
        ranks = where(count < rows.size(-1), (rows.size(-1) - 1).cast(x.dtype), ranks)
    ranks = {"lower": ranks.floor(), "higher": ranks.ceil(), "nearest": ranks.round()}.get(interpolation, ranks)
    low, high = (rows.pick(rank.int64(), -1) for rank in (ranks.floor(), ranks.ceil()))
    share = at.term(0.5) if interpolation == "midpoint" else ranks - ranks.floor()
    y = (
        low
        if interpolation in ("lower", "higher", "nearest")
        else where(share < 0.5, low + share * (high - low), high - (high - low) * (1 - share))
    )
    is_reduced = [dim is None or axis == dim % x.rank for axis in range(x.rank)]
    return y.move(-1, 0).reshape(
        *q.sizes, *(1 if gone else n for n, gone in zip(x.sizes, is_reduced, strict=True) if keepdim or not gone)
    )


@formula("searchsorted.Tensor,Scalar")
def search(at: Site, rows: Term, values: Any, right: bool, side: str | None = None, order: Term | None = None) -> Term:
    dtype = at.common_dtype(0, 1)
    rows, values = (
        numeric(at.term(rows if order is None else rows.pick(order, -1), dtype)),
        numeric(at.term(values, dtype)),
    )
    count = product(rows.sizes[:-1])
    table, wanted = (y.reshape(count, y.size(-1)) if rows.rank > 1 else y for y in (rows, values))
    places = searching.search_sorted(table, wanted, right=right or side == "right").reshape(*values.sizes)
    return where(values.is_nan(), rows.size(-1), places) if is_float(values.dtype) else places


formula("bucketize.Tensor,Scalar")(lambda at, values, bounds, right: search(at, bounds, values, right))


@formula("isin.Tensor_Tensor,Tensor_Scalar,Scalar_Tensor")
def is_in(at: Site, x: Any, members: Any, assume_unique: bool, invert: bool) -> Term:
    x, members = (numeric(at.term(y, at.common_dtype(0, 1))) for y in (x, members))
    members = members.flat().take((~members.flat().is_nan()).nonzero()) if is_float(x.dtype) else members.flat()
    members = members.take(searching.argsort(members))
    found = searching.search_sorted(members, x, right=True) > searching.search_sorted(members, x, right=False)
    found = found & ~x.is_nan() if is_float(x.dtype) else found
    return ~found if invert else found


def _flagged(at: Site, values: Term, inverse: Term, counts: Term, has_inverse: bool, has_counts: bool) -> list[Any]:
    return [values, inverse if has_inverse else None, counts if has_counts else None]


@aten("_unique2 _unique")
def unique(at: Site, x: Term, is_sorted: bool, has_inverse: bool, has_counts: bool = False) -> list[Any]:
    firsts, inverse, counts = searching.distinct(numeric(x).flat(), sort=True)
    return _flagged(at, x.flat().take(firsts), inverse.reshape(*x.sizes), counts, has_inverse, has_counts)[
        : 2 + has_counts
    ]


def _as_rows(x: Term, dim: int) -> Term:
    rows = ranked(x).move(dim, 0)
    return numeric(rows).reshape(rows.size(0), product(rows.sizes[1:]))


@aten("unique_dim")
def unique_slices(at: Site, x: Term, dim: int, is_sorted: bool, has_inverse: bool, has_counts: bool) -> list[Any]:
    firsts, inverse, counts = searching.distinct(_as_rows(x, dim), sort=True)
    return [x.take(firsts, dim), inverse, counts]


@aten("unique_consecutive")
def runs(at: Site, x: Term, has_inverse: bool, has_counts: bool, dim: int | None) -> list[Any]:
    own = x.flat() if dim is None else ranked(x)
    rows = _as_rows(own, dim or 0)
    is_first = concat([at.term([True], BOOL), (~rows[1:].equals(rows[:-1])).any(1)])[: rows.size(0)]
    starts, inverse = is_first.nonzero(), is_first.int64().cumsum() - 1
    counts = concat([starts, vector(rows.size(0))])[1:] - starts
    return _flagged(
        at,
        own.take(starts, dim or 0),
        inverse.reshape(*x.sizes) if dim is None else inverse,
        counts,
        has_inverse,
        has_counts,
    )


@aten("bincount")
def bincount(at: Site, x: Term, weights: Term | None, least: Number) -> Term:
    count = maximum(span(x), at.size(least))
    return count_segments(x, count) if weights is None else reduce_segments(at.term(weights), x, count)


def _limits(x: Term, low: float, high: float, widening: float) -> tuple[Term, Term]:
    """Those of the data if none are given, moved apart if they are equal."""
    first, last = (x.constant(low), x.constant(high)) if low != high else (smallest(x), largest(x))
    first, last = (where(x.count > 0, limit, own) for limit, own in ((first, low), (last, high)))
    return where(first.equals(last), first - widening, first), where(first.equals(last), last + widening, last)


@formula("histc")
def even_histogram(at: Site, x: Term, bins: int, low: float, high: float) -> Term:
    first, last = _limits(x, low, high, 1)
    places = minimum(((x - first) * bins / (last - first)).int64(), bins - 1)
    return count_segments(where((x >= first) & (x <= last), places, -1), at.size(bins))


@formula("histogram.bin_ct")
def histogram_of_range(at: Site, x: Term, bins: int, limits: list[float] | None, *rest: Any) -> list[Term]:
    own = (at.term(limits[0]), at.term(limits[1])) if limits else _limits(x, 0, 0, 0)
    first, last = (
        where(own[0].equals(own[1]), limit + side, limit) for limit, side in zip(own, (-0.5, 0.5), strict=True)
    )
    last, first = (last, first) if limits else (where(x.count > 0, last, 1), where(x.count > 0, first, 0))
    return histogram(at, x, linspace(at, first, last, bins + 1).cast(x.dtype), *rest)


@formula("histogram.bins_tensor")
def histogram(at: Site, x: Term, edges: Term, weights: Term | None, density: bool) -> list[Term]:
    bins = edges.size(0) - 1
    places = where(x.equals(edges[-1]), bins - 1, searching.search_sorted(edges, x, right=True) - 1)
    totals = reduce_segments(x.constant(1).expand(x.shape) if weights is None else weights, places, bins)
    return [totals / totals.sum() / (edges[1:] - edges[:-1]) if density else totals, edges]
