"""The `whole_operators` pass restores the operators that a converter has spelt out for the sake of extreme inputs.

    x / (Abs(x) + 1)                                       becomes   Softsign(x)
    x * (bias + alpha * sum of nearby x * x) ** -beta      becomes   LRN(x)
    Reshape, Transpose and Reshape of blocks of pixels     becomes   DepthToSpace or SpaceToDepth
    GatherElements(x, ArgMax(x))                           becomes   ReduceMax(x), and likewise for TopK
    the length of (a, b), safe from overflow               becomes   Sqrt(a * a + b * b)

It runs before the optimisations, which would move the parts of these patterns apart.
"""

from __future__ import annotations

import math

import numpy as np

from yobx.builder import editor
from yobx.builder.dtypes import FLOAT32
from yobx.builder.facts import Node
from yobx.builder.graph_builder import GraphBuilder
from yobx.passes.analysis.patterns import NoMatch, number
from yobx.targets.portable.matching import Rewrites, apply_rewrites, operands_of, scalar

_TO_CHANNELS_FIRST, _TO_CHANNELS_LAST = [0, 3, 1, 2], [0, 2, 3, 1]


def restore_whole_operators(g: GraphBuilder) -> None:
    apply_rewrites(g, _REWRITES)


def _softsign(g: GraphBuilder, div: Node) -> str:
    x, divisor = div.operands
    size, one = operands_of(g, divisor, "Add", 2)
    if operands_of(g, size, "Abs", 1) != [x] or scalar(g, one) != 1 or g.get_type(x) != FLOAT32:
        raise NoMatch
    return g.op.Softsign(x)


def _response_norm(g: GraphBuilder, mul: Node) -> str:
    x, power = mul.operands
    base, exponent = operands_of(g, power, "Pow", 2)
    bias, scaled = operands_of(g, base, "Add", 2)
    alpha, sums = operands_of(g, scaled, "Mul", 2) if editor.producer(g, scaled, "Mul") else (g.constant(1.0), scaled)
    windows, summed_axes = operands_of(g, sums, "ReduceSum", 2)
    padded, places = operands_of(g, windows, "Gather", 2)
    squares, pads = operands_of(g, padded, "Pad", 2)
    if operands_of(g, squares, "Mul", 2) != [x, x] or g.get_type(x) != FLOAT32 or g.get_rank(windows) != 5:
        raise NoMatch
    shape, size = g.get_shape(x) or (), (g.get_shape(windows) or ())[4]
    if not isinstance(size, int) or not size % 2 or not isinstance(shape[-1], int) or g.get_shape(sums) != shape:
        raise NoMatch
    expected = {
        places: np.arange(shape[-1])[:, None] + np.arange(size),
        pads: [0, 0, 0, size // 2] * 2,
        summed_axes: [4],
    }
    settings = {"alpha": scalar(g, alpha) * size, "beta": -scalar(g, exponent), "bias": scalar(g, bias)}
    if not all(np.array_equal(g.get_constant(name), value) for name, value in expected.items()):  # type: ignore[arg-type]
        raise NoMatch
    if min(settings.values()) <= 0 or (g.get_shape(windows) or ())[:4] != shape:
        raise NoMatch
    y = g.op.LRN(g.op.Transpose(x, perm=_TO_CHANNELS_FIRST), size=size, **settings)
    return g.op.Transpose(y, perm=_TO_CHANNELS_LAST)


def _move_blocks(g: GraphBuilder, reshape: Node) -> str:
    transpose = editor.sole_producer(g, reshape.operands[0], "Transpose")
    if transpose is None or list(transpose.settings.get("perm", ())) != [0, 1, 3, 2, 4, 5]:
        raise NoMatch
    x, _ = operands_of(g, transpose.operands[0], "Reshape", 2)
    before, split, after = (editor.fact(g, name).shape for name in (x, transpose.operands[0], reshape.results[0]))
    if split is None or g.get_type(x) != FLOAT32:
        raise NoMatch
    times = editor.symbols(g).product
    n, a, b, c, d, depth = split
    if isinstance(c, int) and c == d and before == (n, a, b, times([c, d, depth])):
        op_type, block, expected = "DepthToSpace", c, (n, times([a, c]), times([b, d]), depth)
    elif isinstance(b, int) and b == d and before == (n, times([a, b]), times([c, d]), depth):
        op_type, block, expected = "SpaceToDepth", b, (n, a, c, times([b, d, depth]))
    else:
        raise NoMatch
    if after != expected:
        raise NoMatch
    y = g.make_node(op_type, [g.op.Transpose(x, perm=_TO_CHANNELS_FIRST)], blocksize=block)
    return g.op.Transpose(y, perm=_TO_CHANNELS_LAST)


def _selected_values(g: GraphBuilder, gather: Node) -> str:
    x, places = gather.operands
    chooser, rank = editor.producer(g, places, "ArgMax", "ArgMin", "TopK"), g.get_rank(x)
    if chooser is None or chooser.operands[0] != x or not rank or g.get_type(x) != FLOAT32:
        raise NoMatch
    axis = chooser.settings.get("axis", -1 if chooser.kind == "TopK" else 0) % rank
    if gather.settings.get("axis", 0) % rank != axis:
        raise NoMatch
    return chooser.results[0] if chooser.kind == "TopK" else g.make_node(f"Reduce{chooser.kind[3:]}", [x, [axis]])


def _below_infinity(g: GraphBuilder, minimum: Node) -> str:
    """The keys of a sort are capped, so that NaN can have a key above them all."""
    x, *limits = minimum.operands
    if [scalar(g, limit) for limit in limits] != [math.inf]:
        raise NoMatch
    return x


def _magnitude(g: GraphBuilder, where: Node) -> str:
    """Matches what `Complex.magnitude` writes, once its test for infinity has gone."""
    is_zero, zero, scaled = where.operands
    large, root = operands_of(g, scaled, "Mul", 2)
    (total,) = operands_of(g, root, "Sqrt", 1)
    one, square = operands_of(g, total, "Add", 2)
    ratio, same_ratio = operands_of(g, square, "Mul", 2)
    small, divisor = operands_of(g, ratio, "Div", 2)
    sizes = operands_of(g, large, "Max", 2)
    if (same_ratio, divisor, operands_of(g, small, "Min", 2)) != (ratio, large, sizes):
        raise NoMatch
    if operands_of(g, is_zero, "Equal", 2) != [large, zero] or (number(g, zero), number(g, one)) != (0, 1):
        raise NoMatch
    (a,), (b,) = (operands_of(g, size, "Abs", 1) for size in sizes)
    return g.op.Sqrt(g.op.Add(g.op.Mul(a, a), g.op.Mul(b, b)))


_REWRITES: Rewrites = {
    "Div": [_softsign],
    "GatherElements": [_selected_values],
    "Min": [_below_infinity],
    "Mul": [_response_norm],
    "Reshape": [_move_blocks],
    "Where": [_magnitude],
}
