"""Elementwise arithmetic, comparisons, logic and selection."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable
from typing import Any

import ml_dtypes
import numpy as np

from yobx.builder.dtypes import BOOL, is_float
from yobx.lowering import arithmetic, bits
from yobx.lowering.iteration import loop
from yobx.lowering.terms import Term, broadcast, call, maximum, minimum, node, where
from yobx.torch.analysis.tensors import dtype_of
from yobx.torch.ops.common import Number, aten, formula, is_one, numeric, pointwise
from yobx.torch.translation.scope import OpContext, widened


def _with_scalar(at: OpContext, function: Callable[[Term, Term], Term], x: Any, y: Any) -> Term:
    """Applies `function` in the result's dtype, or in float32 if a half-precision tensor meets a scalar.

    PyTorch keeps such a scalar in float32, so the scalar may exceed the range of half precision.
    """
    has_scalar = any(not isinstance(value, Term) or not value.rank for value in (x, y))
    dtype = np.float32 if has_scalar and is_float(at.dtype) and at.dtype.itemsize == 2 else at.dtype
    return function(numeric(at.term(x, dtype)), numeric(at.term(y, dtype)))


def _addends(at: OpContext, x: Any, y: Any, alpha: Number) -> tuple[Term, Term]:
    """Returns `x` and `alpha * y`. PyTorch rounds all three to half precision, but not the product."""
    x, y = numeric(at.term(x)), numeric(at.term(y))
    if is_one(alpha):
        return x, y
    dtype = widened(x.dtype)
    return x.cast(dtype), y.cast(dtype) * at.term(alpha, x.dtype).cast(dtype)


@aten("add.Tensor,Scalar")
def add(at: OpContext, x: Any, y: Any, alpha: Number = 1) -> Term:
    x, y = _addends(at, x, y, alpha)
    return x + y


@aten("sub.Tensor,Scalar")
def subtract(at: OpContext, x: Any, y: Any, alpha: Number = 1) -> Term:
    x, y = _addends(at, x, y, alpha)
    return x - y


aten("rsub.Tensor,Scalar")(lambda at, x, y, alpha: subtract(at, y, x, alpha))
aten("mul.Tensor,Scalar")(lambda at, x, y: _with_scalar(at, operator.mul, x, y))


def _floor_divide(x: Term, y: Term) -> Term:
    """Divides and rounds down. Floats follow Python, in which 1 // 0.1 is 9 although 1 / 0.1 rounds to 10."""
    if not is_float(x.dtype):
        return call(arithmetic.floor_div, x, y)
    rest = call(arithmetic.truncate_mod, x, y)
    quotient = (x - rest) / y - (~rest.equals(0) & ((rest < 0) ^ (y < 0))).cast(x.dtype)
    return where(y.equals(0), x / y, quotient.round())


def _truncate_divide(x: Term, y: Term) -> Term:
    return call(arithmetic.truncate_div, x, y)


@aten("div.Tensor,Scalar,Tensor_mode,Scalar_mode true_divide.Tensor,Scalar")
def divide(at: OpContext, x: Any, y: Any, rounding: str | None = None) -> Term:
    if rounding is None:
        return _with_scalar(at, operator.truediv, x, y)
    # Only a single divisor stays float32. Any other quotient is rounded to half precision before it is made whole.
    is_single = not isinstance(y, Term) or all(y.static_size(axis) == 1 for axis in range(y.rank))
    dtype = widened(at.dtype) if is_single else at.dtype
    x, y = numeric(at.term(x).cast(dtype)), numeric(at.term(y, dtype))
    return _floor_divide(x, y) if rounding == "floor" else _truncate_divide(x, y)


aten("floor_divide.default,Scalar")(lambda at, x, y: divide(at, x, y, "floor"))


@aten("pow.Tensor_Tensor,Tensor_Scalar,Scalar", "pow_.Tensor,Scalar")
def power(at: OpContext, base: Any, exponent: Any) -> Term:
    x = numeric(at.term(base))
    if is_float(at.dtype):
        # For these exponents PyTorch takes a square root, which differs from pow at -inf.
        if not isinstance(exponent, Term) and abs(exponent) == 0.5:
            return x.sqrt() if exponent > 0 else 1 / x.sqrt()
        return x ** at.term(exponent)
    y = numeric(at.term(exponent))
    result = call(arithmetic.integer_power, x, abs(y))
    return where((y < 0) & ~abs(x).equals(1), 0, result) if x.dtype.kind == "i" else result


def on_floats_only(function: Callable[[Term], Term]) -> Callable[[Term], Term]:
    """Makes a rounding function leave integers unchanged."""
    return lambda x: function(x) if is_float(x.dtype) else x


def _sign(x: Term) -> Term:
    if x.dtype == BOOL:
        return x
    return where(x.is_nan(), 0, x.sign()) if is_float(x.dtype) else x.sign()


