"""Sorting, searching and distinct values."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from yobx.builder.dtypes import BOOL, FLOAT64, is_float
from yobx.lowering.bits import is_negative
from yobx.lowering.iteration import loop
from yobx.lowering.terms import Term, arange, minimum, nodes, vector, where


def argsort(x: Term) -> Term:
    """Returns the indices that sort the last axis in ascending order. Equal elements keep their order."""
    return nodes("TopK", 2, x, vector(x.size(-1)), largest=0)[1]


def top_places(keys: Sequence[tuple[Term, bool]], axis: int, count: Term | None = None) -> Term:
    """Returns the indices of the first `count` elements in sorted order, or of all. Equal elements keep their order.

    Each key comes with whether it sorts in descending order. A later key decides only where the earlier ones are equal.
    """
    order = None
    for position, (key, is_descending) in reversed(list(enumerate(keys))):
        key = key.cast(np.int32) if key.dtype == BOOL else key
        wanted = key.size(axis) if position or count is None else count
        arranged = key if order is None else key.pick(order, axis)
        places = nodes("TopK", 2, arranged, vector(wanted), axis=axis % key.rank, largest=is_descending)[1]
        order = places if order is None else order.pick(places, axis)
    assert order is not None
    return order


def total_order_keys(x: Term) -> list[Term]:
    """Returns keys without NaN that order floats with -0.0 below 0.0, and with any NaN above infinity."""
    is_minus_zero = x.equals(0) & is_negative(x)
    if x.dtype == FLOAT64:  # No wider dtype has room for more values.
        return [where(x.is_nan(), math.inf, x), x.is_nan().int64() - is_minus_zero.int64()]
    return [where(x.is_nan(), math.inf, is_minus_zero, -1e-300, minimum(x.float64(), 1e300))]


def bisect(low: Term, high: Term, is_before: Callable[[Term], Term], steps: int | None = None) -> Term:
    """Returns, for each element, the first integer from `low` on for which `is_before` is false, or else `high`.

    The binary search halves the ranges `steps` times, or by default until all of them are empty.
    """

    def halve(i: Term, low: Term, high: Term) -> list[Term]:
        middle = low + (high - low) / 2
        is_later = (low < high) & is_before(middle)
        return [where(is_later, middle + 1, low), where(is_later, high, middle)]

    def is_unfinished(low: Term, high: Term) -> Term:
        return (low < high).any()

    return loop(steps, [low, high], halve, as_long_as=is_unfinished if steps is None else None)[0]


def search_sorted(rows: Term, values: Term, right: bool) -> Term:
    """Returns the index at which each value would be inserted to keep `rows` sorted, as `np.searchsorted` does.

    `rows` is a vector, or a matrix with one row for each row of `values`. With `right`, a value goes after its equals.
    """
    length, static_length = rows.size(-1), rows.static_size(-1)

    def is_before(places: Term) -> Term:
        places = minimum(places, length - 1)
        found = rows.take(places) if rows.rank == 1 else rows.pick(places, -1)
        return ~(values < found) if right else found < values

    steps = None if static_length is None else static_length.bit_length()
    return bisect(length.zeros(values.shape), length.expand(values.shape), is_before, steps)


def bucketize(x: Term, boundaries: Sequence[float]) -> Term:
    """Returns how many of the sorted `boundaries` each element reaches. Integers are compared as float32."""
    x = x if is_float(x.dtype) else x.float32()
    return search_sorted(x.constant(boundaries), x, right=True)


def rank_among_equals(ids: Term) -> Term:
    """Returns, for each element of a sorted vector, how many equal elements come before it."""
    return arange(ids.size(0)) - search_sorted(ids, ids, right=False)


class Distinct(NamedTuple):
    #: The index at which each distinct value first occurs.
    firsts: Term
    #: For each element, the number of its distinct value.
    inverse: Term
    #: How often each distinct value occurs.
    counts: Term


def distinct(x: Term, *, sort: bool = False) -> Distinct:
    """Finds the distinct elements of a vector, or the distinct rows of a matrix. No NaN equals another.

    They are numbered in the order of their first occurrence, or in ascending order with `sort`.
    """
    if is_float(x.dtype):
        # Each float becomes an integer id, and each NaN gets an id of its own.
        flat = x.flat()
        numbers = nodes("Unique", 4, where(flat.is_nan(), float("inf"), flat))[2]
        x = where(flat.is_nan(), x.count + arange(x.count), numbers).reshape(*x.sizes)
    parts = nodes("Unique", 4, x, sorted=sort, axis=0 if x.rank > 1 else None)[1:]
    for part in parts:
        x.g.annotate(part.name, shape=[None])
    return Distinct(*parts)
