"""Reads an ONNX model into a builder, node by node, so that it gets the same inference and folding."""

from __future__ import annotations

from collections import ChainMap
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import onnx

from yobx.builder import editor
from yobx.builder.dtypes import as_dtype
from yobx.builder.facts import SMALL
from yobx.builder.graph_builder import GraphBuilder
from yobx.builder.inference import read_type
from yobx.builder.protocol import Dim, Origin


def import_model(
    model: onnx.ModelProto, input_shapes: Mapping[str, Sequence[Dim]] | None = None, *, weights: bool = True
) -> GraphBuilder:
    """`input_shapes` overrides declared shapes. Without `weights`, a large initializer becomes an input."""
    g = GraphBuilder()
    for entry in model.opset_import:
        editor.set_opset(g, entry.version, "" if entry.domain == "ai.onnx" else entry.domain)
    _read_graph(g, model.graph, ChainMap(), input_shapes or {}, weights)
    return g


def _read_graph(
    g: GraphBuilder,
    graph: onnx.GraphProto,
    scope: ChainMap[str, str],
    input_shapes: Mapping[str, Sequence[Dim]],
    weights: bool,
) -> None:
    initialized = {tensor.name for tensor in graph.initializer}
    for info in graph.input:
        if info.name not in initialized:
            dtype, shape = read_type(info.type)
            scope[info.name] = g.make_tensor_input(g.unique_name(info.name), dtype, input_shapes.get(info.name, shape))
    for tensor in graph.initializer:
        name = g.unique_name(tensor.name)
        if weights or (np.prod(tensor.dims) <= SMALL and not onnx.external_data_helper.uses_external_data(tensor)):
            scope[tensor.name] = g.make_initializer(name, onnx.numpy_helper.to_array(tensor))
        else:
            scope[tensor.name] = g.make_tensor_input(name, as_dtype(tensor.data_type), list(tensor.dims))
    for node in graph.node:
        attributes: dict[str, Any] = {}
        for attribute in node.attribute:
            value = onnx.helper.get_attribute_value(attribute)
            if isinstance(value, onnx.GraphProto):
                attributes[attribute.name] = g.make_subgraph()
                _read_graph(attributes[attribute.name], value, scope.new_child(), {}, weights)
            else:
                is_tensor = isinstance(value, onnx.TensorProto)
                attributes[attribute.name] = onnx.numpy_helper.to_array(value) if is_tensor else value
        inputs = [scope[name] if name else None for name in node.input]
        names = [g.unique_name(name or "unused") for name in node.output]
        with g.originating_from(Origin(node.op_type, node.name or node.op_type)):
            g.make_node(node.op_type, inputs, names, domain=node.domain, **attributes)
        scope.update(zip(node.output, names, strict=True))
    for info in graph.output:
        dtype, shape = read_type(info.type)
        if g.get_rank(scope[info.name]) is None:
            g.annotate(scope[info.name], dtype=dtype, shape=shape)
        g.make_tensor_output(scope[info.name], name=info.name)
