"""Asks ONNX's strict shape inference whether it accepts the types that a model states."""

from __future__ import annotations

from collections.abc import Iterable, Iterator

import onnx

#: ONNX copies the whole scope for each subgraph, so a large graph is checked in parts of this many nodes.
_NODES_PER_PART = 256


def fails_inference(model: onnx.ModelProto) -> bool:
    """Whether a node contradicts the types of its operands or results. Each weight must be an input or be stored."""
    graph = model.graph
    infos = {info.name: info for info in (*graph.input, *graph.value_info, *graph.output)}
    stored = {tensor.name: tensor for tensor in graph.initializer}
    for start in range(0, len(graph.node), _NODES_PER_PART):
        part = onnx.ModelProto(ir_version=model.ir_version, opset_import=model.opset_import)
        nodes = graph.node[start : start + _NODES_PER_PART]
        results = dict.fromkeys(name for node in nodes for name in node.output)
        operands = [name for name in dict.fromkeys(_names_read(nodes)) if name not in results]
        part.graph.node.extend(nodes)
        part.graph.input.extend(infos[name] for name in operands if name in infos)
        part.graph.initializer.extend(stored[name] for name in operands if name in stored)
        part.graph.value_info.extend(infos[name] for name in results if name in infos)
        if any(name and name not in infos and name not in stored for node in nodes for name in node.input):
            continue  # ONNX infers nothing after a value of unknown type.
        try:
            onnx.shape_inference.infer_shapes(part, strict_mode=True)
        except (onnx.shape_inference.InferenceError, onnx.checker.ValidationError):
            return True
    return False


def _names_read(nodes: Iterable[onnx.NodeProto]) -> Iterator[str]:
    for node in nodes:
        yield from node.input
        for attribute in node.attribute:
            yield from _names_read(attribute.g.node)
