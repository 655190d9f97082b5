"""Converters for activations and softmax."""

from __future__ import annotations

import math

from yobx.builder.dtypes import FLOAT64, is_float
from yobx.builder.marks import Mark, marked
from yobx.lowering import arithmetic
from yobx.lowering.terms import Term, call, maximum, minimum, node, where
from yobx.torch.ops.common import Number, along, at_least_1d, aten, formula, known, pointwise
from yobx.torch.translation.scope import OpContext

pointwise(
    {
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
pointwise({"hardshrink": lambda x, bound: where(abs(x) <= bound, 0, x)}, rounds_scalars=True)

aten("relu")(lambda at, x: node("Relu", x) if is_float(x.dtype) else maximum(x, 0))
aten("relu6")(lambda at, x: node("Clip", x, 0, 6))
aten("hardsigmoid")(lambda at, x: node("HardSigmoid", x, alpha=1 / 6))
aten("hardswish")(lambda at, x: node("HardSwish", x))
aten("gelu")(lambda at, x, approximate: node("Gelu", x, approximate=approximate))
formula("log_sigmoid_forward")(lambda at, x: [-node("Softplus", -x)])


@aten("prelu")
def prelu(at: OpContext, x: Term, slope: Term) -> Term:
    """Applies one slope per channel, along axis 1. An input without that axis has a single slope."""
    slope = along(slope.flat(), 1, x.rank) if x.rank > 1 else slope.reshape()
    return node("PRelu", at.term(x), at.term(slope))


@aten("leaky_relu")
def leaky_relu(at: OpContext, x: Term, slope: Number) -> Term:
    if x.dtype == FLOAT64:  # LeakyRelu holds its slope in a float32 attribute.
        return where(x > 0, x, x * at.term(slope))
    return node("LeakyRelu", x, alpha=known(slope, "its slope"))


@formula("elu")
def elu(at: OpContext, x: Term, alpha: float, scale: float = 1, input_scale: float = 1) -> Term:
    if input_scale == 1:
        return node("Elu", x, alpha=alpha) * scale
    return where(x > 0, x, alpha * call(arithmetic.expm1, x * input_scale)) * scale


formula("celu")(lambda at, x, alpha: elu(at, x, alpha, input_scale=1 / alpha))


@formula("glu")
def gated_linear_unit(at: OpContext, x: Term, dim: int) -> Term:
    half = x.size(dim) / 2
    return x.cut(dim, 0, half) * node("Sigmoid", x.cut(dim, half))


def _softmax(op_type: str, at: OpContext, x: Term, dim: int) -> Term:
    """Adds a Softmax or a LogSoftmax, as `op_type` says. `x` may be a scalar."""
    rows = at.term(at_least_1d(x))
    with marked(at.g, Mark.PROPAGATES_NAN):
        y = node(op_type, rows, axis=dim % rows.rank)
    return y if x.rank else y[0]


aten("softmax.int _softmax special_softmax")(lambda at, x, dim: _softmax("Softmax", at, x, dim))
aten("log_softmax.int _log_softmax special_log_softmax")(lambda at, x, dim: _softmax("LogSoftmax", at, x, dim))


@aten("_safe_softmax")
def safe_softmax(at: OpContext, x: Term, dim: int) -> Term:
    """Returns the softmax, with zeros in place of NaN for a row whose elements are all -inf."""
    is_unmasked = ~at_least_1d(x).equals(-math.inf)
    return where(is_unmasked.any(dim, keepdims=bool(x.rank)), _softmax("Softmax", at, x, dim), 0)
