"""An analysis that finds the values whose small errors can grow further down the graph, or change a decision there.

It follows an error of about 1e-7 from node to node, into and out of loops and branches. The error is harmless only if
every path ends in an operator that is known to absorb it, such as a learned layer. Any other operator may magnify the
error (Log, Div) or depend on the order of values (TopK, Less). So may the code that reads the graph's outputs.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Iterator

import numpy as np

from yobx.builder import editor
from yobx.builder.dtypes import is_float
from yobx.builder.facts import PROBE, Node
from yobx.builder.graph_builder import GraphBuilder
from yobx.builder.schemas import REARRANGING
from yobx.passes.analysis.patterns import number

#: These operators read no values, or turn an error of 1e-7 into a relative error of that size, as rounding does.
_ABSORBERS = frozenset(
    {"Exp", "GRU", "IsInf", "IsNaN", "LSTM", "RNN", "Shape", "Sigmoid", "Size", "Softmax", "Softplus", PROBE}
)
#: These operators propagate an error at about the same size.
_CARRIERS = REARRANGING | frozenset(
    """Abs Add AveragePool BatchNormalization Cast Clip Concat CumSum DepthToSpace Elu GatherElements GatherND Gelu
    GlobalAveragePool HardSigmoid HardSwish Identity LeakyRelu Max MaxPool Min Mul Neg Pad ReduceMax ReduceMean
    ReduceMin ReduceSum Relu Resize ScatterElements ScatterND SpaceToDepth Sub Sum Tanh Where""".split()  # noqa: SIM905
)
_PRODUCTS = frozenset({"Conv", "ConvTranspose", "Gemm", "MatMul"})
#: A larger constant factor magnifies an error.
_LARGEST_GAIN = 1e3
#: A product counts as a learned layer if it has at least this many weights, of both signs.
_FEWEST_WEIGHTS = 32
#: A product with more weights counts as a learned layer without a look at their values.
_MOST_WEIGHTS_READ = 1 << 20


def sensitive_values(g: GraphBuilder, inexact: Collection[str]) -> set[str]:
    """Returns the `inexact` values whose errors are not known to be harmless."""
    flow = _ErrorFlow(g)
    # Follow the errors forward, and note the values at which they may be magnified.
    sources: defaultdict[str, list[str]] = defaultdict(list)
    reached, pending = set(inexact), list(inexact)
    magnified: list[str] = []
    while pending:
        value = pending.pop()
        for target in flow.targets(value):
            if target is None:
                magnified.append(value)
                continue
            sources[target].append(value)
            if target not in reached:
                reached.add(target)
                pending.append(target)
    # Every value that leads to a magnified one is sensitive.
    sensitive = set()
    while magnified:
        value = magnified.pop()
        sensitive.add(value)
        magnified += sources.pop(value, ())
    return sensitive & set(inexact)


class _ErrorFlow:
    """The edges along which an error travels from one value to the next."""

    def __init__(self, g: GraphBuilder) -> None:
        self._g = g
        self._outputs = set(editor.outputs(g))
        #: For a value that enters or leaves a body, the names that it has on the other side.
        self._aliases: defaultdict[str, list[str]] = defaultdict(list)
        for _, node in editor.walk(g):
            for value, alias in _across_bodies(node):
                self._aliases[value].append(alias)

    def targets(self, value: str) -> Iterator[str | None]:
        """Yields the values that inherit the error of `value`, and None for each use that may magnify it."""
        yield from self._aliases.get(value, ())
        if value in self._outputs:
            yield None
        for node in editor.consumers(self._g, value):
            if node.kind in _ABSORBERS or node.kind in ("If", "Loop") or editor.is_output(node):
                continue
            if node.kind in _PRODUCTS and self._is_learned_layer(node):
                continue
            if node.kind in ("Greater", "Less") and number(self._g, node.operands[1]) in (np.inf, -np.inf):
                continue  # No small error changes a test for infinity.
            yield from node.results if self._carries(node) else [None]

    def _carries(self, node: Node) -> bool:
        """Whether the node propagates an error without magnifying it."""
        dtypes = [editor.fact(self._g, name).dtype for name in node.results]
        if not all(dtype is not None and is_float(dtype) for dtype in dtypes):
            return False
        if node.kind == "Div":
            divisor = self._g.get_constant(node.operands[1])
            return divisor is not None and bool((np.abs(divisor) > 1 / _LARGEST_GAIN).all())
        if node.kind == "Mul" or node.kind in _PRODUCTS:
            return all(np.abs(factor).max(initial=0) < _LARGEST_GAIN for factor in self._constant_factors(node))
        return node.kind in _CARRIERS

    def _is_learned_layer(self, node: Node) -> bool:
        """Whether a product has many constant weights, of both signs and of moderate size.

        Such a layer mixes many values, so the rounding of the larger ones hides the errors of the smaller ones.
        """
        facts = [editor.fact(self._g, name) for name in node.operands[:2]]
        size = max((fact.size or 0 for fact in facts if fact.is_constant), default=0)
        if not _FEWEST_WEIGHTS <= size <= _MOST_WEIGHTS_READ:
            return size > _MOST_WEIGHTS_READ
        return all(-_LARGEST_GAIN < w.min() < 0 < w.max() < _LARGEST_GAIN for w in self._constant_factors(node))

    def _constant_factors(self, node: Node) -> list[np.ndarray]:
        facts = [editor.fact(self._g, name) for name in node.operands[:2]]
        return [fact.reader()() for fact in facts if fact.is_constant]


def _across_bodies(node: Node) -> Iterator[tuple[str, str]]:
    """Yields each value that enters or leaves the body of an If or a Loop, paired with its name on the other side."""
    if node.kind == "If":
        for branch in node.bodies:
            yield from zip(editor.outputs(branch), node.results, strict=True)
    elif node.kind == "Loop":
        (body,) = node.bodies
        initial, carried, returned = node.operands[2:], editor.inputs(body)[2:], editor.outputs(body)[1:]
        for values in (initial, returned):
            yield from zip(values, carried, strict=False)
            yield from zip(values, node.results, strict=False)
