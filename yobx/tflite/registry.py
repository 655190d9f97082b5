"""The tables that map TFLite's op types to their converters, and the decorators that fill them."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, TypeVar

from yobx._errors import ArgumentError
from yobx.frontend.walk import registering

#: A function `(g, sts, outputs, op)`.
Converter = Callable[..., Any]
_F = TypeVar("_F", bound=Converter)

BUILT_IN: dict[str, Converter] = {}
USER: dict[str, Converter] = {}


def converter(*op_types: str) -> Callable[[_F], _F]:
    """Registers `function(g, sts, outputs, op)` for these custom or built-in ops.

    It gets quantised operands as floats, and yobx quantises the floats that it returns.
    """
    if not op_types or not all(isinstance(op_type, str) for op_type in op_types):
        raise ArgumentError('converter takes the op types that it handles, as in @converter("MyOp")')
    return registering(USER, op_types)


def built_in(*op_types: str) -> Callable[[_F], _F]:
    """Registers one of yobx's own converters for these op types."""
    return registering(BUILT_IN, op_types)
