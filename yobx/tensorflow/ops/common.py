"""Types and functions that most converters use.

A built-in converter is written in one of three ways:

- With `@built_in`, as `convert(g, sts, outputs, op)`. It works on the names of ONNX values, as a user's converter does.
- With `@formula`, as `convert(op, *inputs)`. It works on `Term`s: ONNX values whose Python operators add nodes.
- As a row for `register_table` or `register_formulas`, if it reads no attribute.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from functools import wraps
from typing import Any, TypeAlias

import tensorflow as tf

from yobx.builder.protocol import GraphBuilderExtendedProtocol
from yobx.lowering.terms import Term
from yobx.tensorflow.registry import Converter, built_in
from yobx.tensorflow.translation.bindings import numpy_dtype
from yobx.tensorflow.translation.scope import FunctionScope

Builder: TypeAlias = GraphBuilderExtendedProtocol
State: TypeAlias = FunctionScope
Op: TypeAlias = tf.Operation
#: A formula takes the op and a term for each input. It returns a term for each output, or None for an output that it
#: cannot compute.
Formula: TypeAlias = Callable[..., Term | Sequence[Term | None]]


def operands(sts: State, op: tf.Operation) -> list[Any]:
    """Returns the entry of `sts` for each of the op's inputs."""
    return [sts[tensor.name] for tensor in op.inputs]


def attribute(op: tf.Operation, name: str, default: Any = None) -> Any:
    """Returns an attribute, with bytes decoded to text, or `default` if this version of the op lacks it."""
    try:
        value = op.get_attr(name)
    except ValueError:
        return default
    return value.decode() if isinstance(value, bytes) else value


def register_table(table: Mapping[str, str | Callable[..., str]]) -> None:
    """Registers ops that need no attribute. Each maps to an ONNX op type, or to a function of `(g, *inputs)`."""
    for op_type, row in table.items():
        built_in(op_type)(_converter_for_row(row))


def _converter_for_row(row: str | Callable[..., str]) -> Converter:
    def convert(g: Builder, sts: State, outputs: list[str], op: tf.Operation) -> str:
        return g.make_node(row, operands(sts, op)) if isinstance(row, str) else row(g, *operands(sts, op))

    return convert


def formula(*op_types: str) -> Callable[[Formula], Formula]:
    """Makes a decorator that registers `function(op, *inputs)`, which takes and returns terms.

    Inputs in half precision are cast to float32 first, and the results are cast to the dtypes of the op's outputs.
    """

    def register(function: Formula) -> Formula:
        @built_in(*op_types)
        @wraps(function)
        def convert(g: Builder, sts: State, outputs: list[str], op: Op) -> list[str | None]:
            return results_of(op, function(op, *(_input_term(g, sts, tensor) for tensor in op.inputs)))

        return function

    return register


def register_formulas(table: Mapping[str, Callable[..., Term]]) -> None:
    """Registers formulas that need no attribute, and so take only the inputs."""
    for op_type, row in table.items():
        formula(op_type)(ignoring_op(row))


def ignoring_op(function: Callable[..., Any]) -> Callable[..., Any]:
    """Adapts `function(*inputs)` to the signature of a formula, `(op, *inputs)`."""

    @wraps(function)
    def adapted(op: Op, *inputs: Any) -> Any:
        return function(*inputs)

    return adapted


def _input_term(g: Builder, sts: State, tensor: tf.Tensor) -> Term:
    x = Term(g, sts[tensor.name])
    return x.float32() if tensor.dtype in (tf.float16, tf.bfloat16) else x


def results_of(op: Op, results: Term | Sequence[Term | None]) -> list[str | None]:
    """Casts a formula's results to the dtypes of the op's outputs, and returns their names."""
    pairs = zip([results] if isinstance(results, Term) else results, op.outputs, strict=False)
    return [None if y is None else y.cast(numpy_dtype(tensor.dtype.real_dtype)).name for y, tensor in pairs]


def run_eagerly(op: Op, values: Sequence[Any]) -> list[Any]:
    """Runs the op in TensorFlow with `values` as its inputs, and returns its outputs as NumPy values."""
    arguments = zip(op.op_def.input_arg, op.inputs, values, strict=True)
    inferred = {arg.type_attr for arg in op.op_def.input_arg}
    attributes = {attr.name: op.get_attr(attr.name) for attr in op.op_def.attr if attr.name not in inferred}
    with tf.init_scope():
        inputs = {arg.name: tf.convert_to_tensor(value, x.dtype) for arg, x, value in arguments}
        results = getattr(tf.raw_ops, op.type)(**inputs, **attributes)
        return [y.numpy() for y in tf.nest.flatten(results) if y is not None]
