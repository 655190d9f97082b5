"""Elementwise functions that ONNX lacks, or defines in another way than the frameworks do."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import cache

import numpy as np

from yobx.builder.dtypes import FLOAT32, FLOAT64, is_float
from yobx.builder.protocol import GraphBuilderExtendedProtocol as Builder

#: erfc underflows beyond this, even in float64.
_ERFC_LIMIT = 26.5


def floor_mod(g: Builder, x: str, y: str) -> str:
    """The remainder with the sign of the divisor."""
    if not is_float(g.get_type(x)):
        return g.op.Mod(x, y)
    remainder = g.op.Mod(x, y, fmod=1)
    wraps = g.op.And(g.op.Not(g.op.Equal(remainder, 0)), g.op.Xor(g.op.Less(remainder, 0), g.op.Less(y, 0)))
    return g.op.Where(wraps, g.op.Add(remainder, y), remainder)


def floor_div(g: Builder, x: str, y: str) -> str:
    dtype = g.get_type(x)
    quotient = g.op.Div(x, y)
    if is_float(dtype):
        return g.op.Floor(quotient)
    if dtype.kind == "u":
        return quotient
    # Div truncates. It rounded up where its remainder differs from Mod's, which has the divisor's sign.
    rounded_up = g.op.Not(g.op.Equal(g.op.Sub(x, g.op.Mul(quotient, y)), g.op.Mod(x, y)))
    return g.op.Sub(quotient, g.op.Cast(rounded_up, to=dtype))


def truncate(g: Builder, x: str) -> str:
    return g.op.Mul(g.op.Sign(x), g.op.Floor(g.op.Abs(x)))


def truncate_mod(g: Builder, x: str, y: str) -> str:
    """The remainder with the sign of the dividend. onnxruntime's fmod takes integers through a double."""
    return g.op.Mod(x, y, fmod=1) if is_float(g.get_type(x)) else g.op.Sub(x, g.op.Mul(g.op.Div(x, y), y))


def truncate_div(g: Builder, x: str, y: str) -> str:
    return truncate(g, g.op.Div(x, y)) if is_float(g.get_type(x)) else g.op.Div(x, y)


def round_half_away(g: Builder, x: str) -> str:
    """As C's `round`. Adding a half first would itself round."""
    whole = truncate(g, x)
    return g.op.Add(whole, truncate(g, g.op.Mul(g.op.Sub(x, whole), 2)))


def log_add_exp(g: Builder, x: str, y: str) -> str:
    larger = g.op.Max(x, y)
    total = g.op.Add(larger, log1p(g, g.op.Exp(g.op.Sub(g.op.Min(x, y), larger))))
    return g.op.Where(g.op.IsInf(larger), larger, total)


def integer_power(g: Builder, x: str, y: str) -> str:
    """Squares and multiplies, which wraps as the frameworks do. onnxruntime's Pow may round to a double."""
    dtype, known = g.get_type(x), g.get_constant(y)
    bits = 8 * dtype.itemsize if known is None else int(known.max(initial=1)).bit_length()
    result = g.constant(1, dtype)
    for _ in range(bits):
        result = g.op.Mul(result, g.op.Where(g.op.Equal(g.op.Mod(y, 2), 1), x, 1))
        x, y = g.op.Mul(x, x), g.op.Div(y, 2)
    return result


def in_float32_or_wider(g: Builder, function: Callable[[Builder, str], str], x: str) -> str:
    """Applies a function of several nodes, rounding to a half-precision dtype only once."""
    dtype = g.get_type(x)
    return g.op.Cast(function(g, g.op.Cast(x, to=FLOAT64 if dtype == FLOAT64 else FLOAT32)), to=dtype)


def log1p(g: Builder, x: str) -> str:
    """log(u) * x / (u - 1), for u = 1 + x, cancels the rounding of u."""
    u = g.op.Add(x, 1)
    corrected = g.op.Mul(g.op.Log(u), g.op.Div(x, g.op.Sub(u, 1)))
    return g.op.Where(g.op.Or(g.op.Equal(u, 1), g.op.Equal(u, np.inf)), x, corrected)


def expm1(g: Builder, x: str) -> str:
    """(u - 1) * x / log(u), for u = exp(x), cancels the rounding of u."""
    u = g.op.Exp(x)
    plain = g.op.Sub(u, 1)
    corrected = g.op.Where(g.op.Equal(u, 1), x, g.op.Mul(plain, g.op.Div(x, g.op.Log(u))))
    return g.op.Where(g.op.Less(g.op.Abs(x), 1), corrected, plain)


def selu(g: Builder, x: str) -> str:
    """ONNX's defaults are these numbers rounded to float32, which would not do for float64."""
    return g.op.Selu(x, alpha=1.6732632423543772, gamma=1.0507009873554805)


def erfc(g: Builder, x: str) -> str:
    """Keeps its relative accuracy in the tail, where 1 - erf(x) is all rounding."""
    size = g.op.Abs(x)
    t = g.op.Div(2, g.op.Add(g.op.Min(size, _ERFC_LIMIT), 2))
    offset, scale, coefficients = _erfc_polynomial(24 if g.get_type(x) == FLOAT64 else 9)
    u = g.op.Add(g.op.Mul(t, scale), offset)
    exponent = g.constant(coefficients[-1], g.get_type(x))
    for coefficient in coefficients[-2::-1]:
        exponent = g.op.Add(g.op.Mul(exponent, u), coefficient)
    tail = g.op.Mul(t, g.op.Exp(g.op.Sub(exponent, g.op.Mul(size, size))))
    return g.op.Where(g.op.Less(x, 0), g.op.Sub(2, tail), tail)


@cache
def _erfc_polynomial(degree: int) -> tuple[float, float, list[float]]:
    """Fits log(erfc(x) / t) + x * x, which is smooth in t = 2 / (2 + x), as a polynomial in offset + scale * t."""

    def exponent(t: float) -> float:
        x = 2 / t - 2
        return math.log(math.erfc(x) / t) + x * x

    fit = np.polynomial.Chebyshev.interpolate(np.vectorize(exponent), degree, [2 / (2 + _ERFC_LIMIT), 1])
    offset, scale = fit.mapparms()
    return float(offset), float(scale), list(map(float, np.polynomial.chebyshev.cheb2poly(fit.coef)))
