"""Bags of embeddings, and other reductions over runs of rows."""

from __future__ import annotations

import math
from typing import Any

from yobx._errors import ConversionError
from yobx.builder.lowering.bags import embedding_bags
from yobx.builder.lowering.segments import count_segments, members, reduce_segments, scatter
from yobx.builder.lowering.terms import Term, maximum, where
from yobx.torch.ops.common import Number, along, formula
from yobx.torch.ops.reductions import norm
from yobx.torch.scope import Site


def _extreme(rows: Term, ids: Term, count: Term, reduction: str, start: Any) -> Term:
    """The scatter itself skips NaN."""
    return where(
        reduce_segments(rows.is_nan().int64(), ids, count) > 0,
        math.nan,
        reduce_segments(rows, ids, count, reduction, start),
    )


@formula("embedding_bag.default,padding_idx _embedding_bag _embedding_bag_forward_only")
def embedding_bag(
    at: Site,
    weight: Term,
    indices: Term,
    offsets: Term,
    mode: int,
    factors: Term | None,
    has_end: bool,
    padding_index: int | None = None,
) -> list[Term]:
    # The op that users call counts a negative index from the end. To the inner ones, it means none.
    has_padding = padding_index is not None and (padding_index >= 0 or "padding_idx" in str(at.node.target))
    ignored = at.size(padding_index) % weight.size(0) if has_padding else None
    return [embedding_bags(weight, indices, offsets, mode, factors, has_end, ignored)]


@formula("embedding_dense_backward")
def embedding_gradient(at: Site, dy: Term, indices: Term, count: Number, padding_index: Number) -> Term:
    if at.node.args[4]:
        dy = dy / at.term(count_segments(indices, at.size(count)).take(indices))[..., None]
    return reduce_segments(
        dy, where(indices.equals(at.term(padding_index, indices.dtype)), -1, indices), at.size(count)
    )


@formula("embedding_renorm")
def renormalised(at: Site, weight: Term, indices: Term, limit: float, order: float) -> Term:
    rows = weight.take(indices.flat())
    sizes = norm(rows, order, 1, True)
    return scatter(weight, indices, where(sizes > limit, rows * (limit / (sizes + 1e-7)), rows))


@formula("segment_reduce")
def segment_reduce(
    at: Site, x: Term, how: str, lengths: Any, indices: Any, offsets: Any, axis: int, unsafe: bool, start: Number
) -> Term:
    if (offsets if lengths is None else lengths).rank > 1:
        raise ConversionError("its lengths or offsets must be a vector")
    rows = x.move(axis, 0) if lengths is not None else x.move(axis, 0)[offsets[0] :]
    lengths = (offsets[1:] - offsets[:-1] if lengths is None else lengths).int64()
    ids, count = members(lengths)[0], lengths.size(0)
    rows = rows[: ids.size(0)]
    first = at.term({"max": -math.inf, "min": math.inf, "prod": 1}.get(how, 0) if start is None else start)
    if how in ("max", "min"):
        return _extreme(rows, ids, count, how, first).move(0, axis)
    y = reduce_segments(rows, ids, count, "mul" if how == "prod" else "add", first)
    sizes = along(at.term(lengths if start is None else maximum(lengths, 1)), 0, y.rank)
    return (y / sizes if how == "mean" else y).move(0, axis)
