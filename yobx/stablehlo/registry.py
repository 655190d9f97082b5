"""The tables that map StableHLO's op types to their converters, and the decorator for users' own."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, TypeVar

from yobx.frontend.walk import registering_for_user

Converter = Callable[..., Any]
_F = TypeVar("_F", bound=Converter)

# A built-in converter is a function `(sts, op)`. It returns an entry of the scope or a `Term`, or a list of those.
#: The converters for ops on real tensors.
BUILT_IN: dict[str, Converter] = {}
#: The converters for the ops that have a complex operand or result.
COMPLEX: dict[str, Converter] = {}
#: The converters for arithmetic on sizes. They are asked first, and return None for any other computation.
ON_SIZES: dict[str, Converter] = {}
#: The converters for chains of ops that are one ONNX operator, by the last op. They come next, and may return None.
PATTERNS: dict[str, list[Converter]] = {}
#: The users' converters, which are functions `(g, sts, outputs, op)`.
USER: dict[str, Converter] = {}


def converter(*op_types: str) -> Callable[[_F], _F]:
    """Registers `function(g, sts, outputs, op)` for these ops, composites or targets of custom calls."""
    return registering_for_user(USER, op_types, example="my_kernel")
