"""The gamma function and its relatives. Each takes float64 and gives float64."""

from __future__ import annotations

import math

from yobx.builder.lowering.iteration import loop
from yobx.builder.lowering.polynomials import bernoulli, polynomial
from yobx.builder.lowering.terms import Term, broadcast, concat, product, where

INF, NAN = math.inf, math.nan
#: From here on the asymptotic series are exact to rounding. Smaller arguments are moved up by as much.
_FAR = 10
_ORDERS = range(2, 18, 2)
_MOST_STEPS = 100_000
_CONVERGED = 1e-15


def _is_pole(x: Term) -> Term:
    return (x <= 0) & x.equals(x.floor())


def _turn(x: Term) -> Term:
    """pi * x, less whole multiples of pi, which would cost digits."""
    return (x - x.round()) * math.pi


def lgamma(x: Term) -> Term:
    size = abs(x)
    z = where(size < _FAR, size + _FAR, size)
    series = polynomial(1 / (z * z), [float(bernoulli(n) / (n * (n - 1))) for n in _ORDERS]) / z
    skipped = where(size < _FAR, product([size + k for k in range(_FAR)]), 1).log()
    positive = (z - 0.5) * (z.log() - 1) + (math.log(2 * math.pi) - 1) / 2 + series - skipped
    reflected = math.log(math.pi) - size.log() - abs(_turn(x).sin()).log() - positive
    return where(_is_pole(x), INF, x.equals(1) | x.equals(2), 0, x < 0, reflected, positive)


def digamma(x: Term) -> Term:
    shifted = where(x < 0, 1 - x, x)
    z = shifted + _FAR
    series = polynomial(1 / (z * z), [0, *(float(bernoulli(n) / n) for n in _ORDERS)])
    result = z.log() - 0.5 / z - series - (1 / (shifted[..., None] + list(range(_FAR)))).sum(-1)
    reflected = result - math.pi * _turn(x).cos() / _turn(x).sin()
    return where(x.equals(0), -INF, _is_pole(x), NAN, x < 0, reflected, result)


def zeta(x: Term, q: Term) -> Term:
    """Hurwitz's, by Euler and Maclaurin's formula."""
    x, q = broadcast(x, q)
    behind = where((q < 0) & ~_is_pole(q), -q, 0)
    count = concat([[0.0], behind.flat()]).max().int64() + 2 * _FAR
    (total,) = loop(count, [x.zeros(x.shape)], lambda i, total: [total + (q + i.float64()) ** -x])
    z = q + count.float64()
    factor, rest = x / z, z / (x - 1) + 0.5
    for n in _ORDERS:
        rest = rest + factor * float(bernoulli(n) / math.factorial(n))
        factor = factor * (x + (n - 1)) * (x + n) / (z * z)
    power = z**-x
    total = where(power.equals(0), total, total + power * rest)
    at_pole = where((x / 2).equals((x / 2).floor()), x.constant(INF), NAN)
    is_undefined = (q <= 0) & ~x.equals(x.floor())
    return where(x.equals(1), INF, x < 1, NAN, _is_pole(q), at_pole, is_undefined, NAN, total)


def polygamma(n: Term, x: Term) -> Term:
    sign = where((n / 2).equals((n / 2).floor()), n.constant(-1), 1)
    higher = sign * lgamma(n + 1).exp() * zeta(n + 1, x)
    return where(~n.equals(n.floor()) | (n < 0), NAN, n.equals(0), digamma(x), higher)


def incomplete_gamma(a: Term, x: Term) -> tuple[Term, Term]:
    """The lower and the upper regularised function. The smaller of the two keeps its relative accuracy."""
    a, x = broadcast(a, x)
    is_upper = (x > 1) & (x > a)
    near, far = where(is_upper, 0, x), where(is_upper, x, a + 1e30)

    def add(i: Term, total: Term, term: Term) -> list[Term]:
        term = term * near / (a + (i + 1).float64())
        return [total + term, term]

    def descend(i: Term, value: Term, c: Term, d: Term) -> list[Term]:
        k = (i + 1).float64()
        return _lentz(value, c, d, k * (a - k), far + 2 * k + 1 - a)

    series = loop(_MOST_STEPS, [1 / a, 1 / a], add, as_long_as=lambda total, term: (term > total * _CONVERGED).any())[0]
    start = 1 / (far + 1 - a)
    fraction = loop(_MOST_STEPS, [start, a.constant(1e300).expand(a.shape), start], descend, as_long_as=_moves)[0]
    small = (a * x.log() - x - lgamma(a)).exp() * where(is_upper, fraction, series)
    small = where((x < 0) | ~(a > 0) | x.is_nan(), NAN, x.equals(0) | x.equals(INF) | a.equals(INF), 0, small)
    return where(is_upper, 1 - small, small), where(is_upper, small, 1 - small)


def incomplete_beta(a: Term, b: Term, x: Term) -> Term:
    """Regularised."""
    a, b, x = broadcast(a, b, x)
    is_valid = (a > 0) & (b > 0) & (x >= 0) & (x <= 1)
    is_mirrored = x > (a + 1) / (a + b + 2)  # The fraction converges quickly only below that.
    p, q, t = where(is_mirrored, b, a), where(is_mirrored, a, b), where(is_valid, where(is_mirrored, 1 - x, x), 0)

    def descend(i: Term, value: Term, c: Term, d: Term) -> list[Term]:
        m = (i + 1).float64()
        s = p + 2 * m
        value, c, d = _lentz(value, c, d, m * (q - m) * t / ((s - 1) * s), 1)
        return _lentz(value, c, d, -(p + m) * (p + q + m) * t / (s * (s + 1)), 1)

    start = 1 / (1 - (p + q) * t / (p + 1))
    fraction = loop(_MOST_STEPS, [start, a.constant(1).expand(a.shape), start], descend, as_long_as=_moves)[0]
    small = (lgamma(a + b) - lgamma(a) - lgamma(b) + p * t.log() + q * (1 - t).log()).exp() * fraction / p
    is_undefined = (a < 0) | (b < 0) | (x < 0) | (x > 1) | (a.equals(0) & b.equals(0))
    inside = where(~is_valid, NAN, is_mirrored, 1 - small, small)
    return where(is_undefined, NAN, a.equals(0), 1, b.equals(0) | x.equals(0), 0, x.equals(1), 1, inside)


def _lentz(value: Term, c: Term, d: Term, numerator: Term, denominator: Term | int) -> list[Term]:
    """One more level of a continued fraction."""
    c, d = (where(y.equals(0), 1e-300, y) for y in (denominator + numerator / c, denominator + numerator * d))
    return [value * c / d, c, 1 / d]


def _moves(value: Term, c: Term, d: Term) -> Term:
    return (abs(c * d - 1) > _CONVERGED).any()
