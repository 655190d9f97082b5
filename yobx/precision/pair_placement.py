"""Decides which values get a QuantizeLinear and DequantizeLinear pair, so that a runtime fuses them into its layers."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from onnx import NodeProto

from yobx.builder.dtypes import FLOAT32
from yobx.builder.onnx_io.importer import all_nodes, bodies_of
from yobx.precision.graph_index import GraphIndex, attribute, key_of, kind_of
from yobx.precision.weights import LayerWeight, output_channel_axis
from yobx.targets.onnxruntime.integer_kernels import CROSSED_BY_PAIRS
from yobx.targets.target import Int8Form

#: A QuantizeLinear clips, so a runtime drops one of these before it.
_CLIPPING = frozenset({"Clip", "Relu"})
#: These operators run on the integers as they are, if their result has the scale of their operand.
_MOVING = frozenset({"Flatten", "MaxPool", "Reshape", "Squeeze", "Transpose", "Unsqueeze"})
#: onnxruntime has integer kernels for these. Between two layers they save a conversion to float and back.
_BETWEEN_LAYERS = _MOVING | {"Add", "AveragePool", "Concat", "GlobalAveragePool", "LeakyRelu"}


def integer_layers(index: GraphIndex, weights: Mapping[str, LayerWeight]) -> list[NodeProto]:
    """Returns the convolutions and products that have an integer kernel. Those in loops and branches stay float."""
    return [node for node in index.model.skeleton.graph.node if _has_integer_kernel(index, node, weights)]


def _has_integer_kernel(index: GraphIndex, node: NodeProto, weights: Mapping[str, LayerWeight]) -> bool:
    if kind_of(node) not in ("Conv", "Gemm", "MatMul") or (weight := weights.get(node.input[1])) is None:
        return False
    x, shape = node.input[0], weight.stored.shape
    if x in index.constants or index.dtypes[x] != FLOAT32 or (node.op_type != "Conv" and len(shape) > 2):
        return False
    biases = [index.constants.get(name) for name in node.input[2:] if name]
    return (
        (output_channel_axis(index, node, node.input[1]) or 0) % len(shape) == weight.axis
        and attribute(node, "alpha", 1) == attribute(node, "beta", 1) == 1
        and all(bias is not None and bias.shape in ((shape[weight.axis],), (1, shape[weight.axis])) for bias in biases)
    )


class Placement:
    """The values that get a pair for a choice of layers. They are a subset of those for all layers."""

    def __init__(self, index: GraphIndex, layers: Sequence[NodeProto], form: Int8Form) -> None:
        self._index = index
        #: The values that are quantised as soon as they are computed, and so for all of their readers.
        self.results: set[str] = set()
        #: For those and for the layers' operands, the value whose observed range sets the scale.
        self.ranges = {node.input[0]: node.input[0] for node in layers}
        if not form.is_fully_integer:
            return
        convolutions = {key_of(node) for node in layers if node.op_type == "Conv"}
        nodes, wanted = index.model.skeleton.graph.node, set(self.ranges)
        # onnxruntime aborts as it moves a pair across a Reshape or the like whose result a subgraph reads.
        captured = {x for node in nodes for body in bodies_of(node) for inner in all_nodes(body) for x in inner.input}
        moved_into_bodies: set[str] = set()
        for node in reversed(nodes):
            if kind_of(node) in CROSSED_BY_PAIRS and (key_of(node) in captured or key_of(node) in moved_into_bodies):
                moved_into_bodies.add(node.input[0])
            if kind_of(node) in _BETWEEN_LAYERS and self._after_clipping(key_of(node)) in wanted:
                wanted.update(self._data_of(node))
        for node in nodes:
            is_between = kind_of(node) in _BETWEEN_LAYERS and self.results.issuperset(self._data_of(node))
            result = self._after_clipping(key_of(node))
            is_fused = key_of(node) in convolutions or (is_between and result in wanted and len(node.output) == 1)
            if is_fused and result not in moved_into_bodies:
                self.results.add(result)
                is_moved = kind_of(node) in _MOVING and result == key_of(node)
                self.ranges[result] = self.ranges[node.input[0]] if is_moved else result

    def _after_clipping(self, name: str) -> str:
        """Returns the result of the Relu or Clip that alone reads a value, or else the value."""
        readers = self._index.readers[name]
        if len(readers) != 1 or name in self._index.returned or kind_of(readers[0]) not in _CLIPPING:
            return name
        return readers[0].output[0] if all(x in self._index.constants for x in readers[0].input[1:] if x) else name

    @staticmethod
    def _data_of(node: NodeProto) -> Sequence[str]:
        return node.input[:1] if kind_of(node) in _MOVING else node.input
