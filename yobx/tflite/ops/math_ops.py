"""Elementwise arithmetic, comparisons and casts."""

from __future__ import annotations

import operator
from functools import partial, reduce

from yobx.builder.dtypes import BOOL
from yobx.lowering import arithmetic, bits
from yobx.lowering.complex_numbers import Complex, atan2
from yobx.lowering.terms import Term, call, maximum, minimum, node
from yobx.tflite.graph import Op
from yobx.tflite.ops.common import activated, formula, moving, on_levels, register_formulas

_ARITHMETIC = {"ADD": operator.add, "SUB": operator.sub, "MUL": operator.mul, "DIV": operator.truediv}


def _square(x: Term) -> Term:
    return x * x


@formula(*_ARITHMETIC)
def convert_arithmetic(op: Op, x: Term, y: Term) -> Term:
    return activated(op, _ARITHMETIC[op.type](x, y))


register_formulas(
    {
        "ABS": abs,
        "ADD_N": lambda *terms: reduce(operator.add, terms),
        "ATAN2": atan2,
        "BITWISE_XOR": operator.xor,
        "CEIL": Term.ceil,
        "COS": Term.cos,
        "EQUAL": Term.equals,
        "EXP": Term.exp,
        "FLOOR": Term.floor,
        "FLOOR_DIV": partial(call, arithmetic.floor_div),
        "FLOOR_MOD": partial(call, arithmetic.floor_mod),
        "GREATER": operator.gt,
        "GREATER_EQUAL": operator.ge,
        "LESS": operator.lt,
        "LESS_EQUAL": operator.le,
        "LOG": Term.log,
        "LOGICAL_AND": operator.and_,
        "LOGICAL_NOT": operator.invert,
        "LOGICAL_OR": operator.or_,
        "NEG": operator.neg,
        "NOT_EQUAL": lambda x, y: ~x.equals(y),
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
register_formulas({"MAXIMUM": maximum, "MINIMUM": minimum}, moving)


@on_levels("CAST")
def convert_cast(op: Op, x: Term) -> Term:
    """The kernel casts levels as plain integers."""
    source, result = op.inputs[0], op.outputs[0]
    if source.is_complex and not result.is_complex:
        x = x[..., 0]
    y = ~x.equals(0) if result.dtype == BOOL != x.dtype else x.cast(result.dtype)
    return Complex.from_real(y).pairs() if result.is_complex and not source.is_complex else y
