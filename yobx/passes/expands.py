"""Empties a tensor before an Expand to a constant size of 0.

    Expand(x, [3, 0])    becomes   Expand(x[:, :0], [3, 0])

onnxruntime's optimiser takes a 0 there for "no larger than the input", and drops the Expand.
"""

from __future__ import annotations

from yobx.builder import editor
from yobx.builder.facts import Node
from yobx.builder.graph_builder import GraphBuilder


def guard_empty_expands(g: GraphBuilder) -> None:
    editor.sweep(g, _rule)


def _rule(g: GraphBuilder, node: Node) -> str | None:
    if node.kind != "Expand":
        return None
    x, shape = node.operands
    sizes, rank = editor.fact(g, shape).elements() or (), g.get_rank(x) or 0
    axes = [axis for axis in range(-min(rank, len(sizes)), 0) if sizes[axis] == 0]
    return g.op.Expand(g.op.Slice(x, [0] * len(axes), [0] * len(axes), axes), shape) if axes else None
