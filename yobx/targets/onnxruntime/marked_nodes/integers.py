"""Exact integer arithmetic. onnxruntime takes these operators through a double, which rounds and then saturates."""

from __future__ import annotations

from functools import reduce

import numpy as np

from yobx.builder.axes import as_int64, known_rank, size_of, static_size_of, vector
from yobx.builder.facts import Node
from yobx.builder.graph_builder import GraphBuilder
from yobx.builder.protocol import GraphBuilderExtendedProtocol as Builder
from yobx.lowering.checks import require
from yobx.lowering.control_flow import LoopBody, join_branches
from yobx.targets.onnxruntime.marked_nodes.reductions import reduce_like

#: A double holds the sum of up to 2**31 numbers of this many bits exactly.
_LIMB_BITS = 22
_LONGEST_UNROLLED_PRODUCT = 16


def remainder(g: GraphBuilder, node: Node) -> str:
    x, y = node.operands
    return g.op.Sub(x, g.op.Mul(g.op.Div(x, y), y))


def power(g: GraphBuilder, node: Node) -> str:
    """Squares and multiplies, once for each bit that the exponent can have."""
    x, exponent = node.operands
    dtype, known = g.get_type(x), g.get_constant(exponent)
    bits = 8 * dtype.itemsize if known is None else int(known.max(initial=1)).bit_length()
    result = g.constant(1, dtype)
    for _ in range(bits):
        result = g.op.Mul(result, g.op.Where(g.op.Equal(g.op.Mod(exponent, 2), 1), x, 1))
        x, exponent = g.op.Mul(x, x), g.op.Div(exponent, 2)
    return result


def total(g: GraphBuilder, node: Node) -> str:
    """Splits each integer into limbs, whose sums stay exact. Recombining the sums wraps around as the source does."""
    dtype, base = g.get_type(node.operands[0]), 2**_LIMB_BITS
    limb_count = -(-8 * dtype.itemsize // _LIMB_BITS)
    rest, sums = as_int64(g, node.operands[0]), []
    for place in range(limb_count - 1):
        limb = g.op.Mod(rest, base)
        sums.append(g.op.Mul(reduce_like(g, node, limb), base**place))
        rest = g.op.Div(g.op.Sub(rest, limb), base)
    sums.append(g.op.Mul(reduce_like(g, node, rest), base ** (limb_count - 1)))
    return g.op.Cast(reduce(g.op.Add, sums), to=dtype)


def product(g: GraphBuilder, node: Node) -> str:
    """Multiplies slice by slice. Without a known rank it cannot, so the file then checks that a double is enough."""
    (x, axes), keepdims = node.operands, bool(node.settings["keepdims"])
    if g.get_rank(x) is None:
        magnitude = reduce_like(g, node, g.op.Abs(g.op.Cast(x, to=np.float64)))
        fits = g.op.LessOrEqual(magnitude, float(min(np.iinfo(g.get_type(x)).max, 2**53 - 1)))
        return require(g, reduce_like(g, node, x), fits, "this product must not overflow 53 bits")
    if (known := g.get_constant(axes)) is None:
        return _product_over_computed_axes(g, x, axes, keepdims)
    reduced = sorted(axis % known_rank(g, x) for axis in known.tolist())
    for axis in reversed(reduced):
        x = _product_along(g, x, axis)
    return g.op.Unsqueeze(x, reduced) if keepdims else x


def _product_over_computed_axes(g: Builder, x: str, axes: str, keepdims: bool) -> str:
    """Gives each axis an If, which reduces that axis if `axes` names it."""
    rank = known_rank(g, x)
    for axis in range(rank):
        then, otherwise = g.make_subgraph(), g.make_subgraph()
        pair = then.op.Unsqueeze(_product_along(then, x, axis), [axis]), x
        is_reduced = g.op.Greater(_occurrences(g, g.constant(axis, np.int64), axes), 0)
        x = join_branches(g, is_reduced, then, otherwise, [pair])[pair]
    if keepdims:
        return x
    is_kept = g.op.Equal(_occurrences(g, g.op.Range(0, rank, 1), axes), 0)
    return g.op.Reshape(x, g.op.Compress(g.op.Shape(x), is_kept), allowzero=1)


def _occurrences(g: Builder, wanted: str, axes: str) -> str:
    """Counts how often the vector `axes` holds each element of `wanted`."""
    return g.op.ReduceSum(as_int64(g, g.op.Equal(g.op.Unsqueeze(wanted, [-1]), axes)), [-1], keepdims=0)


def _product_along(g: Builder, x: str, axis: int) -> str:
    size = static_size_of(g, x, axis)
    if size and size <= _LONGEST_UNROLLED_PRODUCT:
        return reduce(g.op.Mul, [g.op.Gather(x, index, axis=axis) for index in range(size)])
    other_sizes = [size_of(g, x, other) for other in range(known_rank(g, x)) if other != axis]
    ones = g.op.Expand(g.constant(1, g.get_type(x)), vector(g, other_sizes))
    body = LoopBody(g)
    running = body.g.op.Mul(body.carry(ones, g.get_shape(ones)), body.g.op.Gather(x, body.iteration, axis=axis))
    return body.close(size_of(g, x, axis), None, [running])[0]
