"""The tables that map TFLite's op types to their converters, and the decorators that fill them."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, TypeVar

from yobx.frontend.walk import registering, registering_for_user

#: A function `(g, sts, outputs, op)`.
Converter = Callable[..., Any]
_F = TypeVar("_F", bound=Converter)

BUILT_IN: dict[str, Converter] = {}
USER: dict[str, Converter] = {}


def converter(*op_types: str) -> Callable[[_F], _F]:
    """Registers `function(g, sts, outputs, op)` for these custom or built-in ops.

    It gets quantised operands as floats, and yobx quantises the floats that it returns.
    """
    return registering_for_user(USER, op_types)


def built_in(*op_types: str) -> Callable[[_F], _F]:
    """Registers one of yobx's own converters for these op types."""
    return registering(BUILT_IN, op_types)
