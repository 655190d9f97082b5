"""The `ties` pass removes the source's own rounding before a QuantizeLinear where no value lands on a tie by design.

    QuantizeLinear(Floor(Conv(x, w) / step + 0.5) * step)    becomes   QuantizeLinear(Conv(x, w))

The two round alike except within the last bits of a boundary between levels. A sum of products gets there only by
chance, and its own last bits then depend on the order of summation. Three kinds of value get there by design: round
numbers, such as pixels; values that were quantised before, and their averages; and sums of products of quantised values
without a bias, if the steps are in a simple ratio, as those of ranges that were chosen by hand are.
"""

from __future__ import annotations

import numpy as np

from yobx.builder import editor
from yobx.builder.facts import Node
from yobx.builder.graph_builder import GraphBuilder
from yobx.builder.marks import Mark
from yobx.builder.schemas import REARRANGING

_PRODUCTS = frozenset({"Conv", "ConvTranspose", "Gemm", "MatMul"})
#: The result of these has inexact last bits if an operand has.
_AFFINE = REARRANGING | {"Add", "BatchNormalization", "LeakyRelu", "Mul", "Sub", "Div"}
#: These give an element of their operand, or a constant limit.
_SELECTING = REARRANGING | {"Clip", "Max", "MaxPool", "Min", "Relu"}
#: These give simple fractions of sums of their operands' elements.
_AVERAGING = frozenset(
    {
        "Add",
        "AveragePool",
        "Concat",
        "Div",
        "GlobalAveragePool",
        "Mul",
        "Pad",
        "ReduceMean",
        "ReduceSum",
        "Resize",
        "Sub",
    }
)
#: A limit that is nearer than this many steps to the boundary between two levels is a tie.
_TIE_MARGIN = 1e-3
#: The ratio of two steps is simple if it, or its inverse, is a whole number of these parts.
_RATIO_PARTS = 12
#: Where one step is more than this many times another, ties are rare, and any ratio looks simple.
_LARGEST_RATIO = 1024


def drop_tie_rounding(g: GraphBuilder) -> None:
    if any(node.kind == "QuantizeLinear" for _, node in editor.walk(g)):
        editor.sweep(g, _Origins().rule)


class _Origins:
    """Follows, down the graph, what the last bits of each value come from."""

    def __init__(self) -> None:
        #: For each sum of products, the steps that it is a multiple of, if any.
        self._sums_of_products: dict[str, frozenset[float]] = {}
        #: The steps of the pairs whose results each value selects or averages.
        self._steps: dict[str, frozenset[float]] = {}

    def rule(self, g: GraphBuilder, node: Node) -> list[str] | None:
        if node.kind == "QuantizeLinear":
            return self._without_rounding(g, node)
        if node.kind in _PRODUCTS:
            self._sums_of_products[node.results[0]] = self._steps_of_product(g, node)
        elif node.kind in _AFFINE and (sums := [name for name in node.operands if name in self._sums_of_products]):
            steps = self._sums_of_products[sums[0]] if node.kind in REARRANGING else frozenset()
            self._sums_of_products.update(dict.fromkeys(node.results, steps))
        elif node.kind == "DequantizeLinear" and (step := g.get_constant(node.operands[1])) is not None:
            self._steps[node.results[0]] = frozenset(step.reshape(-1)[:1].tolist())
        elif node.kind in _SELECTING or node.kind in _AVERAGING:
            steps = frozenset().union(*(self._steps.get(name, ()) for name in node.operands))
            self._steps.update(dict.fromkeys(node.results if steps else (), steps))
        return None

    def _steps_of_product(self, g: GraphBuilder, node: Node) -> frozenset[float]:
        """Returns the steps that a layer's results are multiples of. A bias moves them off any grid."""
        x, weight, *biases = filter(None, node.operands)
        if any((bias := g.get_constant(name)) is None or bias.any() for name in biases):
            return frozenset()
        return frozenset(a * b for a in self._steps.get(x, ()) for b in self._steps.get(weight, ()))

    def _without_rounding(self, g: GraphBuilder, node: Node) -> list[str] | None:
        clip = editor.producer(g, node.operands[0], "Clip")
        x, step = (clip or node).operands[0], g.get_constant(node.operands[1])
        last = editor.producer(g, x)
        if last is None or Mark.SETTLES_TIES not in last.marks or step is None:
            return None
        while (earlier := editor.producer(g, x)) is not None and Mark.SETTLES_TIES in earlier.marks:
            x = earlier.operands[0]
        if self._may_tie(g, _before_limits(g, x, step), step, last.marks):
            return None
        if clip is not None:
            (x,) = editor.repeat_node(g, clip, [x, *clip.operands[1:]])
        return editor.repeat_node(g, node, [x, *node.operands[1:]])

    def _may_tie(self, g: GraphBuilder, x: str, step: np.ndarray, marks: Mark) -> bool:
        if x in self._sums_of_products:
            return _has_simple_ratio(np.array([*self._sums_of_products[x]]) / float(step.flat[0]))
        ratios = np.array([*self._steps.get(x, ())]) / float(step.flat[0])
        if editor.producer(g, x, "DequantizeLinear"):  # On another grid, one level at a tie is a share of all values.
            return not (ratios.size and (ratios == 1).all())
        return Mark.TIES_ON_ROUND_NUMBERS in marks or _has_simple_ratio(ratios)


def _has_simple_ratio(ratios: np.ndarray) -> bool:
    larger = np.maximum(ratios, 1 / ratios)
    parts = larger[larger <= _LARGEST_RATIO] * _RATIO_PARTS
    return bool(np.isclose(parts, np.rint(parts), rtol=1e-6).any())


def _before_limits(g: GraphBuilder, x: str, step: np.ndarray) -> str:
    """Returns the value that `x` selects from. It stops at a limit on a tie, since many elements equal a limit."""
    while (node := editor.producer(g, x, *_SELECTING)) is not None:
        for name in filter(None, node.operands[1:] if node.kind in ("Clip", "Max", "Min") else ()):
            limit = g.get_constant(name)
            if limit is None or limit.size != 1 or not np.isfinite(limit).all():
                return x
            if (abs(limit.item() / step.astype(np.float64) % 1 - 0.5) < _TIE_MARGIN).any():
                return x
        x = node.operands[0]
    return x
