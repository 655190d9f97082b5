"""MaxPool and AveragePool. Those of `onnx.reference` misplace padding and indices, and loop in Python."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from yobx.builder.dtypes import lowest


def max_pool(opset: int, x: np.ndarray, storage_order: int = 0, **window: Any) -> tuple[np.ndarray, np.ndarray]:
    sizes = x.shape[2:]
    places, is_inside, _ = _windows(sizes, **window)
    values = np.where(is_inside, _taps(x, places), lowest(x.dtype))
    largest = values.max(-1)
    is_largest = is_inside & ((values == largest[..., None]) | (values != values))
    numbers = np.ravel_multi_index(places, sizes, order="F" if storage_order else "C")
    chosen = np.take_along_axis(numbers[None, None], is_largest.argmax(-1)[..., None], -1)[..., 0]
    images = np.arange(x.shape[0] * x.shape[1]).reshape(*x.shape[:2], *[1] * len(sizes))
    return largest, chosen + images * math.prod(sizes)


def average_pool(opset: int, x: np.ndarray, count_include_pad: int = 0, **window: Any) -> np.ndarray:
    places, is_inside, is_padded = _windows(x.shape[2:], **window)
    sums = np.where(is_inside, _taps(x, places), 0).sum(-1, np.float64)
    return (sums / (is_padded if count_include_pad else is_inside).sum(-1)).astype(x.dtype)


def _taps(x: np.ndarray, places: Sequence[Any]) -> np.ndarray:
    return x[:, :, *places]


def _windows(
    sizes: Sequence[int],
    kernel_shape: Sequence[int],
    strides: Sequence[int] = (),
    dilations: Sequence[int] = (),
    pads: Sequence[int] = (),
    auto_pad: str = "NOTSET",
    ceil_mode: int = 0,
) -> tuple[tuple[np.ndarray, ...], np.ndarray, np.ndarray]:
    """For each tap of each window: its coordinates, whether it is in the image, and whether in the padded image."""
    rank = len(sizes)
    counts, taps, limits = [], [], []
    for axis, (size, kernel) in enumerate(zip(sizes, kernel_shape, strict=True)):
        stride, dilation = strides[axis] if strides else 1, dilations[axis] if dilations else 1
        reach = (kernel - 1) * dilation + 1
        before, after = pads[axis::rank] if pads else (0, 0)
        if auto_pad.startswith("SAME"):
            total = max((math.ceil(size / stride) - 1) * stride + reach - size, 0)
            before = (total + (auto_pad == "SAME_LOWER")) // 2
            after = total - before
        count = (size + before + after - reach + (stride - 1) * ceil_mode) // stride + 1
        if ceil_mode and (count - 1) * stride >= size + before:  # No window starts in the padding at the end.
            count -= 1
        starts = np.arange(count).reshape(-1, *[1] * (2 * rank - axis - 1)) * stride - before
        taps.append(starts + np.arange(kernel).reshape(-1, *[1] * (rank - axis - 1)) * dilation)
        counts.append(count)
        limits.append(size + after)
    places = [place.reshape(*counts, math.prod(kernel_shape)) for place in np.broadcast_arrays(*taps)]
    clipped = tuple(place.clip(0, size - 1) for place, size in zip(places, sizes, strict=True))
    is_padded = np.all([place < limit for place, limit in zip(places, limits, strict=True)], 0)
    return clipped, np.all(np.equal(places, clipped), 0), is_padded
