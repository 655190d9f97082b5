"""Which function converts which op."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

import tensorflow as tf

from yobx._errors import ArgumentError
from yobx._walking import registering
from yobx.builder.protocol import GraphBuilderExtendedProtocol

#: The second argument is `sts`: a dict to users, and a `Scope` to the built-in converters.
Converter = Callable[[GraphBuilderExtendedProtocol, Any, list[str], tf.Operation], Any]
_F = TypeVar("_F", bound=Callable[..., Any])


@dataclass(frozen=True)
class Match:
    """Several ops that convert as one. `convert` stands for the last of them, and reads only `inputs`."""

    ops: Sequence[tf.Operation]
    inputs: Sequence[tf.Tensor]
    convert: Converter


BUILT_IN: dict[str, Converter] = {}
#: Those for ops that take or give complex values.
COMPLEX: dict[str, Converter] = {}
USER: dict[str, Converter] = {}
#: The ops whose converters may draw from ONNX's generators, and so give other values than TensorFlow.
RANDOM: set[str] = set()
MATCHERS: dict[str, Callable[[tf.Operation], Match | None]] = {}


def converter(*op_types: str) -> Callable[[_F], _F]:
    """Registers `function(g, sts, outputs, op)` for these op types. It replaces a built-in converter."""
    if not op_types or not all(isinstance(op_type, str) for op_type in op_types):
        raise ArgumentError('converter takes the op types that it handles, as in @converter("MyOp")')
    return registering(USER, op_types)


def built_in(*op_types: str) -> Callable[[_F], _F]:
    return registering(BUILT_IN, op_types)


def matcher(*op_types: str) -> Callable[[_F], _F]:
    """Registers a function that looks back from an op of these types for a pattern that ends there."""
    return registering(MATCHERS, op_types)
