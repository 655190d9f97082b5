"""Draws random values for an input, guided by its profile."""

from __future__ import annotations

import string
from dataclasses import dataclass
from typing import Any

import numpy as np

from yobx.builder.dtypes import BOOL, STRING, DType, is_float, is_integer
from yobx.frontend.operand_roles import Need
from yobx.frontend.runs import perturbed
from yobx.parity.inputs.input_profile import InputProfile

_WORDS = np.array(["the", "Quick", "brown fox", "jumps!", "42", "", "Zürich", "don't", " over,  and\tout. "], object)
_NUMERALS = np.array(["0", "7", "-3", "42", "100"], object)
_SENTENCE_LENGTHS = (2, 3, 4, 6, 9, 20, 70, 300)
_SAMPLE_RATES = (16000, 8000, 22050, 44100)


@dataclass(frozen=True)
class ValueRange:
    """The bounds within which floats and integers are drawn. Those for integers are inclusive."""

    floats: tuple[float, float]
    integers: tuple[int, int]
    #: Whether floats are rounded to whole numbers.
    is_whole: bool = False


#: The first range exposes the most faults. The later ones serve if the source rejects the earlier ones.
RANGES = (
    ValueRange((-2.0, 2.0), (-9, 9)),
    ValueRange((0.05, 0.95), (0, 9)),
    ValueRange((1.1, 3.0), (1, 3)),
    ValueRange((0.05, 0.95), (0, 1)),
)
PIXELS = ValueRange((0.0, 255.0), (0, 1))
#: For a source that accepts the other ranges, and gives only NaN on them.
LAST_RESORTS = ValueRange((1.0, 4.0), (1, 3), is_whole=True), ValueRange((1000.0, 2000.0), (1, 3))


def draw(
    rng: np.random.Generator, dtype: DType, shape: tuple[int, ...], profile: InputProfile, value_range: ValueRange
) -> np.ndarray:
    """Returns a random array. In the first of the `RANGES`, it resembles the example or is a mask if it can."""
    example = profile.example
    if dtype == STRING:
        return _texts(rng, shape, profile)
    if example is not None and example.size and value_range is RANGES[0] and _varies(example):
        # The drawn values would otherwise repeat, and frameworks do not define how they order equal values.
        return perturbed(np.asarray(rng.choice(example.reshape(-1), shape), dtype), 1e-3, rng)
    if dtype == BOOL or (profile.is_mask and value_range is RANGES[0]):
        mask = np.asarray(rng.random(shape) < 0.7)
        if mask.ndim and mask.size:
            mask[..., 0] = True  # A row that is all padding has no meaningful answer.
        return mask.astype(dtype)
    if is_integer(dtype):
        spans_dtype = (dtype == np.uint8 or profile.holds_levels) and value_range is RANGES[0]
        low, high = (np.iinfo(dtype).min, np.iinfo(dtype).max) if spans_dtype else value_range.integers
        x = saturating_cast(rng.integers(max(low, np.iinfo(dtype).min), high, shape, endpoint=True), dtype)
    else:
        floats = rng.uniform(*value_range.floats, shape)
        x = np.asarray(np.round(floats) if value_range.is_whole else floats).astype(dtype)
    if (keys := profile.vocabulary) is not None:
        x = np.where(rng.random(shape) < 0.8, rng.choice(keys, shape), x)
    for column, (lowest, highest) in profile.id_ranges.items():
        place = at_column(column)
        ids = rng.uniform(lowest, highest, x[place].shape)
        if are_whole_ids(lowest, highest, dtype):
            ids = rng.integers(np.ceil(lowest), max(np.ceil(lowest), np.floor(highest)), ids.shape, endpoint=True)
        x[place] = saturating_cast(ids, dtype)
    return x


def at_column(column: int | None) -> Any:
    """Returns the index for one position of an array's last axis, or for the whole array."""
    return ... if column is None else (..., column)


def are_whole_ids(lowest: float, highest: float, dtype: DType) -> bool:
    """Whether a range is one of ids, and not one of floats that the model scales into ids."""
    return is_integer(dtype) or (lowest == round(lowest) and highest == round(highest))


