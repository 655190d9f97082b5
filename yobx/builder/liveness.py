"""Lists a graph's nodes, and finds the nodes that its outputs depend on."""

from __future__ import annotations

import onnx_ir as ir

from yobx.builder.facts import PROBE, Node
from yobx.builder.graph_state import GraphOwner, GraphState, subgraphs


def nodes_of(g: GraphOwner) -> list[Node]:
    """Returns a builder's nodes in order, dead ones included, without the nodes of its subgraphs."""
    return g.graph_state.nodes()


def live_nodes(graph: GraphState) -> list[Node]:
    """Returns the nodes that an output or a Probe depends on, those in subgraphs too, in topological order."""
    needed: set[ir.Value | None] = set()
    found: list[Node] = []

    def visit(current: GraphState) -> None:
        needed.update(fact.value for fact in current.outputs)
        for node in reversed(current.nodes()):
            if not needed.isdisjoint(node.outputs) or node.kind == PROBE:
                found.append(node)
                needed.update(node.inputs)
                for body in subgraphs(node):
                    visit(body)

    visit(graph)
    return found[::-1]
