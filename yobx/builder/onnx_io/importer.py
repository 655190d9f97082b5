"""Reads an ONNX model into a builder, node by node, so that it gets the same inference and folding as a conversion."""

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
from yobx.builder.onnx_io.opset_upgrades import OLDEST_READ, OldNode, upgrade
from yobx.builder.protocol import CONVERTER_OPSET, Dim
from yobx.builder.provenance import Origin
from yobx.builder.schemas import find_schema
from yobx.builder.shape_inference import read_type

#: The builder's domain for a node that is in ONNX's default domain in the file, but is not a standard operator.
UNKNOWN = "yobx.unknown"
#: The prefix of the builder's name for an optional result that the file leaves out.
LEFT_OUT = "yobx.left_out"

#: Rewrites a non-standard node with standard operators, given its operands. It returns the node's leading results, or
#: None to keep the node as it is.
Lowering: TypeAlias = Callable[[GraphBuilder, onnx.NodeProto, list[Any]], Sequence[str] | None]
#: Maps the names of values in the file to their names in the builder.
_Scope: TypeAlias = ChainMap[str, str]


def import_model(
    model: onnx.ModelProto,
    input_shapes: Mapping[str, Sequence[Dim] | None] | None = None,
    weights: Sequence[Weight] = (),
    lower: Lowering = lambda g, node, operands: None,
) -> GraphBuilder:
    """Returns a builder that holds the model, with the nodes of an older opset upgraded to `CONVERTER_OPSET`.

    `input_shapes` overrides the declared shapes of inputs. `weights` are initializers that are kept outside `model`.
    An input remains an input even if an initializer gives it a default value.
    """
    opsets = opsets_of(model)
    if opsets.get("", OLDEST_READ) < OLDEST_READ:
        raise ConversionError(f"the model has opset {opsets['']}, and the oldest that yobx reads is {OLDEST_READ}")
    g = GraphBuilder()
    for domain, version in opsets.items():
        editor.set_opset(g, version if domain else max(version, CONVERTER_OPSET), domain)
    importer = _Importer(opsets, lower, has_defaults=model.ir_version >= 4)
    importer.import_graph(g, model.graph, ChainMap(), input_shapes, weights)
    return g


def opsets_of(model: onnx.ModelProto) -> dict[str, int]:
    """Returns the opset version of each domain that the model imports. ONNX's own domain is ""."""
    return {_canonical_domain(entry.domain): entry.version for entry in model.opset_import}


def is_known(node: onnx.NodeProto, opsets: Mapping[str, int]) -> bool:
    """Whether the installed onnx has a schema for the node's operator in these opsets."""
    domain = _canonical_domain(node.domain)
    return find_schema(node.op_type, domain, opsets.get(domain, 1)) is not None


def all_graphs(graph: onnx.GraphProto) -> Iterator[onnx.GraphProto]:
    """Yields the graph, and then its subgraphs at every depth."""
    yield graph
    for node in graph.node:
        for body in bodies_of(node):
            yield from all_graphs(body)


def all_nodes(graph: onnx.GraphProto) -> Iterator[onnx.NodeProto]:
    """Yields the nodes of the graph and of its subgraphs at every depth."""
    return (node for part in all_graphs(graph) for node in part.node)


def bodies_of(node: onnx.NodeProto) -> list[onnx.GraphProto]:
    return [attribute.g for attribute in node.attribute if attribute.HasField("g")]


def _canonical_domain(domain: str) -> str:
    return "" if domain == "ai.onnx" else domain


class _Importer:
    def __init__(self, opsets: Mapping[str, int], lower: Lowering, has_defaults: bool) -> None:
        self._opsets = opsets
        self._lower = lower
        #: Whether an input with an initializer can be fed. Before IR version 4, every initializer had to be listed as
        #: an input, and was a constant all the same.
        self._has_defaults = has_defaults

    def import_graph(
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
                dtype, declared_shape = read_type(info.type)
                shape = (shapes or {}).get(info.name, declared_shape)
                scope[info.name] = g.make_tensor_input(g.unique_name(info.name), dtype, shape)
        for sparse in graph.sparse_initializer:  # The builder has no sparse tensors, so each becomes an input.
            name = g.unique_name(sparse.values.name)
            scope[sparse.values.name] = g.make_tensor_input(name, sparse.values.data_type, sparse.dims)
        for name, read in stored.items():
            if name not in scope.maps[0]:
                scope[name] = _add_constant(g, g.unique_name(name), read())
        declared = {info.name: info.type for info in (*graph.value_info, *graph.output)}
        for node in graph.node:
            try:
                with g.originating_from(Origin(node.op_type, node.name or node.op_type)):
                    results = self._import_node(g, node, scope)
            except ArgumentError as error:
                raise ConversionError(f"the model's node {node.name or node.op_type!r} is invalid: {error}") from error
            for name, result in zip(node.output, results, strict=False):
                scope[name] = result
                # Declared sizes are often stale, so only the dtype and the rank are taken from the file.
                if name in declared and g.get_rank(result) is None:
                    dtype, sizes = read_type(declared[name])
                    g.annotate(result, dtype=dtype, shape=None if sizes is None else [None] * len(sizes))
        for info in graph.output:
            g.make_tensor_output(_look_up(scope, info.name), name=info.name)

    def _import_node(self, g: GraphBuilder, node: onnx.NodeProto, scope: _Scope) -> Sequence[str]:
        inputs: list[Any] = [_look_up(scope, name) if name else None for name in node.input]
        domain = _canonical_domain(node.domain)
        is_standard = is_known(node, self._opsets)
        is_standard &= all(attribute.type != attribute.SPARSE_TENSOR for attribute in node.attribute)
        if not is_standard and (lowered := self._lower(g, node, inputs)) is not None:
            return lowered
        attributes = {entry.name: self._import_attribute(g, entry, scope, is_standard) for entry in node.attribute}
        pending = OldNode(node.op_type, inputs, [g.unique_name(name or LEFT_OUT) for name in node.output], attributes)
        if is_standard and not domain:
            if node.op_type == "Constant":
                return [_add_constant(g, pending.outputs[0], as_array(*attributes.values()))]
            upgrade(g, pending, self._opsets[""])
        if not is_standard and not domain:
            domain = UNKNOWN
        editor.add_node(g, pending.op_type, domain, pending.inputs, pending.outputs, pending.attributes)
        return pending.outputs

    def _import_attribute(
        self, g: GraphBuilder, attribute: onnx.AttributeProto, scope: _Scope, is_standard: bool
    ) -> Any:
        if attribute.HasField("g"):
            body = g.make_subgraph()
            self.import_graph(body, attribute.g, scope.new_child())
            return body
        if not is_standard or attribute.HasField("tp"):
            return ir.serde.deserialize_attribute(attribute)
        value = onnx.helper.get_attribute_value(attribute)
        return onnx.numpy_helper.to_array(value) if isinstance(value, onnx.TensorProto) else value


def _add_constant(g: GraphBuilder, name: str, contents: Any) -> str:
    """Adds an initializer. Sizes and axes do not count as variables, so that equal folds of them stay one value."""
    fact = editor.fact(g, g.make_initializer(name, contents))
    if fact.elements() is not None:
        fact.variable = None
    return fact.name


def _look_up(scope: _Scope, name: str) -> str:
    if name not in scope:
        raise ConversionError(
            f"the model reads {name!r}, which no earlier node gives, or is a side result of an ATen node"
        )
    return scope[name]
