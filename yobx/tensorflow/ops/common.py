"""What most converters need."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from functools import wraps
from typing import Any, TypeAlias

import tensorflow as tf

from yobx.builder.lowering.terms import Term
from yobx.builder.protocol import GraphBuilderExtendedProtocol
from yobx.tensorflow.bindings import numpy_dtype
from yobx.tensorflow.registry import Converter, built_in
from yobx.tensorflow.scope import Scope

Builder: TypeAlias = GraphBuilderExtendedProtocol
State: TypeAlias = Scope
Op: TypeAlias = tf.Operation
#: Takes the op and a term for each input. It gives a term for each output, or None for one that it cannot.
Formula: TypeAlias = Callable[..., Term | Sequence[Term | None]]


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


def formula(*op_types: str) -> Callable[[Formula], Formula]:
    """Registers a formula. Half precision comes to it as float32, and its results are cast to the op's dtypes."""

    def register(function: Formula) -> Formula:
        @built_in(*op_types)
        @wraps(function)
        def convert(g: Builder, sts: State, outputs: list[str], op: Op) -> list[str | None]:
            return results_of(op, function(op, *(term(g, sts, tensor) for tensor in op.inputs)))

        return function

    return register


def register_formulas(table: Mapping[str, Callable[..., Term]]) -> None:
    """Registers formulas that need no attribute, and so take only the inputs."""
    for op_type, row in table.items():
        formula(op_type)(wraps(row)(lambda op, *inputs, row=row: row(*inputs)))


def term(g: Builder, sts: State, tensor: tf.Tensor) -> Term:
    x = Term(g, sts[tensor.name])
    return x.float32() if tensor.dtype in (tf.float16, tf.bfloat16) else x


def results_of(op: Op, results: Term | Sequence[Term | None]) -> list[str | None]:
    pairs = zip([results] if isinstance(results, Term) else results, op.outputs, strict=False)
    return [None if y is None else y.cast(numpy_dtype(tensor.dtype.real_dtype)).name for y, tensor in pairs]


def run_eagerly(op: Op, values: Sequence[Any]) -> list[Any]:
    """What TensorFlow gives for an op on these inputs."""
    pairs = zip(op.op_def.input_arg, op.inputs, values, strict=True)
    inferred = {arg.type_attr for arg in op.op_def.input_arg}
    settings = {attr.name: op.get_attr(attr.name) for attr in op.op_def.attr if attr.name not in inferred}
    with tf.init_scope():
        inputs = {arg.name: tf.convert_to_tensor(value, x.dtype) for arg, x, value in pairs}
        return [y.numpy() for y in tf.nest.flatten(getattr(tf.raw_ops, op.type)(**inputs, **settings)) if y is not None]
