"""The precision `float16`.

    Relu(Conv(x, w))   becomes   float32(Relu(Conv(float16(x), float16 w)))
    a float32 node's weight   becomes   float32(float16 weight), which a runtime folds when it loads the file

The borders of the model, and of its loops and branches, keep their dtypes.
"""

from __future__ import annotations

from collections.abc import Collection, Iterator
from functools import cache

import numpy as np
from onnx import NodeProto

from yobx.builder.dtypes import FLOAT16, FLOAT32
from yobx.builder.export import ExportedModel, Weight
from yobx.builder.facts import SMALL_CONSTANT_SIZE
from yobx.builder.schemas import REARRANGING, find_schema
from yobx.precision.activations import Activations
from yobx.precision.float16_limits import NORMALIZATIONS, holds, input_preparation, wide_values
from yobx.precision.graph_index import GraphIndex, key_of, kind_of
from yobx.precision.parts import Part, in_graph_order
from yobx.precision.rewriter import Rewriter
from yobx.precision.weights import PRODUCTS, find_weights

_ARITHMETIC = (
    PRODUCTS
    | NORMALIZATIONS
    | frozenset(
        """Add AveragePool BatchNormalization Div Elu Erf Gelu GlobalAveragePool HardSigmoid HardSwish LeakyRelu
        LogSoftmax Mean Mish Mul PRelu ReduceMean ReduceSum Resize Selu Sigmoid Softmax Softplus Softsign Sqrt Sub Sum
        Tanh""".split()  # noqa: SIM905
    )
)
#: These operators round nothing, so they are never worth a Cast. They run in float16 where their operands arrive so.
_FOLLOWING = REARRANGING | frozenset(
    """Abs ArgMax ArgMin Clip Concat DepthToSpace GatherElements GatherND GlobalMaxPool Identity IsNaN Max MaxPool Min
    Neg Pad ReduceMax ReduceMin Relu ReverseSequence SpaceToDepth TopK Trilu Where""".split()  # noqa: SIM905
)
#: These operators take either dtype.
_INDIFFERENT = frozenset({"Cast", "Shape", "Size"})


class Float16:
    """The `Scheme` for float16."""

    def __init__(self, index: GraphIndex, activations: Activations) -> None:
        self.index = index
        weights = find_weights(index)
        unfit = {name for name, weight in weights.items() if not holds(float(weight.magnitudes.max()))}
        self.wide = unfit | wide_values(index, activations, weights)
        self.weights = {
            name: Part(name, weight.layer, saved)
            for name, weight in weights.items()
            if name not in self.wide and (saved := weight.stored.nbytes - _as_float16(weight.stored).nbytes)
        }
        preparation = input_preparation(index, weights)
        nodes = [node for node in index.nodes if kind_of(node) in _ARITHMETIC and key_of(node) not in preparation]
        arithmetic = [
            Part(key_of(node), node.name or key_of(node), weights=tuple(x for x in node.input if x in self.weights))
            for node in nodes
            if self.fits(node)
        ]
        self.parts = in_graph_order([*self.weights.values()], arithmetic)
        #: The layers that stay float32 because of their range.
        self.out_of_range = [
            node.name or key_of(node)
            for node in nodes
            if kind_of(node) in PRODUCTS and not self.wide.isdisjoint([*node.input, *node.output])
        ]

    def write(self, lowered: Collection[str]) -> ExportedModel:
        return _Writer(self, lowered).run()

    def fits(self, node: NodeProto) -> bool:
        operands, results = lowerable(self.index, node)
        return bool(operands) and self.wide.isdisjoint([*operands, *results])


def lowerable(index: GraphIndex, node: NodeProto) -> tuple[list[str], list[str]]:
    """Returns the node's float32 operands and results that its schema also allows in float16."""
    schema = find_schema(node.op_type, node.domain, index.opset)
    if schema is None or any(index.dtypes[name] is None for name in (*node.input, *node.output) if name):
        return [], []

    def among(names: Collection[str], variables: Iterator[str]) -> list[str]:
        pairs = zip(names, variables, strict=True)
        return [x for x, variable in pairs if index.dtypes[x] == FLOAT32 and FLOAT16 in schema.allowed[variable]]

    return (
        among(node.input, map(schema.input_variable, range(len(node.input)))),
        among(node.output, map(schema.output_variable, range(len(node.output)))),
    )


def _as_float16(weight: Weight) -> Weight:
    return Weight(f"{weight.name}_float16", FLOAT16, weight.shape, lambda: weight.read().astype(FLOAT16))


class _Writer(Rewriter):
    def __init__(self, scheme: Float16, lowered: Collection[str]) -> None:
        super().__init__(scheme.index)
        self._scheme, self._lowered = scheme, lowered
        #: For each value that is computed or stored in float16, its name in that dtype.
        self._halves = {
            name: self.store_weight(_as_float16(self.index.constants[name]))
            for name in scheme.weights
            if name in lowered
        }
        self._rounded_constant = cache(self._store_rounded)

    def rewrite(self, node: NodeProto) -> None:
        operands, results = lowerable(self.index, node) if self._runs_in_float16(node) else ([], [])
        if kind_of(node) in _INDIFFERENT:
            operands = [name for name in node.input if name in self._halves]
        node.input[:] = [self._narrowed(x) if x in operands else self._widened(x) for x in node.input]
        returned = self.index.returned
        self._halves |= {y: self.new_name(f"{y}_float16") if y in returned else y for y in results}
        node.output[:] = [self._halves.get(y, y) for y in node.output]
        self.keep(node)
        for y in results:
            if y in returned:
                self.cast(self._halves[y], FLOAT32, result=y)
            else:
                self.retype(y, FLOAT16)

    def _runs_in_float16(self, node: NodeProto) -> bool:
        if kind_of(node) not in _FOLLOWING:
            return key_of(node) in self._lowered
        operands, _ = lowerable(self.index, node)
        data = [x for x in operands if x not in self.index.constants or x in self._scheme.weights]
        return bool(data) and all(x in self._halves for x in data) and self._scheme.fits(node)

    def _narrowed(self, name: str) -> str:
        if name in self._halves:
            return self._halves[name]
        return self._rounded_constant(name) if name in self.index.constants else self.cast(name, FLOAT16)

    def _store_rounded(self, name: str) -> str:
        half = _as_float16(self.index.constants[name])
        return (
            self.store_weight(half) if np.prod(half.shape) > SMALL_CONSTANT_SIZE else self.store(half.name, half.read())
        )

    def _widened(self, name: str) -> str:
        dtype = self.index.dtypes[name]
        if name not in self._halves or dtype is None or (name in self.index.returned and name in self.index.producers):
            return name
        return self.cast(self._halves[name], dtype)
