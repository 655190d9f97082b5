"""Activations in float64. A value that may be -0.0 goes last in `where`, since only there does it keep its sign."""

from __future__ import annotations

import math
from collections.abc import Callable

from yobx.lowering import arithmetic
from yobx.lowering.terms import Term, call, maximum, node, where
from yobx.targets.onnxruntime.float64.elementary import expm1, log1p


def sigmoid(x: Term) -> Term:
    """Returns the sigmoid, accurately for very negative `x` too. onnxruntime's float64 kernel gives 0 below -37."""
    small = (-abs(x)).exp()
    return where(x < 0, small, 1) / (1 + small)


def _softplus(x: Term) -> Term:
    return maximum(x, 0) + log1p((-abs(x)).exp())


def _elu(x: Term, alpha: float) -> Term:
    return where(x < 0, alpha * expm1(x), x)


def _leaky_relu(x: Term, alpha: Term | float) -> Term:
    return where(x > 0, x, x * alpha)


def _hard_sigmoid(x: Term, alpha: float, beta: float) -> Term:
    return (alpha * x + beta).clip(0, 1)


def _gelu(x: Term, approximate: str = "none") -> Term:
    if approximate == "tanh":
        return 0.5 * x * (1 + node("Tanh", math.sqrt(2 / math.pi) * (x + 0.044715 * x * x * x)))
    return 0.5 * x * call(arithmetic.erfc, -x / math.sqrt(2))


LOWERINGS: dict[str, Callable[..., Term]] = {
    "Elu": _elu,
    "Gelu": _gelu,
    "HardSigmoid": _hard_sigmoid,
    "HardSwish": lambda x: x * (x + 3).clip(0, 6) / 6,
    "LeakyRelu": _leaky_relu,
    "Mish": lambda x: x * node("Tanh", _softplus(x)),
    "PRelu": _leaky_relu,
    # Relu has a kernel, but onnxruntime fails to load a float64 Relu that a Clip follows.
    "Relu": lambda x: maximum(x, 0),
    "Selu": lambda x, alpha, gamma: gamma * _elu(x, alpha),
    # Shrink has a kernel, but it rounds to float32.
    "Shrink": lambda x, bias, lambd: where(x < -lambd, x + bias, x > lambd, x - bias, 0),
    "Softplus": _softplus,
    "Softsign": lambda x: x / (1 + abs(x)),
    "Swish": lambda x, alpha: x * sigmoid(alpha * x),
    "ThresholdedRelu": lambda x, alpha: where(x > alpha, x, 0),
}
