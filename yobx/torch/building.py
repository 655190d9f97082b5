"""Adds a traced program to a builder."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Mapping, Sequence
from functools import partial
from typing import Any

import sympy
import torch
from torch.export import ExportedProgram

from yobx._errors import ConversionError
from yobx.builder.equivalence import are_computed_alike
from yobx.builder.graph_builder import GraphBuilder
from yobx.builder.lowering.checks import require_of_results
from yobx.builder.lowering.terms import Term
from yobx.builder.protocol import GraphBuilderExtendedProtocol as Builder
from yobx.torch import size_checks
from yobx.torch.assumptions import valid_sizes
from yobx.torch.graphs import placeholders, user_inputs
from yobx.torch.mutations import without_aliased_writes
from yobx.torch.program import Program
from yobx.torch.registry import Converter
from yobx.torch.results import joined_pairs, split_pairs
from yobx.torch.running import weights_of
from yobx.torch.scope import Parts, example
from yobx.torch.state import Writes
from yobx.torch.tensors import dtype_of, is_complex, static
from yobx.torch.trials import Trials
from yobx.torch.walk import Walk, add_weight

#: Adds a weight of some name to the graph.
_Store = Callable[[str, torch.Tensor], str | Parts]


def add_program(g: Builder, program: Program, converters: Mapping[str, Converter]) -> None:
    ports = [*program.inputs, *(ports.input for ports in program.state)]
    inputs = [g.make_tensor_input(port.name, port.dtype, port.shape) for port in ports]
    walk = Walk(converters, program.declared_ranges(program.exported), is_program=program.source is program.exported)
    results = _results(g, walk, program, program.functional, inputs, partial(add_weight, g))
    if program.valid_sizes is None:
        trials = Trials(program, walk.decompositions.used)
        program.valid_sizes = valid_sizes(program, trials, partial(_is_same_graph, program, converters))
    if program.valid_sizes is not sympy.true:
        results = _with_size_check(g, program, inputs, results)
    for name, result in zip([*program.output_names, *(ports.output for ports in program.state)], results, strict=True):
        g.make_tensor_output(result, name=name)
    for warning in program.warnings:
        g.warn(warning)


def _results(
    g: Builder, walk: Walk, program: Program, functional: ExportedProgram, inputs: Sequence[str], store: _Store
) -> list[str]:
    """`functional` is the program's own graph, or another trace of its source. The state follows in `inputs`."""
    writes = Writes(functional)
    given, state = iter(inputs), dict(zip(program.writes.state, inputs[len(program.inputs) :], strict=True))
    leaves, weights, entries = iter(program.arguments.leaves), weights_of(functional), []
    for spec, node in placeholders(functional):
        entry: Any = None
        if spec.kind.name == "USER_INPUT":
            leaf = next(leaves)
            entry = next(given) if isinstance(leaf.value, torch.Tensor) else leaf.value
            node.meta["has_foreign_layout"] = not leaf.is_plain
        elif spec.target in state:
            entry = state[spec.target]
        elif spec.target in weights:
            entry = partial(store, spec.target, weights[spec.target])
        elif spec.kind.name != "TOKEN":
            raise ConversionError(f"the model holds {spec.target!r}, which is no tensor and cannot be stored")
        entries.append(split_pairs(g, entry) if isinstance(entry, str) and is_complex(example(node)) else entry)
    results = walk.run(g, functional.graph_module, entries, writes.results)
    results = [joined_pairs(g, y) if isinstance(y, Parts) else y for y in results]
    return [y if isinstance(y, str) else g.constant(y, dtype_of(y)) for y in results]


def _with_size_check(g: Builder, program: Program, inputs: Sequence[str], results: list[str]) -> list[str]:
    positions = (position for position, leaf in enumerate(program.arguments.leaves) if torch.is_tensor(leaf.value))
    by_leaf = dict(zip(positions, inputs, strict=False))
    sizes = {
        symbol: Term(g, by_leaf[place.leaf]).size(place.dimension) for symbol, place in program.space.places.items()
    }
    condition = size_checks.evaluate(g, sizes, program.valid_sizes).name
    return require_of_results(g, results, condition, f"this model needs {program.space.text(program.valid_sizes)}")


def _is_same_graph(program: Program, converters: Mapping[str, Converter], other: ExportedProgram) -> bool:
    """Converts both traces for the sizes that `other` takes. The builder drops the nodes that do nothing there."""
    g, inputs = GraphBuilder(), []
    tensors = [like for like in user_inputs(other) if torch.is_tensor(like)]
    for port, like in zip(program.inputs, tensors, strict=True):
        shape = [str(size) if static(size) is None else static(size) for size in like.shape]
        inputs.append(g.make_tensor_input(port.name, port.dtype, [*shape, *[2] * like.is_complex()]))
    inputs += [g.make_tensor_input(s.input.name, s.input.dtype, s.input.shape) for s in program.state]
    stored: dict[Hashable, str | Parts] = {}

    def store(name: str, tensor: torch.Tensor) -> str | Parts:
        """Both traces get one value for a weight that they share, so that its contents need no comparing."""
        key = torch._C._data_address(tensor), tensor.storage_offset(), tensor.dtype, tensor.shape, tensor.stride()
        if key not in stored:
            stored[key] = add_weight(g, name, tensor)
        return stored[key]

    try:
        functional = without_aliased_writes(other)
        if other.call_spec != program.exported.call_spec or [*Writes(functional).state] != [*program.writes.state]:
            return False
        one, two = (
            _results(
                g, Walk(converters, program.declared_ranges(trace), is_program=False), program, graph, inputs, store
            )
            for trace, graph in ((program.exported, program.functional), (other, functional))
        )
    except ConversionError:
        return False
    return are_computed_alike(g, one, two)
