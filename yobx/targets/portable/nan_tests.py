"""The `nan_tests` pass: a test for NaN or infinity goes if only an input that is not finite could set it off.

    Where(IsNaN(Conv(x)), a, b)    becomes   b

A test that the source itself makes on an input stays, as in `tf.where(tf.math.is_nan(x), 0, x)`: such a model is meant
to be fed missing values.
"""

from __future__ import annotations

import re
from collections.abc import Sequence

from yobx.builder import editor
from yobx.builder.facts import Node
from yobx.builder.graph_builder import GraphBuilder
from yobx.builder.schemas import ELEMENTWISE, REARRANGING
from yobx.passes.analysis.finite_values import FiniteValues

_TESTS = ("IsInf", "IsNaN")
#: Every framework has one of these words in the names of its ops for missing values.
_ABOUT_MISSING_VALUES = re.compile("nan|inf|finite", re.IGNORECASE)
#: The value of one operand that decides the result.
_DECISIVE = {"And": False, "Or": True}


def drop_nan_tests(g: GraphBuilder) -> None:
    if not any(node.kind in _TESTS for _, node in editor.walk(g)):
        return
    finite, near_inputs = FiniteValues(g), _near_inputs(g)
    #: For each mask that is known, the value of all its elements.
    uniform: dict[str, bool] = {}

    def known_mask(g: GraphBuilder, node: Node) -> bool | None:
        operands = [uniform.get(name) for name in node.operands]
        if node.kind in _TESTS:
            (x,), source_op = node.operands, node.origin.op_type if node.origin else ""
            is_requested = x in near_inputs and _ABOUT_MISSING_VALUES.search(source_op)
            return False if x in finite and not is_requested else None
        if node.kind in _DECISIVE and _DECISIVE[node.kind] in operands:
            return _DECISIVE[node.kind]
        if node.kind in _DECISIVE and None not in operands:
            return not _DECISIVE[node.kind]
        if node.kind == "Not" and operands[0] is not None:
            return not operands[0]
        # These keep a mask of zeros and ones uniform, whatever its dtype is by then.
        return operands[0] if node.kind in REARRANGING or node.kind in ("Cast", "MaxPool", "ReduceMax") else None

    def rule(g: GraphBuilder, node: Node) -> str | Sequence[str] | None:
        result = node.results[0]
        if len(node.results) == 1 and node.operands and (value := known_mask(g, node)) is not None:
            filled = g.op.Expand(g.constant(value, g.get_type(result)), g.op.Shape(_like(g, node)))
            uniform[filled] = value
            return filled
        chosen = _chosen_operand(node, uniform)
        is_whole = chosen is not None and g.get_shape(result) is not None and g.get_shape(chosen) == g.get_shape(result)
        return chosen if is_whole else None

    editor.sweep(g, rule)


def _like(g: GraphBuilder, node: Node) -> str:
    """Returns a value with the shape of the node's result: an operand if there is one, and otherwise a copy."""
    shape = g.get_shape(node.results[0])
    same = (x for x in node.operands if x and (node.kind in _TESTS or (shape is not None and g.get_shape(x) == shape)))
    return next(same, None) or editor.repeat_node(g, node, node.operands)[0]


def _chosen_operand(node: Node, uniform: dict[str, bool]) -> str | None:
    """Returns the operand that a Where, And or Or passes on, since its other operand is a uniform mask."""
    if node.kind == "Where" and node.operands[0] in uniform:
        return node.operands[1 if uniform[node.operands[0]] else 2]
    if node.kind in _DECISIVE and not uniform.keys().isdisjoint(node.operands):
        return next(name for name in node.operands if name not in uniform)
    return None


def _near_inputs(g: GraphBuilder) -> set[str]:
    """Returns the values in which each element stems from single elements of the inputs."""
    near = set(editor.inputs(g))
    for _, node in editor.walk(g):
        if node.kind in ELEMENTWISE | REARRANGING | {"Concat", "Identity"} and not near.isdisjoint(node.operands):
            near.update(node.results)
    return near
