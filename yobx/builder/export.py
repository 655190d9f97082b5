"""Turns a builder's graph into protobuf, with the weights kept apart so that they can be streamed."""

from __future__ import annotations

import math
import sys
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np
import onnx
import onnx_ir as ir

from yobx._errors import ConversionError
from yobx._version import VERSION
from yobx.builder.dtypes import INT64, DType, element_type, is_streamable
from yobx.builder.facts import SMALL, Fact, Node
from yobx.builder.liveness import live_nodes, nodes_of
from yobx.builder.operands import ir_tensor
from yobx.builder.symbols import Size, Sizes, is_anonymous
from yobx.builder.values import Names

if TYPE_CHECKING:
    from yobx.builder.graph_builder import GraphBuilder

PRODUCER = "yobx"
PROTOBUF_LIMIT = 2**31 - 1
#: Protobuf's tags and lengths around one weight take fewer bytes than this.
_FRAMING = 32
#: Protobuf reads 100 nested messages, and each subgraph takes three.
_DEEPEST = 31
_STOCK_DOMAINS = frozenset({"", "ai.onnx.ml", "com.microsoft"})


@dataclass(frozen=True)
class Weight:
    """A large initializer. `read` may compute it, and may give a view of any layout."""

    name: str
    dtype: DType
    shape: tuple[int, ...]
    read: Callable[[], np.ndarray]

    @property
    def nbytes(self) -> int:
        return math.prod(self.shape) * self.dtype.itemsize

    def header(self) -> onnx.TensorProto:
        return onnx.TensorProto(name=self.name, data_type=element_type(self.dtype), dims=self.shape)

    def little_endian(self) -> np.ndarray:
        return self.read() if sys.byteorder == "little" else self.read().byteswap()


@dataclass(frozen=True)
class ExportedModel:
    """A model whose `skeleton` lacks only the `weights`."""

    skeleton: onnx.ModelProto
    weights: list[Weight]

    @property
    def fits_one_file(self) -> bool:
        weights = sum(weight.nbytes + weight.header().ByteSize() + _FRAMING for weight in self.weights)
        return self.skeleton.ByteSize() + weights <= PROTOBUF_LIMIT

    @property
    def nbytes(self) -> int:
        return self.skeleton.ByteSize() + sum(weight.nbytes for weight in self.weights)

    @property
    def custom_domains(self) -> list[str]:
        """Those that onnxruntime needs a library for."""
        return [entry.domain for entry in self.skeleton.opset_import if entry.domain not in _STOCK_DOMAINS]

    def copy_of_skeleton(self) -> onnx.ModelProto:
        model = onnx.ModelProto()
        model.CopyFrom(self.skeleton)
        return model

    def with_weights_as_inputs(self) -> onnx.ModelProto:
        model, listed = self.copy_of_skeleton(), {info.name for info in self.skeleton.graph.input}
        for weight in self.weights:
            if weight.name not in listed:
                info = onnx.helper.make_tensor_value_info(weight.name, element_type(weight.dtype), weight.shape)
                model.graph.input.append(info)
        return model

    def to_proto(self) -> onnx.ModelProto:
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


def export(g: GraphBuilder) -> ExportedModel:
    """Leaves the builder as it is."""
    return _Writer(g).write()


