"""What the guards of several reductions share."""

from __future__ import annotations

from yobx.builder.facts import Node
from yobx.builder.graph_builder import GraphBuilder


def reduce_like(g: GraphBuilder, reduction: Node, x: str, op_type: str | None = None) -> str:
    """Reduces `x` over the same axes as a node does, by default with the same operator."""
    result = g.make_node(op_type or reduction.op_type, [x, *reduction.operands[1:]], **reduction.settings)
    g.annotate(result, shape=g.get_shape(reduction.results[0]))
    return result
