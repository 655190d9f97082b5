"""Finds the nodes that compute the same in two traces of one model."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Hashable, Mapping
from typing import Any

import torch
from torch.export import ExportedProgram
from torch.fx import Node

from yobx.torch.analysis.graphs import dependencies_of, placeholders, user_inputs
from yobx.torch.analysis.node_arguments import inferred_value
from yobx.torch.analysis.tensors import as_array, size_expression
from yobx.torch.internals.pytree import tree_leaves


def common_nodes(
    first: ExportedProgram, second: ExportedProgram, known: Mapping[Any, Any], can_share: Callable[[Node], bool]
) -> dict[Node, Node]:
    """Maps nodes of `second` to those of `first` that give the same value, at the sizes for which `second` holds.

    `known` has the value in `second` of sizes that depend on data. A node for which `can_share` is false has no
    counterpart, and neither has any node that reads it.
    """
    sizes = dict(known)
    for one, other in zip(user_inputs(first), user_inputs(second), strict=True):
        pairs = zip(getattr(one, "shape", ()), getattr(other, "shape", ()), strict=True)
        sizes |= {size_expression(a): size_expression(b) for a, b in pairs if size_expression(a).is_Symbol}
    own_sizes = {symbol: symbol for size in sizes.values() for symbol in size.free_symbols}
    numbers: dict[Hashable, int] = {}
    by_number = {n: node for node, n in _numbered(first, sizes, can_share, numbers).items()}
    matches = ((node, by_number.get(n)) for node, n in _numbered(second, own_sizes, can_share, numbers).items())
    return {node: other for node, other in matches if other is not None and node.op == "call_function"}


def _numbered(
    program: ExportedProgram, sizes: Mapping[Any, Any], can_share: Callable[[Node], bool], numbers: dict[Hashable, int]
) -> dict[Node, int]:
    """Gives each node that a result needs a number for its computation. `numbers` has those that are in use."""
    found: dict[Node, int] = {}
    repeats: Counter[Hashable] = Counter()  # Two random ops with the same arguments give two values.

    def described(argument: Any) -> Hashable:
        if isinstance(argument, list | tuple):
            return tuple(map(described, argument))
        value = inferred_value(argument)
        if type(value) in (int, torch.SymInt):
            size = size_expression(value).xreplace(sizes)
            if size_expression(value).free_symbols <= sizes.keys() or size.is_number:
                return "size", size
        return found[argument] if isinstance(argument, Node) else repr(argument)

    def static_sizes(node: Node) -> Hashable:
        tensors = filter(torch.is_tensor, tree_leaves(inferred_value(node)))
        shapes = ([size_expression(size).xreplace(sizes) for size in y.shape] for y in tensors)
        return tuple(tuple(size if size.is_number else None for size in shape) for shape in shapes)

    specs = {node: spec for spec, node in placeholders(program)}
    needed = dependencies_of([program.graph.output_node()])
    for node in program.graph.nodes:
        key: Hashable = node
        if node in specs and specs[node].kind.name == "CONSTANT_TENSOR":  # Each trace names its own.
            constant = as_array(program.constants[specs[node].target])
            key = constant.dtype, constant.shape, constant.tobytes()
        elif node in specs:
            key = specs[node].kind, specs[node].target
        elif node not in needed:
            continue
        elif node.op == "call_function" and can_share(node):
            key = node.target, described(node.args), described(sorted(node.kwargs.items())), static_sizes(node)
        repeats[key] += 1
        found[node] = numbers.setdefault((key, repeats[key]), len(numbers))
    return found