def saturating_cast(x: Any, dtype: DType) -> np.ndarray:
    """Converts numbers to a dtype, and saturates where they do not fit."""
    if is_integer(dtype) and np.asarray(x).dtype != dtype:
        limits = np.iinfo(dtype)
        x = np.clip(np.round(x), max(limits.min, -(2**62)), min(limits.max, 2**62))
    with np.errstate(over="ignore"):
        return np.array(x).astype(dtype)


def _varies(example: np.ndarray) -> bool:
    """Whether the example shows typical values. An example of all zeros or all ones only gives a shape."""
    return example.size == 1 or bool((example != example.flat[0]).any())


def _texts(rng: np.random.Generator, shape: tuple[int, ...], profile: InputProfile) -> np.ndarray:
    """Returns texts like the example's, words of the vocabulary, words outside it, and sentences of both."""
    others = _NUMERALS if profile.need is Need.NUMERALS else _WORDS
    if profile.example is not None and profile.example.size:
        others = profile.example.reshape(-1)
    texts = np.array(rng.choice(others, shape), STRING)
    if (keys := profile.vocabulary) is not None:
        for index, share in enumerate(rng.random(texts.size)):
            if share < 0.35:
                texts.flat[index] = rng.choice(keys)
            elif share < 0.85 and profile.need is None:
                texts.flat[index] = _untidy(rng, rng.choice(keys)) if share < 0.65 else _sentence(rng, keys)
    return texts


def _sentence(rng: np.random.Generator, keys: np.ndarray) -> str:
    count = rng.choice(_SENTENCE_LENGTHS)
    words = np.where(rng.random(count) < 0.85, rng.choice(keys, count), rng.choice(_WORDS, count))
    return " ".join(_untidy(rng, word) if rng.random() < 0.2 else word for word in words)


def _untidy(rng: np.random.Generator, word: str) -> str:
    """Returns a word in another case, or with a space or a punctuation mark, which a model may clean away."""
    mark = rng.choice(list(string.punctuation))
    cases = [word.title(), word.upper(), word.lower()] if word.isascii() else []
    return str(rng.choice([*cases, f" {word} ", f"{word}{mark}", f"{mark}{word}", f"{word[:1]}{mark}{word[1:]}"]))


def meeting_need(x: np.ndarray, profile: InputProfile, rng: np.random.Generator) -> np.ndarray:
    """Turns random values into ones that have the property that an op needs of this input."""
    need, is_matrix = profile.need, is_float(x.dtype) and x.ndim > 1 and x.shape[-1] == x.shape[-2]
    if need in (Need.POSITIVE_DEFINITE, Need.INVERTIBLE) and is_matrix:
        matrix = x.astype(np.float64)
        if need is Need.POSITIVE_DEFINITE:
            matrix = (matrix + matrix.swapaxes(-1, -2)) / 2
        dominant = np.abs(matrix).sum(-1).max(-1, initial=0)[..., None, None] * np.eye(x.shape[-1])
        return saturating_cast(matrix + 1.5 * dominant, x.dtype)
    if need is Need.PERMUTATION and x.ndim:
        return np.argsort(rng.random(x.shape)).astype(x.dtype)
    if need is Need.SORTED and x.ndim:
        return np.sort(np.abs(x) if is_integer(x.dtype) else x)
    if need is Need.SAMPLE_RATE:
        return np.full_like(x, rng.choice(_SAMPLE_RATES))
    if need is Need.DISTINCT and (ids := profile.id_ranges.get(None)) and x.size <= ids[1] - ids[0] + 1:
        return saturating_cast(ids[0] + rng.choice(int(ids[1] - ids[0]) + 1, x.shape, replace=False), x.dtype)
    return x


def as_offsets(x: np.ndarray) -> np.ndarray:
    """Turns a vector of integers into one that rises from 0, like the offsets of an embedding bag."""
    return np.sort(np.concatenate([x[:1] * 0, np.abs(x[1:])]))
