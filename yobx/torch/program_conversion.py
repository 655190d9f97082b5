"""Converts a whole exported program: binds its inputs, state and weights, and runs the walk."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import torch
from torch.export import ExportedProgram

from yobx._errors import ConversionError
from yobx.builder.protocol import GraphBuilderExtendedProtocol as Builder
from yobx.torch.analysis.graphs import placeholders
from yobx.torch.analysis.node_arguments import inferred_value
from yobx.torch.analysis.state import Writes
from yobx.torch.analysis.tensors import dtype_of, is_complex
from yobx.torch.tracing.runner import weights_of
from yobx.torch.tracing.traced_program import TracedProgram
from yobx.torch.translation.results import joined_pairs, split_pairs
from yobx.torch.translation.scope import Parts
from yobx.torch.translation.walk import PyTorchWalk


def convert_program(
    g: Builder,
    walk: PyTorchWalk,
    program: TracedProgram,
    functional: ExportedProgram,
    inputs: Sequence[str],
    store_weight: Callable[[str, torch.Tensor], str | Parts],
) -> list[str]:
    """Adds the nodes of `functional` to `g`. Returns the outputs, then the next state.

    `functional` is `program.functional`, or another trace of the same source. `inputs` has the model's inputs, then its
    state. `store_weight` adds a named weight to `g`, and is called only for the weights that a result needs.
    """
    writes, weights = Writes(functional), weights_of(functional)
    state = dict(zip(program.writes.state, inputs[len(program.signature.inputs) :], strict=True))
    remaining_inputs, remaining_leaves = iter(inputs), iter(program.arguments.leaves)
    entries = []
    for spec, node in placeholders(functional):
        entry: Any = None
        if spec.kind.name == "USER_INPUT":
            leaf = next(remaining_leaves)
            entry = next(remaining_inputs) if isinstance(leaf.value, torch.Tensor) else leaf.value
            node.meta["has_foreign_layout"] = not leaf.is_plain
        elif spec.target in state:
            entry = state[spec.target]
        elif spec.target in weights:
            entry = partial(store_weight, spec.target, weights[spec.target])
        elif spec.kind.name != "TOKEN":
            raise ConversionError(f"the model holds {spec.target!r}, which is no tensor and cannot be stored")
        entries.append(split_pairs(g, entry) if isinstance(entry, str) and is_complex(inferred_value(node)) else entry)
    results = walk.run(g, functional.graph_module, entries, writes.results)
    results = [joined_pairs(g, y) if isinstance(y, Parts) else y for y in results]
    return [y if isinstance(y, str) else g.constant(y, dtype_of(y)) for y in results]
