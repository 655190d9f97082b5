"""The `signed_zeros` pass: Where keeps the sign of a zero wherever a division or the user can see it.

    Where(c, x, 1)    becomes   Where(not c, 1, x)
    Where(c, x, y)    becomes   Where(not c, 1, x) * Where(c, 1, y)

onnxruntime's kernel turns -0.0 into 0.0 in its second operand, and keeps it in its third.
"""

from __future__ import annotations

import numpy as np

from yobx.builder import editor
from yobx.builder.dtypes import is_float
from yobx.builder.facts import PROBE, Node
from yobx.builder.graph_builder import GraphBuilder
from yobx.builder.schemas import REARRANGING

#: For each operator, the index of the operand in which the sign of a zero decides the sign of an infinity.
_DIVISORS = {"Div": 1, "Pow": 0, "Reciprocal": 0}
#: These operators propagate the sign of a zero to their result.
_PROPAGATING = REARRANGING | {"Cast", "Concat", "Div", "Identity", "Mul", "Neg", "Sin", "Sqrt", "Tanh", "Where", PROBE}


def keep_signed_zeros(g: GraphBuilder) -> None:
    visible = _visible_signs(g)

    def rule(g: GraphBuilder, node: Node) -> str | None:
        if node.kind != "Where" or node.results[0] not in visible or not _may_hold_minus_zero(g, node.operands[1]):
            return None
        condition, x, y = node.operands
        # This is a Xor because onnxruntime's optimiser would remove a Not and swap the operands back.
        negated = g.op.Xor(condition, True)
        if not _may_hold_minus_zero(g, y):
            return g.op.Where(negated, y, x)
        return g.op.Mul(g.op.Where(negated, 1, x), g.op.Where(condition, 1, y))

    editor.sweep(g, rule)


def _visible_signs(g: GraphBuilder) -> set[str]:
    """Returns the values in which the sign of a zero can reach a graph output or a divisor."""
    divisors = [node.operands[_DIVISORS[node.kind]] for _, node in editor.walk(g) if node.kind in _DIVISORS]
    visible: set[str] = set()
    waiting = [*editor.outputs(g), *divisors]
    while waiting:
        if (name := waiting.pop()) not in visible:
            visible.add(name)
            node = editor.producer(g, name, "If", *_PROPAGATING)
            if node is not None and node.kind == "If":
                waiting += (editor.outputs(branch)[node.results.index(name)] for branch in node.bodies)
            elif node is not None:
                waiting += filter(None, node.operands)
    return visible


def _may_hold_minus_zero(g: GraphBuilder, name: str) -> bool:
    dtype, known = g.get_type(name), g.get_constant(name)
    return is_float(dtype) and (known is None or bool((np.signbit(known) & (known == 0)).any()))
