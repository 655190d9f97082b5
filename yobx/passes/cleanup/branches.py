"""The `branches` pass removes If nodes where it can, since an If costs onnxruntime as much as several other nodes.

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
from yobx.passes.analysis.value_ranges import MagnitudeBounds
from yobx.passes.copying import Copier

#: These operators cannot fail, so they may run even if their branch is not taken.
_HARMLESS = {"Identity", "Not", "And", "Or", "Equal", "Less", "LessOrEqual", "Greater", "GreaterOrEqual", "Add", "Sub"}
_MOST_NODES = 6


def remove_branches(g: GraphBuilder) -> None:
    bounds = MagnitudeBounds(g)

    def rule(g: GraphBuilder, node: Node) -> str | Sequence[str] | None:
        if node.kind == "IsNaN" and g.get_shape(node.results[0]) == ():
            return g.constant(False) if bounds.of(node.operands[0]) < math.inf else None
        if node.kind == "Not":
            return _not(g, node.operands[0]) if editor.producer(g, node.operands[0], "Not") else None
        return _without_if(g, node) if node.kind == "If" else None

    editor.sweep(g, rule)


def _without_if(g: GraphBuilder, node: Node) -> Sequence[str] | None:
    """Inlines the taken branch if the condition is constant, or both branches if they are cheap."""
    condition = node.operands[0]
    then_branch, else_branch = node.settings["then_branch"], node.settings["else_branch"]
    if (known := g.get_constant(condition)) is not None:
        return Copier().inline(g, then_branch if known else else_branch, [], {})
    if g.get_shape(condition) != () or not (_is_cheap(then_branch) and _is_cheap(else_branch)):
        return None
    pairs = zip(*(Copier().inline(g, branch, [], {}) for branch in (then_branch, else_branch)), strict=True)
    return [_select(g, condition, if_true, if_false) for if_true, if_false in pairs]


def _is_cheap(body: GraphBuilder) -> bool:
    """Whether a branch is a few harmless nodes on boolean or integer scalars.

    Floats are left out, since onnxruntime's Where loses the sign of a zero.
    """
    steps = [node for node in nodes_of(body) if not editor.is_output(node)]
    facts = [editor.fact(body, node.results[0]) for node in nodes_of(body)]
    are_scalars = all(fact.shape == () and fact.dtype in (np.bool_, np.int32, np.int64) for fact in facts)
    return are_scalars and len(steps) <= _MOST_NODES and all(node.kind in _HARMLESS for node in steps)


def _select(g: GraphBuilder, condition: str, if_true: str, if_false: str) -> str:
    """Adds `Where(condition, if_true, if_false)`. For booleans it adds And and Or, fewer if one side is constant."""
    if g.get_type(if_true) != np.bool_:
        return g.op.Where(condition, if_true, if_false)
    for is_taken, side, other_side in ((condition, if_true, if_false), (_not(g, condition), if_false, if_true)):
        if (known := g.get_constant(side)) is not None:
            return g.op.Or(is_taken, other_side) if known else g.op.And(_not(g, is_taken), other_side)
    return g.op.Or(g.op.And(condition, if_true), g.op.And(_not(g, condition), if_false))


def _not(g: GraphBuilder, flag: str) -> str:
    """Negates `flag`, and cancels a double negation."""
    earlier = editor.producer(g, flag, "Not")
    return earlier.operands[0] if earlier else g.op.Not(flag)
