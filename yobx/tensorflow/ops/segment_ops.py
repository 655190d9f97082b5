"""Reductions over segments, which are groups of rows, and ops that count values in bins."""

from __future__ import annotations

import re

import ml_dtypes
import numpy as np

from yobx.lowering import segments
from yobx.lowering.segments import count_segments, reduce_segments, segment_count
from yobx.lowering.terms import Term, arange, concat, maximum, minimum, where
from yobx.tensorflow.ops.common import Op, attribute, formula
from yobx.tensorflow.translation.bindings import numpy_dtype

_KINDS = ("Sum", "Prod", "Min", "Max")


def _per_row(values: Term, like: Term) -> Term:
    """Appends axes to a vector, so that it broadcasts with one value for each row of `like`."""
    return values.with_trailing_axes(like.rank - 1)


def _min_or_max(op: Op, kind: str, x: Term, ids: Term, count: Term, is_count_given: bool) -> Term:
    """Returns each segment's minimum or maximum, which is NaN if the segment holds a NaN.

    An empty segment gives the dtype's finite limit if the op is given the number of segments, and 0 otherwise.
    """
    dtype = op.inputs[0].dtype
    limits_of = ml_dtypes.finfo if dtype.is_floating else np.iinfo
    limits = limits_of(numpy_dtype(dtype))
    start = x.dtype.type(limits.max if kind == "Min" else limits.min)
    if dtype.is_floating and not is_count_given:
        start = x.dtype.type(np.inf if kind == "Min" else -np.inf)
    without_nan = where(x.is_nan(), start, x) if dtype.is_floating else x
    result = reduce_segments(without_nan, ids, count, kind.lower(), start)
    if dtype.is_floating:
        result = where(reduce_segments(x.is_nan().int64(), ids, count) > 0, np.nan, result)
    return result if is_count_given else where(_per_row(count_segments(ids, count), result) > 0, result, 0)


def _reduce(op: Op, x: Term, ids: Term, count: Term | None) -> Term:
    """Reduces the rows of `x` that share an id. Without `count`, the ids are sorted and the last sets the count."""
    kind = re.findall("Sum|Prod|Min|Max|Mean|SqrtN", op.type)[0]
    total = segment_count(ids) if count is None else count.reshape()
    if kind in ("Min", "Max"):
        return _min_or_max(op, kind, x, ids, total, is_count_given=count is not None)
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
def convert_sparse_segment_reduction(op: Op, x: Term, indices: Term, ids: Term, count: Term | None = None) -> Term:
    return _reduce(op, x.take(indices.int64()), ids, count)


@formula(*(f"SparseSegment{kind}Grad" for kind in ("Sum", "Mean", "SqrtN")))
def convert_sparse_segment_gradient(op: Op, dy: Term, indices: Term, ids: Term, count: Term) -> Term:
    sizes = _per_row(maximum(count_segments(ids, dy.size(0)), 1).cast(dy.dtype), dy)
    if "Sum" not in op.type:
        dy = dy / (sizes if "Mean" in op.type else sizes.sqrt())
    return reduce_segments(dy.take(ids), indices, count)


def _bincount(op: Op, values: Term, size: Term, weights: Term, rows: tuple[Term, Term] | None = None) -> Term:
    """Counts `values` in `size` bins. For a count per row, `rows` holds each value's row and the number of rows."""
    values, size = values.int64().flat(), size.int64().reshape()
    ones = weights.constant(1).expand(values.shape)
    is_binary = attribute(op, "binary_output")
    # An empty `weights` means that every weight is 1.
    weights = ones if is_binary else concat([weights.flat(), ones])[: values.size(0)]
    if rows is None:
        counts = reduce_segments(weights, values, size)
    else:
        row_ids, row_count = rows
        bins = where(values < size, row_ids * size + values, -1)
        counts = reduce_segments(weights, bins, row_count * size).reshape(row_count, size)
    return minimum(counts, 1) if is_binary else counts


@formula("Bincount", "DenseBincount")
def convert_bincount(op: Op, x: Term, size: Term, weights: Term) -> Term:
    if op.type == "Bincount" or x.rank < 2:
        return _bincount(op, x, size, weights)
    return _bincount(op, x, size, weights, (arange(x.size(0))[:, None].expand(x.shape).flat(), x.size(0)))


@formula("RaggedBincount")
def convert_ragged_bincount(op: Op, splits: Term, values: Term, size: Term, weights: Term) -> Term:
    return _bincount(
        op, values, size, weights, (segments.segment_ids_and_positions(splits[1:] - splits[:-1])[0], splits.size(0) - 1)
    )


@formula("SparseBincount")
def convert_sparse_bincount(op: Op, indices: Term, values: Term, shape: Term, size: Term, weights: Term) -> Term:
    has_rows = minimum(shape.size(0) - 1, 1)  # It is 0 for a vector, which counts as a single row.
    counts = _bincount(op, values, size, weights, (indices[:, 0] * has_rows, shape[0] * has_rows + 1 - has_rows))
    return counts.reshape(counts.shape[1 - has_rows :])


@formula("HistogramFixedWidth")
def convert_histogram(op: Op, x: Term, limits: Term, count: Term) -> Term:
    # These are the kernel's own steps, since a last bit decides the bin of a value on an edge.
    low, high = limits[0].float64(), limits[1].float64()
    step = high / count.float64() - low / count.float64()
    bins = minimum((maximum(x.float64(), low) - low) / step, count.float64() - 1)
    return count_segments(bins.int64(), count)
