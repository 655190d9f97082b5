"""Converts a whole exported program: binds its inputs, state and weights, and runs the walk along each path."""

from __future__ import annotations

from collections.abc import Hashable, Mapping, Sequence
from functools import partial
from typing import Any

import torch
from torch.export import ExportedProgram
from torch.fx import Node

from yobx._errors import ConversionError
from yobx.builder.protocol import GraphBuilderExtendedProtocol as Builder
from yobx.lowering.control_flow import join_branches
from yobx.lowering.terms import Term
from yobx.torch.analysis.graphs import placeholders
from yobx.torch.analysis.node_arguments import inferred_value
from yobx.torch.analysis.state import Writes
from yobx.torch.analysis.tensors import dtype_of, is_complex
from yobx.torch.internals.pytree import tree_leaves
from yobx.torch.internals.tensors import data_address
from yobx.torch.tracing.runner import weights_of
from yobx.torch.tracing.traced_program import TracedProgram
from yobx.torch.translation.results import joined_pairs, split_pairs
from yobx.torch.translation.scope import Parts
from yobx.torch.translation.walk import PyTorchWalk, add_weight
from yobx.torch.valid_sizes.paths import Fork, Path
from yobx.torch.valid_sizes.size_checks import condition_on_sizes


class ProgramConversion:
    """Converts traces of one model into the graph `g`. `inputs` has the model's inputs, and then its state."""

    def __init__(self, g: Builder, walk: PyTorchWalk, program: TracedProgram, inputs: Sequence[str]) -> None:
        self._g, self._walk, self._program, self._inputs = g, walk, program, inputs
        self._weights: dict[Hashable, str | Parts] = {}

    def of_trace(self, functional: ExportedProgram) -> list[str]:
        """Adds the nodes of one trace. Returns the outputs, then the next state."""
        results = self._results(self._g, functional, {})
        self._walk.finish(self._g)
        return results

    def of_paths(self, path: Path) -> list[str]:
        """Works like `of_trace`, with an If for each fork."""
        results = self._along(self._g, path, path.forks, {})
        self._walk.finish(self._g)
        return results

    def _along(self, g: Builder, path: Path, forks: Sequence[Fork], done: Mapping[Node, Any]) -> list[str]:
        """Converts the rest of a path. `done` has an entry for each of its nodes that is converted already."""
        functional = path.program.functional
        if not forks:
            return self._results(g, functional, done)
        fork, operand = forks[0], forks[0].node.all_input_nodes[0]
        wanted = [*fork.shared.values(), *([operand] if fork.condition is None else [])]
        done = self._walk.convert_nodes(g, functional.graph_module, self._bound(functional), wanted, done)
        if self._walk.refusals.count:  # Placeholders do not fit into branches. The walk goes on, to list all refusals.
            return self._results(g, functional, done)
        if fork.condition is None:
            condition = Term(g, tree_leaves(done[operand])[0]).size(fork.axis).equals(1).name
        else:
            condition = condition_on_sizes(g, self._program, self._inputs, fork.condition)
        then, otherwise = g.make_subgraph(), g.make_subgraph()
        own = self._along(otherwise, path, forks[1:], done)
        other = self._along(then, fork.path, fork.path.forks, {node: done[y] for node, y in fork.shared.items()})
        if self._walk.refusals.count:
            return own
        pairs = list(zip(other, own, strict=True))
        joined = join_branches(g, condition, then, otherwise, pairs)
        return [joined[pair] for pair in pairs]

    def _results(self, g: Builder, functional: ExportedProgram, done: Mapping[Node, Any]) -> list[str]:
        wanted = Writes(functional).results
        results = self._walk.convert_graph(g, functional.graph_module, self._bound(functional), wanted, done)
        if self._walk.refusals.count:
            return []
        results = [joined_pairs(g, y) if isinstance(y, Parts) else y for y in results]
        return [y if isinstance(y, str) else g.constant(y, dtype_of(y)) for y in results]

    def _bound(self, functional: ExportedProgram) -> list[Any]:
        """Returns what the walk takes for each placeholder of the trace."""
        program, weights = self._program, weights_of(functional)
        state = dict(zip(program.writes.state, self._inputs[len(program.signature.inputs) :], strict=True))
        remaining_inputs, remaining_leaves = iter(self._inputs), iter(program.arguments.leaves)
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
                entry = partial(self._store_weight, spec.target, weights[spec.target])
            elif spec.kind.name != "TOKEN":
                raise ConversionError(f"the model holds {spec.target!r}, which is no tensor and cannot be stored")
            has_pairs = isinstance(entry, str) and is_complex(inferred_value(node))
            entries.append(partial(split_pairs, self._g, entry) if has_pairs else entry)
        return entries

    def _store_weight(self, name: str, tensor: torch.Tensor) -> str | Parts:
        """Gives all traces one value for a weight that they share."""
        if type(tensor.data) is not torch.Tensor or tensor.layout != torch.strided or tensor.is_meta:
            return add_weight(self._g, name, tensor)  # It has no address, and is refused.
        memory = data_address(tensor), tensor.storage_offset(), tensor.stride(), tensor.is_conj(), tensor.is_neg()
        key = memory, tensor.dtype, tensor.shape
        if key not in self._weights:
            self._weights[key] = add_weight(self._g, name, tensor)
        return self._weights[key]
