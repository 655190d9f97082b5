"""Serialises a builder's graph to protobuf, and keeps the weights outside it so that they can be streamed to a file.

onnx-ir's own serialiser either copies each weight into the ModelProto or puts it in an external file, so it cannot
stream a single file. This module also leaves out dead nodes, redundant Identity nodes and folded work on weights.
"""

from __future__ import annotations

import math
import sys
from collections import defaultdict
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import lru_cache

import numpy as np
import onnx
import onnx_ir as ir

from yobx._errors import ConversionError
from yobx._version import VERSION
from yobx.builder.certain_shapes import certain_shapes, without_symbols
from yobx.builder.dtypes import INT64, DType, element_type, is_streamable
from yobx.builder.facts import Fact, Node
from yobx.builder.file_names import node_names, value_names
from yobx.builder.graph_state import GraphOwner, GraphState, subgraphs
from yobx.builder.inference_check import fails_inference
from yobx.builder.liveness import live_nodes
from yobx.builder.operands import ir_tensor
from yobx.builder.protocol import SMALL_CONSTANT_SIZE, Shape
from yobx.builder.symbols import Size, Sizes, is_anonymous
from yobx.builder.value_table import Names

PRODUCER = "yobx"
PROTOBUF_LIMIT = 2**31 - 1
#: Protobuf's tags and lengths around one weight take fewer bytes than this.
_FRAMING_BYTES = 32
#: Protobuf parses at most 100 nested messages, and each level of subgraphs takes three.
_MAX_SUBGRAPH_DEPTH = 31
_MAX_INLINE_BYTES = 1024


@dataclass(frozen=True)
class Weight:
    """A large initializer. `read` may compute the contents on each call, and may return a non-contiguous view."""

    name: str
    dtype: DType
    shape: tuple[int, ...]
    read: Callable[[], np.ndarray]

    @property
    def nbytes(self) -> int:
        return math.prod(self.shape) * self.dtype.itemsize

    def header(self) -> onnx.TensorProto:
        """Returns the initializer's TensorProto without its data."""
        return onnx.TensorProto(name=self.name, data_type=element_type(self.dtype), dims=self.shape)

    def little_endian(self) -> np.ndarray:
        """Returns the contents in the byte order of ONNX files."""
        return self.read() if sys.byteorder == "little" else self.read().byteswap()


@dataclass(frozen=True)
class ExportedModel:
    """An ONNX model in two parts: its large initializers, and a `skeleton` ModelProto with everything else."""

    skeleton: onnx.ModelProto
    weights: list[Weight]

    @property
    def fits_one_file(self) -> bool:
        """Whether the model stays under protobuf's 2 GB limit with its weights inside."""
        weights = sum(weight.nbytes + weight.header().ByteSize() + _FRAMING_BYTES for weight in self.weights)
        return self.skeleton.ByteSize() + weights <= PROTOBUF_LIMIT

    @property
    def nbytes(self) -> int:
        return self.skeleton.ByteSize() + sum(weight.nbytes for weight in self.weights)

    def copy_of_skeleton(self) -> onnx.ModelProto:
        model = onnx.ModelProto()
        model.CopyFrom(self.skeleton)
        return model

    def with_weights_as_inputs(self) -> onnx.ModelProto:
        """Returns the skeleton with a graph input for each weight, which makes it valid without the weights' data."""
        model = self.copy_of_skeleton()
        listed = {info.name for info in self.skeleton.graph.input}
        for weight in self.weights:
            if weight.name not in listed:
                info = onnx.helper.make_tensor_value_info(weight.name, element_type(weight.dtype), weight.shape)
                model.graph.input.append(info)
        return model

    def to_proto(self) -> onnx.ModelProto:
        """Returns the whole model, or raises `ConversionError` if it is too large for one ModelProto."""
        if not self.fits_one_file:
            raise ConversionError(
                "the model is larger than the 2 GB that one ModelProto can hold; save() puts its weights in a file"
                " beside it, and onnx.load(path, load_external_data=False) then reads the graph"
            )
        model = self.copy_of_skeleton()
        for weight in self.weights:
            model.graph.initializer.append(weight.header())
            model.graph.initializer[-1].raw_data = weight.little_endian().tobytes()
        return model


def export(g: GraphOwner, keeps_names: bool = False) -> ExportedModel:
    """Returns the model that a builder holds, without its dead nodes. The builder stays usable.

    With `keeps_names`, the nodes and their results have the builder's names, and not the tidier ones of `file_names`.
    """
    return _Exporter(g.graph_state, keeps_names).export()


