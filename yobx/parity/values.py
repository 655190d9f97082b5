"""Random values for inputs."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from yobx.builder.dtypes import BOOL, STRING, DType, is_integer

_WORDS = np.array(["the", "Quick", "brown fox", "jumps!", "42", "", "Zürich"], object)


@dataclass(frozen=True)
class Style:
    """The bounds of values. An integer's are inclusive."""

    floats: tuple[float, float]
    integers: tuple[int, int]


#: From the most telling to the most harmless. A later one serves where the source rejects the earlier ones.
STYLES = (
    Style((-2.0, 2.0), (-9, 9)),
    Style((0.05, 0.95), (0, 9)),
    Style((1.1, 3.0), (1, 3)),
    Style((0.05, 0.95), (0, 1)),
)
PIXELS = Style((0.0, 255.0), (0, 1))


@dataclass(frozen=True)
class Hints:
    """What is known of one input's valid values."""

    name: str
    id_limit: int | None
    example: np.ndarray | None


def draw(rng: np.random.Generator, dtype: DType, shape: tuple[int, ...], hints: Hints, style: Style) -> np.ndarray:
    example = hints.example
    if example is not None and example.size and (dtype == STRING or style is STYLES[0]) and _varies(example):
        return np.asarray(rng.choice(example.reshape(-1), shape), dtype)
    if dtype == STRING:
        return np.asarray(rng.choice(_WORDS, shape), dtype)
    if dtype == BOOL or "mask" in hints.name.lower():
        mask = np.asarray(rng.random(shape) < 0.7)
        if mask.ndim and mask.size:
            mask[..., 0] = True  # A row that is all padding has no meaningful answer.
        if dtype == BOOL or style is STYLES[0]:
            return mask.astype(dtype)
    if hints.id_limit is not None and style in STYLES[:2]:
        return _integers(rng, dtype, shape, 0, hints.id_limit - 1)
    if is_integer(dtype):
        low, high = (0, 255) if dtype == np.uint8 and style is STYLES[0] else style.integers
        return _integers(rng, dtype, shape, max(low, np.iinfo(dtype).min), high)
    return np.asarray(rng.uniform(*style.floats, shape)).astype(dtype)


def _varies(example: np.ndarray) -> bool:
    """An example of all zeros or all ones gives a shape, and says nothing of values."""
    return example.dtype == STRING or example.size == 1 or bool((example != example.flat[0]).any())


def _integers(rng: np.random.Generator, dtype: DType, shape: tuple[int, ...], low: int, high: int) -> np.ndarray:
    if is_integer(dtype):
        high = min(high, np.iinfo(dtype).max)
    return np.asarray(rng.integers(low, high, shape, endpoint=True)).astype(dtype)


def as_offsets(x: np.ndarray) -> np.ndarray:
    """A vector of integers as one that rises from 0, as where each bag of embeddings starts."""
    return np.sort(np.concatenate([x[:1] * 0, np.abs(x[1:])]))
