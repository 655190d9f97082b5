"""Trigonometric and hyperbolic functions, their inverses, and Erf, accurate to a few ulps in float64."""

from __future__ import annotations

import math
from collections.abc import Callable
from fractions import Fraction
from functools import wraps

from yobx.lowering import arithmetic
from yobx.lowering.polynomials import polynomial
from yobx.lowering.terms import Term, call, minimum, where

#: For x below this, 1 + x * x rounds to 1. For x above its reciprocal, 1 + x * x rounds to x * x.
_TINY = 2.0**-28
_HALF_PI = Fraction("1.570796326794896619231321691639751442098584699687552910487472")
_PIECE_BITS = 26


def log1p(x: Term) -> Term:
    return call(arithmetic.log1p, x)


def expm1(x: Term) -> Term:
    return call(arithmetic.expm1, x)


def _odd(of_magnitude: Callable[[Term], Term]) -> Callable[[Term], Term]:
    """Extends a function of positive numbers to an odd function. The function must be close to x near 0.

    A tiny x is returned as it is. It is the last operand of `where`, the only one in which -0.0 keeps its sign.
    """

    @wraps(of_magnitude)
    def function(x: Term) -> Term:
        return where(abs(x) > _TINY, x.sign() * of_magnitude(abs(x)), x)

    return function


def _pieces_of_half_pi() -> list[float]:
    """Splits pi / 2 into summands with so few bits that each one times a number of quarter turns is exact."""
    pieces, rest = [], _HALF_PI
    for place in range(1, 6):
        piece = Fraction(round(rest * 2 ** (_PIECE_BITS * place - 1)), 2 ** (_PIECE_BITS * place - 1))
        pieces.append(float(piece))
        rest -= piece
    return pieces


@_odd
def tan(x: Term) -> Term:
    """Subtracts whole quarter turns first, since Sin and Cos lose digits near their zeros, except for large angles."""
    turns = where(x < 2.0**_PIECE_BITS, (x * (2 / math.pi)).round(), 0)
    for piece in _pieces_of_half_pi():
        x = x - turns * piece
    return where((turns / 2).floor() < turns / 2, -x.cos() / x.sin(), x.sin() / x.cos())


@_odd
def atan(x: Term) -> Term:
    """Refines a first guess that is off by 0.005. Each step adds the tangent of the error, which cubes the error."""
    ratio = minimum(x, 1 / x)
    angle = ratio / (1 + 0.28 * ratio * ratio)
    for _ in range(2):
        angle = angle + (ratio * angle.cos() - angle.sin()) / (angle.cos() + ratio * angle.sin())
    return where(x > 1, math.pi / 2 - angle, angle)


def asin(x: Term) -> Term:
    return atan(x / ((1 - x) * (1 + x)).sqrt())


def acos(x: Term) -> Term:
    return 2 * atan(((1 - x) / (1 + x)).sqrt())


def _half_exp(x: Term) -> Term:
    """Returns exp(x) / 2, which stays finite for slightly larger x than exp(x) does."""
    root = (x / 2).exp()
    return root / 2 * root


@_odd
def sinh(x: Term) -> Term:
    gain = expm1(x)
    return where(x < 20, (gain + gain / (gain + 1)) / 2, _half_exp(x))


def cosh(x: Term) -> Term:
    half = _half_exp(abs(x))
    return where(x.equals(0), 1, half + 0.25 / half)


@_odd
def asinh(x: Term) -> Term:
    return where(x > 1 / _TINY, x.log() + math.log(2), log1p(x + x * x / (1 + (1 + x * x).sqrt())))


def acosh(x: Term) -> Term:
    return where(x > 1 / _TINY, x.log() + math.log(2), log1p(x - 1 + (x - 1).sqrt() * (x + 1).sqrt()))


@_odd
def atanh(x: Term) -> Term:
    return log1p(2 * x / (1 - x)) / 2


def erf(x: Term) -> Term:
    series = [2 / math.sqrt(math.pi) * (-1) ** n / (math.factorial(n) * (2 * n + 1)) for n in range(19)]
    return where(abs(x) > 1, x.sign() * (1 - call(arithmetic.erfc, abs(x))), x * polynomial(x * x, series))


LOWERINGS = {f.__name__.capitalize(): f for f in (acos, acosh, asin, asinh, atan, atanh, cosh, erf, sinh, tan)}
