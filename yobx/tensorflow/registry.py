"""The tables that map TensorFlow's op types to their converters, and the decorators that fill them."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

import tensorflow as tf

from yobx.builder.protocol import GraphBuilderExtendedProtocol
from yobx.frontend.walk import registering, registering_for_user

#: The second argument is `sts`: a dict to users, and a `FunctionScope` to the built-in converters.
Converter = Callable[[GraphBuilderExtendedProtocol, Any, list[str], tf.Operation], Any]
_F = TypeVar("_F", bound=Callable[..., Any])


@dataclass(frozen=True)
class Match:
    """A pattern of several ops that convert together.

    `convert` replaces the converter of the pattern's last op, and reads only the tensors `inputs`.
    """

    ops: Sequence[tf.Operation]
    inputs: Sequence[tf.Tensor]
    convert: Converter


BUILT_IN: dict[str, Converter] = {}
#: The converters that replace the built-in ones when an op takes or returns complex values.
COMPLEX: dict[str, Converter] = {}
#: The converters that users register with `converter`.
USER: dict[str, Converter] = {}
#: The ops whose converters may use ONNX's random operators, and so give other values than TensorFlow.
RANDOM: set[str] = set()
MATCHERS: dict[str, Callable[[tf.Operation], Match | None]] = {}


def converter(*op_types: str) -> Callable[[_F], _F]:
    """Registers `function(g, sts, outputs, op)` for these op types. It replaces a built-in converter."""
    return registering_for_user(USER, op_types)


def built_in(*op_types: str) -> Callable[[_F], _F]:
    """Registers one of yobx's own converters for these op types."""
    return registering(BUILT_IN, op_types)


def matcher(*op_types: str) -> Callable[[_F], _F]:
    """Registers a function that takes an op of these types, and returns the `Match` that ends at it, or None."""
    return registering(MATCHERS, op_types)
