"""What the rules that match small patterns share. Those that return a part raise `NoMatch` if there is none."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress

from yobx.builder import editor
from yobx.builder.axes import static_size_of
from yobx.builder.facts import Node
from yobx.builder.graph_builder import GraphBuilder
from yobx.passes.analysis.patterns import NoMatch, number

#: For each operator, the rewrites of the patterns that end in it. The first that matches gives the node's new result.
Rewrites = Mapping[str, Sequence[Callable[[GraphBuilder, Node], str]]]


def apply_rewrites(main: GraphBuilder, rewrites: Rewrites) -> None:
    def rule(g: GraphBuilder, node: Node) -> str | None:
        for rewrite in rewrites.get(node.kind, ()):
            with suppress(NoMatch):
                return rewrite(g, node)
        return None

    editor.sweep(main, rule)


def is_check(g: GraphBuilder, node: Node) -> bool:
    """Whether the node is the Gather of `lowering.checks.require`."""
    if node.kind != "Gather" or g.get_rank(node.operands[1]) != 0:
        return False
    rows, failures = node.operands
    is_unsqueezed = editor.producer(g, rows, "Unsqueeze") is not None
    if node.given_name:
        return is_unsqueezed or editor.fact(g, rows).is_constant  # The Unsqueeze of a constant is folded.
    # An imported node has no name, so the form has to tell: a count is the index into an axis of size 1.
    is_count = editor.producer(g, failures, "Cast", "ReduceSum") is not None
    return is_unsqueezed and is_count and static_size_of(g, rows, node.settings.get("axis", 0)) == 1


def operands_of(g: GraphBuilder, name: str, kind: str, count: int) -> list[str]:
    """Returns the `count` operands of the node that computes `name`, which must be of this kind."""
    node = editor.producer(g, name, kind)
    if node is None or len(node.operands) != count:
        raise NoMatch
    return node.operands


def scalar(g: GraphBuilder, name: str) -> float:
    """Returns the value of a constant of rank 0."""
    value = number(g, name)
    if value is None or g.get_rank(name) != 0:
        raise NoMatch
    return value
