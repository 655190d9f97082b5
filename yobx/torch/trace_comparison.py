"""Compares two traces of one module, by converting both into one graph."""

from __future__ import annotations

from collections.abc import Mapping

import torch
from torch.export import ExportedProgram

from yobx._errors import ConversionError
from yobx.builder.equivalence import are_computed_alike
from yobx.builder.graph_builder import GraphBuilder
from yobx.torch.analysis.graphs import user_inputs
from yobx.torch.analysis.state import Writes
from yobx.torch.analysis.tensors import static_size
from yobx.torch.program_conversion import ProgramConversion
from yobx.torch.registry import Converter
from yobx.torch.tracing.mutations import without_aliased_writes
from yobx.torch.tracing.traced_program import TracedProgram
from yobx.torch.translation.walk import PyTorchWalk


def is_same_graph(program: TracedProgram, converters: Mapping[str, Converter], other: ExportedProgram) -> bool:
    """Whether the program's own trace and `other` convert to the same nodes, at the input shapes of `other`.

    The builder drops the nodes that do nothing at those shapes, so the traces may differ in such nodes.
    """
    g = GraphBuilder()
    ranges = program.declared_ranges(program.exported) | program.declared_ranges(other)
    walk = PyTorchWalk(converters, ranges, is_program=False)
    conversion = ProgramConversion(g, walk, program, _declare_inputs(g, program, other))
    try:
        functional = without_aliased_writes(other)
        if other.call_spec != program.exported.call_spec or [*Writes(functional).state] != [*program.writes.state]:
            return False
        own_results = conversion.of_trace(program.functional)
        other_results = conversion.of_trace(functional)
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
