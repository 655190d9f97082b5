"""Compares two traces of one module, by converting both into one graph."""

from __future__ import annotations

from collections.abc import Hashable, Mapping

import torch
from torch.export import ExportedProgram

from yobx._errors import ConversionError
from yobx.builder.equivalence import are_computed_alike
from yobx.builder.graph_builder import GraphBuilder
from yobx.torch.analysis.graphs import user_inputs
from yobx.torch.analysis.state import Writes
from yobx.torch.analysis.tensors import static_size
from yobx.torch.internals.tensors import data_address
from yobx.torch.program_conversion import convert_program
from yobx.torch.registry import Converter
from yobx.torch.tracing.mutations import without_aliased_writes
from yobx.torch.tracing.traced_program import TracedProgram
from yobx.torch.translation.scope import Parts
from yobx.torch.translation.walk import PyTorchWalk, add_weight


def is_same_graph(program: TracedProgram, converters: Mapping[str, Converter], other: ExportedProgram) -> bool:
    """Whether the program's own trace and `other` convert to the same nodes, at the input shapes of `other`.

    The builder drops the nodes that do nothing at those shapes, so the traces may differ in such nodes.
    """
    g = GraphBuilder()
    inputs = _declare_inputs(g, program, other)
    stored: dict[Hashable, str | Parts] = {}

    def store_weight(name: str, tensor: torch.Tensor) -> str | Parts:
        """Gives both traces one value for a weight that they share, so that its contents need no comparing."""
        key = data_address(tensor), tensor.storage_offset(), tensor.dtype, tensor.shape, tensor.stride()
        if key not in stored:
            stored[key] = add_weight(g, name, tensor)
        return stored[key]

    def convert(trace: ExportedProgram, functional: ExportedProgram) -> list[str]:
        walk = PyTorchWalk(converters, program.declared_ranges(trace), is_program=False)
        return convert_program(g, walk, program, functional, inputs, store_weight)

    try:
        functional = without_aliased_writes(other)
        if other.call_spec != program.exported.call_spec or [*Writes(functional).state] != [*program.writes.state]:
            return False
        own_results = convert(program.exported, program.functional)
        other_results = convert(other, functional)
    except ConversionError:
        return False
    return are_computed_alike(g, own_results, other_results)


def _declare_inputs(g: GraphBuilder, program: TracedProgram, trace: ExportedProgram) -> list[str]:
    """Adds the program's inputs to `g`, with the shapes that they have in `trace`, and then its state."""
    inputs = []
    tensors = [inferred for inferred in user_inputs(trace) if torch.is_tensor(inferred)]
    for port, inferred in zip(program.signature.inputs, tensors, strict=True):
        shape = [str(size) if static_size(size) is None else static_size(size) for size in inferred.shape]
        if inferred.is_complex():
            shape.append(2)
        inputs.append(g.make_tensor_input(port.name, port.dtype, shape))
    return inputs + [g.make_tensor_input(s.input.name, s.input.dtype, s.input.shape) for s in program.signature.state]
