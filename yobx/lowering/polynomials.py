"""Polynomials, and Chebyshev fits whose coefficients are computed at conversion time."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from fractions import Fraction
from functools import cache

import numpy as np

from yobx.lowering.terms import Term


def polynomial(x: Term, coefficients: Sequence[float]) -> Term:
    """Evaluates a polynomial by Horner's rule. The coefficient of the lowest power comes first."""
    result = x.constant(float(coefficients[-1]))
    for coefficient in coefficients[-2::-1]:
        result = result * x + float(coefficient)
    return result


def fitted(function: Callable[[float], float], x: Term, low: float, high: float, degree: int) -> Term:
    """Approximates `function(x)`, for a Python function that is smooth between `low` and `high`.

    The function is interpolated by a Chebyshev series, which the graph evaluates by Clenshaw's recurrence.
    """
    first, *rest = map(float, np.polynomial.Chebyshev.interpolate(np.vectorize(function), degree, [low, high]).coef)
    u = (x - (low + high) / 2) * (2 / (high - low))
    twice, current, previous = u * 2, x.constant(rest.pop()), x.constant(0)
    for coefficient in reversed(rest):
        current, previous = twice * current - previous + coefficient, current
    return u * current - previous + first


def integral(function: Callable[[np.ndarray], np.ndarray], end: float) -> complex:
    """Integrates from 0 to `end` in NumPy, by Gauss-Legendre quadrature. This supplies the values for a fit."""
    points, weights = np.polynomial.legendre.leggauss(16)
    pieces = 12
    places = (np.arange(pieces)[:, None] + (points + 1) / 2) * (end / pieces)
    return complex((function(places) * weights).sum() * end / (2 * pieces))


@cache
def bernoulli(n: int) -> Fraction:
    """Returns the nth Bernoulli number, with B(1) = -1/2."""
    return Fraction(1) if n == 0 else -sum((math.comb(n + 1, k) * bernoulli(k) for k in range(n)), Fraction()) / (n + 1)
