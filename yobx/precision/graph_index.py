"""`GraphIndex`, which answers questions about the values and nodes of a finished model."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from functools import partial
from typing import Any

import onnx
from onnx import NodeProto

from yobx.builder.dtypes import DType, as_dtype, is_float, is_integer
from yobx.builder.export import ExportedModel, Weight
from yobx.builder.onnx_io.importer import all_graphs, bodies_of, opsets_of
from yobx.builder.shape_inference import read_type
from yobx.builder.symbols import Size


class GraphIndex:
    """An index of a model and its subgraphs. Each value's name must be unique in the model, as it is in yobx's."""

    def __init__(self, model: ExportedModel) -> None:
        self.model, graph = model, model.skeleton.graph
        self.opset = opsets_of(model.skeleton).get("", 0)
        #: All nodes in order. A body's nodes come before the node that owns it.
        self.nodes = list(_nodes_in_order(graph))
        self.producers = {name: node for node in self.nodes for name in node.output if name}
        self.readers: dict[str, list[NodeProto]] = defaultdict(list)
        for node in self.nodes:
            for name in dict.fromkeys(filter(None, node.input)):
                self.readers[name].append(node)
        #: The values that the main graph or a subgraph returns.
        self.returned = {info.name for part in all_graphs(graph) for info in part.output}
        stored = [*map(_as_weight, graph.initializer), *model.weights]
        inputs = {info.name for info in graph.input}
        #: The initializers, except those that are only the default of an input.
        self.constants = {constant.name: constant for constant in stored if constant.name not in inputs}
        self.dtypes: dict[str, DType | None] = defaultdict(lambda: None, {x.name: x.dtype for x in stored})
        self.shapes: dict[str, list[Size | None] | None] = defaultdict(
            lambda: None, {x.name: [*x.shape] for x in stored}
        )
        for part in all_graphs(onnx.shape_inference.infer_shapes(model.with_weights_as_inputs()).graph):
            for info in (*part.input, *part.value_info, *part.output):
                self.dtypes[info.name], self.shapes[info.name] = read_type(info.type)

    def holds_floats(self, name: str) -> bool:
        return (dtype := self.dtypes[name]) is not None and is_float(dtype)

    def holds_integers(self, name: str) -> bool:
        return (dtype := self.dtypes[name]) is not None and is_integer(dtype)

    def border_crossings(self) -> Iterator[tuple[str, str]]:
        """Yields each value that enters or leaves a subgraph, with its name on the other side."""
        for node in self.nodes:
            for body in bodies_of(node):
                inputs, outputs = [x.name for x in body.input], [y.name for y in body.output]
                yield from zip(reversed(node.input), reversed(inputs), strict=False)
                yield from zip(reversed(outputs), reversed(node.output), strict=False)
                if kind_of(node) == "Loop":
                    yield from zip(outputs[1:], inputs[2:], strict=False)


def reachable(starts: Iterable[str], edges: Mapping[str, list[str]]) -> set[str]:
    """Returns the `starts`, and all names that a chain of `edges` leads to from them."""
    found = set(pending := list(starts))
    while pending:
        new = [name for name in edges.get(pending.pop(), ()) if name not in found]
        found.update(new)
        pending += new
    return found


def key_of(node: NodeProto) -> str:
    """Identifies a node by its first result. Its own name may be empty or repeated."""
    return next(filter(None, node.output), "")


def kind_of(node: NodeProto) -> str:
    """Returns the op type. For another domain it has that domain as a prefix, so it matches no standard operator."""
    return f"{node.domain}::{node.op_type}" if node.domain else node.op_type


def attribute(node: NodeProto, name: str, default: Any) -> Any:
    return next((onnx.helper.get_attribute_value(entry) for entry in node.attribute if entry.name == name), default)


def _nodes_in_order(graph: onnx.GraphProto) -> Iterator[NodeProto]:
    for node in graph.node:
        for body in bodies_of(node):
            yield from _nodes_in_order(body)
        yield node


def _as_weight(tensor: onnx.TensorProto) -> Weight:
    return Weight(tensor.name, as_dtype(tensor.data_type), (*tensor.dims,), partial(onnx.numpy_helper.to_array, tensor))
