"""Converts between a quantised tensor's levels and the real numbers that they stand for.

Between ops, a quantised tensor is held as its levels. So each op comes out in the form that runtimes fuse:

    DequantizeLinear  ->  the op, on floats  ->  QuantizeLinear

The converters' opset has these operators only for 8 bits, so int16 gets the same in float arithmetic.
"""

from __future__ import annotations

import numpy as np

from yobx.builder.dtypes import FLOAT32, INT32, is_float
from yobx.lowering.terms import Term, node
from yobx.tflite.graph import Quantization, Tensor

_BYTES = (np.int8, np.uint8)


def scale_of(tensor: Tensor) -> float:
    """Returns the step of the tensor's first channel, or 1 if the tensor is not quantised."""
    return 1.0 if tensor.quantization is None else float(tensor.quantization.scale[0])


def real(x: Term, tensor: Tensor) -> Term:
    """Returns the float32 numbers that `x` stands for if the tensor is quantised, and else `x`."""
    return dequantized(x, tensor.quantization) if tensor.quantization is not None and tensor.is_quantized else x


def dequantized(levels: Term, quantization: Quantization) -> Term:
    if size := quantization.block_size:
        by_row = Quantization(quantization.scale, quantization.zero_point)
        return dequantized(levels.reshape(-1, size), by_row).reshape(levels.shape)
    scale, zero_point, axis = _parameters(quantization)
    if levels.dtype in _BYTES or (levels.dtype == INT32 and not zero_point.any()):
        return node("DequantizeLinear", levels, scale, zero_point.astype(levels.dtype), axis=axis)
    return (levels.float32() - _aligned(zero_point, levels, axis)) * _aligned(scale, levels, axis)


def stored(y: Term, tensor: Tensor) -> Term:
    """Returns `y` in the tensor's dtype. If that is quantised, floats become levels, and integers are levels."""
    if tensor.quantization is None or not tensor.is_quantized or not is_float(y.dtype):
        return y.cast(tensor.dtype)
    scale, zero_point, axis = _parameters(tensor.quantization)
    lowest, highest = tensor.levels
    if highest - lowest == 255:
        return node("QuantizeLinear", y.float32(), scale, zero_point.astype(tensor.dtype), axis=axis)
    levels = (y.float32() / _aligned(scale, y, axis)).round() + _aligned(zero_point, y, axis)
    return node("Clip", levels, lowest, highest).cast(tensor.dtype)


def _aligned(values: np.ndarray, x: Term, axis: int | None) -> np.ndarray:
    """Returns scales or zero points as floats that broadcast along this axis of `x`."""
    return values.astype(FLOAT32).reshape([] if axis is None else [-1, *[1] * (x.rank - 1 - axis)])


def _parameters(quantization: Quantization) -> tuple[np.ndarray, np.ndarray, int | None]:
    scale, zero_point = quantization.scale, quantization.zero_point
    if quantization.is_per_tensor:
        return scale.reshape(()), zero_point.reshape(()), None
    return scale, zero_point, quantization.axis
