"""Elementwise arithmetic, comparisons, logic and selection."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable
from typing import Any

import ml_dtypes
import numpy as np

from yobx.builder.dtypes import BOOL, is_float
from yobx.builder.lowering import arithmetic, bits
from yobx.builder.lowering.iteration import loop
from yobx.builder.lowering.terms import Term, broadcast, call, maximum, minimum, node, where
from yobx.torch.ops.common import Number, along, aten, formula, numeric, pointwise, scaled
from yobx.torch.scope import Site
from yobx.torch.tensors import dtype_of


def _with_scalar(at: Site, function: Callable[[Term, Term], Term], x: Any, y: Any) -> Term:
    """PyTorch keeps a scalar in float32 where the tensor has half precision, so it may exceed that range."""
    has_scalar = any(not isinstance(value, Term) or not value.rank for value in (x, y))
    dtype = np.float32 if has_scalar and is_float(at.dtype) and at.dtype.itemsize == 2 else at.dtype
    return function(numeric(at.term(x, dtype)), numeric(at.term(y, dtype)))


@aten("add.Tensor,Scalar")
def add(at: Site, x: Any, y: Any, alpha: Number = 1) -> Term:
    return numeric(at.term(x)) + scaled(at, numeric(at.term(y)), alpha)


@aten("sub.Tensor,Scalar")
def subtract(at: Site, x: Any, y: Any, alpha: Number = 1) -> Term:
    return at.term(x) - scaled(at, at.term(y), alpha)


aten("rsub.Tensor,Scalar")(lambda at, x, y, alpha: subtract(at, y, x, alpha))
aten("mul.Tensor,Scalar")(lambda at, x, y: _with_scalar(at, operator.mul, x, y))


def _floor_divide(x: Term, y: Term) -> Term:
    """For floats it is Python's, in which 1 // 0.1 is 9 though 1 / 0.1 rounds to 10."""
    if not is_float(x.dtype):
        return call(arithmetic.floor_div, x, y)
    rest = call(arithmetic.truncate_mod, x, y)
    quotient = (x - rest) / y - (~rest.equals(0) & ((rest < 0) ^ (y < 0))).cast(x.dtype)
    return where(y.equals(0), x / y, quotient.round())


@aten("div.Tensor,Scalar,Tensor_mode,Scalar_mode true_divide.Tensor,Scalar")
def divide(at: Site, x: Any, y: Any, rounding: str | None = None) -> Term:
    if rounding is None:
        return _with_scalar(at, operator.truediv, x, y)
    return _with_scalar(
        at, _floor_divide if rounding == "floor" else lambda a, b: call(arithmetic.truncate_div, a, b), x, y
    )


aten("floor_divide.default,Scalar")(lambda at, x, y: divide(at, x, y, "floor"))


@aten("pow.Tensor_Tensor,Tensor_Scalar,Scalar", "pow_.Tensor,Scalar")
def power(at: Site, base: Any, exponent: Any) -> Term:
    x = numeric(at.term(base))
    if is_float(at.dtype):
        if not isinstance(exponent, Term) and abs(exponent) == 0.5:  # These differ from pow at -inf.
            return x.sqrt() if exponent > 0 else 1 / x.sqrt()
        return x ** at.term(exponent)
    y = numeric(at.term(exponent))
    result = call(arithmetic.integer_power, x, abs(y))
    return where((y < 0) & ~abs(x).equals(1), 0, result) if x.dtype.kind == "i" else result


def _for_floats(function: Callable[[Term], Term]) -> Callable[[Term], Term]:
    return lambda x: function(x) if is_float(x.dtype) else x


def _sign(x: Term) -> Term:
    return x if x.dtype == BOOL else where(x.is_nan(), 0, x.sign()) if is_float(x.dtype) else x.sign()


def _ignoring_nan(function: Callable[..., Term]) -> Callable[[Term, Term], Term]:
    def choose(x: Term, y: Term) -> Term:
        return (
            where(x.is_nan(), y, y.is_nan(), x, function(x, y))
            if is_float(x.dtype)
            else function(numeric(x), numeric(y))
        )

    return choose


