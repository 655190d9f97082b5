"""The tables of converters, and the op names that are their keys."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from functools import cache
from typing import Any, NamedTuple, TypeVar

import torch

from yobx._errors import ArgumentError
from yobx.builder.protocol import GraphBuilderExtendedProtocol
from yobx.frontend.walk import registering
from yobx.torch.internals.operators import HigherOrderOperator, OpOverload, OpOverloadPacket, unwrap_custom_op

#: A user's converter, `convert(g, sts, outputs, node)`. `sts` maps a node's name to one or more ONNX names.
Converter = Callable[[GraphBuilderExtendedProtocol, dict[str, Any], list[str], torch.fx.Node], Any]
_F = TypeVar("_F", bound=Callable[..., Any])


class Formula(NamedTuple):
    """A built-in converter, which takes an `OpContext` and the op's arguments. Tensors come and go as `Term`s."""

    function: Callable[..., Any]
    #: Whether the function gets float16 and bfloat16 tensors as float32, so that its result is rounded only once.
    widens: bool


#: The built-in converters, by `op_name`.
BUILT_IN: dict[str, Formula] = {}
#: The converters for nodes that take or return complex values.
COMPLEX: dict[str, Formula] = {}
#: The converters that users have registered, by `user_key`.
USER: dict[str, Converter] = {}


def converter(*ops: Any) -> Callable[[_F], _F]:
    """Registers `function(g, sts, outputs, node)` for these ops. It replaces a built-in converter.

    An op is `torch.ops.aten.add.Tensor`, `torch.ops.aten.add` for all its overloads, or the name of either.
    """
    if not ops:
        raise ArgumentError("converter takes the ops that it handles, as in @converter(torch.ops.mylib.my_op)")
    return registering(USER, [*map(user_key, ops)])


def user_key(op: Any) -> str:
    """Normalises an op, or any accepted spelling of its name, to a key of `USER`."""
    op = unwrap_custom_op(op)
    if not isinstance(op, str | OpOverload | OpOverloadPacket | HigherOrderOperator):
        raise ArgumentError(f'a converter is for an op such as torch.ops.aten.relu or "aten.relu", not {op!r}')
    return op.removeprefix("torch.ops.").replace("::", ".") if isinstance(op, str) else op_name(op)


def user_converter(converters: Mapping[str, Converter], name: str) -> Converter | None:
    """Returns the user's converter for the overload `name`, or else the converter for all overloads of its op.

    A key of `converters` may omit the namespace aten.
    """
    keys = [key for full in (name, name.rpartition(".")[0]) for key in (full, full.removeprefix("aten."))]
    return next((converters[key] for key in keys if key in converters), None)


@cache
def op_name(target: Any) -> str:
    """Returns the name of a node's target, such as "aten.add.Tensor", "higher_order.cond" or "operator.mul"."""
    if isinstance(target, OpOverload | OpOverloadPacket):
        return str(target)
    if isinstance(target, HigherOrderOperator):
        return f"higher_order.{target.name()}"
    return f"{str(getattr(target, '__module__', '')).lstrip('_')}.{getattr(target, '__name__', target)}"


def overloads(patterns: str) -> list[str]:
    """Expands a list such as "relu add.Tensor,Scalar" into full names such as "aten.relu.default"."""
    parts = (pattern.partition(".") for pattern in patterns.split())
    return [f"aten.{op}.{kind}" for op, _, kinds in parts for kind in (kinds or "default").split(",")]


@cache
def functional_name(name: str) -> str:
    """Returns the name of an in-place op's functional form: add for add_, and __and__ for __iand__.

    The name of any other op is returned as it is.
    """
    namespace, op, kind = (*name.split("."), "", "")[:3]
    if op.startswith("__i") and op.endswith("__"):
        return f"{namespace}.__{op[3:]}.{kind}"
    return f"{namespace}.{op[:-1]}.{kind}" if op.endswith("_") and not op.endswith("__") else name


def formula_for(name: str, table: Mapping[str, Formula] = BUILT_IN) -> Formula | None:
    """Looks up the built-in converter for an op. An in-place op falls back on that of its functional form."""
    return table.get(name) or table.get(functional_name(name))
