"""The `selection_guards` pass keeps the guards for empty tensors where ordinary inputs can empty one.

The mean of the rows that a mask selects is NaN if it selects none, and onnxruntime's kernel gives 0.
"""

from __future__ import annotations

from collections.abc import Sequence

from yobx.builder import editor
from yobx.builder.facts import Node
from yobx.builder.graph_builder import GraphBuilder
from yobx.builder.marks import Mark
from yobx.targets.onnxruntime.marked_nodes.rules import GUARDS

_SELECTING = ("Compress", "NonMaxSuppression", "NonZero")


def guard_selections(main: GraphBuilder) -> None:
    readers = readers_of_selections(main)

    def rule(g: GraphBuilder, node: Node) -> str | Sequence[str] | None:
        guard = GUARDS[Mark.MAY_BE_EMPTY].get(node.kind)
        return guard(g, node) if guard and Mark.MAY_BE_EMPTY in node.marks and node in readers else None

    editor.sweep(main, rule)


def readers_of_selections(g: GraphBuilder) -> set[Node]:
    """Returns the nodes with an operand of dynamic size that stems from a selection by the data."""
    selected: set[str] = set()
    readers = set()
    for _, node in editor.walk(g):
        if is_reader := not selected.isdisjoint(node.operands):
            readers.add(node)
        if is_reader or node.kind in _SELECTING:
            selected.update(name for name in node.results if editor.fact(g, name).size is None)
    return readers