def _gcd(x: Term, y: Term) -> Term:
    def step(i: Term, a: Term, b: Term) -> list[Term]:
        return [where(b.equals(0), a, b), a % maximum(b, 1)]

    return loop(None, broadcast(abs(x), abs(y)), step, as_long_as=lambda a, b: (b > 0).any())[0]


def _shift(function: Callable[[Term, Term], Term], beyond: Callable[[Term], Any]) -> Callable[[Term, Term], Term]:
    return lambda x, y: where(
        (y < 0) | (y >= 8 * x.dtype.itemsize), beyond(x), function(x, y.clip(0, 8 * x.dtype.itemsize - 1))
    )


pointwise(
    {
        "abs": "Abs",
        "neg": "Neg",
        "reciprocal": "Reciprocal",
        "square": lambda x: x * x,
        "ceil": _for_floats(Term.ceil),
        "floor": _for_floats(Term.floor),
        "round": _for_floats(Term.round),
        "trunc": _for_floats(lambda x: call(arithmetic.truncate, x)),
        "frac": lambda x: x - call(arithmetic.truncate, x),
        "sign sgn": _sign,
        "copysign.Tensor,Scalar": lambda x, y: abs(x) * where(bits.is_negative(y), x.constant(-1), 1),
        "fmod.Tensor,Scalar": lambda x, y: call(arithmetic.truncate_mod, x, y),
        "remainder.Tensor,Scalar,Scalar_Tensor": lambda x, y: call(arithmetic.floor_mod, x, y),
        "maximum max.other": lambda x, y: maximum(numeric(x), numeric(y)),
        "minimum min.other": lambda x, y: minimum(numeric(x), numeric(y)),
        "fmax": _ignoring_nan(maximum),
        "fmin": _ignoring_nan(minimum),
        "gcd": _gcd,
        "lcm": lambda x, y: abs(x / maximum(_gcd(x, y), 1) * y),
        "heaviside": lambda x, y: where(numeric(x).equals(0), y, (numeric(x) > 0).cast(y.dtype)),
        "lerp.Tensor,Scalar": lambda x, y, w: where(abs(w) < 0.5, x + w * (y - x), y - (y - x) * (1 - w)),
        "addcmul": lambda x, y, z, value: x + value * y * z,
        "addcdiv": lambda x, y, z, value: x + value * y / z,
        "bitwise_and.Tensor,Scalar,Scalar_Tensor __and__.Tensor,Scalar": operator.and_,
        "bitwise_or.Tensor,Scalar,Scalar_Tensor __or__.Tensor,Scalar": operator.or_,
        "bitwise_xor.Tensor,Scalar,Scalar_Tensor __xor__.Tensor,Scalar": operator.xor,
        "bitwise_not": operator.invert,
        "bitwise_left_shift.Tensor,Tensor_Scalar,Scalar_Tensor __lshift__.Tensor,Scalar": _shift(
            bits.shift_left, lambda x: 0
        ),
        "bitwise_right_shift.Tensor,Tensor_Scalar,Scalar_Tensor __rshift__.Tensor,Scalar": _shift(
            bits.shift_right, lambda x: 0 - (x < 0).cast(x.dtype)
        ),
    }
)


@formula("round.decimals")
def round_to_decimals(at: Site, x: Term, decimals: int) -> Term:
    factor = at.term(10.0 ** abs(decimals))
    return (x * factor).round() / factor if decimals >= 0 else (x / factor).round() * factor


@aten("clamp.default,Tensor clip.default,Tensor clamp_min.default,Tensor hardtanh")
def clamp(at: Site, x: Term, low: Any, high: Any = None) -> Term:
    x = numeric(at.term(x))
    limits = [None if limit is None else numeric(at.term(limit)) for limit in (low, high)]
    if (
        is_float(x.dtype)
        and all(isinstance(limit, int | float) and math.isfinite(limit) for limit in (low, high))
        and low <= high
    ):
        return node("Clip", x, *limits)
    x = x if low is None else maximum(x, limits[0])
    return x if high is None else minimum(x, limits[1])


