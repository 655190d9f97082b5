"""Reads a value as the variance, or the mean square, of a tensor along some axes."""

from __future__ import annotations

from contextlib import suppress

from yobx.builder import editor
from yobx.builder.facts import Node
from yobx.builder.graph_builder import GraphBuilder
from yobx.passes.matching import NoMatch, constant_axes, number, uniform_value


class Moments:
    """What `spread` is: `epsilon` plus the variance of `x` over `axes`, or without `mean`, plus its mean square."""

    def __init__(self, g: GraphBuilder, spread: str) -> None:
        self._g = g
        #: All that lies between `x` and `spread`.
        self.nodes: set[Node] = set()
        self.axes: list[int] = []
        self.mean: str | None = None
        variance, self.epsilon = self._beside_number(spread, "Add")
        if editor.producer(g, variance, "Max"):
            variance, floor = self._beside_number(variance, "Max")
            if floor != 0:
                raise NoMatch
        if editor.producer(g, variance, "Sub"):  # mean(x * x) - mean(x) ** 2
            variance, correction = self._operands(variance, "Sub")
            self.x, self.mean = self._squared(self._averaged(variance)), self._squared(correction)
            if self._averaged(self.mean) != self.x:
                raise NoMatch
        else:
            self.x = self._squared(self._averaged(variance))
        self._look_for_centring()

    def _look_for_centring(self) -> None:
        difference, before = editor.producer(self._g, self.x, "Sub"), set(self.nodes)
        for x, mean in () if difference is None else (difference.operands, difference.operands[::-1]):
            with suppress(NoMatch):
                if difference is not None and self._averaged(mean) == x:
                    self.x, self.mean = x, mean
                    self.nodes.add(difference)
                    return
            self.nodes = set(before)

    def _operands(self, name: str, *kinds: str) -> list[str]:
        node = editor.producer(self._g, name, *kinds)
        if node is None:
            raise NoMatch
        self.nodes.add(node)
        return node.operands

    def _beside_number(self, name: str, kind: str) -> tuple[str, float]:
        operands = self._operands(name, kind)
        for other, constant in (operands, operands[::-1]) if len(operands) == 2 else ():
            if (value := number(self._g, constant)) is not None:
                return other, value
        raise NoMatch

    def _squared(self, name: str) -> str:
        x, other = self._operands(name, "Mul", "Pow")
        if not (other == x if editor.producer(self._g, name, "Mul") else number(self._g, other) == 2):
            raise NoMatch
        return x

    def _averaged(self, name: str) -> str:
        """What it is the mean of. Where that is empty, so is what it normalises, and any value will do."""
        g, counts = self._g, list[str]()
        if editor.producer(g, name, "Where"):  # 0 for a count of 0
            condition, _, name = self._operands(name, "Where")
            test = editor.producer(g, condition, "Equal")
            counts.append(test.operands[0] if test and number(g, test.operands[1]) == 0 else condition)
        if editor.producer(g, name, "Mul"):  # NaN for a count of 0
            name, factor = self._operands(name, "Mul")
            ratio = editor.producer(g, factor, "Div")
            if ratio is None:
                raise NoMatch
            counts += ratio.operands
        if is_sum := editor.producer(g, name, "Div") is not None:
            name, count = self._operands(name, "Div")
            counts.append(count)
        x = self._reduced(name, "ReduceSum" if is_sum else "ReduceMean")
        self._operands(name)
        if not all(self._is_count(count, x) for count in counts):
            raise NoMatch
        return x

    def _reduced(self, name: str, kind: str) -> str:
        if kind == "ReduceMean" and (node := editor.producer(self._g, name, "GlobalAveragePool")):  # As tf2onnx has it.
            axes = list(range(2, self._g.get_rank(name) or 0))
        elif (node := editor.producer(self._g, name, kind)) and node.settings.get("keepdims", 1):
            axes = constant_axes(self._g, node)
        else:
            raise NoMatch
        self.axes = self.axes or axes
        if not axes or self.axes != axes:
            raise NoMatch
        return node.operands[0]

    def _is_count(self, name: str, x: str) -> bool:
        """Whether it is the number of elements in each mean of `x`."""
        g, shape = self._g, editor.fact(self._g, x).shape or ()
        count = editor.symbols(g).product(shape[axis] for axis in self.axes)
        if cast := editor.producer(g, name, "Cast"):
            return editor.fact(g, cast.operands[0]).symbolic == (count,)
        if (known := number(g, name)) is not None:
            return known == count
        ones = self._reduced(name, "ReduceSum")
        return g.get_shape(ones) == shape and (one := uniform_value(g, ones)) is not None and number(g, one) == 1
