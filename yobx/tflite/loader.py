"""Turns a file into a `TFLiteModel`, with the signature, the inputs and the outputs that the user selects."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

from yobx.frontend import LoadOptions, Port, Signature
from yobx.frontend.formats import ModelFile, reading
from yobx.frontend.port_names import state_names
from yobx.frontend.resource_limits import check_growth, size_in_bytes
from yobx.frontend.signature import StatePorts
from yobx.tflite.graph import Model
from yobx.tflite.loading.cut_advice import outputs_before
from yobx.tflite.loading.dequantization import dequantize, dequantize_inside
from yobx.tflite.loading.entry_points import EntryPoint, choose_entry_point, cut, input_ports, names_in
from yobx.tflite.loading.metadata import FileMetadata
from yobx.tflite.loading.reader import check_defects, read_model
from yobx.tflite.loading.state import Variable, with_explicit_state
from yobx.tflite.registry import BUILT_IN, USER
from yobx.tflite.running.fixed_axes import check_axes_vary
from yobx.tflite.running.program import Kernels, Program
from yobx.tflite.schema import DTYPES
from yobx.tflite.source_model import TFLiteModel


def load_model(source: ModelFile | bytes, options: LoadOptions) -> TFLiteModel:
    options.refuse("tag")
    content, model, entry = _read(source, options)
    names = names_in(options.inputs)
    entry = cut(model, entry, names, options.outputs)
    check_defects(_path_of(source), model, entry.graph)
    metadata = FileMetadata(content, model, entry.graph)
    if options.dequantize:
        to_floats = dequantize_inside if options.dequantize == "inside" else dequantize
        entry = replace(entry, graph=to_floats(model, entry.graph))
    inputs = input_ports(entry, options.inputs if names is None else None, options.dynamic_shapes)
    sizes = (size_in_bytes(port.shape or (), port.dtype) for port in inputs)
    check_growth(sum(sizes), f"the inputs {entry.input_names}")
    graph, variables = with_explicit_state(model, entry.graph, lambda x: Program(model, x).run([], [Kernels.OPTIMIZED]))
    signature = Signature(inputs, entry.output_names, _state_ports(entry, variables))
    # Where it can, LiteRT runs the file itself, so that `verify` also checks how yobx has read it.
    program = Program(model, graph, content if graph is model.graphs[0] else None)
    state = [variable.initial for variable in variables]
    check_axes_vary(program, inputs, state)
    return TFLiteModel(model, program, signature, state, {**USER, **options.extra_converters}, metadata)


def model_at(path: Path) -> Model:
    return read_model(path, _content_of(path))


def _content_of(path: Path) -> bytes:
    with reading(path):
        return path.read_bytes()


def _path_of(source: ModelFile | bytes) -> Path:
    """Returns what messages call the source."""
    return source.path if isinstance(source, ModelFile) else Path("the TFLite model")


def _read(source: ModelFile | bytes, options: LoadOptions) -> tuple[bytes, Model, EntryPoint]:
    content = _content_of(source.path) if isinstance(source, ModelFile) else bytes(source)
    model = read_model(_path_of(source), content)
    return content, model, choose_entry_point(model, options.signature)


def _state_ports(entry: EntryPoint, variables: list[Variable]) -> list[StatePorts]:
    names = state_names([variable.name for variable in variables], [*entry.input_names, *entry.output_names])
    ports = []
    for (name, output), variable in zip(names, variables, strict=True):
        shape = tuple(
            f"{name}_dim{i}" if size is None else size for i, size in enumerate(variable.tensor.declared_shape)
        )
        ports.append(StatePorts(Port(name, variable.tensor.dtype, shape), output))
    return ports


def tensors_of(source: ModelFile | bytes, options: LoadOptions) -> Iterator[tuple[str, Port]]:
    """Yields each tensor at which the graph can be cut, with the type of its op."""
    _, _, entry = _read(source, options)
    computed = ((op.type, tensor) for op in entry.graph.ops for tensor in op.outputs)
    for op_type, tensor in (*(("input", x) for x in entry.graph.inputs), *computed):
        if tensor.type in DTYPES:
            yield op_type, Port(tensor.name, tensor.dtype, tensor.declared_shape)


def cut_for(source: ModelFile | bytes, options: LoadOptions, refused: set[str]) -> dict[str, Any]:
    """Returns the arguments of `to_onnx` that get past the ops of the `refused` types, or nothing.

    If those are quantised ops that have converters, the target may only lack their dtype, so it returns `dequantize`.
    """
    _, model, entry = _read(source, options)
    graph = cut(model, entry, names_in(options.inputs), options.outputs).graph
    operands = [x for op in model.all_ops(graph.ops) if op.type in refused for x in (*op.operands, *op.outputs)]
    if not options.dequantize and refused <= BUILT_IN.keys() and any(tensor.is_quantized for tensor in operands):
        return {"dequantize": True}
    outputs = outputs_before(model, entry, graph, refused)
    return {"outputs": outputs} if outputs else {}
