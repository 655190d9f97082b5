"""Rewrites of the nodes that onnxruntime or ONNX's checker would mishandle.

    Expand(x, [3, 0])      becomes   Expand(x[:, :0], [3, 0])
    Add(x, 1e-60)          becomes   Sum(x, 1e-60)
    uint8(float16(x))      becomes   uint8(int64(float16(x)))
    float32(float64(x))    becomes   x
    TopK(x, 0)             becomes   x[..., :0]

Most of these guard against onnxruntime's graph optimiser. Each rule's docstring gives its reason.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence

import numpy as np

from yobx.builder import editor
from yobx.builder.axes import as_int64, zeros
from yobx.builder.dtypes import FLOAT64, is_float, is_integer
from yobx.builder.facts import Node
from yobx.builder.graph_builder import GraphBuilder
from yobx.lowering.terms import Term, minimum, product
from yobx.passes.cleanup.casts import skip_exact_cast


def guard_nodes(g: GraphBuilder) -> None:
    """Applies the rewrites that the module's docstring lists."""
    editor.sweep(g, _guard_node)


def guard_empty_images(g: GraphBuilder) -> None:
    """Gives InstanceNormalization an empty batch in place of empty images, on which onnxruntime's kernel crashes."""
    editor.sweep(g, _guard_instance_norm)


def _guard_node(g: GraphBuilder, node: Node) -> str | Sequence[str] | None:
    rule = _RULES.get(node.kind)
    return None if rule is None else rule(g, node)


def _empty_expand(g: GraphBuilder, node: Node) -> str | None:
    """Empties the operand of an Expand to size 0. The optimiser reads 0 as "no larger", and would drop the node."""
    x, shape = node.operands
    sizes, rank = editor.fact(g, shape).elements() or (), g.get_rank(x) or 0
    axes = [axis for axis in range(-min(rank, len(sizes)), 0) if sizes[axis] == 0]
    return g.op.Expand(g.op.Slice(x, [0] * len(axes), [0] * len(axes), axes), shape) if axes else None


def _empty_top_k(g: GraphBuilder, node: Node) -> Sequence[str] | None:
    """Replaces a TopK of no elements with empty results, since ONNX's checker requires a positive k."""
    x, k = node.operands
    if g.get_constant(k) != 0:
        return None
    values = g.op.Slice(x, [0], [0], [node.settings.get("axis", -1)])
    return values, zeros(g, g.op.Shape(values), np.dtype(np.int64))


def _guard_instance_norm(g: GraphBuilder, norm: Node) -> str | None:
    if norm.kind != "InstanceNormalization":
        return None
    x = Term(g, norm.operands[0])
    reshape = editor.producer(g, x.name, "Reshape")
    source = reshape.operands[0] if reshape else x.name
    is_convolved = editor.producer(g, source, "Conv") is not None  # The images that a Conv gives are never empty.
    if is_convolved or g.get_rank(x.name) is None or all(map(x.static_size, range(2, x.rank))):
        return None
    area = product(x.sizes[2:])
    rows = x.reshape(x.size(0) * minimum(area, 1), x.size(1), area)
    return Term(g, editor.repeat_node(g, norm, [rows.name, *norm.operands[1:]])[0]).reshape(x.shape).name


def _guard_cast(g: GraphBuilder, node: Node) -> str | None:
    return _round_trip(g, node) or _cast_after_rounding(g, node)


def _round_trip(g: GraphBuilder, node: Node) -> str | None:
    """Removes an exact Cast and the Cast back. The optimiser would too, but it overlooks readers in subgraphs."""
    first = editor.producer(g, node.operands[0], "Cast")
    is_back = first is not None and editor.fact(g, first.operands[0]).dtype == editor.fact(g, node.results[0]).dtype
    return skip_exact_cast(g, node) if is_back else None


def _cast_after_rounding(g: GraphBuilder, node: Node) -> str | None:
    """Casts a float to a narrower integer by way of int64, if that float is itself the result of a Cast.

    The optimiser drops a Cast that a still narrower Cast follows, and the first Cast's rounding would be lost with it.
    """
    if editor.producer(g, node.operands[0], "Cast") is None:
        return None
    middle, target = g.get_type(node.operands[0]), g.get_type(node.results[0])
    if not (is_float(middle) and is_integer(target) and target.itemsize < middle.itemsize):
        return None
    return g.op.Cast(as_int64(g, node.operands[0]), to=target) if middle != FLOAT64 else None


def _nearly_neutral(g: GraphBuilder, node: Node) -> str | None:
    """Hides a float64 scalar that is almost 0 in a sum, or almost 1 in a product, from the optimiser.

    The optimiser rounds the scalar to float32, and drops the node if that gives the neutral element.
    """
    neutral = 1 if node.kind in ("Mul", "Div") else 0
    if not any(_rounds_to(g, name, neutral) for name in node.operands):
        return None
    x, y = node.operands
    if neutral == 1:
        return g.make_node(node.op_type, [g.op.Neg(x), g.op.Neg(y)])
    return g.op.Sum(x, y if node.kind == "Add" else g.op.Neg(y))


def _rounds_to(g: GraphBuilder, name: str, neutral: int) -> bool:
    """Whether `name` is a float64 constant of one element that equals `neutral` only once it is rounded to float32."""
    fact = editor.fact(g, name)
    value = g.get_constant(name) if fact.dtype == FLOAT64 and fact.size == 1 else None
    if value is None:
        return False
    return bool(value != neutral and abs(value) < 2 and value.astype(np.float32) == neutral)


_RULES: dict[str, Callable[[GraphBuilder, Node], str | Sequence[str] | None]] = {
    "Cast": _guard_cast,
    "Expand": _empty_expand,
    "TopK": _empty_top_k,
    **dict.fromkeys(("Add", "Div", "Mul", "Sub"), _nearly_neutral),
}
