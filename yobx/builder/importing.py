"""Reads an ONNX model into a builder, node by node, so that it gets the same inference and folding."""

from __future__ import annotations

from collections import ChainMap
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from typing import Any, TypeAlias

import onnx
import onnx_ir as ir

from yobx._errors import ArgumentError, ConversionError
from yobx.builder import editor
from yobx.builder.dtypes import as_array
from yobx.builder.export import Weight
from yobx.builder.graph_builder import GraphBuilder
from yobx.builder.inference import read_type
from yobx.builder.protocol import CONVERTER_OPSET, Dim
from yobx.builder.provenance import Origin
from yobx.builder.schemas import find_schema
from yobx.builder.upgrading import OLDEST_READ, Draft, upgrade

#: The domain that a node has in the builder if it claims to be ONNX's own, and is not.
UNKNOWN = "yobx.unknown"
#: What the name of a result begins with if the file leaves it out.
LEFT_OUT = "yobx.left_out"

#: Writes an unknown node in known ones, given its operands. Returns its first results, or None to keep it.
Lowering: TypeAlias = Callable[[GraphBuilder, onnx.NodeProto, list[Any]], Sequence[str] | None]
_Scope: TypeAlias = ChainMap[str, str]


def import_model(
    model: onnx.ModelProto,
    input_shapes: Mapping[str, Sequence[Dim] | None] | None = None,
    weights: Sequence[Weight] = (),
    lower: Lowering = lambda g, node, operands: None,
) -> GraphBuilder:
    """`input_shapes` overrides declared shapes. An input stays one even if an initializer gives it a default."""
    opsets = opsets_of(model)
    if opsets.get("", OLDEST_READ) < OLDEST_READ:
        raise ConversionError(f"the model has opset {opsets['']}, and the oldest that yobx reads is {OLDEST_READ}")
    g = GraphBuilder()
    for domain, version in opsets.items():
        editor.set_opset(g, version if domain else max(version, CONVERTER_OPSET), domain)
    _Reader(opsets, lower, has_defaults=model.ir_version >= 4).graph(g, model.graph, ChainMap(), input_shapes, weights)
    return g


def opsets_of(model: onnx.ModelProto) -> dict[str, int]:
    return {_plain(entry.domain): entry.version for entry in model.opset_import}


def is_known(node: onnx.NodeProto, opsets: Mapping[str, int]) -> bool:
    return find_schema(node.op_type, _plain(node.domain), opsets.get(_plain(node.domain), 1)) is not None


def all_graphs(graph: onnx.GraphProto) -> Iterator[onnx.GraphProto]:
    yield graph
    for node in graph.node:
        for body in bodies_of(node):
            yield from all_graphs(body)


def all_nodes(graph: onnx.GraphProto) -> Iterator[onnx.NodeProto]:
    return (node for part in all_graphs(graph) for node in part.node)


def bodies_of(node: onnx.NodeProto) -> list[onnx.GraphProto]:
    return [attribute.g for attribute in node.attribute if attribute.HasField("g")]


def _plain(domain: str) -> str:
    return "" if domain == "ai.onnx" else domain


class _Reader:
    def __init__(self, opsets: Mapping[str, int], lower: Lowering, has_defaults: bool) -> None:
        self._opsets, self._lower = opsets, lower
        #: Before IR version 4 every initializer was listed among the inputs, and could not be fed.
        self._has_defaults = has_defaults

    def graph(
        self,
        g: GraphBuilder,
        graph: onnx.GraphProto,
        scope: _Scope,
        shapes: Mapping[str, Sequence[Dim] | None] | None = None,
        weights: Sequence[Weight] = (),
    ) -> None:
        stored: dict[str, Callable[[], Any]] = {weight.name: weight.read for weight in weights}
        stored |= {tensor.name: partial(onnx.numpy_helper.to_array, tensor) for tensor in graph.initializer}
        for info in graph.input:
            if self._has_defaults or info.name not in stored:
                dtype, own = read_type(info.type)
                shape = (shapes or {}).get(info.name, own)
                scope[info.name] = g.make_tensor_input(g.unique_name(info.name), dtype, shape)
        for sparse in graph.sparse_initializer:
            name = g.unique_name(sparse.values.name)
            scope[sparse.values.name] = g.make_tensor_input(name, sparse.values.data_type, sparse.dims)
        for name, read in stored.items():
            if name not in scope.maps[0]:
                scope[name] = g.make_initializer(g.unique_name(name), read())
        declared = {info.name: info.type for info in (*graph.value_info, *graph.output)}
        for node in graph.node:
            try:
                with g.originating_from(Origin(node.op_type, node.name or node.op_type)):
                    results = self._node(g, node, scope)
            except ArgumentError as error:
                raise ConversionError(f"the model's node {node.name or node.op_type!r} is invalid: {error}") from error
            for name, result in zip(node.output, results, strict=False):
                scope[name] = result
                if name in declared and g.get_rank(result) is None:  # Declared sizes are often stale.
                    dtype, sizes = read_type(declared[name])
                    g.annotate(result, dtype=dtype, shape=None if sizes is None else [None] * len(sizes))
        for info in graph.output:
            g.make_tensor_output(_look_up(scope, info.name), name=info.name)

    def _node(self, g: GraphBuilder, node: onnx.NodeProto, scope: _Scope) -> Sequence[str]:
        inputs: list[Any] = [_look_up(scope, name) if name else None for name in node.input]
        is_standard, domain = is_known(node, self._opsets), _plain(node.domain)
        is_standard &= all(attribute.type != attribute.SPARSE_TENSOR for attribute in node.attribute)
        if not is_standard and (lowered := self._lower(g, node, inputs)) is not None:
            return lowered
        attributes = {entry.name: self._attribute(g, entry, scope, is_standard) for entry in node.attribute}
        draft = Draft(node.op_type, inputs, [g.unique_name(name or LEFT_OUT) for name in node.output], attributes)
        if is_standard and not domain:
            if node.op_type == "Constant":
                return [g.make_initializer(draft.outputs[0], as_array(*attributes.values()))]
            upgrade(g, draft, self._opsets[""])
        domain = domain if is_standard else domain or UNKNOWN
        editor.add_node(g, draft.op_type, domain, draft.inputs, draft.outputs, draft.attributes)
        return draft.outputs

    def _attribute(self, g: GraphBuilder, attribute: onnx.AttributeProto, scope: _Scope, is_standard: bool) -> Any:
        if attribute.HasField("g"):
            self.graph(body := g.make_subgraph(), attribute.g, scope.new_child())
            return body
        if not is_standard or attribute.HasField("tp"):
            return ir.serde.deserialize_attribute(attribute)
        value = onnx.helper.get_attribute_value(attribute)
        return onnx.numpy_helper.to_array(value) if isinstance(value, onnx.TensorProto) else value


def _look_up(scope: _Scope, name: str) -> str:
    if name not in scope:
        raise ConversionError(
            f"the model reads {name!r}, which no earlier node gives, or is a side result of an ATen node"
        )
    return scope[name]
