"""Replacements for MaxPool and AveragePool, which in `onnx.reference` misplace padding and indices, and are slow."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from yobx.builder.dtypes import lowest


def max_pool(opset: int, x: np.ndarray, storage_order: int = 0, **window: Any) -> tuple[np.ndarray, np.ndarray]:
    sizes = x.shape[2:]
    coordinates, is_inside, _ = _windows(sizes, **window)
    values = np.where(is_inside, _taps(x, coordinates), lowest(x.dtype))
    largest = values.max(-1)
    is_largest = is_inside & ((values == largest[..., None]) | (values != values))
    numbers = np.ravel_multi_index(coordinates, sizes, order="F" if storage_order else "C")
    chosen = np.take_along_axis(numbers[None, None], is_largest.argmax(-1)[..., None], -1)[..., 0]
    images = np.arange(x.shape[0] * x.shape[1]).reshape(*x.shape[:2], *[1] * len(sizes))
    return largest, chosen + images * math.prod(sizes)


def average_pool(opset: int, x: np.ndarray, count_include_pad: int = 0, **window: Any) -> np.ndarray:
    coordinates, is_inside, is_in_padded = _windows(x.shape[2:], **window)
    sums = np.where(is_inside, _taps(x, coordinates), 0).sum(-1, np.float64)
    return (sums / (is_in_padded if count_include_pad else is_inside).sum(-1)).astype(x.dtype)


def _taps(x: np.ndarray, coordinates: Sequence[Any]) -> np.ndarray:
    return x[:, :, *coordinates]


def _windows(
    sizes: Sequence[int],
    kernel_shape: Sequence[int],
    strides: Sequence[int] = (),
    dilations: Sequence[int] = (),
    pads: Sequence[int] = (),
    auto_pad: str = "NOTSET",
    ceil_mode: int = 0,
) -> tuple[tuple[np.ndarray, ...], np.ndarray, np.ndarray]:
    """Describes each tap (kernel element) of each window, in arrays of the shape [*output sizes, taps].

    Returns the tap's coordinates clipped to the image, whether it is in the image, and whether it is in the padded one.
    """
    rank = len(sizes)
    counts, taps, limits = [], [], []
    for axis, (size, kernel) in enumerate(zip(sizes, kernel_shape, strict=True)):
        stride = strides[axis] if strides else 1
        dilation = dilations[axis] if dilations else 1
        reach = (kernel - 1) * dilation + 1
        before, after = pads[axis::rank] if pads else (0, 0)
        if auto_pad.startswith("SAME"):
            total = max((math.ceil(size / stride) - 1) * stride + reach - size, 0)
            before = (total + 1) // 2 if auto_pad == "SAME_LOWER" else total // 2
            after = total - before
        count = (size + before + after - reach + (stride - 1) * ceil_mode) // stride + 1
        if ceil_mode and (count - 1) * stride >= size + before:  # No window starts in the padding at the end.
            count -= 1
        starts = np.arange(count).reshape(-1, *[1] * (2 * rank - axis - 1)) * stride - before
        taps.append(starts + np.arange(kernel).reshape(-1, *[1] * (rank - axis - 1)) * dilation)
        counts.append(count)
        limits.append(size + after)
    coordinates = [along_axis.reshape(*counts, math.prod(kernel_shape)) for along_axis in np.broadcast_arrays(*taps)]
    clipped = tuple(along_axis.clip(0, size - 1) for along_axis, size in zip(coordinates, sizes, strict=True))
    is_in_padded = np.all([along_axis < limit for along_axis, limit in zip(coordinates, limits, strict=True)], 0)
    return clipped, np.all(np.equal(coordinates, clipped), 0), is_in_padded