aten("clamp_max.default,Tensor")(lambda at, x, high: clamp(at, x, None, high))


def _comparison(function: Callable[[Term, Term], Term]) -> Callable[..., Term]:
    return lambda at, *xs: function(*(numeric(at.term(x, at.common_dtype(0, 1))) for x in xs))


COMPARISONS: dict[str, Callable[[Term, Term], Term]] = {
    "eq": Term.equals,
    "ne": lambda x, y: ~x.equals(y),
    **{name: getattr(operator, name) for name in ("lt", "le", "gt", "ge")},
}
for _name, _function in COMPARISONS.items():
    aten(f"{_name}.Tensor,Scalar")(_comparison(_function))

_LOGIC: dict[str, Any] = {"and": operator.and_, "or": operator.or_, "xor": operator.xor, "not": operator.invert}
for _name, _function in _LOGIC.items():
    aten(f"logical_{_name}")(lambda at, *xs, function=_function: function(*(x.cast(BOOL) for x in xs)))


def _test(function: Callable[[Term], Term], otherwise: bool = False) -> Callable[[Site, Term], Term]:
    return lambda at, x: function(x) if is_float(x.dtype) else at.term(otherwise).expand(x.shape)


formula("isnan")(_test(Term.is_nan))
formula("isinf")(_test(Term.is_inf))
formula("isposinf")(_test(lambda x: x.equals(math.inf)))
formula("isneginf")(_test(lambda x: x.equals(-math.inf)))
formula("isfinite")(_test(lambda x: abs(x) < math.inf, otherwise=True))
formula("signbit")(lambda at, x: bits.is_negative(x) if is_float(x.dtype) else numeric(x) < 0)


@formula("isclose")
def is_close(at: Site, x: Term, y: Term, rtol: float, atol: float, equal_nan: bool) -> Term:
    a, b = (value if is_float(value.dtype) else value.float32() for value in (x, y))
    close = x.equals(y) | ((abs(a - b) < math.inf) & (abs(a - b) <= atol + abs(rtol * b)))
    return close | (a.is_nan() & b.is_nan()) if equal_nan else close


@aten("nan_to_num")
def nan_to_num(at: Site, x: Term, nan: float | None, high: float | None, low: float | None) -> Term:
    if not is_float(x.dtype):
        return x
    largest = float(ml_dtypes.finfo(x.dtype).max)
    high, low = largest if high is None else high, -largest if low is None else low
    return where(x.is_nan(), nan or 0, x.equals(math.inf), high, x.equals(-math.inf), low, x)


@aten("where.self,Scalar,ScalarSelf,ScalarOther")
def choose(at: Site, condition: Term, x: Any, y: Any) -> Term:
    return where(condition.cast(BOOL), at.term(x), at.term(y))


aten("masked_fill.Scalar,Tensor")(lambda at, x, mask, value: choose(at, mask, value, x))
formula("nextafter")(lambda at, x, y: bits.next_after(at.term(x), at.term(y), dtype_of(at.result)))


@formula("frexp.Tensor")
def split_exponent(at: Site, x: Term) -> list[Term]:
    size = where((abs(x) < math.inf) & ~x.equals(0), abs(x), 0.5).float64()
    exponent = minimum((size.log() / math.log(2)).round(), 1023)
    exponent = exponent + (size >= size.constant(2) ** exponent).float64()
    return [x.float64() / size.constant(2) ** (exponent - 1) / 2, exponent]


@formula("fake_quantize_per_tensor_affine.default,tensor_qparams")
def fake_quantize(at: Site, x: Term, scale: Any, zero: Any, low: int, high: int) -> Term:
    scale, zero = at.term(scale), at.term(zero)
    return (minimum(maximum((x * (1 / scale)).round() + zero, low), high) - zero) * scale


@formula("fake_quantize_per_channel_affine")
def fake_quantize_channels(at: Site, x: Term, scale: Term, zero: Term, axis: int, low: int, high: int) -> Term:
    return fake_quantize(at, x, along(scale, axis, x.rank), along(zero, axis, x.rank), low, high)
