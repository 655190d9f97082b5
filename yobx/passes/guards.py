"""Rewrites the nodes that onnxruntime's optimiser or ONNX's checker mishandles.

Expand(x, [3, 0])      becomes  Expand(x[:, :0], [3, 0])   the optimiser reads 0 as "no larger", and drops the node
Add(x, 1e-60)          becomes  Sum(x, 1e-60)              it rounds a float64 scalar to float32, and drops a 0 or a 1
uint8(float16(x))      becomes  uint8(int64(float16(x)))   it skips a rounding that a still narrower cast follows
float32(float64(x))    becomes  x                          it does the same, but not for readers in a body
TopK(x, 0)             becomes  x[..., :0]                 the checker wants a positive k
"""

from __future__ import annotations

from collections.abc import Callable, Sequence

import numpy as np

from yobx.builder import editor
from yobx.builder.dtypes import FLOAT64, is_float, is_integer
from yobx.builder.facts import Node
from yobx.builder.graph_builder import GraphBuilder
from yobx.builder.lowering.axes import as_int64, zeros
from yobx.builder.lowering.terms import Term, minimum, product
from yobx.passes.casts import skip_exact_cast


def guard_nodes(g: GraphBuilder) -> None:
    editor.sweep(g, lambda g, node: _RULES[node.kind](g, node) if node.kind in _RULES else None)


def guard_empty_images(g: GraphBuilder) -> None:
    """InstanceNormalization crashes on an empty image, so there it gets an empty batch instead."""
    editor.sweep(g, lambda g, node: _empty_instance(g, node) if node.kind == "InstanceNormalization" else None)


def _empty_expand(g: GraphBuilder, node: Node) -> str | None:
    x, shape = node.operands
    sizes, rank = editor.fact(g, shape).elements() or (), g.get_rank(x) or 0
    axes = [axis for axis in range(-min(rank, len(sizes)), 0) if sizes[axis] == 0]
    return g.op.Expand(g.op.Slice(x, [0] * len(axes), [0] * len(axes), axes), shape) if axes else None


def _empty_top_k(g: GraphBuilder, node: Node) -> Sequence[str] | None:
    x, k = node.operands
    if g.get_constant(k) != 0:
        return None
    values = g.op.Slice(x, [0], [0], [node.settings.get("axis", -1)])
    return values, zeros(g, g.op.Shape(values), np.dtype(np.int64))


def _empty_instance(g: GraphBuilder, norm: Node) -> str | None:
    x, earlier = Term(g, norm.operands[0]), editor.producer(g, norm.operands[0], "Reshape")
    is_convolved = editor.producer(g, earlier.operands[0] if earlier else x.name, "Conv") is not None  # Never empty.
    if is_convolved or g.get_rank(x.name) is None or all(map(x.static_size, range(2, x.rank))):
        return None
    area = product(x.sizes[2:])
    rows = x.reshape(x.size(0) * minimum(area, 1), x.size(1), area)
    return Term(g, editor.repeat_node(g, norm, [rows.name, *norm.operands[1:]])[0]).reshape(x.shape).name


def _round_trip(g: GraphBuilder, node: Node) -> str | None:
    first = editor.producer(g, node.operands[0], "Cast")
    is_back = first is not None and editor.fact(g, first.operands[0]).dtype == editor.fact(g, node.results[0]).dtype
    return skip_exact_cast(g, node) if is_back else None


def _cast_after_rounding(g: GraphBuilder, node: Node) -> str | None:
    if editor.producer(g, node.operands[0], "Cast") is None:
        return None
    middle, target = g.get_type(node.operands[0]), g.get_type(node.results[0])
    if not (is_float(middle) and is_integer(target) and target.itemsize < middle.itemsize):
        return None
    return g.op.Cast(as_int64(g, node.operands[0]), to=target) if middle != FLOAT64 else None


def _nearly_neutral(g: GraphBuilder, node: Node) -> str | None:
    neutral = int(node.kind in ("Mul", "Div"))
    facts = [editor.fact(g, name) for name in node.operands]
    scalars = [
        g.get_constant(x) for x, f in zip(node.operands, facts, strict=True) if f.dtype == FLOAT64 and f.size == 1
    ]
    if not any(c is not None and c != neutral and abs(c) < 2 and c.astype(np.float32) == neutral for c in scalars):
        return None
    x, y = node.operands
    if neutral:
        return g.make_node(node.op_type, [g.op.Neg(x), g.op.Neg(y)])
    return g.op.Sum(x, y if node.kind == "Add" else g.op.Neg(y))


_RULES: dict[str, Callable[[GraphBuilder, Node], str | Sequence[str] | None]] = {
    "Cast": lambda g, node: _round_trip(g, node) or _cast_after_rounding(g, node),
    "Expand": _empty_expand,
    "TopK": _empty_top_k,
    **dict.fromkeys(("Add", "Div", "Mul", "Sub"), _nearly_neutral),
}
