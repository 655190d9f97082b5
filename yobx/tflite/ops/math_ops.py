"""Elementwise arithmetic, comparisons and casts."""

from __future__ import annotations

import operator
from collections.abc import Callable
from functools import partial, reduce

import numpy as np

from yobx.builder.dtypes import FLOAT64, is_float
from yobx.lowering import arithmetic, bits
from yobx.lowering.complex_numbers import Complex, atan2
from yobx.lowering.terms import Term, call, maximum, minimum, node, where
from yobx.tflite.graph import Op, Tensor
from yobx.tflite.ops.common import activated, formula, moving, on_levels, register_formulas

_ARITHMETIC = {"ADD": operator.add, "SUB": operator.sub, "MUL": operator.mul, "DIV": operator.truediv}
COMPARISONS: dict[str, Callable[..., Term]] = {
    "EQUAL": Term.equals,
    "GREATER": operator.gt,
    "GREATER_EQUAL": operator.ge,
    "LESS": operator.lt,
    "LESS_EQUAL": operator.le,
    "NOT_EQUAL": lambda x, y: ~x.equals(y),
}


def _square(x: Term) -> Term:
    return x * x


def _floor_div(x: Term, y: Term) -> Term:
    """The kernel divides floats in float64, where a quotient just below a whole number is not rounded up to it."""
    return call(arithmetic.floor_div, *(z.float64() if is_float(z.dtype) else z for z in (x, y)))


@formula(*_ARITHMETIC)
def convert_arithmetic(op: Op, x: Term, y: Term) -> Term:
    return activated(op, _ARITHMETIC[op.type](x, y))


register_formulas(
    {
        **COMPARISONS,
        "ABS": abs,
        "ATAN2": atan2,
        "BITWISE_XOR": operator.xor,
        "CEIL": Term.ceil,
        "COS": Term.cos,
        "EXP": Term.exp,
        "FLOOR": Term.floor,
        "FLOOR_DIV": _floor_div,
        "FLOOR_MOD": partial(call, arithmetic.floor_mod),
        "LOGICAL_AND": operator.and_,
        "LOGICAL_NOT": operator.invert,
        "LOGICAL_OR": operator.or_,
        "NEG": operator.neg,
        "POW": partial(call, arithmetic.power),
        "RIGHT_SHIFT": lambda x, y: bits.shift_right(x, y.clip(0, 8 * x.dtype.itemsize - 1)),
        "ROUND": Term.round,
        "RSQRT": lambda x: node("Reciprocal", x.sqrt()),
        "SIGN": Term.sign,
        "SIN": Term.sin,
        "SQRT": Term.sqrt,
        "SQUARE": _square,
        "SQUARED_DIFFERENCE": lambda x, y: _square(x - y),
    }
)


@formula("ADD_N")
def convert_add_n(op: Op, *terms: Term) -> Term:
    """The kernel clamps a sum of floats to the finite numbers."""
    total = reduce(operator.add, terms)
    return node("Clip", total, np.finfo(total.dtype).min, np.finfo(total.dtype).max) if is_float(total.dtype) else total


@formula("LOG")
def convert_log(op: Op, x: Term) -> Term:
    """For levels, the kernel gives the lowest one in place of NaN."""
    return (maximum(x, 0) if op.outputs[0].is_quantized else x).log()


@moving("MAXIMUM", "MINIMUM")
def convert_extreme(op: Op, x: Term, y: Term) -> Term:
    """If either operand is NaN, the kernel gives the second."""
    if op.outputs[0].is_quantized or not is_float(x.dtype):
        return maximum(x, y) if op.type == "MAXIMUM" else minimum(x, y)
    return where(x > y if op.type == "MAXIMUM" else x < y, x, y)


@on_levels("CAST")
def convert_cast(op: Op, x: Term) -> Term:
    """The kernel casts levels as plain integers."""
    source, result = op.inputs[0], op.outputs[0]
    if source.is_complex and not result.is_complex:
        x = x[..., 0]
    y = _saturating_cast(x, result) if is_float(x.dtype) and result.dtype.kind in "iu" else x.cast(result.dtype)
    return Complex.from_real(y).pairs() if result.is_complex and not source.is_complex else y


def _saturating_cast(x: Term, result: Tensor) -> Term:
    """A float that is too low gives the lowest integer. One that is too high, or NaN, gives the highest."""
    x, (lowest, highest) = x if x.dtype == FLOAT64 else x.float32(), result.levels
    fits, raised = x < float(highest + 1), maximum(x, float(lowest))
    if result.dtype.itemsize < 4:
        return where(fits, raised, highest).cast(result.dtype)
    return where(fits, raised.cast(result.dtype), highest)  # A float cannot hold this limit.