class _Writer:
    def __init__(self, g: GraphBuilder) -> None:
        self._g = g
        self._values = g._model.values
        live = live_nodes(g)
        self._nodes = set(live) - self._precomputed(live)
        #: The constants that the written nodes read, in order of first use. All go to the main graph.
        self._constants: dict[Fact, None] = {}
        self._renamed: dict[str, str] = {}
        self._domains = {"": None}
        self._dim_names: dict[Size, str] = {}
        self._taken_dim_names = Names()
        for _, shape in g._inputs:
            for size in shape or ():
                self._taken_dim_names.reserve(str(size))

    def write(self) -> ExportedModel:
        model = onnx.ModelProto(producer_name=PRODUCER, producer_version=VERSION)
        self._write_graph(model.graph, self._g, "main")
        weights = []
        for fact in self._constants:
            name = self._renamed.get(fact.name, fact.name)
            if fact.dtype is None or not is_streamable(fact.dtype) or _stays_in_the_graph(fact):
                ir.serde.serialize_tensor_into(model.graph.initializer.add(), ir_tensor(fact.reader()(), name))
            else:
                weights.append(Weight(name, fact.dtype, tuple(map(int, fact.shape or ())), fact.reader()))
        for domain in self._domains:
            model.opset_import.add(domain=domain, version=self._g._model.opsets[domain])
        model.ir_version = onnx.helper.find_min_ir_version_for(list(model.opset_import), ignore_unknown=True)
        return ExportedModel(model, weights)

    def _precomputed(self, live: list[Node]) -> set[Node]:
        """The nodes on weights whose results are stored in their place: those that add nothing to the file."""
        growth: dict[str, float] = defaultdict(float)
        candidates = []
        for node in live:
            result = self._values[node.results[0]]
            operands = {self._values[name] for name in node.operands if name}
            large = [fact for fact in operands if (fact.size or 0) > SMALL]
            for fact in large:
                growth[fact.name] += _bytes(result) / sum(map(_bytes, operands)) if result.recipe else np.inf
            if result.recipe is not None:
                candidates.append((node, large))
        precomputed: set[Node] = set()
        for node, large in candidates:
            if all(growth[f.name] <= 1 and (f.recipe is None or f.value.producer() in precomputed) for f in large):
                precomputed.add(node)
        return precomputed

    def _write_graph(self, proto: onnx.GraphProto, g: GraphBuilder, name: str, depth: int = 0) -> None:
        if depth > _DEEPEST:
            raise ConversionError(
                f"loops and branches are nested more than {_DEEPEST} deep, which protobuf cannot read"
            )
        proto.name = name
        absorbed = self._name_outputs(g)
        for fact, declared in g._inputs:
            self._write_type(proto.input.add(name=fact.name), fact.dtype, declared, g)
        for node in nodes_of(g):
            if node in self._nodes and node not in absorbed:
                self._write_node(proto.node.add(), node, depth)
        for fact in g._outputs:
            self._write_type(proto.output.add(name=self._renamed.get(fact.name, fact.name)), fact.dtype, fact.shape, g)

    def _name_outputs(self, g: GraphBuilder) -> set[Node]:
        """Gives outputs their names. Returns the Identity nodes that their operands' producers stand in for."""
        absorbed = set()
        for fact, name in g._outputs.items():
            if g is not self._g:
                name = fact.name  # A body's outputs go by position, and must not shadow other values.
            identity = fact.value.producer()
            assert isinstance(identity, Node)
            operand = self._values[identity.operands[0]]
            self._renamed[fact.name] = name
            producer = operand.value.producer()
            if producer in self._nodes and operand.value.graph is g._graph and operand.name not in self._renamed:
                self._renamed[operand.name] = name
                absorbed.add(identity)
        if g is self._g:
            for name in g._outputs.values():
                if name in self._values and name not in self._renamed:
                    self._renamed[name] = self._values.names.unique(name)
        return absorbed

    def _write_node(self, proto: onnx.NodeProto, node: Node, depth: int) -> None:
        proto.op_type, proto.name = node.op_type, node.name or ""
        if node.domain:
            proto.domain = node.domain
            self._domains[node.domain] = None
        for name in node.operands:
            if name and (fact := self._values[name]).is_constant and fact.value.producer() not in self._nodes:
                self._constants[fact] = None
            proto.input.append(self._renamed.get(name, name))
        proto.output.extend(self._renamed.get(name, name) for name in node.results)
        bodies = iter(node.bodies)
        for name, attribute in node.attributes.items():
            if attribute.type == ir.AttributeType.GRAPH:
                self._write_graph(proto.attribute.add(name=name, type="GRAPH").g, next(bodies), name, depth + 1)
            else:
                ir.serde.serialize_attribute_into(proto.attribute.add(), attribute)

    def _write_type(
        self, proto: onnx.ValueInfoProto, dtype: DType | None, shape: Sizes | None, g: GraphBuilder
    ) -> None:
        if dtype is None:
            return
        dims: list[Size | None] | None = None if shape is None else list(shape)
        for axis, size in enumerate(shape or ()):
            if dims is not None and isinstance(size, str):
                # In a body a size may change from one iteration to the next, so it gets no name.
                dims[axis] = self._dim_name(size, f"{proto.name}_dim{axis}") if g is self._g else None
        proto.type.CopyFrom(onnx.helper.make_tensor_type_proto(element_type(dtype), dims))

    def _dim_name(self, symbol: str, readable: str) -> str:
        if not is_anonymous(symbol):
            return symbol
        if symbol not in self._dim_names:
            self._dim_names[symbol] = self._taken_dim_names.unique(readable)
        return self._dim_names[symbol]


def _stays_in_the_graph(fact: Fact) -> bool:
    """Shape inference must be able to read sizes and axes."""
    return _bytes(fact) <= 1024 or (fact.dtype == INT64 and (fact.size or 0) <= SMALL)


def _bytes(fact: Fact) -> int:
    return (fact.size or 0) * (fact.dtype.itemsize if fact.dtype is not None else 0)
