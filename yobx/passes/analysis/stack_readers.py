"""Finds the nodes that read only a few rows of a Loop's scan output. JAX stacks every step, and picks from that."""

from __future__ import annotations

from yobx.builder import editor
from yobx.builder.facts import Node
from yobx.builder.graph_builder import GraphBuilder
from yobx.builder.symbols import Size


def last_row_reads(g: GraphBuilder, stack: str) -> list[Node]:
    """Returns each `Gather(stack, -1)`."""
    gathers = (node for node in _readers(g, stack) if _reads_rows(node) and g.get_shape(node.operands[1]) == ())
    last = [-1, *(size - 1 for size in (g.get_shape(stack) or ())[:1] if isinstance(size, int))]
    return [node for node in gathers if g.get_constant(node.operands[1]) in last]


def picks_per_row(g: GraphBuilder, stack: str, batch: Size | None) -> list[Node]:
    """Returns each Gather of `batch` rows from the stack, flattened to a matrix, or [] if more than that is read."""
    gathers: list[Node] = []
    for reshape in _readers(g, stack):
        shape = g.get_shape(reshape.results[0]) or ()
        if reshape.kind != "Reshape" or shape[1:] != (g.get_shape(stack) or ())[2:]:
            return []
        gathers += editor.consumers(g, reshape.results[0])
    is_local = all(node.graph is g.graph_state.ir_graph for node in gathers)
    are_picks = all(_reads_rows(node) and g.get_shape(node.operands[1]) == (batch,) for node in gathers)
    return gathers if is_local and are_picks and batch is not None else []


def _reads_rows(node: Node) -> bool:
    return node.kind == "Gather" and node.settings.get("axis", 0) == 0


def _readers(g: GraphBuilder, stack: str) -> list[Node]:
    """Looks through a Reshape that changes nothing, unless the loop has run no step."""
    before, readers = g.get_shape(stack) or (), []
    for node in editor.consumers(g, stack):
        after = g.get_shape(node.results[0]) or ()
        is_same = len(before) == len(after) in (2, 3) and (before[0], before[-1]) == (after[0], after[-1])
        readers += editor.consumers(g, node.results[0]) if node.kind == "Reshape" and is_same else [node]
    return readers
