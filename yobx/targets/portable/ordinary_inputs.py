"""What is known of each value, if the inputs are finite and not empty, and each window fits its image."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import reduce
from typing import NamedTuple

import numpy as np

from yobx.builder import editor
from yobx.builder.dtypes import BOOL, is_integer
from yobx.builder.facts import Node
from yobx.builder.graph_builder import GraphBuilder
from yobx.builder.schemas import ELEMENTWISE, REARRANGING
from yobx.builder.symbols import Size
from yobx.targets.portable.matching import is_check


class Bounds(NamedTuple):
    """The least and the greatest element that an integer tensor can hold. False counts as 0, and true as 1."""

    low: float = -math.inf
    high: float = math.inf

    @property
    def only_value(self) -> int | None:
        return int(self.low) if self.low == self.high else None


#: The result of these operators has elements if their first operand has.
_KEEP_ELEMENTS = frozenset(
    """AveragePool Concat Conv ConvTranspose DepthToSpace Flatten GRU LSTM MaxPool Reshape Resize RNN SpaceToDepth
    Squeeze Unsqueeze""".split()  # noqa: SIM905
)
#: The result of these operators holds only elements of their first operand.
_SELECTING = REARRANGING | {"GatherElements", "GatherND", "Identity"}


class OrdinaryInputs:
    """The knowledge grows as a sweep calls `learn` for each node in turn."""

    def __init__(self, main: GraphBuilder, may_be_empty: bool = False) -> None:
        self._main = main
        self._bounds: dict[str, Bounds] = {}
        self._may_be_empty = may_be_empty
        self._positive_sizes: set[Size] = {n for x in editor.inputs(main) for n in editor.fact(main, x).shape or ()}

    def learn(self, g: GraphBuilder, node: Node) -> None:
        # A node in a branch may never run, and then it says nothing of the sizes outside.
        if g is self._main and node.operands and self._gives_elements(node):
            self._positive_sizes.update(n for y in node.results for n in editor.fact(g, y).shape or ())
        dtype = editor.fact(g, node.results[0]).dtype
        if dtype is not None and (dtype == BOOL or is_integer(dtype)):
            self._bounds[node.results[0]] = self._within_dtype(node, self._of_result(node))

    def assume(self, name: str, bounds: Bounds) -> None:
        self._bounds[name] = bounds

    def has_elements(self, name: str) -> bool:
        shape = editor.fact(self._main, name).shape
        return shape is not None and all(map(self._is_positive, shape))

    def bounds(self, name: str) -> Bounds:
        fact = editor.fact(self._main, name)
        if fact.dtype is None or not (fact.dtype == BOOL or is_integer(fact.dtype)):
            return Bounds()
        if name not in self._bounds and fact.is_constant and fact.size:
            array = fact.reader()()
            self._bounds[name] = Bounds(int(array.min()), int(array.max()))
        known = self._bounds.get(name) or _range_of(fact.dtype)
        if fact.symbolic:
            known = Bounds(max(known.low, min(map(self._least, fact.symbolic))), known.high)
        return known

    def _is_positive(self, size: Size) -> bool:
        return size > 0 if isinstance(size, int) else not self._may_be_empty and size in self._positive_sizes

    def _least(self, size: Size) -> float:
        if isinstance(size, int):
            return size
        return 1 if self._is_positive(size) else 0 if editor.symbols(self._main).is_size(size) else -math.inf

    def _gives_elements(self, node: Node) -> bool:
        if node.kind in ELEMENTWISE or node.kind in ("Gather", "MatMul"):
            return all(map(self.has_elements, filter(None, node.operands)))
        return node.kind in _KEEP_ELEMENTS and self.has_elements(node.operands[0])

    def _within_dtype(self, node: Node, bounds: Bounds) -> Bounds:
        """A result that may leave the range of its dtype wraps around, unless it is computed from sizes."""
        fact = editor.fact(self._main, node.results[0])
        whole = _range_of(np.dtype(fact.dtype))
        if fact.symbolic is None and (bounds.low < whole.low or bounds.high > whole.high):
            return whole
        return Bounds(max(bounds.low, whole.low), min(bounds.high, whole.high))

    def _of_result(self, node: Node) -> Bounds:
        if is_check(self._main, node) and self.bounds(node.operands[1]).only_value != 0:
            return Bounds()  # A constant in place of its result would remove a check that may fail.
        if node.kind in _SELECTING or (node.kind in ("ReduceMax", "ReduceMin") and self.has_elements(node.operands[0])):
            return self.bounds(node.operands[0])
        if node.kind == "Cast":
            x = self.bounds(node.operands[0])
            is_bool = editor.fact(self._main, node.results[0]).dtype == BOOL
            return _truth(x.low > 0 or x.high < 0, x.only_value == 0) if is_bool else x
        rule = _RULES.get(node.kind)
        return Bounds() if rule is None else rule(*map(self.bounds, node.operands))


def _range_of(dtype: np.dtype) -> Bounds:
    return Bounds(0, 1) if dtype == BOOL else Bounds(int(np.iinfo(dtype).min), int(np.iinfo(dtype).max))


def _truth(always: bool, never: bool) -> Bounds:
    return Bounds(int(always), int(not never))


def _union(*parts: Bounds) -> Bounds:
    return Bounds(min(part.low for part in parts), max(part.high for part in parts))


def _pairwise(choose: Callable[[float, float], float]) -> Callable[..., Bounds]:
    return lambda *parts: reduce(lambda a, b: Bounds(choose(a.low, b.low), choose(a.high, b.high)), parts)


def _product(a: Bounds, b: Bounds) -> Bounds:
    corners = [x * y for x in a for y in b]
    return Bounds(min(corners), max(corners))


_RULES: dict[str, Callable[..., Bounds]] = {
    "Add": lambda a, b: Bounds(a.low + b.low, a.high + b.high),
    "And": _pairwise(min),
    "ArgMax": lambda x: Bounds(0, 2**31 - 1),
    "Concat": _union,
    "Div": lambda a, b: Bounds(0, a.high) if a.low >= 0 and b.low > 0 else Bounds(),
    "Equal": lambda a, b: _truth(a.only_value is not None and a == b, a.high < b.low or a.low > b.high),
    "Greater": lambda a, b: _truth(a.low > b.high, a.high <= b.low),
    "GreaterOrEqual": lambda a, b: _truth(a.low >= b.high, a.high < b.low),
    "Less": lambda a, b: _truth(a.high < b.low, a.low >= b.high),
    "LessOrEqual": lambda a, b: _truth(a.high <= b.low, a.low > b.high),
    "Max": _pairwise(max),
    "Min": _pairwise(min),
    "Mod": lambda a, b: Bounds(0, b.high - 1) if a.low >= 0 and b.low > 0 else Bounds(),
    "Mul": _product,
    "Not": lambda x: Bounds(1 - x.high, 1 - x.low),
    "Or": _pairwise(max),
    "Range": lambda start, end, step: Bounds(start.low, max(start.low, end.high - 1)) if step.low > 0 else Bounds(),
    "Sub": lambda a, b: Bounds(a.low - b.high, a.high - b.low),
    "Where": lambda condition, a, b: _union(a, b),
}
