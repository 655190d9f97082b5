"""Tracing of a value's axes back through the nodes that only reorder axes, or add and drop axes of size 1."""

from __future__ import annotations

from contextlib import suppress

from yobx.builder import editor
from yobx.builder.facts import Node
from yobx.builder.graph_builder import GraphBuilder
from yobx.passes.analysis.patterns import NoMatch, constant_axes, single_use_producer

_QUANTIZATION = ("QuantizeLinear", "DequantizeLinear")


class AxisMap:
    """The chain of Transpose, Squeeze and Unsqueeze nodes that ends in `value`, and where each axis comes from.

    The chain starts at `source`. Axis `a` of `value` is axis `axes[a]` of `source`, or a new axis where that is None.
    The chain holds only nodes that have a single consumer, so a pass can replace it as a whole.
    With `through_quantization`, it may also hold QuantizeLinear and DequantizeLinear nodes that have a single scale.
    """

    def __init__(self, g: GraphBuilder, value: str, through_quantization: bool = False) -> None:
        kinds = ("Transpose", "Unsqueeze", "Squeeze", *(_QUANTIZATION if through_quantization else ()))
        self._g = g
        self._steps: list[Node] = []
        self.source = value
        self.axes: list[int | None] = list(range(g.get_rank(value) or 0))
        with suppress(NoMatch):
            while step := single_use_producer(g, self.source, *kinds):
                origins = axis_origins(g, step)
                self.source = step.operands[0]
                self.axes = [None if axis is None else origins[axis] for axis in self.axes]
                self._steps.append(step)

    def replay(self, source: str) -> str:
        """Adds the same chain of nodes on another source, and returns its result."""
        for step in reversed(self._steps):
            (source,) = editor.repeat_node(self._g, step, [source, *step.operands[1:]])
        return source


def axis_origins(g: GraphBuilder, step: Node) -> list[int | None]:
    """Returns, for each axis of the step's result, the axis of its operand, or None for a new axis."""
    rank = g.get_rank(step.operands[0])
    if rank is None:
        raise NoMatch
    if step.kind in _QUANTIZATION:
        if g.get_rank(step.operands[1]) != 0:
            raise NoMatch
        return list(range(rank))
    if step.kind == "Transpose":
        return list(step.settings.get("perm", range(rank)[::-1]))
    changed = constant_axes(g, step)
    if step.kind == "Squeeze":
        return [axis for axis in range(rank) if axis not in changed]
    old = iter(range(rank))
    return [None if axis in changed else next(old) for axis in range(rank + len(changed))]
