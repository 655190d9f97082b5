"""Turns a Philox stream into uniform, normal and integer values, and into permutations.

Each function reads the stream in the same order as TensorFlow's CPU kernel, and so gives the same values.
"""

from __future__ import annotations

import math
from collections.abc import Callable

import ml_dtypes
import numpy as np

from yobx.builder.dtypes import FLOAT32, FLOAT64, DType
from yobx.lowering.iteration import loop
from yobx.lowering.philox import Philox, from_words
from yobx.lowering.sort_search import argsort, search_sorted
from yobx.lowering.terms import Term, arange, concat, maximum, stack, where

#: The Box-Muller transform takes the logarithm of a uniform value, which is clamped to at least this first.
_SMALLEST_UNIFORM = 1e-7
#: A truncated normal value lies within this many standard deviations.
_TRUNCATION = 2.0


def words_per_value(dtype: DType) -> int:
    return 2 if dtype.itemsize == 8 else 1


def values_per_block(dtype: DType) -> int:
    return 4 // words_per_value(dtype)


def correctly_rounded(function: Callable[[Term], Term], x: Term) -> Term:
    """Applies `function` in float64 and rounds once. This matches the C library, unlike a runtime's fast kernel."""
    return function(x.float64()).cast(x.dtype)


def as_uniform(words: Term, dtype: DType) -> Term:
    """Turns words into floats in [0, 1), with their low bits as the mantissa. A float64 takes two words."""
    if dtype == FLOAT64:
        return ((words[0::2] % 2**20).float64() * 2.0**32 + words[1::2].float64()) * 2.0**-52
    levels = 2 ** ml_dtypes.finfo(dtype).nmant
    return ((words % levels).float32() * (1 / levels)).cast(dtype)


def as_normal(words: Term, dtype: DType) -> Term:
    """Turns whole blocks of words into standard normal values, by the Box-Muller transform."""
    uniform = as_uniform(words, FLOAT64 if dtype == FLOAT64 else FLOAT32)
    radius = (-2 * correctly_rounded(Term.log, maximum(uniform[0::2], _SMALLEST_UNIFORM))).sqrt()
    angle = correctly_rounded(lambda turns: turns * math.tau, uniform[1::2])
    return stack([radius * correctly_rounded(wave, angle) for wave in (Term.sin, Term.cos)], 1).flat().cast(dtype)


def uniform(stream: Philox, count: Term, dtype: DType) -> Term:
    return as_uniform(stream.words(count * words_per_value(dtype)), dtype)


def normal(stream: Philox, count: Term, dtype: DType) -> Term:
    return as_normal(stream.blocks(_block_numbers(count, dtype)), dtype)[:count]


def bits(stream: Philox, count: Term, dtype: DType) -> Term:
    """Returns `count` unsigned integers as wide as `dtype`, in which all bits are random."""
    words = stream.words(count * words_per_value(dtype))
    return from_words(words) if dtype.itemsize == 8 else words


def within(random_bits: Term, low: Term, high: Term) -> Term:
    """Maps unsigned `random_bits` to integers in [low, high), by taking a remainder."""
    width = maximum((high - low).cast(random_bits.dtype), 1)  # An empty draw may have an empty range.
    return low + (random_bits % width).cast(low.dtype)


def truncated_normal(stream: Philox, count: Term, dtype: DType) -> Term:
    """Returns `count` standard normal values that lie within two standard deviations.

    The results come in groups of as many as one block yields. Each group reads its own range of the stream, and keeps
    the first values there that are within bounds.
    """
    compute_dtype = FLOAT64 if dtype == FLOAT64 else FLOAT32
    width = values_per_block(dtype)
    starts = _block_numbers(count, dtype) * (64 * width)

    def fill(attempt: Term, kept: Term) -> list[Term]:
        drawn = as_normal(stream.blocks(starts + attempt), compute_dtype).reshape(starts.size(0), width)
        candidates = concat([kept, drawn], 1)
        totals = (abs(candidates) < _TRUNCATION).cast(np.int32).cumsum(1)
        # The nth value within bounds is where the total first exceeds n. If there is none, the padding is picked.
        places = (totals[:, None, :] <= np.arange(width, dtype=np.int32)[:, None]).cast(np.int32).sum(2)
        return [candidates.pad(1, 0, 1, _TRUNCATION).pick(places, 1)]

    unfilled = starts.constant(_TRUNCATION, compute_dtype).expand(starts.size(0), width)
    (values,) = loop(None, [unfilled], fill, as_long_as=lambda kept: (kept[:, -1] >= _TRUNCATION).any())
    return values.flat()[:count].cast(dtype)


def permutation(stream: Philox, count: Term) -> Term:
    """Returns the order that a Fisher-Yates shuffle gives, in which step i swaps index i with itself or a later one.

    Running the swaps one by one would copy the vector in each step. Instead, each step looks up the last earlier step
    that moved an item to the index that it reads, and those links are followed to their ends.
    """
    steps = arange(count)
    targets = steps + stream.words(count).int64() % (count - steps)
    swaps = concat([[-1], targets * count + steps])  # The -1 sorts before every swap, and matches no index.
    swaps = swaps.take(argsort(swaps))

    def last_swap_into(places: Term) -> Term:
        """Returns, for each step, the last earlier step whose target was the given index, or a negative number."""
        return swaps.take(search_sorted(swaps, places * count + steps, right=False) - 1) - places * count

    def follow(i: Term, links: Term) -> list[Term]:
        return [links.take(links)]

    earlier = last_swap_into(steps)
    links = where(earlier >= 0, earlier, steps)
    # `items[i]` is the item that is at index i just before step i.
    (items,) = loop(None, [links], follow, as_long_as=lambda links: (links.take(links) < links).any())
    earlier = last_swap_into(targets)
    return where(earlier >= 0, items.take(maximum(earlier, 0)), targets)


def _block_numbers(count: Term, dtype: DType) -> Term:
    """Returns 0, 1, ... with one number for each block that `count` values need."""
    width = values_per_block(dtype)
    return arange((count + (width - 1)) / width)
