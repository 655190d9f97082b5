"""The precision `float16`.

    Relu(Conv(x, w))   becomes   float32(Relu(Conv(float16(x), float16 w)))
    a float32 node's weight   becomes   float32(float16 weight), which a runtime folds when it loads the file

`float16_limits` says what stays float32.
"""

from __future__ import annotations

from collections.abc import Collection

from onnx import NodeProto

from yobx.builder.dtypes import FLOAT16, FLOAT32
from yobx.builder.export import ExportedModel
from yobx.builder.schemas import REARRANGING
from yobx.precision.activations import Activations
from yobx.precision.float16_limits import fits_float16, input_preparation, wide_values
from yobx.precision.graph_index import GraphIndex, key_of, kind_of
from yobx.precision.growth import NORMALIZATIONS, accumulated_values, growing_values
from yobx.precision.parts import Part, in_graph_order
from yobx.precision.retyping import Retyper, in_dtype, retypable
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


class Float16:
    """The `Scheme` for float16."""

    def __init__(self, index: GraphIndex, activations: Activations, state: Collection[tuple[str, str]]) -> None:
        self.index = index
        weights = find_weights(index)
        unfit = {name for name, weight in weights.items() if not fits_float16(float(weight.magnitudes.max()))}
        self.wide = unfit | growing_values(index, state) | wide_values(index, activations, weights)
        self.weights = {
            name: Part(name, weight.layer, saved)
            for name, weight in weights.items()
            if name not in self.wide and (saved := weight.stored.nbytes - in_dtype(weight.stored, FLOAT16).nbytes)
        }
        # A running total or average would lose its small steps, though a layer may read a rounded copy of it.
        exempt = input_preparation(index, weights) | accumulated_values(index, state)
        nodes = [node for node in index.nodes if kind_of(node) in _ARITHMETIC and key_of(node) not in exempt]
        arithmetic = [
            Part(key_of(node), node.name or key_of(node), weights=tuple(x for x in node.input if x in self.weights))
            for node in nodes
            if self.fits(node)
        ]
        self.parts = in_graph_order([*self.weights.values()], arithmetic)
        self.left_out = [
            *(Part(name, weights[name].layer, weights[name].stored.nbytes // 2) for name in weights if name in unfit),
            *(
                Part(key_of(node), node.name or key_of(node))
                for node in nodes
                if kind_of(node) in PRODUCTS and not self.wide.isdisjoint([*node.input, *node.output])
            ),
        ]

    def write(self, lowered: Collection[str]) -> ExportedModel:
        return _Writer(self, lowered).run()

    def fits(self, node: NodeProto) -> bool:
        operands, results = retypable(self.index, node, FLOAT32, FLOAT16)
        return bool(operands) and self.wide.isdisjoint([*operands, *results])


class _Writer(Retyper):
    def __init__(self, scheme: Float16, lowered: Collection[str]) -> None:
        super().__init__(scheme.index, FLOAT32, FLOAT16, [name for name in scheme.weights if name in lowered])
        self._scheme, self._lowered = scheme, lowered

    def moves(self, node: NodeProto) -> bool:
        if kind_of(node) not in _FOLLOWING:
            return key_of(node) in self._lowered
        operands, _ = retypable(self.index, node, FLOAT32, FLOAT16)
        data = [x for x in operands if x not in self.index.constants or x in self._scheme.weights]
        return bool(data) and all(x in self.moved for x in data) and self._scheme.fits(node)
