"""What most converters need."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any, TypeAlias

import tensorflow as tf

from yobx.builder.protocol import GraphBuilderExtendedProtocol
from yobx.tensorflow.registry import Converter, built_in
from yobx.tensorflow.scope import Scope

Builder: TypeAlias = GraphBuilderExtendedProtocol
State: TypeAlias = Scope


def operands(sts: State, op: tf.Operation) -> list[Any]:
    return [sts[tensor.name] for tensor in op.inputs]


def attribute(op: tf.Operation, name: str, default: Any = None) -> Any:
    """An attribute, as text if it is a string; `default` for the versions of an op that lack it."""
    try:
        value = op.get_attr(name)
    except ValueError:
        return default
    return value.decode() if isinstance(value, bytes) else value


def register_table(table: Mapping[str, str | Callable[..., str]]) -> None:
    """Registers ops that need no attribute. A row gives an ONNX op type, or a function of `(g, *inputs)`."""
    for op_type, row in table.items():
        built_in(op_type)(_from_row(row))


def _from_row(row: str | Callable[..., str]) -> Converter:
    def convert(g: Builder, sts: State, outputs: list[str], op: tf.Operation) -> str:
        return g.make_node(row, operands(sts, op)) if isinstance(row, str) else row(g, *operands(sts, op))

    return convert


def to_channels_first(g: Builder, x: str, rank: int) -> str:
    return g.op.Transpose(x, perm=[0, rank - 1, *range(1, rank - 1)])


def to_channels_last(g: Builder, x: str, rank: int) -> str:
    return g.op.Transpose(x, perm=[0, *range(2, rank), 1])
