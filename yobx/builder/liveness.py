"""Which nodes the outputs need."""

from __future__ import annotations

from typing import TYPE_CHECKING, cast

import onnx_ir as ir

from yobx.builder.facts import PROBE, Node

if TYPE_CHECKING:
    from yobx.builder.graph_builder import GraphBuilder


def nodes_of(g: GraphBuilder) -> list[Node]:
    return cast(list[Node], list(g._graph))


def live_nodes(g: GraphBuilder) -> list[Node]:
    """The nodes that the outputs need, those of subgraphs too, each after the nodes that it needs."""
    needed: set[ir.Value | None] = set()
    found: list[Node] = []

    def visit(graph: GraphBuilder) -> None:
        needed.update(fact.value for fact in graph._outputs)
        for node in reversed(nodes_of(graph)):
            if not needed.isdisjoint(node.outputs) or node.kind == PROBE:
                found.append(node)
                needed.update(node.inputs)
                for body in node.bodies:
                    visit(body)

    visit(g)
    return found[::-1]
