"""Ways through an exported graph."""

from __future__ import annotations

from collections.abc import Collection, Iterator
from typing import Any

import torch
from torch.export import ExportedProgram
from torch.fx import GraphModule, Node


def all_nodes(module: torch.nn.Module) -> Iterator[Node]:
    """Those in bodies too."""
    for graph in module.modules():
        if isinstance(graph, GraphModule):
            yield from graph.graph.nodes


def needed_by(wanted: Collection[Any]) -> set[Node]:
    found = {node for node in wanted if isinstance(node, Node)}
    pending = list(found)
    while pending:
        new = set(pending.pop().all_input_nodes) - found
        found |= new
        pending += new
    return found


def draws(node: Node) -> bool:
    return node.op == "call_function" and torch.Tag.nondeterministic_seeded in getattr(node.target, "tags", ())


def placeholders(program: ExportedProgram) -> list[tuple[Any, Node]]:
    """Each input's spec and node."""
    return list(zip(program.graph_signature.input_specs, program.graph.find_nodes(op="placeholder"), strict=True))


def user_inputs(program: ExportedProgram) -> list[Any]:
    """What PyTorch inferred for each leaf of the arguments."""
    return [node.meta.get("val") for spec, node in placeholders(program) if spec.kind.name == "USER_INPUT"]
