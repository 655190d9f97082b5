"""The `branches` pass: an If costs onnxruntime as much as several nodes, so it goes where it can.

If(c) { False } else { Not(d) }, on scalars     becomes   And(Not(c), Not(d))
IsNaN(x), where x comes from finite weights     becomes   False
If(False) { a } else { b }                      becomes   b
"""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from yobx.builder import editor
from yobx.builder.facts import Node
from yobx.builder.graph_builder import GraphBuilder
from yobx.builder.liveness import nodes_of
from yobx.passes.bounds import Bounds
from yobx.passes.matching import number

#: These cannot fail, so they may run although their branch was not taken.
_HARMLESS = {"Identity", "Not", "And", "Or", "Equal", "Less", "LessOrEqual", "Greater", "GreaterOrEqual", "Add", "Sub"}
_MOST_NODES = 6


def remove_branches(g: GraphBuilder) -> None:
    bounds = Bounds(g)

    def rule(g: GraphBuilder, node: Node) -> str | Sequence[str] | None:
        if node.kind == "IsNaN" and g.get_shape(node.results[0]) == ():
            return g.constant(False) if bounds.of(node.operands[0]) < math.inf else None
        if node.kind == "Add" and number(g, node.operands[1]) == 0:  # A branch gave it, in a shape that was unknown.
            return editor.repeat_node(g, node, node.operands)
        if node.kind == "Not":
            return _not(g, node.operands[0]) if editor.producer(g, node.operands[0], "Not") else None
        return _without_if(g, node) if node.kind == "If" else None

    editor.sweep(g, rule)


def _without_if(g: GraphBuilder, node: Node) -> Sequence[str] | None:
    condition, sides = node.operands[0], [node.settings["then_branch"], node.settings["else_branch"]]
    if (known := g.get_constant(condition)) is not None:
        taken = sides[0 if known else 1]
        return None if any(inner.bodies for inner in nodes_of(taken)) else _inlined(g, taken)
    if g.get_shape(condition) != () or not all(map(_is_small, sides)):
        return None
    return [_either(g, condition, *pair) for pair in zip(*(_inlined(g, side) for side in sides), strict=True)]


def _is_small(body: GraphBuilder) -> bool:
    """Floats are left out, since onnxruntime's Where loses the sign of a zero."""
    steps = [node for node in nodes_of(body) if not editor.is_output(node)]
    facts = [editor.fact(body, node.results[0]) for node in nodes_of(body)]
    is_plain = all(fact.shape == () and fact.dtype in (np.bool_, np.int32, np.int64) for fact in facts)
    return is_plain and len(steps) <= _MOST_NODES and all(node.kind in _HARMLESS for node in steps)


def _inlined(g: GraphBuilder, body: GraphBuilder) -> list[str]:
    moved: dict[str, str] = {}
    for node in nodes_of(body):
        with g.originating_from(node.origin):
            results = editor.repeat_node(g, node, [moved.get(name, name) for name in node.operands])
        for old, new in zip(node.results, results, strict=True):
            g.annotate(new, dtype=editor.fact(g, old).dtype)
            moved[old] = new
    return [moved.get(name, name) for name in editor.outputs(body)]


def _either(g: GraphBuilder, condition: str, one: str, other: str) -> str:
    if g.get_type(one) != np.bool_:
        return g.op.Where(condition, one, other)
    for taken, fixed, rest in ((condition, one, other), (_not(g, condition), other, one)):
        if (known := g.get_constant(fixed)) is not None:
            return g.op.Or(taken, rest) if known else g.op.And(_not(g, taken), rest)
    return g.op.Or(g.op.And(condition, one), g.op.And(_not(g, condition), other))


def _not(g: GraphBuilder, flag: str) -> str:
    earlier = editor.producer(g, flag, "Not")
    return earlier.operands[0] if earlier else g.op.Not(flag)
