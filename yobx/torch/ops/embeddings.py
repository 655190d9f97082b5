"""Embedding bags, the gradient and renormalisation of embeddings, and segment reductions."""

from __future__ import annotations

import math
from typing import Any

from yobx._errors import ConversionError
from yobx.lowering.embedding_bags import embedding_bags
from yobx.lowering.segments import count_segments, reduce_segments, scatter, segment_ids_and_positions
from yobx.lowering.terms import Term, maximum, where
from yobx.torch.ops.common import Number, along, formula
from yobx.torch.ops.reductions import norm
from yobx.torch.translation.scope import OpContext


def _segment_extreme(rows: Term, ids: Term, count: Term, reduction: str, start: Any) -> Term:
    """Returns the "max" or "min" of each segment, or NaN if the segment holds one. A scatter alone would skip NaN."""
    has_nan = reduce_segments(rows.is_nan().int64(), ids, count) > 0
    return where(has_nan, math.nan, reduce_segments(rows, ids, count, reduction, start))


@formula("embedding_bag.default,padding_idx _embedding_bag _embedding_bag_forward_only")
def embedding_bag(
    at: OpContext,
    weight: Term,
    indices: Term,
    offsets: Term,
    mode: int,
    sample_weights: Term | None,
    include_last_offset: bool,
    padding_index: int | None = None,
) -> list[Term]:
    # `embedding_bag.padding_idx` counts a negative index from the end. For the private ops it means no padding.
    has_padding = padding_index is not None and (padding_index >= 0 or "padding_idx" in str(at.node.target))
    ignored = at.size(padding_index) % weight.size(0) if has_padding else None
    return [embedding_bags(weight, indices, offsets, mode, sample_weights, include_last_offset, ignored)]


@formula("embedding_dense_backward")
def embedding_gradient(at: OpContext, dy: Term, indices: Term, count: Number, padding_index: Number) -> Term:
    scales_by_frequency = at.node.args[4]  # Converters do not receive `scale_grad_by_freq` as an argument.
    if scales_by_frequency:
        dy = dy / at.term(count_segments(indices, at.size(count)).take(indices))[..., None]
    ids = where(indices.equals(at.term(padding_index, indices.dtype)), -1, indices)  # No segment has the id -1.
    return reduce_segments(dy, ids, at.size(count))


@formula("embedding_renorm")
def embedding_renorm(at: OpContext, weight: Term, indices: Term, max_norm: float, order: float) -> Term:
    """Returns the weight, with the rows at `indices` scaled down where their norm exceeds `max_norm`."""
    rows = weight.take(indices.flat())
    norms = norm(rows, order, 1, keepdim=True)
    return scatter(weight, indices, where(norms > max_norm, rows * (max_norm / (norms + 1e-7)), rows))


@formula("segment_reduce")
def segment_reduce(
    at: OpContext,
    x: Term,
    reduction: str,
    lengths: Any,
    indices: Any,
    offsets: Any,
    axis: int,
    unsafe: bool,
    initial: Number,
) -> Term:
    """Reduces consecutive segments of `axis`, which either `lengths` or `offsets` describes."""
    if (offsets if lengths is None else lengths).rank > 1:
        raise ConversionError("its lengths or offsets must be a vector")
    rows = x.move(axis, 0)
    if lengths is None:
        rows = rows[offsets[0] :]
        lengths = offsets[1:] - offsets[:-1]
    lengths = lengths.int64()
    ids, count = segment_ids_and_positions(lengths)[0], lengths.size(0)
    rows = rows[: ids.size(0)]
    identity = {"max": -math.inf, "min": math.inf, "prod": 1}.get(reduction, 0)
    start = at.term(identity if initial is None else initial)
    if reduction in ("max", "min"):
        return _segment_extreme(rows, ids, count, reduction, start).move(0, axis)
    y = reduce_segments(rows, ids, count, "mul" if reduction == "prod" else "add", start)
    divisors = along(at.term(lengths if initial is None else maximum(lengths, 1)), 0, y.rank)
    return (y / divisors if reduction == "mean" else y).move(0, axis)
