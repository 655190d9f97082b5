"""Elementwise functions that ONNX lacks, or defines differently from the source frameworks."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import cache

import numpy as np

from yobx.builder.dtypes import FLOAT32, FLOAT64, is_float
from yobx.builder.marks import Mark, marked
from yobx.builder.protocol import GraphBuilderExtendedProtocol as Builder

SELU_SCALE, SELU_ALPHA = 1.0507009873554805, 1.6732632423543772

#: erfc underflows beyond this, even in float64.
_ERFC_LIMIT = 26.5


def floor_mod(g: Builder, x: str, y: str) -> str:
    """Returns the remainder that has the sign of the divisor, as Python's `%` does."""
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
    # Div rounds towards zero. It has rounded up wherever its remainder differs from Mod's, which has the sign of `y`.
    rounded_up = g.op.Not(g.op.Equal(g.op.Sub(x, g.op.Mul(quotient, y)), g.op.Mod(x, y)))
    return g.op.Sub(quotient, g.op.Cast(rounded_up, to=dtype))


def truncate(g: Builder, x: str) -> str:
    return g.op.Mul(g.op.Sign(x), g.op.Floor(g.op.Abs(x)))


def truncate_mod(g: Builder, x: str, y: str) -> str:
    """Returns the remainder that has the sign of the dividend, as C's `fmod` does."""
    with marked(g, Mark.NONE if is_float(g.get_type(x)) else Mark.EXACT_INTEGERS):
        return g.op.Mod(x, y, fmod=1)


def truncate_div(g: Builder, x: str, y: str) -> str:
    return truncate(g, g.op.Div(x, y)) if is_float(g.get_type(x)) else g.op.Div(x, y)


def round_half_away(g: Builder, x: str) -> str:
    """Rounds halves away from zero, as C's `round` does. It avoids `x + 0.5`, since that sum is itself rounded."""
    whole = truncate(g, x)
    return g.op.Add(whole, truncate(g, g.op.Mul(g.op.Sub(x, whole), 2)))


def log_add_exp(g: Builder, x: str, y: str) -> str:
    """Returns log(exp(x) + exp(y)) without overflow."""
    larger = g.op.Max(x, y)
    total = g.op.Add(larger, log1p(g, g.op.Exp(g.op.Sub(g.op.Min(x, y), larger))))
    return g.op.Where(g.op.IsInf(larger), larger, total)


def integer_power(g: Builder, x: str, y: str) -> str:
    """Returns `x ** y` for integers, where `y` must not be negative. It wraps around on overflow, as the sources do."""
    with marked(g, Mark.EXACT_INTEGERS):
        return g.op.Pow(x, y)


def power(g: Builder, x: str, y: str) -> str:
    return g.op.Pow(x, y) if is_float(g.get_type(x)) else integer_power(g, x, y)


def in_float32_or_wider(g: Builder, function: Callable[[Builder, str], str], x: str) -> str:
    """Applies `function` in float32 or float64, so that a half-precision result is rounded once and not per node."""
    dtype = g.get_type(x)
    return g.op.Cast(function(g, g.op.Cast(x, to=FLOAT64 if dtype == FLOAT64 else FLOAT32)), to=dtype)


def log1p(g: Builder, x: str) -> str:
    """Returns log(1 + x) as log(u) * x / (u - 1), where u = 1 + x. The quotient cancels the rounding of u."""
    u = g.op.Add(x, 1)
    corrected = g.op.Mul(g.op.Log(u), g.op.Div(x, g.op.Sub(u, 1)))
    return g.op.Where(g.op.Or(g.op.Equal(u, 1), g.op.Equal(u, np.inf)), x, corrected)


def expm1(g: Builder, x: str) -> str:
    """Returns exp(x) - 1. Near 0 it uses (u - 1) * x / log(u), where u = exp(x), which cancels the rounding of u."""
    u = g.op.Exp(x)
    plain = g.op.Sub(u, 1)
    corrected = g.op.Where(g.op.Equal(u, 1), x, g.op.Mul(plain, g.op.Div(x, g.op.Log(u))))
    return g.op.Where(g.op.Less(g.op.Abs(x), 1), corrected, plain)


def selu(g: Builder, x: str) -> str:
    """Adds a Selu with exact constants. ONNX's defaults are rounded to float32, which is too coarse for float64."""
    return g.op.Selu(x, alpha=SELU_ALPHA, gamma=SELU_SCALE)


def erfc(g: Builder, x: str) -> str:
    """Returns 1 - erf(x), with full relative accuracy in the tail, where a subtraction leaves only rounding error."""
    magnitude = g.op.Abs(x)
    t = g.op.Div(2, g.op.Add(g.op.Min(magnitude, _ERFC_LIMIT), 2))
    offset, scale, coefficients = _erfc_polynomial(24 if g.get_type(x) == FLOAT64 else 9)
    u = g.op.Add(g.op.Mul(t, scale), offset)
    exponent = g.constant(coefficients[-1], g.get_type(x))
    for coefficient in coefficients[-2::-1]:
        exponent = g.op.Add(g.op.Mul(exponent, u), coefficient)
    tail = g.op.Mul(t, g.op.Exp(g.op.Sub(exponent, g.op.Mul(magnitude, magnitude))))
    return g.op.Where(g.op.Less(x, 0), g.op.Sub(2, tail), tail)


@cache
def _erfc_polynomial(degree: int) -> tuple[float, float, list[float]]:
    """Fits log(erfc(x) / t) + x * x, which is smooth in t = 2 / (2 + x), as a polynomial in offset + scale * t.

    Returns the offset, the scale and the coefficients, lowest power first.
    """

    def exponent(t: float) -> float:
        x = 2 / t - 2
        return math.log(math.erfc(x) / t) + x * x

    fit = np.polynomial.Chebyshev.interpolate(np.vectorize(exponent), degree, [2 / (2 + _ERFC_LIMIT), 1])
    offset, scale = fit.mapparms()
    return float(offset), float(scale), list(map(float, np.polynomial.chebyshev.cheb2poly(fit.coef)))
