"""Reductions that keep what onnxruntime's kernels lose: NaN, empty means, and the low bits of integers."""

from __future__ import annotations

from collections.abc import Sequence
from functools import reduce
from typing import Any

import numpy as np

from yobx.builder.dtypes import FLOAT32, is_float
from yobx.builder.lowering.axes import as_int64, known_rank, rank_of, size_of, static_size_of, vector
from yobx.builder.lowering.checks import require
from yobx.builder.lowering.control import LoopBody, join_branches
from yobx.builder.protocol import GraphBuilderExtendedProtocol as Builder

_LONGEST_UNROLLED_PRODUCT = 16

# In all of these `axes` is an int64 vector. An empty one reduces nothing.


def reduce_sum(g: Builder, x: str, axes: str, keepdims: bool) -> str:
    dtype = g.get_type(x)
    if is_float(dtype):
        return _reduce(g, "ReduceSum", x, axes, keepdims)
    # onnxruntime adds integers as doubles, and saturates. Limbs of 22 bits stay exact, and recombine with wrapping.
    rest, base, totals = as_int64(g, x), 2**22, []
    for place in range(-(-8 * dtype.itemsize // 22) - 1):
        limb = g.op.Mod(rest, base)
        totals.append(g.op.Mul(_reduce(g, "ReduceSum", limb, axes, keepdims), base**place))
        rest = g.op.Div(g.op.Sub(rest, limb), base)
    totals.append(g.op.Mul(_reduce(g, "ReduceSum", rest, axes, keepdims), base ** len(totals)))
    return g.op.Cast(reduce(g.op.Add, totals), to=dtype)


def reduce_mean(g: Builder, x: str, axes: str, keepdims: bool) -> str:
    dtype = g.get_type(x)
    count = g.op.ReduceProd(g.op.Gather(g.op.Shape(x), axes), keepdims=0)
    if not is_float(dtype):
        return g.op.Cast(g.op.Div(reduce_sum(g, as_int64(g, x), axes, keepdims), g.op.Max(count, 1)), to=dtype)
    mean = _reduce(g, "ReduceMean", x, axes, keepdims)
    if g.get_constant(count):
        return mean
    # onnxruntime gives 0 for the mean of nothing. This factor is 1, or NaN where the count is 0.
    count = g.op.Cast(count, to=FLOAT32)
    return g.op.Mul(mean, g.op.Cast(g.op.Div(count, count), to=dtype))


def reduce_extreme(g: Builder, op_type: str, x: str, axes: str, keepdims: bool) -> str:
    """ReduceMax or ReduceMin that gives NaN where any element is NaN."""
    dtype = g.get_type(x)
    extreme = _reduce(g, op_type, x, axes, keepdims)
    if is_float(dtype):
        return g.op.Where(reduce_any(g, g.op.IsNaN(x), axes, keepdims), np.nan, extreme)
    if dtype.itemsize < 4 or dtype.kind == "u":  # A wider kernel's identity, for no elements, would wrap.
        limits = np.iinfo(dtype)
        is_empty = g.op.Equal(g.op.ReduceProd(g.op.Gather(g.op.Shape(x), axes), keepdims=0), 0)
        known = g.get_constant(is_empty)
        if known is None or known:
            return g.op.Where(is_empty, dtype.type(limits.min if op_type == "ReduceMax" else limits.max), extreme)
    return extreme


def reduce_any(g: Builder, x: str, axes: str, keepdims: bool) -> str:
    return g.op.Cast(_reduce(g, "ReduceMax", g.op.Cast(x, to=np.uint8), axes, keepdims), to=np.bool_)


def reduce_all(g: Builder, x: str, axes: str, keepdims: bool) -> str:
    return g.op.Cast(_reduce(g, "ReduceMin", g.op.Cast(x, to=np.uint8), axes, keepdims), to=np.bool_)


def reduce_prod(g: Builder, x: str, axes: str, keepdims: bool) -> str:
    if is_float(g.get_type(x)):
        return _reduce(g, "ReduceProd", x, axes, keepdims)
    known = g.get_constant(axes)
    if g.get_rank(x) is None:
        size = _reduce(g, "ReduceProd", g.op.Abs(g.op.Cast(x, to=np.float64)), axes, keepdims)
        fits = g.op.LessOrEqual(size, float(min(np.iinfo(g.get_type(x)).max, 2**53 - 1)))
        return require(g, _reduce(g, "ReduceProd", x, axes, keepdims), fits, "this product must not overflow 53 bits")
    if known is None:
        return _integer_product_over_any(g, x, axes, keepdims)
    reduced = sorted({axis % known_rank(g, x) for axis in known.tolist()})
    for axis in reversed(reduced):
        x = _integer_product(g, x, axis)
    return g.op.Unsqueeze(x, reduced) if keepdims and reduced else x


def _integer_product_over_any(g: Builder, x: str, axes: str, keepdims: bool) -> str:
    """For axes that are unknown until run time. Each axis is reduced in a branch of its own."""
    rank = known_rank(g, x)
    chosen = g.op.Mod(g.op.Reshape(axes, [-1]), max(rank, 1))
    for axis in range(rank):
        then, otherwise = g.make_subgraph(), g.make_subgraph()
        pair = then.op.Unsqueeze(_integer_product(then, x, axis), [axis]), x
        is_chosen = g.op.Greater(_times_named(g, g.constant(axis, np.int64), chosen), 0)
        x = join_branches(g, is_chosen, then, otherwise, [pair])[pair]
    if keepdims:
        return x
    is_kept = g.op.Equal(_times_named(g, g.op.Range(0, rank, 1), chosen), 0)
    result, count = g.op.Reshape(x, g.op.Compress(g.op.Shape(x), is_kept), allowzero=1), static_size_of(g, chosen, 0)
    g.annotate(result, shape=None if count is None else [None] * (rank - count))
    return result


def _times_named(g: Builder, axes: str, chosen: str) -> str:
    return g.op.ReduceSum(as_int64(g, g.op.Equal(g.op.Unsqueeze(axes, [-1]), chosen)), [-1], keepdims=0)


def _integer_product(g: Builder, x: str, axis: int) -> str:
    """Multiplies slice by slice, since onnxruntime's ReduceProd rounds to a double."""
    size = static_size_of(g, x, axis)
    if size and size <= _LONGEST_UNROLLED_PRODUCT:
        return reduce(g.op.Mul, [g.op.Gather(x, index, axis=axis) for index in range(size)])
    dtype = g.get_type(x)
    others: Sequence[Any] = [size_of(g, x, other) for other in range(known_rank(g, x)) if other != axis]
    ones = g.op.Expand(g.constant(1, dtype), vector(g, others))
    body = LoopBody(g)
    product = body.g.op.Mul(body.carry(ones, g.get_shape(ones)), body.g.op.Gather(x, body.iteration, axis=axis))
    return body.close(size_of(g, x, axis), None, [product])[0]


def _reduce(g: Builder, op_type: str, x: str, axes: str, keepdims: bool) -> str:
    known, rank = g.get_constant(axes), g.get_rank(x)
    if static_size_of(g, axes, 0) == 0:
        return x
    if known is None:
        count, axes = static_size_of(g, axes, 0), g.op.Mod(axes, g.op.Max(rank_of(g, x), 1))
        result = g.make_node(op_type, [x, axes], keepdims=keepdims, noop_with_empty_axes=1)
        if rank is not None and count is not None and not keepdims:  # No axis may be named twice.
            g.annotate(result, shape=[None] * (rank - count))
        return result
    return g.make_node(op_type, [x, known if rank is None else np.unique(known % rank)], keepdims=keepdims)
