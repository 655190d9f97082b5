"""Inverse error functions, and integrals that have no closed form. Each function takes and returns float64."""

from __future__ import annotations

import math
from statistics import NormalDist

import numpy as np

from yobx.lowering.polynomials import bernoulli, fitted, integral, polynomial
from yobx.lowering.terms import Term, where


def erfinv(x: Term) -> Term:
    return _inverse_erf(x, (1 - x) * (1 + x))


def ndtri(p: Term) -> Term:
    """Returns the quantile function of the standard normal distribution."""
    return math.sqrt(2) * _inverse_erf(2 * p - 1, 4 * p * (1 - p))


def _inverse_erf(x: Term, gap: Term) -> Term:
    """Returns erfinv(x). `gap` is 1 - x * x, which the caller can compute more accurately in the tails."""

    def ratio(u: float) -> float:
        size = math.sqrt(-math.expm1(-math.expm1(u)))
        root = -NormalDist().inv_cdf(math.exp(-math.expm1(u)) / (1 + size) / 2) / math.sqrt(2)
        return root / size / math.exp(u / 2)

    w = 1 - gap.log()
    return where(gap.equals(0), x * math.inf, x * w.sqrt() * fitted(ratio, w.log(), 0, math.log(708), 60))


def dawson(x: Term) -> Term:
    """Returns Dawson's integral: exp(-x * x) times the integral of exp(t * t) from 0 to x."""

    def ratio(t: float) -> float:
        size = 3 / t - 3
        return integral(lambda s: np.exp(s * (s - 2 * size)), min(size, 50 / size)).real * (2 * size + 1 / size)

    return fitted(ratio, 3 / (3 + abs(x)), 0, 1, 88) / (2 * x + 1 / x)


def exponential_integral(x: Term) -> Term:
    """Returns Ei(x) for x >= 0."""
    near = np.euler_gamma + x.log() + polynomial(x, [0, *(1 / (k * math.factorial(k)) for k in range(1, 112))])
    half = (x / 2).exp()
    far = polynomial(1 / x, [math.factorial(k) for k in range(36)]) * half / x * half
    return where(x > 40, far, near)


def fresnel(x: Term) -> tuple[Term, Term]:
    """Returns the Fresnel integrals C(x) and S(x)."""

    def tail(t: float) -> complex:
        """Returns x times the integral from x to infinity, without its phase at x, for t = 1 / x.

        The path of integration is rotated in the complex plane so that the integrand decays.
        """
        turn = np.exp(1j * np.pi / 4)
        return turn * integral(lambda s: np.exp(-np.pi / 2 * (s * t) ** 2 + 1j * np.pi * s * turn), 18)

    angle, t = x * x * (math.pi / 2), 1 / abs(x)
    series = [(-1) ** (n // 2) / (math.factorial(n) * (2 * n + 1)) for n in range(40)]
    near = x * polynomial(angle * angle, series[0::2]), x * angle * polynomial(angle * angle, series[1::2])
    real, imag = (t * fitted(part, t, 0, 0.5, 26) for part in (lambda t: tail(t).real, lambda t: tail(t).imag))
    cos, sin = (where(angle.is_inf(), 0, wave) for wave in (angle.cos(), angle.sin()))
    far = 0.5 - real * cos + imag * sin, 0.5 - real * sin - imag * cos
    return where(t < 0.5, x.sign() * far[0], near[0]), where(t < 0.5, x.sign() * far[1], near[1])


def spence(x: Term) -> Term:
    """Returns the dilogarithm of 1 - x."""
    y = where(x > 1, 1 / x, x)
    z = where(y < 0.5, 1 - y, y)
    series = polynomial(-z.log(), [0, *(float(bernoulli(n) / math.factorial(n + 1)) for n in range(19))])
    below_one = where(y < 0.5, math.pi**2 / 6 - where(y.equals(0), 0, y.log() * z.log()) - series, series)
    return where(x > 1, -below_one - x.log() * x.log() / 2, below_one)
