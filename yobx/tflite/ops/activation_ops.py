"""Activations."""

from __future__ import annotations

from functools import partial

from yobx.lowering.terms import Term, node
from yobx.tflite.graph import Op
from yobx.tflite.ops.common import ACTIVATION_RANGES, clamped, formula, register_formulas

_RANGES = {name: ACTIVATION_RANGES[name] for name in ("RELU", "RELU6", "RELU_N1_TO_1")} | {"RELU_0_TO_1": (0, 1)}

register_formulas(
    {
        "ELU": partial(node, "Elu"),
        "HARD_SWISH": partial(node, "HardSwish"),
        "LOGISTIC": partial(node, "Sigmoid"),
        "LOG_SOFTMAX": partial(node, "LogSoftmax"),
        "PRELU": partial(node, "PRelu"),
        "TANH": partial(node, "Tanh"),
    }
)


@formula(*_RANGES)
def convert_relu(op: Op, x: Term) -> Term:
    low, high = _RANGES[op.type]
    return clamped(x, low, high, op.outputs[0])


@formula("LEAKY_RELU")
def convert_leaky_relu(op: Op, x: Term) -> Term:
    return node("LeakyRelu", x, alpha=float(op.option("alpha")))


@formula("GELU")
def convert_gelu(op: Op, x: Term) -> Term:
    return node("Gelu", x, approximate="tanh" if op.option("approximate") else None)


@formula("SOFTMAX")
def convert_softmax(op: Op, x: Term) -> Term:
    beta = op.option("beta")
    return node("Softmax", x if beta == 1 else x * beta)
