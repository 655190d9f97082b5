"""The tables that map StableHLO's op types to their converters, and the decorator for users' own."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, TypeVar

from yobx.frontend.walk import registering_for_user

Converter = Callable[..., Any]
_F = TypeVar("_F", bound=Converter)

#: These four hold functions `(sts, op)`, which return an entry of the scope or a `Term`, or a list of those.
BUILT_IN: dict[str, Converter] = {}
#: For the ops that have a complex operand or result.
COMPLEX: dict[str, Converter] = {}
#: For arithmetic on sizes. They are asked first, and return None for an op that computes something else.
ON_SIZES: dict[str, Converter] = {}
#: For an op that may end a chain which is one ONNX operator. They too are asked first, and may return None.
PATTERNS: dict[str, list[Converter]] = {}
#: Functions `(g, sts, outputs, op)`.
USER: dict[str, Converter] = {}


def converter(*op_types: str) -> Callable[[_F], _F]:
    """Registers `function(g, sts, outputs, op)` for these ops, composites or targets of custom calls."""
    return registering_for_user(USER, op_types, example="my_kernel")
