"""Sorting, searching and distinct values."""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

from yobx.builder.dtypes import is_float
from yobx.builder.lowering.iteration import loop
from yobx.builder.lowering.terms import Term, arange, minimum, nodes, vector, where


def argsort(x: Term) -> Term:
    """Along the last axis, ascending. Equal elements keep their order."""
    return nodes("TopK", 2, x, vector(x.size(-1)), largest=0)[1]


def bisect(low: Term, high: Term, is_before: Callable[[Term], Term], steps: int | None = None) -> Term:
    """For each element, the first integer from `low` up to `high` that `is_before` does not hold for."""

    def halve(i: Term, low: Term, high: Term) -> list[Term]:
        middle = low + (high - low) / 2
        is_later = (low < high) & is_before(middle)
        return [where(is_later, middle + 1, low), where(is_later, high, middle)]

    return loop(steps, [low, high], halve, as_long_as=None if steps is not None else lambda a, b: (a < b).any())[0]


def search_sorted(rows: Term, values: Term, right: bool) -> Term:
    """Where each value would go in a sorted vector, or each row of values in its row of a matrix."""
    length, static = rows.size(-1), rows.static_size(-1)

    def is_before(places: Term) -> Term:
        places = minimum(places, length - 1)
        found = rows.take(places) if rows.rank == 1 else rows.pick(places, -1)
        return ~(values < found) if right else found < values

    steps = None if static is None else static.bit_length()
    return bisect(length.zeros(values.shape), length.expand(values.shape), is_before, steps)


def places_among_equals(ids: Term) -> Term:
    """For a sorted vector, how many equal elements stand before each."""
    return arange(ids.size(0)) - search_sorted(ids, ids, right=False)


class Distinct(NamedTuple):
    #: Where each distinct value first stands, which of them each element is, and how often each occurs.
    firsts: Term
    inverse: Term
    counts: Term


def distinct(x: Term, *, sort: bool = False) -> Distinct:
    """Of the elements of a vector, or the rows of a matrix. No NaN equals another."""
    if is_float(x.dtype):
        flat = x.flat()
        numbers = nodes("Unique", 4, where(flat.is_nan(), float("inf"), flat))[2]
        x = where(flat.is_nan(), x.count + arange(x.count), numbers).reshape(*x.sizes)
    parts = nodes("Unique", 4, x, sorted=sort, axis=0 if x.rank > 1 else None)[1:]
    for part in parts:
        x.g.annotate(part.name, shape=[None])
    return Distinct(*parts)
