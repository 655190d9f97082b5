"""How large a float32 value can get, whatever the inputs. Infinity stands for "unknown", and so for "may be NaN"."""

from __future__ import annotations

import math

from yobx.builder import editor
from yobx.builder.dtypes import FLOAT32
from yobx.builder.facts import Node
from yobx.builder.graph_builder import GraphBuilder
from yobx.builder.lowering.recurrent import SQUASHING
from yobx.builder.schemas import REARRANGING

#: No tensor has more elements.
_MOST_ELEMENTS = 2.0**40
#: Far enough from float32's largest that rounding does not matter.
_LARGEST = 2.0**100
_DEEPEST = 100
#: For operators whose result holds only elements of their operands, or zeros, those operands.
_PICKS_FROM = {
    **dict.fromkeys((*REARRANGING, "Relu"), slice(1)),
    "Concat": slice(None),
    "Pad": slice(0, 3, 2),
    "Where": slice(1, 3),
}


class Bounds:
    def __init__(self, g: GraphBuilder) -> None:
        self._g = g
        self._known: dict[str, float] = {"": 0}

    def of(self, name: str, depth: int = 0) -> float:
        if name not in self._known:
            bound = self._find(name, depth)
            self._known[name] = bound if bound < _LARGEST else math.inf
        return self._known[name]

    def _find(self, name: str, depth: int) -> float:
        fact, node = editor.fact(self._g, name), editor.producer(self._g, name)
        if fact.dtype != FLOAT32 or depth > _DEEPEST:
            return math.inf
        if fact.is_constant:
            array = fact.reader()()
            return max(float(array.max(initial=0)), -float(array.min(initial=0)))
        return math.inf if node is None else self._of_result(node, name, depth + 1)

    def _of_result(self, node: Node, name: str, depth: int) -> float:
        def bounds(names: list[str]) -> list[float]:
            return [self.of(operand, depth) for operand in names]

        if node.kind in _PICKS_FROM:
            return max(bounds(node.operands[_PICKS_FROM[node.kind]]))
        if node.kind in ("Add", "Sub"):
            return sum(bounds(node.operands))
        if node.kind == "Mul":
            return math.prod(bounds(node.operands))
        if node.kind == "ReduceSum":
            return self.of(node.operands[0], depth) * _MOST_ELEMENTS
        if node.kind in ("LSTM", "GRU", "RNN") and SQUASHING.issuperset(node.settings.get("activations", ())):
            starts = bounds(node.operands[5:])
            if max(bounds(node.operands[:4]) + starts) ** 2 * _MOST_ELEMENTS < _LARGEST:
                is_cell_state = node.results.index(name) == 2  # It may grow by 1 in each step.
                return max(starts, default=0) + (_MOST_ELEMENTS if is_cell_state else 1)
        return math.inf
