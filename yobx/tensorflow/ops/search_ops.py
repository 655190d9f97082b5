"""Ops that rank, search and find distinct values."""

from __future__ import annotations

import math

from yobx._errors import ConversionError
from yobx.lowering import segments
from yobx.lowering.iteration import loop
from yobx.lowering.sort_search import bucketize, distinct, search_sorted
from yobx.lowering.terms import Term, arange, concat, nodes, product, vector, where
from yobx.tensorflow.ops.common import Op, formula, register_formulas

register_formulas(
    {
        "InvertPermutation": lambda x: segments.scatter(x.int64(), x, arange(x.size(0)), may_repeat=False),
        "LowerBound": lambda rows, values: search_sorted(rows, values, right=False),
        "UnravelIndex": lambda indices, shape: segments.unravel(indices, shape).move(-1, 0),
        "UpperBound": lambda rows, values: search_sorted(rows, values, right=True),
    }
)


@formula("Bucketize")
def convert_bucketize(op: Op, x: Term) -> Term:
    return bucketize(x, op.get_attr("boundaries"))


@formula("Unique", "UniqueV2", "UniqueWithCounts", "UniqueWithCountsV2")
def convert_unique(op: Op, x: Term, given_axis: Term | None = None) -> list[Term]:
    axis = 0 if given_axis is None or x.rank == 1 else given_axis.known_ints("the axis")[0]
    rows = x.move(axis, 0)
    firsts, inverse, counts = distinct(rows if x.rank == 1 else rows.reshape(rows.size(0), product(rows.sizes[1:])))
    return [x.take(firsts, axis), inverse, counts]


@formula("ListDiff")
def convert_difference(op: Op, x: Term, unwanted: Term) -> list[Term]:
    firsts, inverse, _ = distinct(concat([unwanted, x]))
    kept = (firsts.take(inverse)[unwanted.size(0) :] >= unwanted.size(0)).nonzero()
    return [x.take(kept), kept]


@formula("NthElement")
def convert_nth_element(op: Op, x: Term, n: Term) -> Term:
    return nodes("TopK", 2, x, vector(n + 1), largest=op.get_attr("reverse"))[0][..., -1]


@formula("ApproxTopK")
def convert_approximate_top_k(op: Op, x: Term) -> list[Term]:
    """Computes the exact top k, as TensorFlow does on a CPU."""
    if not op.get_attr("aggregate_to_topk"):
        raise ConversionError("with aggregate_to_topk=False its result depends on the device")
    settings = {"axis": op.get_attr("reduction_dimension"), "largest": op.get_attr("is_max_k")}
    return nodes("TopK", 2, x, [op.get_attr("k")], **settings)


@formula("InTopK", "InTopKV2")
def convert_in_top_k(op: Op, scores: Term, targets: Term, k: Term | None = None) -> Term:
    is_target = arange(scores.size(1)).equals(targets.int64()[:, None])
    better = (scores > where(is_target, scores, 0).sum(1, keepdims=True)).int64().sum(1)
    has_target = is_target.any(1)
    is_not_finite = ~(abs(scores) < math.inf)
    is_valid = has_target & ~is_not_finite.any(1)
    return is_valid & (better < (op.get_attr("k") if k is None else k.int64()))


@formula("IsotonicRegression")
def convert_isotonic_regression(op: Op, x: Term) -> list[Term]:
    """Pools adjacent violators: merges neighbouring blocks while the later block has the larger mean."""
    flat, columns = x.float64().flat(), arange(x.count) % x.size(-1)

    def means(starts: Term) -> Term:
        """Returns the mean of each element's block. `starts` is true at the first element of each block."""
        blocks = starts.int64().cumsum() - 1
        sums, sizes = segments.reduce_segments(flat, blocks, x.count), segments.count_segments(blocks, x.count)
        return sums.take(blocks) / sizes.take(blocks).float64()

    def pool(i: Term, starts: Term, changed: Term) -> list[Term]:
        values = means(starts)
        kept = starts & (columns.equals(0) | ~(concat([values[:1], values[:-1]]) < values))
        return [kept, (kept ^ starts).any()]

    starts, _ = loop(None, [columns >= 0, x.count > 0], pool, as_long_as=lambda starts, changed: changed)
    return [means(starts).reshape(x.shape), starts.int64().reshape(x.shape).cumsum(-1) - 1]
