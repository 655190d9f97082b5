"""Serialises a builder's graph to protobuf, and keeps the weights outside it so that they can be streamed to a file.

onnx-ir's own serialiser either copies each weight into the ModelProto or puts it in an external file, so it cannot
stream a single file. This module also leaves out dead nodes, redundant Identity nodes and folded work on weights.
"""

from __future__ import annotations

import math
import sys
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import onnx
import onnx_ir as ir

from yobx._errors import ConversionError
from yobx._version import VERSION
from yobx.builder.dtypes import INT64, DType, element_type, is_streamable
from yobx.builder.facts import SMALL_CONSTANT_SIZE, Fact, Node
from yobx.builder.graph_state import GraphOwner, GraphState, subgraphs
from yobx.builder.liveness import live_nodes
from yobx.builder.operands import ir_tensor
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


def export(g: GraphOwner) -> ExportedModel:
    """Returns the model that a builder holds, without its dead nodes. The builder stays usable."""
    return _Exporter(g.graph_state).export()


class _Exporter:
    def __init__(self, main: GraphState) -> None:
        self._main = main
        self._values = main.model.values
        live = live_nodes(main)
        self._nodes_to_write = set(live) - self._precomputed_nodes(live)
        #: ONNX's checker rejects a Resize unless it knows how many sizes there are. In a subgraph it cannot work that
        #: out, since it does not read outer constants. So the file states the type of these values.
        self._typed = {name for node in live if node.kind == "Resize" for name in node.operands[3:]}
        #: The constants that the written nodes read, in order of first use. All of them are stored in the main graph.
        self._constants: dict[Fact, None] = {}
        #: Maps a value's name in the builder to its name in the file, where the two may differ.
        self._renamed: dict[str, str] = {}
        #: The domains that the written nodes use, as an ordered set.
        self._domains = {"": None}
        #: Maps each anonymous symbol to the name that it has in the file.
        self._dim_names: dict[Size, str] = {}
        self._taken_dim_names = Names()
        for graph_input in main.inputs:
            for size in graph_input.declared_shape or ():
                self._taken_dim_names.reserve(str(size))

    def export(self) -> ExportedModel:
        model = onnx.ModelProto(producer_name=PRODUCER, producer_version=VERSION)
        self._write_graph(model.graph, self._main, "main")
        weights = []
        for fact in self._constants:
            name = self._file_name(fact.name)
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
                growth[weight.name] += _nbytes(result) / sum(map(_nbytes, operands)) if result.deferred else np.inf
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

    def _file_name(self, name: str) -> str:
        return self._renamed.get(name, name)

    def _write_graph(self, proto: onnx.GraphProto, graph: GraphState, name: str, depth: int = 0) -> None:
        if depth > _MAX_SUBGRAPH_DEPTH:
            raise ConversionError(
                f"loops and branches are nested more than {_MAX_SUBGRAPH_DEPTH} deep, which protobuf cannot read"
            )
        proto.name = name
        redundant = self._name_outputs(graph)
        for fact, declared_shape in graph.inputs:
            self._write_type(proto.input.add(name=fact.name), fact.dtype, declared_shape, graph)
        for node in graph.nodes():
            if node in self._nodes_to_write and node not in redundant:
                self._write_node(proto.node.add(), node, depth)
                for fact in (self._values[y] for y in node.results if y in self._typed and y not in self._renamed):
                    self._write_type(proto.value_info.add(name=fact.name), fact.dtype, fact.shape, graph)
        for fact in graph.outputs:
            self._write_type(proto.output.add(name=self._file_name(fact.name)), fact.dtype, fact.shape, graph)

    def _name_outputs(self, graph: GraphState) -> set[Node]:
        """Chooses the outputs' names in the file, and returns the Identity nodes that need not be written.

        An output's Identity is redundant if the node that computes its operand can produce the output directly.
        """
        redundant = set()
        for fact, name in graph.outputs.items():
            if graph is not self._main:
                name = fact.name  # A body's outputs are matched by position, and must not shadow outer values.
            identity = fact.value.producer()
            assert isinstance(identity, Node)
            operand = self._values[identity.operands[0]]
            self._renamed[fact.name] = name
            is_computed_here = operand.value.producer() in self._nodes_to_write and graph.defines(operand)
            if is_computed_here and operand.name not in self._renamed:
                self._renamed[operand.name] = name
                redundant.add(identity)
        if graph is self._main:
            for name in graph.outputs.values():
                if name in self._values and name not in self._renamed:  # Another value has this output's name.
                    self._renamed[name] = self._values.names.unique(name)
        return redundant

    def _write_node(self, proto: onnx.NodeProto, node: Node, depth: int) -> None:
        proto.op_type, proto.name = node.op_type, node.name or ""
        if node.domain:
            proto.domain = node.domain
            self._domains[node.domain] = None
        for name in node.operands:
            if name and (fact := self._values[name]).is_constant and fact.value.producer() not in self._nodes_to_write:
                self._constants[fact] = None
            proto.input.append(self._file_name(name))
        proto.output.extend(map(self._file_name, node.results))
        bodies = iter(subgraphs(node))
        for name, attribute in node.attributes.items():
            if attribute.type == ir.AttributeType.GRAPH:
                self._write_graph(proto.attribute.add(name=name, type="GRAPH").g, next(bodies), name, depth + 1)
            else:
                ir.serde.serialize_attribute_into(proto.attribute.add(), attribute)

    def _write_type(
        self, proto: onnx.ValueInfoProto, dtype: DType | None, shape: Sizes | None, graph: GraphState
    ) -> None:
        if dtype is None:
            return
        dims: list[Size | None] | None = None if shape is None else list(shape)
        for axis, size in enumerate(shape or ()):
            if dims is not None and isinstance(size, str):
                # In a body a size may change from one iteration to the next, so it gets no name.
                dims[axis] = self._dim_name(size, f"{proto.name}_dim{axis}") if graph is self._main else None
        proto.type.CopyFrom(onnx.helper.make_tensor_type_proto(element_type(dtype), dims))

    def _dim_name(self, symbol: str, readable: str) -> str:
        """Returns the file's name for a symbol. An anonymous symbol is named `readable` where it is first written."""
        if not is_anonymous(symbol):
            return symbol
        if symbol not in self._dim_names:
            self._dim_names[symbol] = self._taken_dim_names.unique(readable)
        return self._dim_names[symbol]


def _stays_in_skeleton(fact: Fact) -> bool:
    """Whether a constant is tiny or may hold sizes or axes, which ONNX's shape inference must be able to read."""
    return _nbytes(fact) <= _MAX_INLINE_BYTES or (fact.dtype == INT64 and (fact.size or 0) <= SMALL_CONSTANT_SIZE)


def _nbytes(fact: Fact) -> int:
    return (fact.size or 0) * (fact.dtype.itemsize if fact.dtype is not None else 0)
