"""Which nodes the outputs need."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING, cast

from yobx.builder.facts import Node

if TYPE_CHECKING:
    from yobx.builder.graph_builder import GraphBuilder


def nodes_of(g: GraphBuilder) -> list[Node]:
    return cast(list[Node], list(g._graph))


def bodies_of(node: Node) -> Iterator[GraphBuilder]:
    return (value for value in node.settings.values() if hasattr(value, "make_subgraph"))


def live_nodes(g: GraphBuilder) -> list[Node]:
    """The nodes that the outputs need, those of subgraphs too, each after the nodes that it needs."""
    needed: set[str] = set()
    found: list[Node] = []

    def visit(graph: GraphBuilder) -> None:
        needed.update(fact.name for fact in graph._outputs)
        for node in reversed(nodes_of(graph)):
            if not needed.isdisjoint(node.results):
                found.append(node)
                needed.update(node.operands)
                for body in bodies_of(node):
                    visit(body)

    visit(g)
    return found[::-1]
