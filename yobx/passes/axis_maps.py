"""Follows axes back through the nodes that only reorder them, or add and drop axes of size 1."""

from __future__ import annotations

from contextlib import suppress

from yobx.builder import editor
from yobx.builder.facts import Node
from yobx.builder.graph_builder import GraphBuilder
from yobx.passes.matching import NoMatch, constant_axes, private_producer


class AxisMap:
    """Axis `a` of `value` is axis `axes[a]` of `source`, or new where that is None. Nothing else reads the steps."""

    def __init__(self, g: GraphBuilder, value: str) -> None:
        self._g, self._steps = g, list[Node]()
        self.source = value
        self.axes: list[int | None] = list(range(g.get_rank(value) or 0))
        with suppress(NoMatch):
            while step := private_producer(g, self.source, "Transpose", "Unsqueeze", "Squeeze"):
                origins = self._origins(step)
                self.source, self.axes = step.operands[0], [a if a is None else origins[a] for a in self.axes]
                self._steps.append(step)

    def replay(self, source: str) -> str:
        """The same steps on another source."""
        for step in reversed(self._steps):
            (source,) = editor.repeat_node(self._g, step, [source, *step.operands[1:]])
        return source

    def _origins(self, step: Node) -> list[int | None]:
        rank = self._g.get_rank(step.operands[0])
        if rank is None:
            raise NoMatch
        if step.kind == "Transpose":
            return list(step.settings.get("perm", range(rank)[::-1]))
        changed = constant_axes(self._g, step)
        if step.kind == "Squeeze":
            return [axis for axis in range(rank) if axis not in changed]
        old = iter(range(rank))
        return [None if axis in changed else next(old) for axis in range(rank + len(changed))]
