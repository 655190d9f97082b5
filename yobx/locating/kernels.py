"""Runs one ONNX node alone."""

from __future__ import annotations

from collections.abc import Hashable, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import onnx
from onnx import helper

from yobx._timing import FIRST_SECONDS
from yobx.builder.dtypes import FLOAT32, as_dtype, element_type
from yobx.builder.facts import PROBE
from yobx.builder.importing import bodies_of
from yobx.builder.provenance import Origin
from yobx.parity.engines import Engine, RunError, Runner


@dataclass(frozen=True)
class Failed:
    """In place of the data of a value that could not be computed."""

    reason: str


def is_probe(node: onnx.NodeProto) -> bool:
    return f"{node.domain}::{node.op_type}" == PROBE


class Node:
    def __init__(self, proto: onnx.NodeProto, model: onnx.ModelProto) -> None:
        self.proto, self.model = proto, model
        self.origin = Origin(proto.op_type, proto.name or next(filter(None, proto.output), ""))
        #: What its bodies read from outside.
        self.captures = list(dict.fromkeys(name for body in bodies_of(proto) for name in _captured(body)))
        self.operands = [*filter(None, proto.input), *self.captures]
        self.results = [*filter(None, proto.output)]

    def renamed(self, operands: list[str], results: list[str]) -> onnx.NodeProto:
        """A copy. Bodies keep the names that they capture."""
        copy = onnx.NodeProto()
        copy.CopyFrom(self.proto)
        for names, new in ((copy.input, iter(operands)), (copy.output, iter(results))):
            names[:] = [name and next(new) for name in names]
        return copy

    @cached_property
    def alone(self) -> tuple[bytes, list[str]]:
        """The node under names that every node like it shares, and its operands' names."""
        operands = [*(f"yobx.x{i}" for i in range(len(self.operands) - len(self.captures))), *self.captures]
        proto = self.renamed(operands, [f"yobx.y{i}" for i in range(len(self.results))])
        proto.ClearField("name")
        return model_around([proto], self.model).SerializeToString(), operands


def model_around(nodes: list[onnx.NodeProto], like: onnx.ModelProto) -> onnx.ModelProto:
    """Without inputs so far. Its outputs are those of the last node."""
    outputs = [onnx.ValueInfoProto(name=name) for name in nodes[-1].output if name]
    opsets = [entry for entry in like.opset_import if not PROBE.startswith(f"{entry.domain}::")]
    graph, version = helper.make_graph(nodes, "part", [], outputs), max(like.ir_version, 4)
    return helper.make_model(graph, opset_imports=opsets, functions=like.functions, ir_version=version)


def _captured(graph: onnx.GraphProto) -> Iterator[str]:
    own = {"", *(x.name for x in (*graph.input, *graph.initializer)), *(y for node in graph.node for y in node.output)}
    for node in graph.node:
        inner = (name for body in bodies_of(node) for name in _captured(body))
        yield from (name for name in (*node.input, *inner) if name not in own)
    yield from (info.name for info in graph.output if info.name not in own)


class Kernels:
    """An engine, with one session for each kind of node."""

    def __init__(self, engine: Engine) -> None:
        self.engine = engine
        self._runners: dict[Hashable, Runner] = {}

    def run(self, node: Node, data: list[Any]) -> list[Any]:
        failures = [x for x in data if isinstance(x, Failed)]
        if not failures:
            try:
                seconds = FIRST_SECONDS if node.proto.op_type == "Loop" else None
                return self._runner(node, data)(dict(zip(node.alone[1], data, strict=True)), seconds)
            except RunError as error:
                failures.append(Failed(f"{self.engine} fails on {node.proto.op_type} {node.origin.path!r}: {error}"))
        return failures[:1] * len(node.results)

    def _runner(self, node: Node, data: list[Any]) -> Runner:
        # An empty sequence does not show its dtype, which is most likely that of what goes into it.
        dtypes = [as_dtype(x.dtype) for item in data for x in _tensors_in(item)[:1]] or [FLOAT32]
        kinds = [(isinstance(x, list), as_dtype((_tensors_in(x) or [np.empty(0, dtypes[0])])[0].dtype)) for x in data]
        serialized, operands = node.alone
        if (key := (serialized, *kinds)) not in self._runners:
            model = onnx.ModelProto.FromString(serialized)
            for name, (is_sequence, dtype) in zip(operands, kinds, strict=True):
                declare = helper.make_tensor_sequence_value_info if is_sequence else helper.make_tensor_value_info
                model.graph.input.append(declare(name, element_type(dtype), None))
            self._runners[key] = self.engine.open_as_written(model)
        return self._runners[key]


def _tensors_in(item: Any) -> list[np.ndarray]:
    return [x for x in (item if isinstance(item, list) else [item]) if isinstance(x, np.ndarray)]


@dataclass(frozen=True)
class NodeRun:
    """The `compute` of a step that is an ONNX node."""

    kernels: Kernels
    node: Node

    def __call__(self, data: list[Any]) -> list[Any]:
        return self.kernels.run(self.node, data)
