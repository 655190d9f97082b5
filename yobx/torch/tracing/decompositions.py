"""PyTorch's own decompositions, for the nodes that have no converter."""

from __future__ import annotations

from collections.abc import Callable, Hashable
from contextlib import ExitStack
from typing import Any

import torch
from torch.fx import GraphModule, Node
from torch.fx.experimental.proxy_tensor import make_fx

from yobx._errors import ConversionError
from yobx._text import brief
from yobx.torch.analysis.node_arguments import inferred_value
from yobx.torch.internals.dispatch import enable_python_dispatcher, size_oblivious
from yobx.torch.internals.operators import OpOverload, core_decompositions, is_composite, registered_decomposition
from yobx.torch.internals.tensors import detect_fake_mode


def decomposition_of(op: Any) -> Callable[..., Any] | None:
    """Returns the function that computes the op from other ops, or None if PyTorch has none."""
    if not isinstance(op, OpOverload):
        return None
    if is_composite(op):
        return op.decompose
    return core_decompositions().get(op) or registered_decomposition(op)


class Decompositions:
    """Traces decompositions into graphs. Nodes with the same op, constants and input types share one graph."""

    def __init__(self) -> None:
        self._traced: dict[Hashable, GraphModule] = {}
        #: The graph for each node that was decomposed. It takes the node's `all_input_nodes`.
        self.used: dict[Node, GraphModule] = {}

    def graph_for(self, node: Node, decompose: Callable[..., Any]) -> GraphModule:
        inputs = node.all_input_nodes
        described = {x: (index, _signature(inferred_value(x))) for index, x in enumerate(inputs)}
        mode = detect_fake_mode([inferred_value(x) for x in inputs])  # Each trace has its own, with its own guards.
        key = node.target, mode, repr(torch.fx.map_arg((node.args, node.kwargs), described.__getitem__))
        if key not in self._traced:
            self._traced[key] = _trace(node, decompose)
        self.used[node] = self._traced[key]
        return self._traced[key]


def _signature(value: Any) -> Any:
    return (value.dtype, value.shape, value.stride()) if isinstance(value, torch.Tensor) else value


def _with_values(argument: Any, given: dict[Node, Any]) -> Any:
    """Replaces each node in an argument by its value. Lists are copied, since a decomposition may change them."""
    if isinstance(argument, list | tuple):
        return [_with_values(item, given) for item in argument]
    return given[argument] if isinstance(argument, Node) else argument


def _trace(node: Node, decompose: Callable[..., Any]) -> GraphModule:
    """Traces `decompose` on the node's fake inputs, into a graph that has no in-place ops."""

    def run(*values: Any) -> Any:
        given = dict(zip(node.all_input_nodes, values, strict=True))
        result = decompose(
            *(_with_values(x, given) for x in node.args), **{k: _with_values(x, given) for k, x in node.kwargs.items()}
        )
        if result is NotImplemented:
            raise NotImplementedError("it does not cover these arguments")
        return list(result) if isinstance(result, tuple) else result

    values = [inferred_value(x) for x in node.all_input_nodes]
    mode = detect_fake_mode([values, inferred_value(node)])
    try:
        with ExitStack() as stack:
            for context in (torch.no_grad(), size_oblivious(), enable_python_dispatcher()):
                stack.enter_context(context)
            if mode is not None:
                stack.enter_context(mode)
            if mode is not None and mode.shape_env is not None:
                stack.enter_context(mode.shape_env.ignore_fresh_unbacked_symbols())
            # Each argument needs a tensor object of its own, or the tracer would merge two arguments.
            values = [x.detach() if isinstance(x, torch.Tensor) else x for x in values]
            return make_fx(torch.func.functionalize(run))(*values)
    except Exception as error:
        raise ConversionError(f"it has no converter, and PyTorch's decomposition fails: {brief(error, 200)}") from None
