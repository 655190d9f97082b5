"""The bits of integers and floats, by arithmetic."""

from __future__ import annotations

import math
from typing import Any

import ml_dtypes
import numpy as np

from yobx.builder.dtypes import DType, is_float
from yobx.builder.lowering.checks import require
from yobx.builder.lowering.terms import Term, call, maximum, node, where


def unsigned(x: Term) -> Term:
    """An integer's bits, in the unsigned dtype of its size."""
    return x.cast(f"u{x.dtype.itemsize}")


def shift_left(x: Term, amount: Any) -> Term:
    return _shift(x, amount, "LEFT")


def shift_right(x: Term, amount: Any) -> Term:
    """A signed integer keeps its sign."""
    if x.dtype.kind == "u":
        return _shift(x, amount, "RIGHT")
    shifted = _shift(where(x < 0, -1 - x, x), amount, "RIGHT")
    return where(x < 0, -1 - shifted, shifted)


def _shift(x: Term, amount: Any, direction: str) -> Term:
    amount = unsigned(amount) if isinstance(amount, Term) else amount
    return node("BitShift", unsigned(x), amount, direction=direction).cast(x.dtype)


def digits(x: Term, width: int) -> Term:
    """An integer in pieces of `width` bits along a new last axis, the lowest first."""
    pieces = shift_right(unsigned(x)[..., None], np.arange(0, 8 * x.dtype.itemsize, width))
    return pieces % 2**width


def from_digits(pieces: Term, width: int, dtype: DType) -> Term:
    """The bits of a `dtype`, from their `digits`. MatMul adds integers exactly, which ReduceSum does not."""
    weights = (np.uint64(1) << np.arange(0, 8 * dtype.itemsize, width, dtype=np.uint64)).view(np.int64)
    return (pieces.int64()[..., None, :] @ weights[:, None])[..., 0, 0].cast(f"u{dtype.itemsize}")


def is_negative(x: Term) -> Term:
    """True for -0.0 too."""
    return (x < 0) | (1 / x < 0)


def without_nan(x: Term) -> Term:
    """Makes the file fail on NaN, whose sign and payload no ONNX operator can read."""
    return call(require, x, ~x.is_nan(), "the bits of a NaN cannot be read")


def to_bits(x: Term, dtype: DType) -> Term:
    """The bits of `x` as a value of `dtype`, in an unsigned integer. Each NaN counts as the positive quiet one."""
    if not is_float(dtype):
        return unsigned(x.cast(dtype))
    layout, x = ml_dtypes.finfo(dtype), x.float64()
    size = where(x.is_nan() | x.is_inf(), 1, abs(x))
    exponent = (size.log() / math.log(2)).round().clip(layout.minexp, layout.maxexp - 1)
    exponent = maximum(where(size < _two_to(exponent), exponent - 1, exponent), layout.minexp)
    # The leading 1 of a normal number carries into the exponent's field.
    bits = (exponent - layout.minexp).int64() * 2**layout.nmant + (size / _two_to(exponent) * 2.0**layout.nmant).int64()
    infinite = (2**layout.nexp - 1) << layout.nmant
    bits = where(x.is_nan(), infinite + (1 << layout.nmant - 1), x.is_inf(), infinite, bits)
    return (bits + is_negative(x).int64() * -(2 ** (layout.bits - 1))).cast(f"u{dtype.itemsize}")


def from_bits(bits: Term, dtype: DType) -> Term:
    if not is_float(dtype):
        return bits.cast(dtype)
    layout = ml_dtypes.finfo(dtype)
    fraction = (bits % 2**layout.nmant).float64() / 2.0**layout.nmant
    field = (shift_right(bits, layout.nmant) % 2**layout.nexp).float64()
    size = (fraction + (field > 0).float64()) * _two_to(maximum(field, 1) + (layout.minexp - 1))
    size = where(field < 2**layout.nexp - 1, size, fraction.equals(0), math.inf, math.nan)
    return (size * (1 - 2 * shift_right(bits, layout.bits - 1).float64())).cast(dtype)


def next_after(x: Term, towards: Term, dtype: DType) -> Term:
    bits = to_bits(x, dtype)
    moved = from_bits(where((x < towards) ^ (x < 0), bits + 1, bits - 1), dtype).cast(x.dtype)
    least = (towards - x).sign() * float(ml_dtypes.finfo(dtype).smallest_subnormal)
    return where(x.is_nan() | towards.is_nan(), math.nan, x.equals(towards), towards, x.equals(0), least, moved)


def _two_to(exponent: Term) -> Term:
    return exponent.constant(2) ** exponent
