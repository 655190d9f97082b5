"""Bessel functions of order 0 and 1, in float64: a power series near zero, and a Chebyshev fit in 1 / x beyond."""

from __future__ import annotations

import math

import numpy as np

from yobx.lowering.polynomials import fitted, integral, polynomial
from yobx.lowering.terms import Term, where


def _series(x: Term, order: int, sign: int, terms: int, *, second_kind: bool = False) -> Term:
    """Returns the first `terms` terms of the power series of I for a `sign` of 1, or of J for -1.

    With `second_kind`, each term is weighted by a sum of two digammas, as the series of K and Y need.
    """
    coefficients = [sign**n / (math.factorial(n) * math.factorial(n + order)) for n in range(terms)]
    if second_kind:
        digamma = np.cumsum([-np.euler_gamma, *(1 / np.arange(1, terms + 1))])
        coefficients = [c * (digamma[n] + digamma[n + order]) for n, c in enumerate(coefficients)]
    result = polynomial(x * x / 4, coefficients)
    return result * x / 2 if order else result


def _envelope(order: int, t: complex) -> complex:
    """Returns K(x) * exp(x) * sqrt(2 * x / pi) for t = 1 / x, by Hankel's integral."""
    total = integral(lambda s: 2 * np.exp(-s * s) * s ** (2 * order) * (1 + s * s * t / 2) ** (order - 0.5), 7)
    return total / math.gamma(order + 0.5)


def scaled_i(x: Term, order: int) -> Term:
    """Returns I(x) * exp(-|x|), where I is the modified Bessel function of the first kind."""

    def far(t: float) -> float:
        end = 2 * math.asin(min(math.sqrt(22 * t), 1))
        return integral(lambda a: np.exp(-2 * np.sin(a / 2) ** 2 / t) * np.cos(order * a), end).real / math.sqrt(t)

    magnitude = abs(x)
    beyond = fitted(far, 1 / magnitude, 0, 1 / 8, 24) / (math.pi * magnitude.sqrt())
    return where(magnitude > 8, beyond * x.sign() if order else beyond, _series(x, order, 1, 24) * (-magnitude).exp())


def scaled_k(x: Term, order: int) -> Term:
    """Returns K(x) * exp(x), where K is the modified Bessel function of the second kind."""
    near = _series(x, order, 1, 14, second_kind=True) / 2 - (x / 2).log() * _series(x, order, 1, 14)
    far = fitted(lambda t: _envelope(order, t).real, 1 / x, 0, 1 / 2, 24) * (math.pi / 2 / x).sqrt()
    return where(x.equals(0), math.inf, x > 2, far, (1 / x - near if order else near) * x.exp())


def i(x: Term, order: int) -> Term:
    """Returns the modified Bessel function of the first kind."""
    return scaled_i(x, order) * abs(x).exp()


def k(x: Term, order: int) -> Term:
    """Returns the modified Bessel function of the second kind."""
    return scaled_k(x, order) * (-x).exp()


def _large_j_and_y(x: Term, order: int) -> tuple[Term, Term]:
    """Returns J(x) and Y(x) for x >= 4."""
    p = fitted(lambda t: _envelope(order, 1j * t).real, 1 / x, 0, 1 / 4, 22)
    q = fitted(lambda t: _envelope(order, 1j * t).imag, 1 / x, 0, 1 / 4, 22)
    phase, amplitude = x - (2 * order + 1) * math.pi / 4, (2 / math.pi / x).sqrt()
    return amplitude * (p * phase.cos() - q * phase.sin()), amplitude * (p * phase.sin() + q * phase.cos())


def j(x: Term, order: int) -> Term:
    """Returns the Bessel function of the first kind."""
    far = _large_j_and_y(abs(x), order)[0]
    return where(abs(x) > 4, far * x.sign() if order else far, _series(x, order, -1, 18))


def y(x: Term, order: int) -> Term:
    """Returns the Bessel function of the second kind, or -inf for x <= 0."""
    near = 2 * (x / 2).log() * _series(x, order, -1, 18) - _series(x, order, -1, 18, second_kind=True)
    return where(x <= 0, -math.inf, x > 4, _large_j_and_y(x, order)[1], (near - 2 / x if order else near) / math.pi)
