"""Activations."""

from __future__ import annotations

import math
from typing import Any

import tensorflow as tf

from yobx.builder.dtypes import is_float
from yobx.lowering import arithmetic
from yobx.tensorflow.ops.common import Builder, State, register_table
from yobx.tensorflow.registry import Match, built_in, matcher


def _relu(g: Builder, x: str) -> str:
    return g.op.Relu(x) if is_float(g.get_type(x)) else g.op.Max(x, 0)


register_table(
    {
        "Elu": "Elu",
        "LogSoftmax": "LogSoftmax",
        "Relu": _relu,
        "Relu6": lambda g, x: g.op.Clip(x, 0, 6),
        "Selu": arithmetic.selu,
        "Sigmoid": "Sigmoid",
        "Softmax": "Softmax",
        "Softplus": "Softplus",
        "Softsign": lambda g, x: g.op.Div(x, g.op.Add(g.op.Abs(x), 1)),
    }
)


@built_in("LeakyRelu")
def convert_leaky_relu(g: Builder, sts: State, outputs: list[str], op: tf.Operation) -> str:
    return g.op.LeakyRelu(sts[op.inputs[0].name], alpha=op.get_attr("alpha"))


@matcher("Mul")
def match_gelu(op: tf.Operation) -> Match | None:
    """Matches `0.5 * x * erfc(-x * sqrt(0.5))`, as `tf.nn.gelu` writes it. An Erfc on its own takes thirty nodes."""
    half, erfc = (tensor.op for tensor in op.inputs)
    if erfc.type != "Erfc" or op.outputs[0].dtype == tf.float64:
        return None
    scaled = erfc.inputs[0].op
    x, negated = _scaled_by(half, 0.5), _scaled_by(scaled, math.sqrt(0.5))
    if x is None or negated is None or negated.op.type != "Neg" or negated.op.inputs[0] is not x:
        return None

    def convert(g: Builder, sts: State, outputs: list[str], op: tf.Operation) -> str:
        return g.op.Gelu(sts[x.name])

    return Match([op, half, erfc, scaled, negated.op], [x], convert)


def _scaled_by(op: tf.Operation, factor: float) -> Any:
    """Returns the tensor that `op` multiplies by the scalar `factor`, or None if `op` does something else."""
    if op.type == "Mul":
        for constant, other in (op.inputs, op.inputs[::-1]):
            value = tf.get_static_value(constant) if constant.shape.rank == 0 else None
            if value is not None and value == constant.dtype.as_numpy_dtype(factor):
                return other
    return None
