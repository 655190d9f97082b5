"""Lists the nodes and the inputs of an exported graph."""

from __future__ import annotations

from collections.abc import Collection, Iterator
from typing import Any

import torch
from torch.export import ExportedProgram
from torch.fx import GraphModule, Node


def all_nodes(module: torch.nn.Module) -> Iterator[Node]:
    """Yields the nodes of the graph, and those of the bodies of its branches and loops."""
    for graph in module.modules():
        if isinstance(graph, GraphModule):
            yield from graph.graph.nodes


def dependencies_of(wanted: Collection[Any], given: Collection[Node] = ()) -> set[Node]:
    """Returns the nodes among `wanted`, and every node that they read, directly or not, up to the `given` ones."""
    found = {node for node in wanted if isinstance(node, Node) and node not in given}
    pending = list(found)
    while pending:
        new = {node for node in pending.pop().all_input_nodes if node not in given} - found
        found |= new
        pending += new
    return found


def may_draw_random(node: Node) -> bool:
    """Whether the node's op can use the random generator. Some, such as dropout, use it only in training."""
    return node.op == "call_function" and torch.Tag.nondeterministic_seeded in getattr(node.target, "tags", ())


def placeholders(program: ExportedProgram) -> list[tuple[Any, Node]]:
    """Pairs the spec of each graph input with its node. Weights and buffers are inputs too."""
    return list(zip(program.graph_signature.input_specs, program.graph.find_nodes(op="placeholder"), strict=True))


def user_inputs(program: ExportedProgram) -> list[Any]:
    """Returns what PyTorch inferred for each leaf of the arguments: a fake tensor, or a Python value."""
    return [node.meta.get("val") for spec, node in placeholders(program) if spec.kind.name == "USER_INPUT"]
