"""The ONNX file under test, and what its graph shows about valid inputs and about its outputs."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from contextlib import suppress
from functools import cached_property
from pathlib import Path

import numpy as np
import onnx

from yobx._errors import ArgumentError, ConversionError
from yobx.builder import editor
from yobx.builder.dtypes import FLOAT32, FLOAT64, DType, is_float
from yobx.builder.export import PRODUCER
from yobx.builder.facts import Unknown
from yobx.builder.graph_builder import GraphBuilder
from yobx.builder.onnx_io.importer import import_model
from yobx.builder.onnx_io.reader import read_model
from yobx.builder.schemas import RANDOM, REARRANGING
from yobx.builder.shape_inference import read_type
from yobx.builder.shape_rules import window_geometry
from yobx.frontend.signature import Port
from yobx.parity.engines.engine import Engine, Runner
from yobx.parity.onnx_values import as_one_array

#: For each operator that passes ids through unchanged, the operands that the ids come from.
_ID_OPERANDS = {
    **dict.fromkeys((*REARRANGING, "Cast", "Pad"), slice(1)),
    "Concat": slice(None),
    "Where": slice(1, None),
}


class OnnxFile:
    """An ONNX file, with the engine that runs it."""

    def __init__(self, path: Path, engine: Engine) -> None:
        self.path, self.engine = path, engine
        model = read_model(path)
        #: The model with its weights declared as inputs, so that their memory is freed.
        self.proto = model.with_weights_as_inputs()
        graph = model.skeleton.graph
        stored = {tensor.name for tensor in (*graph.initializer, *model.weights)}
        self.inputs = [_port(info) for info in graph.input if info.name not in stored]
        self.is_from_yobx = self.proto.producer_name == PRODUCER
        self.output_names = [info.name for info in graph.output]

    @cached_property
    def runner(self) -> Runner:
        """The function that runs the file. Reading it raises `RunError` if the engine cannot load the file."""
        return self.engine.open_file(self.path)

    def run(self, feed: Mapping[str, np.ndarray], seconds: float | None = None) -> list[np.ndarray]:
        return [*map(as_one_array, self.runner(feed, seconds))]

    @cached_property
    def _graph(self) -> GraphBuilder:
        return self._import({})

    def _import(self, shapes: Mapping[str, Sequence[int]]) -> GraphBuilder:
        """Imports the graph at these input shapes. It only gives hints, so an empty graph serves if that fails."""
        try:
            return import_model(self.proto, shapes)
        except (ConversionError, LookupError, TypeError, ValueError):
            return GraphBuilder()

    @cached_property
    def id_limits(self) -> dict[str, int]:
        """For each value whose elements index a table through a Gather, the size of the smallest such table."""
        g = self._graph
        limits: dict[str, int] = {}
        for _, node in reversed(list(editor.walk(g))):
            bounds = []
            if node.kind == "Gather" and (shape := g.get_shape(node.operands[0])):
                bounds.append((node.operands[1], shape[node.settings.get("axis", 0)]))
            if node.kind in _ID_OPERANDS:
                operands = node.operands[_ID_OPERANDS[node.kind]]
                bounds += [(name, limits.get(result)) for result in node.results for name in operands]
            for name, size in bounds:
                if isinstance(size, int) and size > 0:
                    limits[name] = min(size, limits.get(name, size))
        return limits

    @property
    def float_dtypes(self) -> set[DType]:
        found = {editor.fact(g, name).dtype for g, node in editor.walk(self._graph) for name in node.results}
        return {dtype for dtype in found if dtype is not None and is_float(dtype)}

    @cached_property
    def narrows_float64(self) -> bool:
        """Whether the graph casts a float64 value to float32."""
        g = self._graph
        casts = (node for _, node in editor.walk(g) if node.kind == "Cast")
        return any([editor.fact(g, x).dtype for x in n.operands + n.results] == [FLOAT64, FLOAT32] for n in casts)

    @cached_property
    def sigmoid_outputs(self) -> list[bool]:
        """For each output, whether it is a Sigmoid's result, perhaps rearranged."""
        producers = {name: node for node in self.proto.graph.node for name in node.output}
        found = []
        for name in self.output_names:
            while name in producers and producers[name].op_type in (*REARRANGING, "Identity"):
                name = producers[name].input[0]
            found.append(name in producers and producers[name].op_type == "Sigmoid")
        return found

    @cached_property
    def random_outputs(self) -> list[bool]:
        """For each output, whether it depends on a random operator."""
        tainted = _tainted(self.proto.graph, set())
        return [name in tainted for name in self.output_names]

    def windows_fit(self, shapes: Mapping[str, Sequence[int]]) -> bool:
        """Whether each convolution and pool gets at least one window at these input shapes.

        TensorFlow rejects smaller inputs when it knows their sizes. When it does not, it may return garbage.
        """
        if not any(isinstance(size, str) for size, _ in _windows(self._graph)):
            return True
        return all(size >= least for size, least in _windows(self._import(shapes)) if isinstance(size, int))


def _tainted(graph: onnx.GraphProto, tainted: set[str]) -> set[str]:
    """Adds to `tainted` the names of the values that depend on a random operator, and returns it.

    If a subgraph computes or returns such a value, all results of its node count as tainted.
    """
    for node in graph.node:
        count = len(tainted)
        for attribute in node.attribute:
            _tainted(attribute.g, tainted)
        draws = node.op_type in RANDOM and (node.op_type != "Dropout" or len(node.input) > 2)
        returned = (output.name for attribute in node.attribute for output in attribute.g.output)
        if draws or len(tainted) > count or not tainted.isdisjoint([*node.input, *returned]):
            tainted.update(filter(None, node.output))
    return tainted


def _windows(g: GraphBuilder) -> list[tuple[int | str, int]]:
    """Returns each spatial size that a convolution or a pool slides over, with the minimum that fits one window."""
    found = []
    for _, node in editor.walk(g):
        if node.kind in ("Conv", "MaxPool", "AveragePool"):
            is_same = node.settings.get("auto_pad", "").startswith("SAME")
            with suppress(Unknown):
                geometry = window_geometry(editor.as_call(g, node))
                found += [(size, 1 if is_same else max(reach - padding, 1)) for size, reach, _, padding in geometry]
    return found


def _port(info: onnx.ValueInfoProto) -> Port:
    dtype, shape = read_type(info.type)
    if dtype is None:
        raise ArgumentError(f"the ONNX model's input {info.name!r} is not a tensor")
    return Port(info.name, dtype, None if shape is None else tuple(shape))
