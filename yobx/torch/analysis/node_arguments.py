"""Reads the arguments of a node, and what PyTorch inferred for them."""

from __future__ import annotations

from functools import cache
from typing import Any

from torch.fx import Node

from yobx.torch.internals.operators import OpOverload, schema_of

#: The arguments that built-in converters do not get. They do not affect values, or only repeat the result's dtype.
_LEFT_OUT = frozenset(
    {
        *("copy", "cudnn_enable", "cudnn_enabled", "device", "dtype", "generator", "half_to_float", "implicit"),
        *("layout", "memory_format", "non_blocking", "out", "out_dtype", "out_int32", "pin_memory"),
        *("scale_grad_by_freq", "sparse", "sparse_grad", "check_errors", "compute_mode", "driver"),
    }
)


@cache
def parameters(op: OpOverload) -> list[tuple[int, str, Any]]:
    """Returns the position, name and default of each argument that the op's built-in converter gets."""
    return [(i, a.name, a.default_value) for i, a in enumerate(schema_of(op).arguments) if a.name not in _LEFT_OUT]


def arguments_of(node: Node) -> list[Any]:
    """Returns the node's value for each of its op's `parameters`, with keywords and defaults filled in."""
    if not isinstance(node.target, OpOverload):
        return list(node.args)
    return [
        node.args[position] if position < len(node.args) else node.kwargs.get(name, default)
        for position, name, default in parameters(node.target)
    ]


def inferred_value(argument: Any) -> Any:
    """Returns what PyTorch inferred for a node: a fake tensor, a number, or a list of those.

    An argument that is not a node is returned as it is.
    """
    return argument.meta.get("val") if isinstance(argument, Node) else argument
