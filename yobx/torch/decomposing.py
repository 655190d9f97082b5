"""PyTorch's own decompositions, for the nodes that have no converter."""

from __future__ import annotations

from collections.abc import Callable, Hashable
from contextlib import ExitStack
from functools import cache
from typing import Any

import torch
from torch._decomp import _core_aten_decompositions_post_autograd, decomposition_table
from torch._dispatch.python import enable_python_dispatcher
from torch._guards import detect_fake_mode
from torch._ops import OpOverload
from torch.fx import GraphModule, Node
from torch.fx.experimental.proxy_tensor import make_fx

from yobx._errors import ConversionError
from yobx._text import brief
from yobx.torch.scope import example
from yobx.torch.tracing import size_oblivious


@cache
def _core_decompositions() -> dict[Any, Callable[..., Any]]:
    return _core_aten_decompositions_post_autograd()


def is_composite(op: OpOverload) -> bool:
    """Whether PyTorch itself runs it by calling other ops."""
    return bool(op._can_decompose())


def is_core_decomposed(op: OpOverload) -> bool:
    return op in _core_decompositions()


def decomposition_of(op: Any) -> Callable[..., Any] | None:
    if not isinstance(op, OpOverload):
        return None
    return op.decompose if is_composite(op) else _core_decompositions().get(op) or decomposition_table.get(op)


class Decompositions:
    """Traces each once for all the nodes that have the same arguments."""

    def __init__(self) -> None:
        self._traced: dict[Hashable, GraphModule] = {}
        #: The graph for each node that was decomposed. It takes the node's `all_input_nodes`.
        self.used: dict[Node, GraphModule] = {}

    def graph_for(self, node: Node, decompose: Callable[..., Any]) -> GraphModule:
        inputs = node.all_input_nodes
        described = {x: (index, _signature(example(x))) for index, x in enumerate(inputs)}
        key = node.target, repr(torch.fx.map_arg((node.args, node.kwargs), described.__getitem__))
        if key not in self._traced:
            self._traced[key] = _trace(node, decompose)
        self.used[node] = self._traced[key]
        return self._traced[key]


def _signature(value: Any) -> Any:
    return (value.dtype, value.shape, value.stride()) if isinstance(value, torch.Tensor) else value


def _filled(argument: Any, given: dict[Node, Any]) -> Any:
    """With plain lists, since a decomposition may change them."""
    if isinstance(argument, list | tuple):
        return [_filled(item, given) for item in argument]
    return given[argument] if isinstance(argument, Node) else argument


def _trace(node: Node, decompose: Callable[..., Any]) -> GraphModule:
    def run(*values: Any) -> Any:
        given = dict(zip(node.all_input_nodes, values, strict=True))
        result = decompose(
            *(_filled(x, given) for x in node.args), **{k: _filled(x, given) for k, x in node.kwargs.items()}
        )
        if result is NotImplemented:
            raise NotImplementedError("it does not cover these arguments")
        return list(result) if isinstance(result, tuple) else result

    values = [example(x) for x in node.all_input_nodes]
    mode = detect_fake_mode([values, example(node)])
    try:
        with ExitStack() as stack:
            for context in (torch.no_grad(), size_oblivious(), enable_python_dispatcher()):
                stack.enter_context(context)
            if mode is not None:
                stack.enter_context(mode)
            if mode is not None and mode.shape_env is not None:
                stack.enter_context(mode.shape_env.ignore_fresh_unbacked_symbols())
            # One tensor object for each argument, or the tracer would take two arguments for one.
            values = [x.detach() if isinstance(x, torch.Tensor) else x for x in values]
            return make_fx(torch.func.functionalize(run))(*values)
    except Exception as error:
        raise ConversionError(f"it has no converter, and PyTorch's decomposition fails: {brief(error, 200)}") from None
