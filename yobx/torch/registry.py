"""Which function converts which op."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from functools import cache
from typing import Any, NamedTuple, TypeVar

import torch
from torch._ops import HigherOrderOperator, OpOverload, OpOverloadPacket

from yobx._errors import ArgumentError
from yobx._walking import registering
from yobx.builder.protocol import GraphBuilderExtendedProtocol

#: What users write. `sts` maps the name of a node to its ONNX name, or to a list of names.
Converter = Callable[[GraphBuilderExtendedProtocol, dict[str, Any], list[str], torch.fx.Node], Any]
_F = TypeVar("_F", bound=Callable[..., Any])


class Formula(NamedTuple):
    """A built-in converter. It takes a `Site` and the op's arguments, with terms for tensors, and gives terms."""

    function: Callable[..., Any]
    #: Whether half precision comes to it as float32, so that its result is rounded only once.
    widens: bool


BUILT_IN: dict[str, Formula] = {}
#: Those for ops that take or give complex values.
COMPLEX: dict[str, Formula] = {}
USER: dict[str, Converter] = {}


def converter(*ops: Any) -> Callable[[_F], _F]:
    """Registers `function(g, sts, outputs, node)` for these ops. It replaces a built-in converter.

    An op is `torch.ops.aten.add.Tensor`, `torch.ops.aten.add` for all its overloads, or the name of either.
    """
    if not ops:
        raise ArgumentError("converter takes the ops that it handles, as in @converter(torch.ops.mylib.my_op)")
    return registering(USER, [*map(user_key, ops)])


def user_key(op: Any) -> str:
    op = getattr(op, "_opoverload", op)  # What `torch.library.custom_op` returns.
    if not isinstance(op, str | OpOverload | OpOverloadPacket | HigherOrderOperator):
        raise ArgumentError(f'a converter is for an op such as torch.ops.aten.relu or "aten.relu", not {op!r}')
    return op.removeprefix("torch.ops.").replace("::", ".") if isinstance(op, str) else op_name(op)


def user_converter(converters: Mapping[str, Converter], name: str) -> Converter | None:
    """The one for this overload, or else for all overloads. The namespace aten may be left out."""
    keys = [key for full in (name, name.rpartition(".")[0]) for key in (full, full.removeprefix("aten."))]
    return next((converters[key] for key in keys if key in converters), None)


@cache
def op_name(target: Any) -> str:
    """Such as "aten.add.Tensor", "higher_order.cond" or "operator.mul"."""
    if isinstance(target, OpOverload | OpOverloadPacket):
        return str(target)
    if isinstance(target, HigherOrderOperator):
        return f"higher_order.{target.name()}"
    return f"{str(getattr(target, '__module__', '')).lstrip('_')}.{getattr(target, '__name__', target)}"


def overloads(patterns: str) -> list[str]:
    """The full names for a list such as "relu add.Tensor,Scalar"."""
    parts = (pattern.partition(".") for pattern in patterns.split())
    return [f"aten.{op}.{kind}" for op, _, kinds in parts for kind in (kinds or "default").split(",")]


@cache
def functional_name(name: str) -> str:
    """The op that returns what this one writes to its first argument; `name` itself if it does not end in _."""
    namespace, op, kind = (*name.split("."), "", "")[:3]
    if op.startswith("__i") and op.endswith("__"):
        return f"{namespace}.__{op[3:]}.{kind}"
    return f"{namespace}.{op[:-1]}.{kind}" if op.endswith("_") and not op.endswith("__") else name


def formula_for(name: str, table: Mapping[str, Formula] = BUILT_IN) -> Formula | None:
    return table.get(name) or table.get(functional_name(name))
