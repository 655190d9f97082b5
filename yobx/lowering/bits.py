"""Shifts, and conversions between numbers and their bit patterns, written as arithmetic."""

from __future__ import annotations

import math
from typing import Any

import ml_dtypes
import numpy as np

from yobx.builder.dtypes import DType, is_float
from yobx.lowering.checks import require
from yobx.lowering.terms import Term, call, maximum, node, where


def unsigned(x: Term) -> Term:
    """Reinterprets an integer as the unsigned dtype of the same width."""
    return x.cast(f"u{x.dtype.itemsize}")


def shift_left(x: Term, amount: Any) -> Term:
    return _shift(x, amount, "LEFT")


def shift_right(x: Term, amount: Any) -> Term:
    """Shifts right. The shift is arithmetic for a signed integer, which keeps its sign."""
    if x.dtype.kind == "u":
        return _shift(x, amount, "RIGHT")
    shifted = _shift(where(x < 0, -1 - x, x), amount, "RIGHT")
    return where(x < 0, -1 - shifted, shifted)


def _shift(x: Term, amount: Any, direction: str) -> Term:
    amount = unsigned(amount) if isinstance(amount, Term) else amount
    return node("BitShift", unsigned(x), amount, direction=direction).cast(x.dtype)


def digits(x: Term, width: int) -> Term:
    """Splits each integer into digits of `width` bits along a new last axis, the lowest digit first."""
    pieces = shift_right(unsigned(x)[..., None], np.arange(0, 8 * x.dtype.itemsize, width))
    return pieces % 2**width


def from_digits(pieces: Term, width: int, dtype: DType) -> Term:
    """Joins `digits` back into an unsigned integer as wide as `dtype`.

    The sum is a MatMul, which runtimes compute exactly. Their ReduceSum may round large integers.
    """
    weights = (np.uint64(1) << np.arange(0, 8 * dtype.itemsize, width, dtype=np.uint64)).view(np.int64)
    return (pieces.int64()[..., None, :] @ weights[:, None])[..., 0, 0].cast(f"u{dtype.itemsize}")


def count_ones(x: Term) -> Term:
    """Returns the number of bits that are set, as int64."""
    return x.constant([digit.bit_count() for digit in range(16)], np.int64).take(digits(x, 4).int64()).sum(-1)


def count_leading_zeros(x: Term) -> Term:
    x, width = unsigned(x), 8 * x.dtype.itemsize
    for power in range(width.bit_length() - 1):  # This sets every bit below the highest.
        x = x | shift_right(x, 2**power)
    return width - count_ones(x)


def is_negative(x: Term) -> Term:
    """Whether `x` is below zero or is -0.0."""
    return (x < 0) | (1 / x < 0)


def without_nan(x: Term) -> Term:
    """Returns a copy of `x` that makes the model fail on NaN, whose sign and payload no ONNX operator can read."""
    return call(require, x, ~x.is_nan(), "the bits of a NaN cannot be read")


def to_bits(x: Term, dtype: DType) -> Term:
    """Returns the bits that `x` has in `dtype`, as an unsigned integer. Any NaN gives the positive quiet NaN."""
    if not is_float(dtype):
        return unsigned(x.cast(dtype))
    layout = ml_dtypes.finfo(dtype)
    x = x.float64()
    magnitude = where(x.is_nan() | x.is_inf(), 1, abs(x))
    exponent = (magnitude.log() / math.log(2)).round().clip(layout.minexp, layout.maxexp - 1)
    exponent = maximum(where(magnitude < _two_to(exponent), exponent - 1, exponent), layout.minexp)
    # The leading 1 of a normal number carries into the exponent's field.
    field = (exponent - layout.minexp).int64() * 2**layout.nmant
    bits = field + (magnitude / _two_to(exponent) * 2.0**layout.nmant).int64()
    infinite = (2**layout.nexp - 1) << layout.nmant
    bits = where(x.is_nan(), infinite + (1 << (layout.nmant - 1)), x.is_inf(), infinite, bits)
    return (bits + is_negative(x).int64() * -(2 ** (layout.bits - 1))).cast(f"u{dtype.itemsize}")


def from_bits(bits: Term, dtype: DType) -> Term:
    """Returns the value of `dtype` whose bit pattern is the unsigned integer `bits`."""
    if not is_float(dtype):
        return bits.cast(dtype)
    layout = ml_dtypes.finfo(dtype)
    fraction = (bits % 2**layout.nmant).float64() / 2.0**layout.nmant
    field = (shift_right(bits, layout.nmant) % 2**layout.nexp).float64()
    magnitude = (fraction + (field > 0).float64()) * _two_to(maximum(field, 1) + (layout.minexp - 1))
    magnitude = where(field < 2**layout.nexp - 1, magnitude, fraction.equals(0), math.inf, math.nan)
    return (magnitude * (1 - 2 * shift_right(bits, layout.bits - 1).float64())).cast(dtype)


def reinterpret(x: Term, source: DType, target: DType) -> Term:
    """Reads the bits that `x` has in `source` as `target`. The narrower of the two has one more axis, at the end."""
    if source == target:
        return x
    if is_float(source):
        x = without_nan(x)
    x = to_bits(x, source)
    if source.itemsize > target.itemsize:
        x = digits(x, 8 * target.itemsize)
    elif source.itemsize < target.itemsize:
        x = from_digits(x, 8 * source.itemsize, target)
    return from_bits(x.cast(f"u{target.itemsize}"), target)


def next_after(x: Term, towards: Term, dtype: DType) -> Term:
    """Returns the neighbour of `x` among the values of `dtype`, in the direction of `towards`."""
    bits = to_bits(x, dtype)
    moved = from_bits(where((x < towards) ^ (x < 0), bits + 1, bits - 1), dtype).cast(x.dtype)
    least = (towards - x).sign() * float(ml_dtypes.finfo(dtype).smallest_subnormal)
    return where(x.is_nan() | towards.is_nan(), math.nan, x.equals(towards), towards, x.equals(0), least, moved)


def reduce_precision(x: Term, exponent_bits: int, mantissa_bits: int) -> Term:
    """Rounds to a narrower float, with ties to even. A narrower exponent leaves no subnormal numbers."""
    layout, y = ml_dtypes.finfo(x.dtype), x
    if (dropped := layout.nmant - mantissa_bits) > 0:
        bits = to_bits(x, x.dtype)
        bits = bits + shift_right(bits, dropped) % 2 + (2 ** (dropped - 1) - 1)
        y = where(x.is_nan(), x, from_bits(shift_left(shift_right(bits, dropped), dropped), x.dtype))
    if exponent_bits < layout.nexp:
        bias = 2 ** (exponent_bits - 1) - 1
        y = y * where(abs(y) >= 2.0 ** (bias + 1), y.constant(math.inf), abs(y) < 2.0 ** (1 - bias), 0, 1)
    return y


def _two_to(exponent: Term) -> Term:
    return exponent.constant(2) ** exponent
