"""Draws random values for an input, guided by its name, its example and the tables that it indexes."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from yobx.builder.dtypes import BOOL, STRING, DType, is_integer

_WORDS = np.array(["the", "Quick", "brown fox", "jumps!", "42", "", "Zürich"], object)


@dataclass(frozen=True)
class ValueRange:
    """The bounds within which floats and integers are drawn. Those for integers are inclusive."""

    floats: tuple[float, float]
    integers: tuple[int, int]


#: The first range exposes the most faults. The later ones are safer, and serve if the source rejects the earlier ones.
RANGES = (
    ValueRange((-2.0, 2.0), (-9, 9)),
    ValueRange((0.05, 0.95), (0, 9)),
    ValueRange((1.1, 3.0), (1, 3)),
    ValueRange((0.05, 0.95), (0, 1)),
)
PIXELS = ValueRange((0.0, 255.0), (0, 1))


@dataclass(frozen=True)
class Hints:
    """What is known of one input's valid values."""

    name: str
    #: The size of the smallest table that the input indexes.
    id_limit: int | None
    example: np.ndarray | None


def draw(
    rng: np.random.Generator, dtype: DType, shape: tuple[int, ...], hints: Hints, value_range: ValueRange
) -> np.ndarray:
    """Returns a random array. In the first of the `RANGES`, it resamples the example or makes a mask if it can."""
    example = hints.example
    if example is not None and example.size and (dtype == STRING or value_range is RANGES[0]) and _varies(example):
        return np.asarray(rng.choice(example.reshape(-1), shape), dtype)
    if dtype == STRING:
        return np.asarray(rng.choice(_WORDS, shape), dtype)
    if dtype == BOOL or "mask" in hints.name.lower():
        mask = np.asarray(rng.random(shape) < 0.7)
        if mask.ndim and mask.size:
            mask[..., 0] = True  # A row that is all padding has no meaningful answer.
        if dtype == BOOL or value_range is RANGES[0]:
            return mask.astype(dtype)
    if hints.id_limit is not None and value_range in RANGES[:2]:
        return _integers(rng, dtype, shape, 0, hints.id_limit - 1)
    if is_integer(dtype):
        low, high = (0, 255) if dtype == np.uint8 and value_range is RANGES[0] else value_range.integers
        return _integers(rng, dtype, shape, max(low, np.iinfo(dtype).min), high)
    return np.asarray(rng.uniform(*value_range.floats, shape)).astype(dtype)


def _varies(example: np.ndarray) -> bool:
    """Whether the example shows typical values. An example of all zeros or all ones only gives a shape."""
    return example.dtype == STRING or example.size == 1 or bool((example != example.flat[0]).any())


def _integers(rng: np.random.Generator, dtype: DType, shape: tuple[int, ...], low: int, high: int) -> np.ndarray:
    if is_integer(dtype):
        high = min(high, np.iinfo(dtype).max)
    return np.asarray(rng.integers(low, high, shape, endpoint=True)).astype(dtype)


def as_offsets(x: np.ndarray) -> np.ndarray:
    """Turns a vector of integers into one that rises from 0, like the offsets of an embedding bag."""
    return np.sort(np.concatenate([x[:1] * 0, np.abs(x[1:])]))
