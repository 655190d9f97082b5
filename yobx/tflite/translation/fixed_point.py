"""The fixed-point arithmetic of LiteRT's integer kernels, bit for bit, on int64 terms.

Most quantised ops convert to float arithmetic, which is within one step of the kernel. These functions are for the
kernels that stray further, and for recurrences, which would feed that step back and let it grow. Qm.n is an integer
that stands for itself divided by 2^n.
"""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from yobx._errors import ConversionError
from yobx.builder.dtypes import INT32
from yobx.lowering.terms import Term, node, where

_Q28_ONE = 2**28


def saturated(x: Term, dtype: Any) -> Term:
    """Clamps `x` to the range of an integer dtype. The result is still int64."""
    return node("Clip", x, np.iinfo(dtype).min, np.iinfo(dtype).max)


def divided(x: Term, divisor: Any) -> Term:
    """Divides by powers of two, and rounds halves away from zero."""
    half = divisor / 2 if isinstance(divisor, Term) else divisor // 2
    return (x + x.sign() * half) / divisor


def fraction_product(x: Term, y: Any, bits: int = 31) -> Term:
    """Returns `x * y / 2^bits`, and rounds halves up. Div rounds towards zero, so an offset keeps it positive."""
    offset = 2 ** (2 * bits)
    return (x * y + (offset + 2 ** (bits - 1))) / 2**bits - offset // 2**bits


def rescaled(x: Term, factors: Any, rounds_up: Term | None = None) -> Term:
    """Multiplies int32 values by real numbers, which the kernels hold as a Q0.31 fraction and a power of two.

    Where the mask `rounds_up` is true, the last halves go up and not away from zero, as in some vectorised loops.
    """
    fractions, exponents = np.frexp(np.asarray(factors, np.float64))
    if not np.isfinite(fractions).all() or (exponents > 30).any():
        raise ConversionError("the ratio of two of its scales is too large for the kernel's integers")
    multipliers = np.where(exponents < -31, 0, np.floor(fractions * 2**31 + 0.5)).astype(np.int64)
    left, right = (2 ** np.clip(shift, 0, 31).astype(np.int64) for shift in (exponents, -exponents))
    product = fraction_product(x * left, multipliers)
    if (right == 1).all():
        return product
    return divided(product if rounds_up is None else product + (rounds_up & (product < 0)).int64(), right)


def rounded_shift(x: Term, bits: int) -> Term:
    """Divides by `2 ** bits`, and rounds halves up."""
    raised = x + 2**bits // 2
    return (raised - raised % 2**bits) / 2**bits


def rescaled_wrapping(x: Term, factor: float) -> Term:
    """Works as `rescaled` does for one factor, but a large product wraps around as in the elementwise kernels."""
    fraction, exponent = math.frexp(factor)
    if exponent > 0:  # The shift left wraps around in 32 bits, and a CPU reads only the low bits of its count.
        x = (x * 2 ** (exponent % 32)).cast(INT32).int64()
    scaled = rounded_shift(x * math.floor(fraction * 2**31 + 0.5), 31)
    return divided(scaled, 2 ** min(max(-exponent, 0), 32))


def matrix_product(x: Term, zero_point: int, weights: Term, weight_zero_point: int = 0) -> Term:
    """Returns `(x - zero_point) @ (weights - weight_zero_point).T` for 8-bit levels.

    Both become uint8, since a CPU without VNNI saturates the products of uint8 and int8.
    """

    def unsigned(levels: Term, zero: int) -> tuple[Term, Term]:
        offset = 0 if levels.dtype == np.uint8 else 128
        return (levels.int64() + offset).cast(np.uint8) if offset else levels, levels.constant(zero + offset, np.uint8)

    (x, x_zero), (weights, weight_zero) = unsigned(x, zero_point), unsigned(weights.T, weight_zero_point)
    return node("MatMulInteger", x, weights, x_zero, weight_zero).int64()


def divided_by_root(x: Term, variance: Term) -> Term:
    """Returns `x / sqrt(variance)` by the kernels' five steps of Newton's method, which leave a visible error."""
    # A power of four brings the variance between 2^27 and 2^29. `scalings` counts from the power 1/4.
    scalings = (variance[..., None] < 2 * 4 ** np.arange(1, 15)).int64().sum(-1)
    normalized = variance * variance.constant(4 ** np.arange(15)).take(scalings) / 4
    half, estimate = divided(normalized / 2, 2), variance.constant(_Q28_ONE)
    for _ in range(5):
        cube = fraction_product(fraction_product(estimate, estimate), estimate) * 2**6
        estimate = (fraction_product(estimate, 3 * _Q28_ONE // 2) - fraction_product(half, cube)) * 2**3
    shifts = 12 - np.arange(15)
    left, right = (variance.constant(2 ** np.maximum(n, 0)).take(scalings) for n in (-shifts, shifts))
    multiplier = fraction_product(estimate, round(2**30.5)) * left
    return where(variance <= 1, x, divided(fraction_product(x, multiplier), right))