def _ignoring_nan(extreme: Callable[..., Term]) -> Callable[[Term, Term], Term]:
    """Makes `maximum` or `minimum` return the other operand where one operand is NaN."""

    def choose(x: Term, y: Term) -> Term:
        if is_float(x.dtype):
            return where(x.is_nan(), y, y.is_nan(), x, extreme(x, y))
        return extreme(numeric(x), numeric(y))

    return choose


def _gcd(x: Term, y: Term) -> Term:
    """Runs Euclid's algorithm in a Loop, until it has ended for every element."""

    def step(i: Term, a: Term, b: Term) -> list[Term]:
        return [where(b.equals(0), a, b), a % maximum(b, 1)]

    return loop(None, broadcast(abs(x), abs(y)), step, as_long_as=lambda a, b: (b > 0).any())[0]


def _shift_left(x: Term, amount: Term) -> Term:
    """Shifts left. An amount that is negative, or not below the dtype's width, gives 0."""
    width = 8 * x.dtype.itemsize
    return where((amount < 0) | (amount >= width), 0, bits.shift_left(x, amount.clip(0, width - 1)))


def _shift_right(x: Term, amount: Term) -> Term:
    """Shifts right. An amount that is negative, or not below the dtype's width, leaves only the sign: 0 or -1."""
    width = 8 * x.dtype.itemsize
    is_out_of_range = (amount < 0) | (amount >= width)
    sign_bits = 0 - (x < 0).cast(x.dtype)
    return where(is_out_of_range, sign_bits, bits.shift_right(x, amount.clip(0, width - 1)))


def _heaviside(x: Term, at_zero: Term) -> Term:
    return where(numeric(x).equals(0), at_zero, (numeric(x) > 0).cast(at_zero.dtype))


def _lerp(start: Term, end: Term, weight: Term) -> Term:
    """Interpolates from the nearer end, as PyTorch does, so that both ends are exact."""
    return where(abs(weight) < 0.5, start + weight * (end - start), end - (end - start) * (1 - weight))


pointwise(
    {
        "abs": "Abs",
        "neg": "Neg",
        "reciprocal": "Reciprocal",
        "square": lambda x: x * x,
        "ceil": on_floats_only(Term.ceil),
        "floor": on_floats_only(Term.floor),
        "round": on_floats_only(Term.round),
        "trunc": on_floats_only(lambda x: call(arithmetic.truncate, x)),
        "frac": lambda x: x - call(arithmetic.truncate, x),
        "sign sgn": _sign,
        "copysign.Tensor,Scalar": lambda x, y: abs(x) * where(bits.is_negative(y), x.constant(-1), 1),
        "maximum max.other": lambda x, y: maximum(numeric(x), numeric(y)),
        "minimum min.other": lambda x, y: minimum(numeric(x), numeric(y)),
        "fmax": _ignoring_nan(maximum),
        "fmin": _ignoring_nan(minimum),
        "gcd": _gcd,
        "lcm": lambda x, y: abs(x / maximum(_gcd(x, y), 1) * y),
        "heaviside": _heaviside,
        "lerp.Tensor,Scalar": _lerp,
        "addcmul": lambda x, y, z, value: x + value * y * z,
        "addcdiv": lambda x, y, z, value: x + value * y / z,
        "bitwise_and.Tensor,Scalar,Scalar_Tensor __and__.Tensor,Scalar": operator.and_,
        "bitwise_or.Tensor,Scalar,Scalar_Tensor __or__.Tensor,Scalar": operator.or_,
        "bitwise_xor.Tensor,Scalar,Scalar_Tensor __xor__.Tensor,Scalar": operator.xor,
        "bitwise_not": operator.invert,
        "bitwise_left_shift.Tensor,Tensor_Scalar,Scalar_Tensor __lshift__.Tensor,Scalar": _shift_left,
        "bitwise_right_shift.Tensor,Tensor_Scalar,Scalar_Tensor __rshift__.Tensor,Scalar": _shift_right,
    }
)
pointwise(
    {
        "fmod.Tensor,Scalar": lambda x, y: call(arithmetic.truncate_mod, x, y),
        "remainder.Tensor,Scalar,Scalar_Tensor": lambda x, y: call(arithmetic.floor_mod, x, y),
    },
    rounds_scalars=True,
)


@formula("round.decimals")
def round_to_decimals(at: OpContext, x: Term, decimals: int) -> Term:
    factor = at.term(10.0 ** abs(decimals))
    return (x * factor).round() / factor if decimals >= 0 else (x / factor).round() * factor


