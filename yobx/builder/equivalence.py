"""Tells whether two sets of values in one builder come from the same computation."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from yobx.builder import editor
from yobx.builder.facts import Node
from yobx.builder.graph_builder import GraphBuilder
from yobx.builder.operands import fingerprint


def are_computed_alike(g: GraphBuilder, values: Sequence[str], others: Sequence[str]) -> bool:
    """Whether each value and its counterpart in `others` have the same computation, apart from names.

    That means equal nodes, applied to equal constants and to the same graph inputs.
    """
    if len(values) != len(others):
        return False
    pending = list(zip(values, others, strict=True))
    matched: set[tuple[str, str]] = set()
    while pending:
        one, other = pending.pop()
        if one == other or (one, other) in matched:
            continue
        if not one or not other:  # Only one node has this optional operand.
            return False
        matched.add((one, other))
        first, second = editor.fact(g, one), editor.fact(g, other)
        if first.is_constant and second.is_constant:
            if not _are_equal(first.reader()(), second.reader()()):
                return False
            continue
        node, other_node = editor.producer(g, one), editor.producer(g, other)
        if node is None or other_node is None or _structure(node, one) != _structure(other_node, other):
            return False
        pending += zip(node.operands, other_node.operands, strict=True)
        for body, other_body in zip(node.bodies, other_node.bodies, strict=True):
            matched.update(zip(editor.inputs(body), editor.inputs(other_body), strict=True))
            pending += zip(editor.outputs(body), editor.outputs(other_body), strict=True)
    return True


def _structure(node: Node, result: str) -> list[Any]:
    """Returns what must match between two nodes, other than their operands and the nodes inside their bodies."""
    settings = {name: fingerprint(x) for name, x in node.settings.items() if not isinstance(x, GraphBuilder)}
    bodies = [(len(editor.inputs(body)), len(editor.outputs(body))) for body in node.bodies]
    return [node.kind, len(node.operands), len(node.results), node.results.index(result), settings, bodies]


def _are_equal(one: np.ndarray, other: np.ndarray) -> bool:
    is_same_memory = one.__array_interface__ == other.__array_interface__
    return is_same_memory or fingerprint(one) == fingerprint(other)
