"""Complex arithmetic on pairs of real terms."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import NamedTuple

from yobx.lowering.bits import is_negative
from yobx.lowering.terms import Term, maximum, minimum, node, stack, where


def atan2(y: Term, x: Term) -> Term:
    large, small = maximum(abs(x), abs(y)), minimum(abs(x), abs(y))
    ratio = where(large.equals(0), 0, small.is_inf(), 1, small / large)
    angle = node("Atan", ratio)
    angle = where(abs(y) > abs(x), math.pi / 2 - angle, angle)
    angle = where(x.is_nan() | y.is_nan(), math.nan, is_negative(x), math.pi - angle, angle)
    return angle * where(is_negative(y), y.constant(-1), 1)


def _cosh(x: Term) -> Term:
    return (x.exp() + (-x).exp()) / 2


def _sinh(x: Term) -> Term:
    return where(abs(x) < 1e-3, x + x * x * x / 6, (x.exp() - (-x).exp()) / 2)


class Complex(NamedTuple):
    """A complex tensor, held as its real and imaginary parts."""

    real: Term
    imag: Term

    @staticmethod
    def from_pairs(pairs: Term) -> Complex:
        """Reads a tensor whose last axis holds the real and the imaginary part."""
        return Complex(pairs[..., 0], pairs[..., 1])

    @staticmethod
    def from_slices(pairs: Term) -> Complex:
        """As `from_pairs`, with Slice, which onnxruntime runs far faster than Gather on the last axis of a spectrum."""
        return Complex(*(node("Squeeze", pairs[..., part : part + 1], [-1]) for part in (0, 1)))

    @staticmethod
    def from_real(real: Term) -> Complex:
        return Complex(real, real.zeros(real.shape))

    def pairs(self) -> Term:
        """Returns a tensor whose last axis holds the real and the imaginary part."""
        return stack(self, -1)

    def map(self, function: Callable[[Term], Term]) -> Complex:
        return Complex(function(self.real), function(self.imag))

    def float64(self) -> Complex:
        return self.map(Term.float64)

    def constant(self, value: complex) -> Complex:
        return Complex(self.real.constant(value.real), self.real.constant(value.imag))

    def replaced(self, condition: Term, replacement: float) -> Complex:
        """Returns this tensor, with the real number `replacement` wherever `condition` holds."""
        return Complex(where(condition, replacement, self.real), where(condition, 0, self.imag))

    def equals(self, other: Complex) -> Term:
        return self.real.equals(other.real) & self.imag.equals(other.imag)

    def conjugate(self) -> Complex:
        return Complex(self.real, -self.imag)

    def times(self, other: Complex, multiply: Callable[[Term, Term], Term] = lambda a, b: a * b) -> Complex:
        """Returns the product. `multiply` is the product of two real tensors, such as a matrix product."""
        (a, b), (c, d) = self, other
        return Complex(multiply(a, c) - multiply(b, d), multiply(a, d) + multiply(b, c))

    def divided_by(self, other: Complex) -> Complex:
        """Returns `self / other`."""
        scale = maximum(abs(other.real), abs(other.imag))  # Scaling keeps the squares from over- or underflowing.
        c, d = other.map(lambda part: part / scale)
        return self.times(Complex(c, -d)).map(lambda part: part / (c * c + d * d) / scale)

    def is_zero(self) -> Term:
        return self.real.equals(0) & self.imag.equals(0)

    def magnitude(self) -> Term:
        """Returns the absolute value, computed so that no square overflows."""
        a, b = abs(self.real), abs(self.imag)
        large = maximum(a, b)
        ratio = minimum(a, b) / large
        return where(a.is_inf() | b.is_inf(), math.inf, large.equals(0), 0, large * (1 + ratio * ratio).sqrt())

    def angle(self) -> Term:
        return atan2(self.imag, self.real)

    def exp(self) -> Complex:
        size = self.real.exp()
        return Complex(size * self.imag.cos(), where(self.imag.equals(0), 0, size * self.imag.sin()))

    def log(self) -> Complex:
        return Complex(self.magnitude().log(), self.angle())

    def sqrt(self) -> Complex:
        large = ((self.magnitude() + abs(self.real)) / 2).sqrt()
        small = where(large.equals(0), 0, abs(self.imag) / (2 * large))
        sign = where(is_negative(self.imag), large.constant(-1), 1)
        return Complex(where(self.real < 0, small, large), sign * where(self.real < 0, large, small))

    def power(self, exponent: Complex) -> Complex:
        result = exponent.times(self.log()).exp()
        return result.replaced(self.is_zero() & (exponent.real > 0), 0).replaced(exponent.is_zero(), 1)

    def sign(self) -> Complex:
        return self.map(lambda part: part / self.magnitude()).replaced(self.is_zero(), 0)

    def cos(self) -> Complex:
        return Complex(self.real.cos() * _cosh(self.imag), -self.real.sin() * _sinh(self.imag))

    def sin(self) -> Complex:
        return Complex(self.real.sin() * _cosh(self.imag), self.real.cos() * _sinh(self.imag))

    def tanh(self) -> Complex:
        a, b = (2 * self.real).clip(-80, 80), 2 * self.imag
        return Complex(_sinh(a), b.sin()).map(lambda part: part / (_cosh(a) + b.cos()))
