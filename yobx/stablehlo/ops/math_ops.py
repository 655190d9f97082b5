"""Elementwise arithmetic, comparisons and conversions, with XLA's results where StableHLO leaves them open."""

from __future__ import annotations

import operator
from collections.abc import Callable
from functools import partial

import numpy as np

from yobx.builder.dtypes import BOOL, is_float
from yobx.lowering import arithmetic
from yobx.lowering.complex_numbers import atan2
from yobx.lowering.sort_search import total_order_keys
from yobx.lowering.terms import Term, call, maximum, minimum, node, where
from yobx.stablehlo.graph import Op
from yobx.stablehlo.ops.common import elementwise, on_each_part, register_elementwise
from yobx.stablehlo.translation.scope import onnx_dtype

_OPERATORS = {
    **{name: name.capitalize() for name in ("abs", "ceil", "floor", "log", "sign", "sqrt", "tan", "tanh")},
    **{
        f"chlo.{name}": name.capitalize() for name in ("acos", "acosh", "asin", "asinh", "atanh", "cosh", "erf", "sinh")
    },
    "mhlo.erf": "Erf",
    "mhlo.tan": "Tan",
    "cosine": "Cos",
    "sine": "Sin",
    "exponential": "Exp",
    "logistic": "Sigmoid",
    "round_nearest_even": "Round",
}
_COMPARISONS = {
    "EQ": Term.equals,
    "NE": lambda x, y: ~x.equals(y),
    "LT": operator.lt,
    "LE": operator.le,
    "GT": operator.gt,
    "GE": operator.ge,
}


def _rounded_once(lowering: Callable[..., str]) -> Callable[[Term], Term]:
    return lambda x: call(lambda g, value: arithmetic.in_float32_or_wider(g, lowering, value), x)


def _by_dtype(on_numbers: Callable[..., Term], on_booleans: Callable[..., Term]) -> Callable[[Term, Term], Term]:
    """Makes a function that applies `on_booleans` to booleans, and `on_numbers` to anything else."""
    return lambda x, y: (on_booleans if x.dtype == BOOL else on_numbers)(x, y)


def _is_zero(x: Term) -> bool:
    return x.rank == 0 and x.known is not None and x.known == 0


def _maximum(x: Term, y: Term) -> Term:
    if x.rank == 0 and x.known is not None and x.known == -np.inf:  # This is `jnp.max(y, initial=-inf)`.
        return y
    if is_float(x.dtype) and (_is_zero(x) or _is_zero(y)):
        return node("Relu", y if _is_zero(x) else x)
    return maximum(x, y)


def _is_plain_divisor(y: Term) -> bool:
    """Whether `y` is a float, or is known to be neither 0 nor -1."""
    return is_float(y.dtype) or (y.known is not None and bool(((y.known > 0) | (y.known < -1)).all()))


def _safe_divisor(y: Term) -> Term:
    """Replaces 0 and -1 by 1. A runtime may abort on a divisor of 0, and on the lowest integer divided by -1."""
    return where(y.equals(0) if y.dtype.kind == "u" else y.equals(0) | y.equals(-1), 1, y)


def _divide(x: Term, y: Term) -> Term:
    """In XLA, an integer divided by 0 has all its bits set."""
    if _is_plain_divisor(y):
        return x / y
    quotient = where(y.equals(0), np.array(-1).astype(x.dtype), x / _safe_divisor(y))
    return quotient if x.dtype.kind == "u" else where(y.equals(-1), -x, quotient)


def _remainder(x: Term, y: Term) -> Term:
    if _is_plain_divisor(y):
        return call(arithmetic.truncate_mod, x, y)
    return where(y.equals(0), x, call(arithmetic.truncate_mod, x, _safe_divisor(y)))


def _floor_divide(x: Term, y: Term) -> Term:
    if _is_plain_divisor(y):
        return call(arithmetic.floor_div, x, y)
    by_zero = where(x.equals(0), x.constant(-1), -2)
    return where(y.equals(0), by_zero, y.equals(-1), -x, call(arithmetic.floor_div, x, _safe_divisor(y)))


def _log_add_exp(x: Term, y: Term) -> Term:
    if _is_zero(x) or _is_zero(y):
        return node("Softplus", y if _is_zero(x) else x)
    return where((x - y).is_nan(), x + y, call(arithmetic.log_add_exp, x, y))


register_elementwise(
    {
        **{op_type: partial(node, name) for op_type, name in _OPERATORS.items()},
        "add": _by_dtype(operator.add, operator.or_),
        "multiply": _by_dtype(operator.mul, operator.and_),
        "maximum": _by_dtype(_maximum, operator.or_),
        "minimum": _by_dtype(minimum, operator.and_),
        "subtract": operator.sub,
        "negate": lambda x: 0 - x if x.dtype.kind == "u" else -x,
        "divide": _divide,
        "remainder": _remainder,
        "power": partial(call, arithmetic.power),
        "and": operator.and_,
        "or": operator.or_,
        "xor": operator.xor,
        "not": operator.invert,
        "atan2": atan2,
        "cbrt": lambda x: (x.float64().sign() * abs(x.float64()) ** (1 / 3)).cast(x.dtype),
        "clamp": lambda low, x, high: minimum(maximum(x, low), high),
        "exponential_minus_one": _rounded_once(arithmetic.expm1),
        "log_plus_one": _rounded_once(arithmetic.log1p),
        "is_finite": lambda x: abs(x) < np.inf,
        "round_nearest_afz": lambda x: where(x.is_inf(), x, call(arithmetic.round_half_away, x)),
        "rsqrt": _rounded_once(lambda g, x: g.op.Reciprocal(g.op.Sqrt(x))),
        "select": where,
        "chlo.erfc": _rounded_once(arithmetic.erfc),
        "jnp.floor_divide": _floor_divide,
        "jnp.remainder": lambda x, y: x % (y if _is_plain_divisor(y) else _safe_divisor(y)),
        "jnp.logaddexp": _log_add_exp,
    }
)


@elementwise("compare")
def convert_compare(op: Op, x: Term, y: Term) -> Term:
    if x.dtype == BOOL:
        x, y = x.cast(np.int32), y.cast(np.int32)
    compare = _COMPARISONS[op.attributes["comparison_direction"]]
    if op.attributes.get("compare_type") != "TOTALORDER" or not is_float(x.dtype):
        return compare(x, y)
    first, *others = zip(total_order_keys(x), total_order_keys(y), strict=True)
    return where(Term.equals(*first), compare(*others[0]), compare(*first)) if others else compare(*first)


@elementwise("convert")
def convert_convert(op: Op, x: Term) -> Term:
    """XLA saturates a float that the integer dtype cannot hold, and makes 0 of NaN."""
    dtype = onnx_dtype(op.outputs[0])
    if not is_float(x.dtype) or dtype.kind not in "iu":
        return x.cast(dtype)
    limits, x = np.iinfo(dtype), x if x.dtype.itemsize >= 4 else x.float32()
    is_above = x >= float(limits.max)
    inside = where(is_above | x.is_nan(), 0, maximum(x, float(limits.min)))
    return where(is_above, np.array(limits.max, dtype), inside.cast(dtype))


on_each_part("add", "subtract", "negate", "select")
