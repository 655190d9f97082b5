"""Runs a single ONNX node as a model of its own."""

from __future__ import annotations

from collections.abc import Hashable, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import onnx
from onnx import helper

from yobx._timeouts import FIRST_SECONDS
from yobx.builder.dtypes import FLOAT32, DType, as_dtype, element_type
from yobx.builder.facts import PROBE
from yobx.builder.onnx_io.importer import bodies_of
from yobx.builder.provenance import Origin
from yobx.parity.engines.engine import Engine, RunError, Runner

#: onnxruntime's optimiser writes these operators, which do not load unless the shapes of their operands are declared.
_NEED_SHAPES = ("MatMulNBits",)


@dataclass(frozen=True)
class Failed:
    """Takes the place of a value's data if the value could not be computed."""

    reason: str


def is_probe(node: onnx.NodeProto) -> bool:
    return f"{node.domain}::{node.op_type}" == PROBE


class IsolatedNode:
    """A node, with all the names that it reads and writes."""

    def __init__(self, proto: onnx.NodeProto, model: onnx.ModelProto) -> None:
        self.proto, self.model = proto, model
        self.origin = Origin(proto.op_type, proto.name or next(filter(None, proto.output), ""))
        #: The names that the node's subgraphs read from outer scopes.
        self.captures = list(dict.fromkeys(name for body in bodies_of(proto) for name in _captured(body)))
        self.operands = [*filter(None, proto.input), *self.captures]
        self.results = [*filter(None, proto.output)]

    def renamed(self, operands: list[str], results: list[str]) -> onnx.NodeProto:
        """Returns a copy with these inputs and outputs. Its subgraphs keep the names that they capture."""
        copy = onnx.NodeProto()
        copy.CopyFrom(self.proto)
        for names, new in ((copy.input, iter(operands)), (copy.output, iter(results))):
            names[:] = [name and next(new) for name in names]
        return copy

    @cached_property
    def standalone_model(self) -> tuple[bytes, list[str]]:
        """A serialised model of just this node, and the names of its operands.

        The names are generic, so that nodes which differ only in their names share one session.
        """
        operands = [*(f"yobx.x{i}" for i in range(len(self.operands) - len(self.captures))), *self.captures]
        proto = self.renamed(operands, [f"yobx.y{i}" for i in range(len(self.results))])
        proto.ClearField("name")
        return model_around([proto], self.model).SerializeToString(), operands


def model_around(nodes: list[onnx.NodeProto], like: onnx.ModelProto) -> onnx.ModelProto:
    """Returns a model of the nodes, with the opsets of `like` and the last node's outputs. The caller adds inputs."""
    outputs = [onnx.ValueInfoProto(name=name) for name in nodes[-1].output if name]
    opsets = [entry for entry in like.opset_import if not PROBE.startswith(f"{entry.domain}::")]
    graph = helper.make_graph(nodes, "part", [], outputs)
    version = max(like.ir_version, 4)  # Before version 4, an initializer must also be an input.
    return helper.make_model(graph, opset_imports=opsets, functions=like.functions, ir_version=version)


def _captured(graph: onnx.GraphProto) -> Iterator[str]:
    own = {"", *(x.name for x in (*graph.input, *graph.initializer)), *(y for node in graph.node for y in node.output)}
    for node in graph.node:
        inner = (name for body in bodies_of(node) for name in _captured(body))
        yield from (name for name in (*node.input, *inner) if name not in own)
    yield from (info.name for info in graph.output if info.name not in own)


class NodeRunner:
    """Runs single nodes in an engine. It keeps one session for each distinct node and combination of input types."""

    def __init__(self, engine: Engine) -> None:
        self.engine = engine.for_single_nodes
        self._sessions: dict[Hashable, Runner] = {}

    def run(self, node: IsolatedNode, data: list[Any]) -> list[Any]:
        """Returns the node's results. Each of them is `Failed` if an operand is, or if the engine fails."""
        failure = next((x for x in data if isinstance(x, Failed)), None)
        if failure is None:
            _, operands = node.standalone_model
            seconds = FIRST_SECONDS if node.proto.op_type == "Loop" else None
            try:
                return self._session(node, data)(dict(zip(operands, data, strict=True)), seconds)
            except RunError as error:
                failure = Failed(f"{self.engine} fails on {node.proto.op_type} {node.origin.path!r}: {error}")
        return [failure] * len(node.results)

    def _session(self, node: IsolatedNode, data: list[Any]) -> Runner:
        dtypes = [*map(_dtype_of, data)]
        # An empty sequence does not show its dtype, which is most likely that of the tensor that is inserted into it.
        fallback = next((dtype for dtype in dtypes if dtype is not None), FLOAT32)
        types = [
            (isinstance(x, list), fallback if dtype is None else dtype) for x, dtype in zip(data, dtypes, strict=True)
        ]
        needs_shapes = node.proto.op_type in _NEED_SHAPES
        shapes = [x.shape if needs_shapes else None for x in data]
        serialized, operands = node.standalone_model
        if (key := (serialized, *types, *shapes)) not in self._sessions:
            model = onnx.ModelProto.FromString(serialized)
            for name, (is_sequence, dtype), shape in zip(operands, types, shapes, strict=True):
                declare = helper.make_tensor_sequence_value_info if is_sequence else helper.make_tensor_value_info
                model.graph.input.append(declare(name, element_type(dtype), shape))
            self._sessions[key] = self.engine.open_unoptimized(model)
        return self._sessions[key]


def _dtype_of(item: Any) -> DType | None:
    """Returns the dtype of a tensor, or of a sequence's first tensor. None if there is no tensor."""
    items = item if isinstance(item, list) else [item]
    return next((as_dtype(x.dtype) for x in items if isinstance(x, np.ndarray)), None)


@dataclass(frozen=True)
class NodeCompute:
    """The `compute` function of a step that is an ONNX node. Other steps only forward or stack values."""

    runner: NodeRunner
    node: IsolatedNode

    def __call__(self, data: list[Any]) -> list[Any]:
        return self.runner.run(self.node, data)
