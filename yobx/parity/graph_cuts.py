"""Finds the node at which a runtime goes wrong, by giving it the first part of the graph and moving the cut.

Each part is a whole model with its weights, so the runtime fuses and folds its nodes as it does in the file.
"""

from __future__ import annotations

from bisect import bisect_left
from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path

import onnx

from yobx.builder.export import ExportedModel
from yobx.builder.onnx_io.importer import all_nodes, bodies_of
from yobx.output.model_writer import save_model, temporary_model
from yobx.parity.engines.engine import Engine, RunError

#: Says whether the part in this file shows the fault, or None if the part cannot tell.
ShowsFault = Callable[[Path], bool | None]
#: How many later cuts are tried in place of one that cannot tell.
_MAX_SKIPPED = 6


def first_faulty_node(model: ExportedModel, shows_fault: ShowsFault) -> onnx.NodeProto | None:
    """Returns the node with which the first faulty part ends, or None if not even the last part is faulty."""
    nodes, types = model.skeleton.graph.node, _types_of(model)
    known: dict[int, bool | None] = {}

    def verdict(last: int) -> bool | None:
        if last not in known:
            with temporary_model() as path:
                save_model(_up_to(model, last, types), path)
                known[last] = shows_fault(path)
        return known[last]

    def is_faulty(last: int) -> bool:
        verdicts = map(verdict, range(last, min(last + _MAX_SKIPPED, len(nodes))))
        return next((found for found in verdicts if found is not None), False)

    first = bisect_left(range(len(nodes)), True, key=is_faulty)
    return next((nodes[index] for index in sorted(known) if index >= first and known[index]), None)


def first_unloadable_node(model: ExportedModel, engine: Engine) -> onnx.NodeProto | None:
    def fails_to_load(path: Path) -> bool:
        with suppress(RunError):
            engine.open_file(path)
            return False
        return True

    return first_faulty_node(model, fails_to_load)


def _types_of(model: ExportedModel) -> dict[str, onnx.ValueInfoProto]:
    graph = onnx.shape_inference.infer_shapes(model.with_weights_as_inputs()).graph
    return {info.name: info for info in (*graph.value_info, *graph.output)}


def _up_to(model: ExportedModel, last: int, types: dict[str, onnx.ValueInfoProto]) -> ExportedModel:
    """Returns the model's nodes up to index `last`. Their results that anything later reads are the outputs."""
    skeleton = model.copy_of_skeleton()
    graph = skeleton.graph
    later = {*(name for node in graph.node[last + 1 :] for name in _reads(node)), *(y.name for y in graph.output)}
    del graph.node[last + 1 :]
    outputs = [name for node in graph.node for name in node.output if name and name in later]
    needed = {name for node in graph.node for name in _reads(node)}
    inner = {name for node in graph.node for name in node.output}.difference(outputs)
    contents = {
        "input": [info for info in graph.input if info.name in needed],
        "initializer": [tensor for tensor in graph.initializer if tensor.name in needed],
        "value_info": [info for info in graph.value_info if info.name in inner],
        "output": [types.get(name, onnx.ValueInfoProto(name=name)) for name in outputs],
    }
    for field, entries in contents.items():
        graph.ClearField(field)
        getattr(graph, field).extend(entries)
    return ExportedModel(skeleton, [weight for weight in model.weights if weight.name in needed])


def _reads(node: onnx.NodeProto) -> Iterator[str]:
    yield from node.input
    for body in bodies_of(node):
        yield from (name for inner in all_nodes(body) for name in inner.input)
        yield from (info.name for info in body.output)