class _Exporter:
    def __init__(self, main: GraphState, keeps_names: bool) -> None:
        self._main = main
        self._values = main.model.values
        live = live_nodes(main)
        graphs = [main, *(body for node in live for body in subgraphs(node))]
        computed = set(live) - self._precomputed_nodes(live)
        #: Maps a graph's output to the result that takes its place, where the output's Identity is redundant.
        self._direct_outputs = {y: x for graph in graphs for x, y in self._find_direct_outputs(graph, computed).items()}
        nodes = [node for node in live if node in computed and node.results[0] not in self._direct_outputs]
        self._nodes_to_write = set(nodes)
        #: The constants that the written nodes read, in order of first use. All of them are stored in the main graph.
        operands = (self._values[name] for node in nodes for name in node.operands if name)
        self._constants = [x for x in dict.fromkeys(operands) if x.is_constant and x.value.producer() not in computed]
        self._node_names = {node: node.name or "" for node in nodes} if keeps_names else node_names(nodes)
        #: Maps a value's name in the builder to its name in the file.
        self._value_names = self._name_values(graphs, nodes, keeps_names)
        #: The domains that the written nodes use, as an ordered set.
        self._domains = {"": None}
        #: Maps each anonymous symbol to the name that it has in the file.
        self._dim_names: dict[Size, str] = {}
        self._taken_dim_names = Names()
        for graph_input in main.inputs:
            for size in graph_input.declared_shape or ():
                self._taken_dim_names.reserve(str(size))
        self._inner_shapes = certain_shapes(main, self._nodes_to_write)
        #: ONNX's checker rejects a Resize unless it knows how many sizes there are. In a subgraph it cannot work that
        #: out, since it does not read outer constants. So the file always states the builder's shape for these values.
        self._resize_sizes = {name for node in nodes if node.kind == "Resize" for name in node.operands[3:]}

    def export(self) -> ExportedModel:
        model = self._write_model()
        if self._inner_shapes and fails_inference(model.with_weights_as_inputs()):
            # With more shapes known, ONNX may reject a node in a branch that is never taken for those shapes.
            self._inner_shapes = {}
            model = self._write_model()
        return model

    def _write_model(self) -> ExportedModel:
        model = onnx.ModelProto(producer_name=PRODUCER, producer_version=VERSION)
        self._write_graph(model.graph, self._main, "main")
        weights = []
        for fact in self._constants:
            name = self._value_names[fact.name]
            if fact.dtype is None or not is_streamable(fact.dtype) or _stays_in_skeleton(fact):
                ir.serde.serialize_tensor_into(model.graph.initializer.add(), ir_tensor(fact.reader()(), name))
            else:
                weights.append(Weight(name, fact.dtype, tuple(map(int, fact.shape or ())), fact.reader()))
        for domain in self._domains:
            model.opset_import.add(domain=domain, version=self._main.model.opsets[domain])
        model.ir_version = onnx.helper.find_min_ir_version_for(list(model.opset_import), ignore_unknown=True)
        return ExportedModel(model, weights)

    def _precomputed_nodes(self, live: list[Node]) -> set[Node]:
        """Returns the nodes with a deferred fold whose result is stored as a weight in place of the node.

        A node qualifies if that does not make the file larger. So a Transpose stays a node if another node reads the
        same weight as it is, because the file would hold both forms.
        """
        # For each weight: the bytes of the results that would replace it, as a multiple of its own bytes.
        growth: dict[str, float] = defaultdict(float)
        candidates = []
        for node in live:
            result = self._values[node.results[0]]
            operands = {self._values[name] for name in node.operands if name}
            weights = [fact for fact in operands if (fact.size or 0) > SMALL_CONSTANT_SIZE]
            for weight in weights:
                growth[weight.name] += result.nbytes / sum(x.nbytes for x in operands) if result.deferred else np.inf
            if result.deferred is not None:
                candidates.append((node, weights))
        precomputed: set[Node] = set()

        def can_be_replaced(weight: Fact) -> bool:
            is_stored = weight.deferred is None or weight.value.producer() in precomputed
            return is_stored and growth[weight.name] <= 1

        for node, weights in candidates:
            if all(map(can_be_replaced, weights)):
                precomputed.add(node)
        return precomputed

    def _find_direct_outputs(self, graph: GraphState, computed: set[Node]) -> dict[str, str]:
        """Maps each result that its node can give as an output directly, without an Identity, to that output."""
        direct: dict[str, str] = {}
        for output, name in zip(graph.outputs, graph.returned_values(), strict=True):
            if self._values[name].value.producer() in computed and graph.defines(self._values[name]):
                direct.setdefault(name, output.name)
        return direct

    def _name_values(self, graphs: list[GraphState], nodes: list[Node], keeps_names: bool) -> dict[str, str]:
        """Only the main graph's outputs have fixed names. A body's outputs are matched by position."""
        direct = self._direct_outputs
        names = {direct.get(fact.name, fact.name): name for fact, name in self._main.outputs.items()}
        inputs = (graph_input.fact for graph in graphs for graph_input in graph.inputs)
        results = (self._values[name] for node in nodes for name in node.results if name not in names)
        producer_names = None if keeps_names else self._node_names
        names |= value_names([*inputs, *self._constants, *results], producer_names, set(names.values()))
        return names | {output: names[result] for output, result in direct.items()}

    def _write_graph(self, proto: onnx.GraphProto, graph: GraphState, name: str, depth: int = 0) -> None:
        if depth > _MAX_SUBGRAPH_DEPTH:
            raise ConversionError(
                f"loops and branches are nested more than {_MAX_SUBGRAPH_DEPTH} deep, which protobuf cannot read"
            )
        proto.name = name
        for fact, declared_shape in graph.inputs:
            self._write_info(proto.input.add(), fact, self._port_shape(fact.name, declared_shape, graph))
        returned = {self._direct_outputs.get(fact.name, fact.name) for fact in graph.outputs}
        for node in graph.nodes():
            if node in self._nodes_to_write:
                self._write_node(proto.node.add(), node, depth)
                self._write_inner_types(proto, (self._values[y] for y in node.results if y not in returned))
        for fact in graph.outputs:
            self._write_info(proto.output.add(), fact, self._port_shape(fact.name, fact.shape, graph))

    def _write_node(self, proto: onnx.NodeProto, node: Node, depth: int) -> None:
        proto.op_type, proto.name = node.op_type, self._node_names[node]
        if node.domain:
            proto.domain = node.domain
            self._domains[node.domain] = None
        proto.input.extend(name and self._value_names[name] for name in node.operands)
        proto.output.extend(self._value_names[name] for name in node.results)
        bodies = iter(subgraphs(node))
        for name, attribute in node.attributes.items():
            if attribute.type == ir.AttributeType.GRAPH:
                self._write_graph(proto.attribute.add(name=name, type="GRAPH").g, next(bodies), name, depth + 1)
            else:
                ir.serde.serialize_attribute_into(proto.attribute.add(), attribute)

    def _write_inner_types(self, proto: onnx.GraphProto, facts: Iterable[Fact]) -> None:
        for fact in facts:
            if fact.name in self._resize_sizes:
                self._write_info(proto.value_info.add(), fact, without_symbols(fact.shape))
            elif fact.name in self._inner_shapes and fact.dtype is not None:
                self._write_info(proto.value_info.add(), fact, self._inner_shapes[fact.name])

    def _write_info(self, proto: onnx.ValueInfoProto, fact: Fact, shape: Shape | None) -> None:
        proto.name = self._value_names[fact.name]
        if fact.dtype is not None:
            proto.type.CopyFrom(_tensor_type(fact.dtype, shape))

    def _port_shape(self, name: str, shape: Sizes | None, graph: GraphState) -> Shape | None:
        """Returns the shape that the file declares for an input or an output."""
        if shape is None or graph is not self._main:
            return without_symbols(shape)  # In a body a size may change from one iteration to the next.
        return tuple(
            size if isinstance(size, int) else self._dim_name(size, f"{self._value_names[name]}_dim{axis}")
            for axis, size in enumerate(shape)
        )

    def _dim_name(self, symbol: str, readable: str) -> str:
        """Returns the file's name for a symbol. An anonymous symbol is named `readable` where it is first written."""
        if not is_anonymous(symbol):
            return symbol
        if symbol not in self._dim_names:
            self._dim_names[symbol] = self._taken_dim_names.unique(readable)
        return self._dim_names[symbol]


@lru_cache(maxsize=256)
def _tensor_type(dtype: DType, shape: Shape | None) -> onnx.TypeProto:
    return onnx.helper.make_tensor_type_proto(element_type(dtype), shape)


def _stays_in_skeleton(fact: Fact) -> bool:
    """Whether a constant is tiny or may hold sizes or axes, which ONNX's shape inference must be able to read."""
    return fact.nbytes <= _MAX_INLINE_BYTES or (fact.dtype == INT64 and (fact.size or 0) <= SMALL_CONSTANT_SIZE)
