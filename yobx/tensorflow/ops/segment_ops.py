"""Reductions over groups of rows, and counts."""

from __future__ import annotations

import re

import ml_dtypes
import numpy as np

from yobx.builder.lowering import segments
from yobx.builder.lowering.segments import count_segments, reduce_segments, span
from yobx.builder.lowering.terms import Term, arange, concat, maximum, minimum, where
from yobx.tensorflow.bindings import numpy_dtype
from yobx.tensorflow.ops.common import Op, attribute, formula

_KINDS = ("Sum", "Prod", "Min", "Max")


def _per_row(values: Term, like: Term) -> Term:
    return values[(..., *[None] * (like.rank - 1))]


def _reduce(op: Op, x: Term, ids: Term, count: Term | None) -> Term:
    """Without `count`, the ids are sorted, and a group that has no rows is 0 for Min and Max."""
    kind, total = re.findall("Sum|Prod|Min|Max|Mean|SqrtN", op.type)[0], span(ids) if count is None else count.reshape()
    if kind in ("Min", "Max"):
        dtype = op.inputs[0].dtype
        limits = (ml_dtypes.finfo if dtype.is_floating else np.iinfo)(numpy_dtype(dtype))
        start = x.dtype.type(limits.max if kind == "Min" else limits.min)
        if count is None and dtype.is_floating:
            start = x.dtype.type(np.inf if kind == "Min" else -np.inf)
        result = reduce_segments(
            where(x.is_nan(), start, x) if dtype.is_floating else x, ids, total, kind.lower(), start
        )
        if dtype.is_floating:
            result = where(reduce_segments(x.is_nan().int64(), ids, total) > 0, np.nan, result)
        return result if count is not None else where(_per_row(count_segments(ids, total), result) > 0, result, 0)
    if kind == "Prod":
        return reduce_segments(x, ids, total, "mul", 1)
    sums = reduce_segments(x, ids, total)
    if kind == "Sum":
        return sums
    sizes = _per_row(maximum(count_segments(ids, total), 1).cast(x.dtype), sums)
    return sums / (sizes if kind == "Mean" else sizes.sqrt())


@formula("SegmentMean", *(form.format(k) for k in _KINDS for form in ("Segment{}", "Segment{}V2", "UnsortedSegment{}")))
def convert_segment_reduction(op: Op, x: Term, ids: Term, count: Term | None = None) -> Term:
    return _reduce(op, x, ids, count)


@formula(*(f"SparseSegment{kind}{end}" for kind in ("Sum", "Mean", "SqrtN") for end in ("", "WithNumSegments")))
def convert_picked_segment_reduction(op: Op, x: Term, picks: Term, ids: Term, count: Term | None = None) -> Term:
    return _reduce(op, x.take(picks.int64()), ids, count)


@formula(*(f"SparseSegment{kind}Grad" for kind in ("Sum", "Mean", "SqrtN")))
def convert_picked_segment_gradient(op: Op, dy: Term, picks: Term, ids: Term, count: Term) -> Term:
    sizes = _per_row(maximum(count_segments(ids, dy.size(0)), 1).cast(dy.dtype), dy)
    dy = dy if "Sum" in op.type else dy / (sizes if "Mean" in op.type else sizes.sqrt())
    return reduce_segments(dy.take(ids), picks, count)


def _bincount(op: Op, values: Term, size: Term, weights: Term, rows: tuple[Term, Term] | None = None) -> Term:
    """`rows` is the row of each value, and how many rows there are."""
    values, size = values.int64().flat(), size.int64().reshape()
    ones = weights.constant(1).expand(values.shape)
    is_binary = attribute(op, "binary_output")
    weights = ones if is_binary else concat([weights.flat(), ones])[: values.size(0)]  # No weights stand for ones.
    if rows is None:
        counts = reduce_segments(weights, values, size)
    else:
        places = where(values < size, rows[0] * size + values, -1)
        counts = reduce_segments(weights, places, rows[1] * size).reshape(rows[1], size)
    return minimum(counts, 1) if is_binary else counts


@formula("Bincount", "DenseBincount")
def convert_bincount(op: Op, x: Term, size: Term, weights: Term) -> Term:
    if op.type == "Bincount" or x.rank < 2:
        return _bincount(op, x, size, weights)
    return _bincount(op, x, size, weights, (arange(x.size(0))[:, None].expand(x.shape).flat(), x.size(0)))


@formula("RaggedBincount")
def convert_ragged_bincount(op: Op, splits: Term, values: Term, size: Term, weights: Term) -> Term:
    return _bincount(op, values, size, weights, (segments.members(splits[1:] - splits[:-1])[0], splits.size(0) - 1))


@formula("SparseBincount")
def convert_sparse_bincount(op: Op, indices: Term, values: Term, shape: Term, size: Term, weights: Term) -> Term:
    has_rows = minimum(shape.size(0) - 1, 1)
    counts = _bincount(op, values, size, weights, (indices[:, 0] * has_rows, shape[0] * has_rows + 1 - has_rows))
    return counts.reshape(counts.shape[1 - has_rows :])


@formula("HistogramFixedWidth")
def convert_histogram(op: Op, x: Term, limits: Term, count: Term) -> Term:
    step = (limits[1] - limits[0]).float64() / count.float64()
    bins = minimum((maximum(x, limits[0]) - limits[0]).float64() / step, count.float64() - 1)
    return count_segments(bins.int64(), count)
