"""Sigmoid and tanh from int16 to Q0.15, as tables with the values of the integer kernels' approximations.

Those are off by several steps, so the true functions cannot stand in. The kernels split an argument into quarters and a
rest, take a Taylor series for the exponential of the rest, and divide with Newton's method.

A file stores only the differences between neighbours, for one sign, in 32 KB. A runtime builds the table as it loads.
"""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from yobx.lowering.terms import Term, concat

ONE = 2**15 - 1
_MAGNITUDES = np.arange(2**15 + 1)


def sigmoid_table(like: Term) -> Term:
    """Returns an int64 vector, in the graph of `like`, for which `table.take(x)` is the sigmoid of the Q3.12 `x`."""
    values = np.minimum(2 * _two_over_one_plus(_exp_of_negative(3)), ONE)
    values[0] = 2**14
    positive = _from_differences(like, values)
    return concat([positive[:-1], ONE - positive[:0:-1]])


def tanh_table(like: Term, integer_bits: int) -> Term:
    """Returns the same kind of table for tanh, whose argument has up to 6 integer bits."""
    values = np.clip(4 * (_two_over_one_plus(_exp_of_negative(integer_bits + 1)) - 2**13), -ONE - 1, ONE)
    values[0] = 0
    positive = _from_differences(like, values)
    return concat([positive[:-1], -positive[:0:-1]])


def _from_differences(like: Term, values: np.ndarray) -> Term:
    return like.constant(np.diff(values, prepend=values[0]), np.int8).int64().cumsum() + int(values[0])


def _exp_of_negative(integer_bits: int) -> np.ndarray:
    """Returns exp(-x) in Q0.15 for each magnitude x that has this many integer bits."""
    quarter = 2 ** (13 - integer_bits)
    quarters, rest = np.divmod(_MAGNITUDES - 1, quarter)
    x = 2**12 - (rest + 1) * 2**integer_bits  # The series is centred on -1/8.
    square = _times(x, x)
    higher = _times(_shifted(_times(square, square), 2) + _times(square, x), _q15(1 / 3))
    centre = _q15(math.exp(-1 / 8))
    result = np.minimum(centre + _times(centre, x + _shifted(higher + square, 1)), ONE)
    for bit in range(7):
        result = np.where(quarters >> bit & 1, _times(result, _q15(math.exp(-(2**bit) / 4))), result)
    return np.where(quarters >> 7, 0, result)


def _two_over_one_plus(x: np.ndarray) -> np.ndarray:
    """Returns 2 / (1 + x) in Q2.13."""
    half = _shifted(x + ONE, 1)
    estimate = _q15(12 / 17) + _times(half, _q15(-8 / 17))
    for _ in range(3):
        estimate += 4 * _times(estimate, 2**13 - _times(half, estimate))
    return estimate


def _q15(value: float) -> int:
    return round(value * 2**15)


def _times(x: Any, y: Any) -> np.ndarray:
    return (x * y + 2**14) >> 15


def _shifted(x: np.ndarray, bits: int) -> np.ndarray:
    return np.sign(x) * ((abs(x) + 2 ** (bits - 1)) >> bits)
