"""Functions of int16 levels, which the kernels interpolate from small tables.

Near a pole, such as that of LOG, the result is thousands of steps from the true function. So these converters build
the same tables.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from yobx.builder.dtypes import INT32
from yobx.lowering import reductions
from yobx.lowering.terms import Term, call, maximum, minimum, where
from yobx.tflite.graph import Op
from yobx.tflite.ops.common import in_fixed_point
from yobx.tflite.translation.fixed_point import rescaled_wrapping, rounded_shift
from yobx.tflite.translation.quantization import scale_of

_LOWEST, _HIGHEST = -(2**15), 2**15 - 1
#: A table has an entry for every so many levels.
_SPACING = 128


def _round(values: np.ndarray) -> np.ndarray:
    """Rounds halves away from zero."""
    return (np.sign(values) * np.floor(np.abs(values, dtype=np.float64) + 0.5)).astype(values.dtype)


def _table(function: Callable[[np.ndarray], np.ndarray], first: Any, last: Any, output_scale: Any) -> np.ndarray:
    """Samples `function` from `first` to `last`, in their dtype.

    Each entry is moved by half of the error that interpolation makes midway to the next.
    """
    count, dtype = 2**16 // _SPACING, np.asarray(first).dtype
    step, gain = (last - first) / count, 2**16 / (output_scale * _HIGHEST - output_scale * _LOWEST)
    places = first + np.arange(count + 1, dtype=dtype) * step
    with np.errstate(all="ignore"):
        values, midway = function(places) * gain, _round(function(places[:-1] + step / 2) * gain)
        errors = _round((values[1:] + _round(values[:-1])) / 2) - midway
        entries = np.append(_round(values[:-1]) - _round(errors / 2), _round(function(np.array([last])) * gain))
    return np.nan_to_num(entries, nan=_HIGHEST).clip(_LOWEST, _HIGHEST).astype(np.int16)


def _look_up(levels: Term, table: np.ndarray) -> Term:
    places = levels - _LOWEST
    index = places / _SPACING
    # As in the kernel, a slope wraps around if it does not fit 16 bits.
    base, slope = (levels.constant(values).take(index) for values in (table, np.diff(table)))
    return base + rounded_shift(slope * (places % _SPACING), 7)


def _gelu(x: np.ndarray, is_approximate: bool) -> np.ndarray:
    if is_approximate:
        return 0.5 * x * (1 + np.tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x * x * x)))
    return 0.5 * x * np.vectorize(math.erfc, [x.dtype])(x * -math.sqrt(0.5))


@in_fixed_point("EXP", "GELU", "LOG", "RSQRT", types=["INT16"])
def convert_tabulated(op: Op, x: Term) -> Term:
    scale, output_scale = np.float32(scale_of(op.inputs[0])), np.float32(scale_of(op.outputs[0]))
    functions: dict[str, Callable[[np.ndarray], np.ndarray]] = {
        "EXP": np.exp,
        "GELU": lambda values: _gelu(values, op.option("approximate")),
        "LOG": lambda values: np.where(values > 0, np.log(values), output_scale * _LOWEST),
        "RSQRT": lambda values: np.where(values > 0, 1 / np.sqrt(values), output_scale * _HIGHEST),
    }
    return _look_up(x.cast(INT32), _table(functions[op.type], scale * _LOWEST, scale * _HIGHEST, output_scale))


@in_fixed_point("SOFTMAX", types=["INT16"])
def convert_softmax(op: Op, x: Term) -> Term:
    """One table has exp from -10 to 0. Another has the inverse of their sum, once that is scaled to lie from 1 to 2."""
    span, x = _HIGHEST - _LOWEST, x.cast(INT32)
    below = x - call(reductions.reduce_extreme, "ReduceMax", x, x.constant([-1], np.int64), True)
    factor = scale_of(op.inputs[0]) * op.option("beta") * span / 10
    if factor >= 2**15:
        x.g.warn("LiteRT's int16 SOFTMAX overflows for an input with a scale above 5. The file does the same.")
    exponents = rescaled_wrapping(below.int64(), factor) + _HIGHEST
    powers = _look_up(exponents.clip(_LOWEST, _HIGHEST), _table(np.exp, -10.0, 0.0, 2 / span))
    total = maximum(powers.sum(-1, keepdims=True), 1)
    bits = total.constant(2 ** np.arange(31))
    leading_bit = where(total >= bits, bits, 0).max(-1, keepdims=True)
    fraction = rounded_shift(total * (2**30 / leading_bit), 14) - 2**16 + _LOWEST
    inverse = _look_up(minimum(fraction, _HIGHEST), _table(np.reciprocal, 1.0, 2.0, 2 / span))
    return minimum((powers * inverse + leading_bit / 2) / leading_bit, _HIGHEST)


def _sigmoid_table() -> np.ndarray:
    """Has 65536 * sigmoid(i / 24) for i from 0 to 255, raised by half of what interpolation loses to the curvature."""
    below, at, above = (2**16 / (1 + np.exp(-(np.arange(256) + offset) / 24)) for offset in (-0.5, 0, 0.5))
    return np.rint(at + (at - (below + above) / 2) / 2).astype(np.int32)


@in_fixed_point("TANH", types=["INT16"])
def convert_tanh(op: Op, x: Term) -> Term:
    """The kernel computes 2 * sigmoid(2 * x) - 1. That of LOGISTIC is close enough to the true function."""
    # With this factor, of which the kernel keeps 15 bits, the table's entries are 256 apart.
    fraction, exponent = math.frexp(scale_of(op.inputs[0]) * 3 * 2**12)
    places = rounded_shift(x.int64() * int(fraction * 2**15), min(max(15 - exponent, 0), 62))
    distance, table = minimum(abs(places), 255 * 256), _sigmoid_table()
    base, slope = (places.constant(values).take(distance / 256) for values in (table, np.diff(table, append=0)))
    return places.sign() * (base + rounded_shift(slope * (distance % 256), 8) + _LOWEST)
