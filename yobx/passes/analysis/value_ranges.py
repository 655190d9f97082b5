"""Upper bounds on the magnitude of float32 values, which hold for all inputs of the model.

A finite bound proves that a value holds neither an infinity nor a NaN. An infinite bound means that nothing is known.
"""

from __future__ import annotations

import math
from functools import cached_property

from yobx.builder import editor
from yobx.builder.dtypes import BOOL, FLOAT32, is_integer
from yobx.builder.facts import Node
from yobx.builder.graph_builder import GraphBuilder
from yobx.builder.schemas import REARRANGING
from yobx.lowering.recurrent import is_bounded
from yobx.passes.analysis.patterns import number

#: No tensor is assumed to have more elements than this.
_MAX_ELEMENTS = 2.0**40
#: A larger bound counts as infinite. This is far enough below float32's maximum that rounding does not matter.
_MAX_BOUND = 2.0**100
_MAX_DEPTH = 100
#: How often the bounds that are assumed for a Loop's carried values may be revised.
_MAX_TRIALS = 3
#: Operators whose result is no larger in magnitude than some operands, each with the positions of those operands.
_COPIED_OPERANDS = {
    **dict.fromkeys((*REARRANGING, "Abs", "Neg", "Relu"), slice(1)),
    **dict.fromkeys(("Clip", "Max", "Min"), slice(None)),
    "Concat": slice(None),
    "Pad": slice(0, 3, 2),
    "Where": slice(1, 3),
}
#: For a finite operand, these operators give results between -1 and 1.
_SQUASHING = ("Cos", "Erf", "HardSigmoid", "Sigmoid", "Sin", "Softmax", "Tanh")
_PRODUCTS = ("Conv", "ConvTranspose", "MatMul")


class MagnitudeBounds:
    """The bounds for one graph's values. Each is derived from the value's producers on demand, and cached."""

    def __init__(self, g: GraphBuilder) -> None:
        self._g = g
        self._known: dict[str, float] = {"": 0}

    def of(self, name: str, depth: int = 0) -> float:
        """Returns a bound on the absolute value of every element. `depth` counts the levels of recursion."""
        if name not in self._known:
            bound = self._find(name, depth)
            self._known[name] = bound if bound < _MAX_BOUND else math.inf
        return self._known[name]

    def _find(self, name: str, depth: int) -> float:
        fact, node = editor.fact(self._g, name), editor.producer(self._g, name)
        if fact.dtype is not None and (fact.dtype == BOOL or is_integer(fact.dtype)):
            return 2.0 ** (8 * fact.dtype.itemsize)
        if fact.dtype != FLOAT32 or depth > _MAX_DEPTH:
            return math.inf
        if fact.is_constant:
            array = fact.reader()()
            return max(float(array.max(initial=0)), -float(array.min(initial=0)))
        return self._of_input(name, depth + 1) if node is None else self._of_result(node, name, depth + 1)

    @cached_property
    def _loops(self) -> dict[str, Node]:
        """For each input of a Loop's body, that Loop."""
        loops = (node for _, node in editor.walk(self._g) if node.kind == "Loop")
        return {name: loop for loop in loops for name in editor.inputs(loop.settings["body"])}

    def _of_input(self, name: str, depth: int) -> float:
        """By induction, a carried value keeps a bound that holds at the start and that each iteration preserves."""
        if (loop := self._loops.get(name)) is None:
            return math.inf
        (body,) = loop.bodies
        updates = dict(zip(editor.inputs(body)[2:], editor.outputs(body)[1:], strict=False))
        assumed = {old: max(self.of(first, depth), 1) for old, first in zip(updates, loop.operands[2:], strict=True)}
        for _ in range(_MAX_TRIALS):
            trial = _BoundsInBody(body, self, assumed)
            growing = [old for old, new in updates.items() if trial.of(new, depth) > assumed[old]]
            if not growing:
                break
            assumed |= dict.fromkeys(growing, math.inf)
        else:
            assumed = dict.fromkeys(updates, math.inf)
        self._known |= assumed
        return assumed.get(name, math.inf)

    def _of_result(self, node: Node, name: str, depth: int) -> float:
        def bounds(names: list[str]) -> list[float]:
            return [self.of(operand, depth) for operand in names]

        if node.kind in _SQUASHING:
            return 1 if self.of(node.operands[0], depth) < math.inf else math.inf
        if node.kind == "Cast" or (node.kind in ("AveragePool", "MaxPool") and "dilations" not in node.settings):
            return self.of(node.operands[0], depth)
        if node.kind in _PRODUCTS and (of_input := self.of(node.operands[0], depth)) < math.inf:
            terms = editor.fact(self._g, node.operands[1]).size or _MAX_ELEMENTS
            return of_input * self.of(node.operands[1], depth) * terms + sum(bounds(node.operands[2:]))
        if node.kind == "Div" and (divisor := number(self._g, node.operands[1])):
            return self.of(node.operands[0], depth) / abs(divisor)
        if node.kind in _COPIED_OPERANDS:
            return max(bounds(node.operands[_COPIED_OPERANDS[node.kind]]))
        if node.kind in ("Add", "Sub"):
            return sum(bounds(node.operands))
        if node.kind == "DequantizeLinear":
            return 2 * math.prod(bounds(node.operands[:2]))
        if node.kind == "Mul":
            return math.prod(bounds(node.operands))
        if node.kind == "ReduceSum":
            return self.of(node.operands[0], depth) * _MAX_ELEMENTS
        if node.kind in ("LSTM", "GRU", "RNN") and is_bounded(node.settings):
            states = bounds(node.operands[5:])
            # Bounded activations help only if the products of inputs, states and weights cannot overflow.
            if max(bounds(node.operands[:4]) + states) ** 2 * _MAX_ELEMENTS < _MAX_BOUND:
                is_cell_state = node.results.index(name) == 2  # An LSTM's cell state may grow by 1 in each step.
                return max(states, default=0) + (_MAX_ELEMENTS if is_cell_state else 1)
        return math.inf


class _BoundsInBody(MagnitudeBounds):
    """The bounds in one iteration of a Loop, if its carried values have the `assumed` ones."""

    def __init__(self, body: GraphBuilder, outer: MagnitudeBounds, assumed: dict[str, float]) -> None:
        super().__init__(body)
        self._known |= assumed
        self._outer = outer

    def _find(self, name: str, depth: int) -> float:
        is_own = self._g.graph_state.defines(editor.fact(self._g, name))
        return super()._find(name, depth) if is_own else self._outer.of(name, depth)