@aten("clamp.default,Tensor clip.default,Tensor clamp_min.default,Tensor hardtanh")
def clamp(at: OpContext, x: Term, low: Any, high: Any = None) -> Term:
    x = numeric(at.term(x))
    limits = [None if limit is None else numeric(at.term(limit)) for limit in (low, high)]
    has_finite_limits = all(isinstance(limit, int | float) and math.isfinite(limit) for limit in (low, high))
    if is_float(x.dtype) and has_finite_limits and low <= high:
        return node("Clip", x, *limits)
    x = x if low is None else maximum(x, limits[0])
    return x if high is None else minimum(x, limits[1])


aten("clamp_max.default,Tensor")(lambda at, x, high: clamp(at, x, None, high))


def _comparison(function: Callable[[Term, Term], Term]) -> Callable[..., Term]:
    """Makes a converter that promotes both operands to a common dtype, and then compares them."""

    def convert(at: OpContext, x: Any, y: Any) -> Term:
        dtype = at.common_dtype(0, 1)
        return function(numeric(at.term(x, dtype)), numeric(at.term(y, dtype)))

    return convert


COMPARISONS: dict[str, Callable[[Term, Term], Term]] = {
    "eq": Term.equals,
    "ne": lambda x, y: ~x.equals(y),
    "lt": operator.lt,
    "le": operator.le,
    "gt": operator.gt,
    "ge": operator.ge,
}
for _name, _function in COMPARISONS.items():
    aten(f"{_name}.Tensor,Scalar")(_comparison(_function))

aten("logical_and")(lambda at, x, y: x.cast(BOOL) & y.cast(BOOL))
aten("logical_or")(lambda at, x, y: x.cast(BOOL) | y.cast(BOOL))
aten("logical_xor")(lambda at, x, y: x.cast(BOOL) ^ y.cast(BOOL))
aten("logical_not")(lambda at, x: ~x.cast(BOOL))


def _float_test(test: Callable[[Term], Term], for_integers: bool = False) -> Callable[[OpContext, Term], Term]:
    """Makes a converter for a test such as `isnan`, whose answer is the same for all integers and booleans."""

    def convert(at: OpContext, x: Term) -> Term:
        return test(x) if is_float(x.dtype) else at.term(for_integers).expand(x.shape)

    return convert


formula("isnan")(_float_test(Term.is_nan))
formula("isinf")(_float_test(Term.is_inf))
formula("isposinf")(_float_test(lambda x: x.equals(math.inf)))
formula("isneginf")(_float_test(lambda x: x.equals(-math.inf)))
formula("isfinite")(_float_test(lambda x: abs(x) < math.inf, for_integers=True))
formula("signbit")(lambda at, x: bits.is_negative(x) if is_float(x.dtype) else numeric(x) < 0)


@formula("isclose")
def is_close(at: OpContext, x: Term, y: Term, rtol: float, atol: float, equal_nan: bool) -> Term:
    a, b = (value if is_float(value.dtype) else value.float32() for value in (x, y))
    own = dtype_of(at.inferred_argument(0))

    def rounded(value: Term) -> Term:  # PyTorch composes this of other ops, each of which rounds to half precision.
        return value.cast(own).cast(a.dtype) if is_float(own) else value

    error, allowed = rounded(abs(a - b)), rounded(rounded(a.constant(atol)) + rounded(abs(rtol * b)))
    close = x.equals(y) | ((error < math.inf) & (error <= allowed))
    return close | (a.is_nan() & b.is_nan()) if equal_nan else close


@aten("nan_to_num")
def nan_to_num(at: OpContext, x: Term, nan: float | None, high: float | None, low: float | None) -> Term:
    if not is_float(x.dtype):
        return x
    largest = float(ml_dtypes.finfo(x.dtype).max)
    high = largest if high is None else high
    low = -largest if low is None else low
    return where(x.is_nan(), nan or 0, x.equals(math.inf), high, x.equals(-math.inf), low, x)


@aten("where.self,Scalar,ScalarSelf,ScalarOther")
def choose(at: OpContext, condition: Term, x: Any, y: Any) -> Term:
    return where(condition.cast(BOOL), at.term(x), at.term(y))


aten("masked_fill.Scalar,Tensor")(lambda at, x, mask, value: choose(at, mask, value, x))
formula("nextafter")(lambda at, x, y: bits.next_after(at.term(x), at.term(y), dtype_of(at.result)))


@formula("frexp.Tensor")
def frexp(at: OpContext, x: Term) -> list[Term]:
    """Returns the mantissa and the exponent. Zero, infinity and NaN have the exponent 0."""
    magnitude = where((abs(x) < math.inf) & ~x.equals(0), abs(x), 0.5).float64()
    exponent = minimum((magnitude.log() / math.log(2)).round(), 1023)
    exponent = exponent + (magnitude >= magnitude.constant(2) ** exponent).float64()
    return [x.float64() / magnitude.constant(2) ** (exponent - 1) / 2, exponent]
