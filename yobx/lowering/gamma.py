"""The gamma function and its relatives. Each function takes and returns float64."""

from __future__ import annotations

import math

from yobx.lowering.iteration import loop
from yobx.lowering.polynomials import bernoulli, polynomial
from yobx.lowering.terms import Term, broadcast, concat, product, where

INF, NAN = math.inf, math.nan
#: From this argument on, the asymptotic series are exact to rounding. A smaller argument is shifted up by this much.
_FAR = 10
_ORDERS = range(2, 18, 2)
_MAX_STEPS = 100_000
_TOLERANCE = 1e-15


def is_pole(x: Term) -> Term:
    """Whether the gamma function has a pole at `x`, as it has at zero and at the negative integers."""
    return (x <= 0) & x.equals(x.floor())


def _reduced_angle(x: Term) -> Term:
    """Returns pi * x minus the nearest multiple of pi. A large angle would lose digits in Sin and Cos."""
    return (x - x.round()) * math.pi


def lgamma(x: Term) -> Term:
    """Returns log(|gamma(x)|), by Stirling's series."""
    magnitude = abs(x)
    z = where(magnitude < _FAR, magnitude + _FAR, magnitude)
    series = polynomial(1 / (z * z), [float(bernoulli(n) / (n * (n - 1))) for n in _ORDERS]) / z
    skipped = where(magnitude < _FAR, product([magnitude + k for k in range(_FAR)]), 1).log()
    positive = (z - 0.5) * (z.log() - 1) + (math.log(2 * math.pi) - 1) / 2 + series - skipped
    reflected = math.log(math.pi) - magnitude.log() - abs(_reduced_angle(x).sin()).log() - positive
    return where(is_pole(x), INF, x.equals(1) | x.equals(2), 0, x < 0, reflected, positive)


def digamma(x: Term) -> Term:
    shifted = where(x < 0, 1 - x, x)
    z = shifted + _FAR
    series = polynomial(1 / (z * z), [0, *(float(bernoulli(n) / n) for n in _ORDERS)])
    result = z.log() - 0.5 / z - series - (1 / (shifted[..., None] + list(range(_FAR)))).sum(-1)
    reflected = result - math.pi * _reduced_angle(x).cos() / _reduced_angle(x).sin()
    return where(x.equals(0), -INF, is_pole(x), NAN, x < 0, reflected, result)


def zeta(x: Term, q: Term) -> Term:
    """Returns the Hurwitz zeta function, by the Euler-Maclaurin formula."""
    x, q = broadcast(x, q)
    steps_to_zero = where((q < 0) & ~is_pole(q), -q, 0)
    count = concat([[0.0], steps_to_zero.flat()]).max().int64() + 2 * _FAR
    (total,) = loop(count, [x.zeros(x.shape)], lambda i, total: [total + (q + i.float64()) ** -x])
    z = q + count.float64()
    factor = x / z
    rest = z / (x - 1) + 0.5
    for n in _ORDERS:
        rest = rest + factor * float(bernoulli(n) / math.factorial(n))
        factor = factor * (x + (n - 1)) * (x + n) / (z * z)
    power = z**-x
    total = where(power.equals(0), total, total + power * rest)
    at_pole = where((x / 2).equals((x / 2).floor()), x.constant(INF), NAN)
    is_undefined = (q <= 0) & ~x.equals(x.floor())
    return where(x.equals(1), INF, x < 1, NAN, is_pole(q), at_pole, is_undefined, NAN, total)


def polygamma(n: Term, x: Term) -> Term:
    sign = where((n / 2).equals((n / 2).floor()), n.constant(-1), 1)
    higher = sign * lgamma(n + 1).exp() * zeta(n + 1, x)
    return where(~n.equals(n.floor()) | (n < 0), NAN, n.equals(0), digamma(x), higher)


def incomplete_gamma(a: Term, x: Term) -> tuple[Term, Term]:
    """Returns the lower and upper regularised incomplete gamma functions. The smaller keeps its relative accuracy."""
    a, x = broadcast(a, x)
    is_upper = (x > 1) & (x > a)
    near, far = where(is_upper, 0, x), where(is_upper, x, a + 1e30)

    def add_term(i: Term, total: Term, term: Term) -> list[Term]:
        term = term * near / (a + (i + 1).float64())
        return [total + term, term]

    def add_level(i: Term, value: Term, c: Term, d: Term) -> list[Term]:
        k = (i + 1).float64()
        return _lentz(value, c, d, k * (a - k), far + 2 * k + 1 - a)

    def term_matters(total: Term, term: Term) -> Term:
        return (term > total * _TOLERANCE).any()

    series = loop(_MAX_STEPS, [1 / a, 1 / a], add_term, as_long_as=term_matters)[0]
    start = 1 / (far + 1 - a)
    state = [start, a.constant(1e300).expand(a.shape), start]
    fraction = loop(_MAX_STEPS, state, add_level, as_long_as=_is_changing)[0]
    small = (a * x.log() - x - lgamma(a)).exp() * where(is_upper, fraction, series)
    small = where((x < 0) | ~(a > 0) | x.is_nan(), NAN, x.equals(0) | x.equals(INF) | a.equals(INF), 0, small)
    return where(is_upper, 1 - small, small), where(is_upper, small, 1 - small)


def incomplete_beta(a: Term, b: Term, x: Term) -> Term:
    """Returns the regularised incomplete beta function, by a continued fraction."""
    a, b, x = broadcast(a, b, x)
    is_valid = (a > 0) & (b > 0) & (x >= 0) & (x <= 1)
    is_mirrored = x > (a + 1) / (a + b + 2)  # The fraction converges quickly only below this bound.
    p, q = where(is_mirrored, b, a), where(is_mirrored, a, b)
    t = where(is_valid, where(is_mirrored, 1 - x, x), 0)

    def add_level(i: Term, value: Term, c: Term, d: Term) -> list[Term]:
        m = (i + 1).float64()
        s = p + 2 * m
        value, c, d = _lentz(value, c, d, m * (q - m) * t / ((s - 1) * s), 1)
        return _lentz(value, c, d, -(p + m) * (p + q + m) * t / (s * (s + 1)), 1)

    start = 1 / (1 - (p + q) * t / (p + 1))
    fraction = loop(_MAX_STEPS, [start, a.constant(1).expand(a.shape), start], add_level, as_long_as=_is_changing)[0]
    small = (lgamma(a + b) - lgamma(a) - lgamma(b) + p * t.log() + q * (1 - t).log()).exp() * fraction / p
    is_undefined = (a < 0) | (b < 0) | (x < 0) | (x > 1) | (a.equals(0) & b.equals(0))
    inside = where(~is_valid, NAN, is_mirrored, 1 - small, small)
    return where(is_undefined, NAN, a.equals(0), 1, b.equals(0) | x.equals(0), 0, x.equals(1), 1, inside)


def _lentz(value: Term, c: Term, d: Term, numerator: Term, denominator: Term | int) -> list[Term]:
    """Adds one level to a continued fraction by Lentz's method, and returns the new `value`, `c` and `d`."""
    c, d = (where(y.equals(0), 1e-300, y) for y in (denominator + numerator / c, denominator + numerator * d))
    return [value * c / d, c, 1 / d]


def _is_changing(value: Term, c: Term, d: Term) -> Term:
    """Whether the last step of `_lentz` still changed any element."""
    return (abs(c * d - 1) > _TOLERANCE).any()
