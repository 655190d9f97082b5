"""Activations and softmax."""

from __future__ import annotations

import math

from yobx.builder.dtypes import FLOAT64, is_float
from yobx.builder.lowering import arithmetic
from yobx.builder.lowering.terms import Term, call, maximum, minimum, node, where
from yobx.torch.ops.common import Number, along, aten, formula, known, pointwise, ranked
from yobx.torch.scope import Site

pointwise(
    {
        "hardshrink": lambda x, bound: where(abs(x) <= bound, 0, x),
        "log_sigmoid": lambda x: -node("Softplus", -x),
        "mish": lambda x: x * node("Tanh", node("Softplus", x)),
        "selu": lambda x: call(arithmetic.selu, x),
        "silu": lambda x: x * node("Sigmoid", x),
        "softplus": lambda x, beta, threshold: where(x * beta > threshold, x, node("Softplus", x * beta) / beta),
        "softshrink": lambda x, bound: x - minimum(maximum(x, -bound), bound),
        "threshold": lambda x, threshold, value: where(x <= threshold, value, x),
        "_prelu_kernel": lambda x, slope: node("PRelu", x, slope),
    }
)

aten("relu")(lambda at, x: node("Relu", x) if is_float(x.dtype) else maximum(x, 0))
aten("relu6")(lambda at, x: node("Clip", x, 0, 6))
aten("hardsigmoid")(lambda at, x: node("HardSigmoid", x, alpha=1 / 6))
aten("hardswish")(lambda at, x: node("HardSwish", x))
aten("gelu")(lambda at, x, approximate: node("Gelu", x, approximate=approximate))
aten("prelu")(lambda at, x, slope: node("PRelu", x, along(slope.flat(), 1, x.rank) if x.rank > 1 else slope.reshape()))
formula("log_sigmoid_forward")(lambda at, x: [-node("Softplus", -x)])


@aten("leaky_relu")
def leaky_relu(at: Site, x: Term, slope: Number) -> Term:
    return (
        where(x > 0, x, x * at.term(slope))
        if x.dtype == FLOAT64
        else node("LeakyRelu", x, alpha=known(slope, "its slope"))
    )


@formula("elu")
def elu(at: Site, x: Term, alpha: float, scale: float = 1, input_scale: float = 1) -> Term:
    if input_scale == 1:
        return node("Elu", x, alpha=alpha) * scale
    return where(x > 0, x, alpha * call(arithmetic.expm1, x * input_scale)) * scale


formula("celu")(lambda at, x, alpha: elu(at, x, alpha, 1, 1 / alpha))


@formula("glu")
def gated_linear_unit(at: Site, x: Term, dim: int) -> Term:
    half = x.size(dim) / 2
    return x.cut(dim, 0, half) * node("Sigmoid", x.cut(dim, half))


def _normalised(op_type: str, at: Site, x: Term, dim: int) -> Term:
    rows = at.term(ranked(x))
    y = node(op_type, rows, axis=dim % rows.rank)
    if rows.dtype == FLOAT64 and op_type == "LogSoftmax":  # That kernel does not spread NaN over the row.
        y = where(y.is_nan().any(dim, keepdims=True), math.nan, y)
    return y if x.rank else y[0]


aten("softmax.int _softmax special_softmax")(lambda at, x, dim: _normalised("Softmax", at, x, dim))
aten("log_softmax.int _log_softmax special_log_softmax")(lambda at, x, dim: _normalised("LogSoftmax", at, x, dim))


@aten("_safe_softmax")
def safe_softmax(at: Site, x: Term, dim: int) -> Term:
    is_open = ~ranked(x).equals(-math.inf)
    return where(is_open.any(dim, keepdims=bool(x.rank)), _normalised("Softmax", at, x, dim), 0)
