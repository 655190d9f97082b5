"""Replacements for operators of `onnx.reference`, which the docstrings below call "the original".

Each function takes the opset, then the operands, and then the attributes that the node sets.
"""

from __future__ import annotations

import math
import re
from collections.abc import Callable
from functools import partial
from typing import Any

import ml_dtypes
import numpy as np
import onnx
from onnx.reference import ReferenceEvaluator
from onnx.reference.ops.op_cast import cast_to

from yobx.builder.dtypes import STRING, as_dtype, is_float
from yobx.parity.engines.reference.pools import average_pool, max_pool
from yobx.parity.engines.reference.recurrent import recurrent_layer

Array = np.ndarray


def _batch_normalization(
    opset: int, x: Array, *vectors: Array, epsilon: float = 1e-5, momentum: float = 0.9, **modes: int
) -> tuple[Array, ...]:
    """The original always trains before opset 14, and from then on swaps momentum and epsilon."""
    scale, bias, mean, variance = vectors
    used = mean, variance
    if modes.get("training_mode"):
        axes = (0, *range(2, x.ndim))
        used = x.mean(axes), x.var(axes)
    scale, bias, centre, spread = (v.reshape(-1, *[1] * (x.ndim - 2)) for v in (scale, bias, *used))
    running = (old * momentum + new * (1 - momentum) for old, new in zip((mean, variance), used, strict=True))
    return ((x - centre) / np.sqrt(spread + epsilon) * scale + bias).astype(x.dtype), *running


def _cast(opset: int, x: Array, to: Any, saturate: int = 1, round_mode: str = "up") -> Array:
    """The original casts floats and booleans to strings in Python's notation."""
    if as_dtype(to) != STRING or as_dtype(x.dtype) == STRING:
        return cast_to(x, to, bool(saturate), round_mode)
    words = {"nan": "NaN", "inf": "INF", "-inf": "-INF"}
    texts = (f"{float(value):.8g}" if is_float(x.dtype) else str(int(value)) for value in x.flat)
    return np.array([words.get(text, text) for text in texts], object).reshape(x.shape)


def _clip(opset: int, x: Array, min: Any = None, max: Any = None) -> Array:
    """A bound that is left out defaults to the dtype's lowest or highest finite value."""
    limits = ml_dtypes.finfo(x.dtype) if is_float(x.dtype) else np.iinfo(x.dtype)
    low = limits.min if min is None else min
    high = limits.max if max is None else max
    return np.minimum(np.maximum(x, low), high).astype(x.dtype)


def _conv_transpose(opset: int, x: Array, weights: Array, bias: Array | None = None, **settings: Any) -> Array:
    """The original splits the weights of several groups wrongly."""
    groups = settings.pop("group", 1)
    y: list[Array] = []
    one_group = ReferenceEvaluator(onnx.helper.make_node("ConvTranspose", ["x", "w"], ["y"], **settings))
    for part, kernel in zip(np.split(x, groups, 1), np.split(weights, groups), strict=True):
        y.extend(np.asarray(result) for result in one_group.run(None, {"x": part, "w": kernel}))
    return np.concatenate(y, 1) + (0 if bias is None else bias.reshape(-1, *[1] * (x.ndim - 2)))


def _pad(opset: int, x: Array, pads: Any, fill: Any = None, axes: Any = None, **settings: Any) -> Array:
    """The original fails to reflect an empty batch."""
    widths = np.zeros((x.ndim, 2), int)
    widths[slice(None) if axes is None else axes] = np.reshape(pads, (2, -1)).T

    def crop(array: Array) -> Array:
        """Applies the negative pads."""
        spans = zip(array.shape, widths, strict=True)
        return array[tuple(slice(max(-before, 0), max(size + min(after, 0), 0)) for size, (before, after) in spans)]

    if (mode := settings.get("mode", "constant")) != "constant":
        return np.pad(crop(x), widths.clip(0), mode)
    if fill is None:
        fill = "" if x.dtype.kind in "OU" else settings.get("value", 0)
    return crop(np.pad(x, widths.clip(0), constant_values=fill))


def _regex_full_match(opset: int, x: Array, pattern: str) -> Array:
    """In RE2, which ONNX prescribes, classes such as \\s and \\d hold only ASCII. Python lacks some RE2 escapes."""
    return np.array([re.fullmatch(pattern, text, re.ASCII) is not None for text in x.flat], bool).reshape(x.shape)


def _erf(opset: int, x: Array) -> Array:
    """The original computes float64 with only float32's precision."""
    return np.vectorize(math.erf, [np.float64])(x.astype(np.float64)).astype(x.dtype)


def _slice(opset: int, x: Array, starts: Any, ends: Any, axes: Any = None, steps: Any = None) -> Array:
    """A backward slice that starts before the first element includes it in ONNX, and is empty in the original."""
    index = [slice(None)] * x.ndim
    for position, axis in enumerate(range(len(starts)) if axes is None else axes):
        start = max(int(starts[position]), -x.shape[axis])
        index[axis] = slice(start, int(ends[position]), 1 if steps is None else int(steps[position]))
    return x[tuple(index)]


def _softmax(is_log: bool, opset: int, x: Array, axis: int | None = None) -> Array:
    """Before opset 13, Softmax and LogSoftmax normalise over all axes from `axis` on."""
    if axis is None:
        axis = 1 if opset < 13 else -1
    axes = tuple(range(axis % x.ndim, x.ndim)) if opset < 13 else axis
    wide = x.astype(np.float64)
    shifted = wide - wide.max(axes, keepdims=True, initial=-np.inf)
    logarithms = shifted - np.log(np.exp(shifted).sum(axes, keepdims=True))
    return (logarithms if is_log else np.exp(logarithms)).astype(x.dtype)


def _axes(axes: Any) -> tuple[int, ...]:
    return () if axes is None else tuple(np.ravel(axes).tolist())


CORRECTIONS: dict[str, Callable[..., Any]] = {
    **{op_type: partial(recurrent_layer, op_type) for op_type in ("GRU", "LSTM", "RNN")},
    "AveragePool": average_pool,
    "BatchNormalization": _batch_normalization,
    "Cast": _cast,
    "Clip": _clip,
    "ConvTranspose": _conv_transpose,
    "Erf": _erf,
    "LogSoftmax": partial(_softmax, True),
    "MaxPool": max_pool,
    "Pad": _pad,
    "RegexFullMatch": _regex_full_match,
    "Slice": _slice,
    "Softmax": partial(_softmax, False),
    "Softsign": lambda opset, x: x / (1 + np.abs(x)),  # The original fails on a scalar.
    # Before opset 13 the originals apply the axes one by one.
    "Squeeze": lambda opset, x, axes=None: np.squeeze(x, _axes(axes) or None),
    "Unsqueeze": lambda opset, x, axes: np.expand_dims(x, _axes(axes)),
    "Where": lambda opset, condition, x, y: np.where(condition, x, y),  # The original cuts strings to the width of x.
}
