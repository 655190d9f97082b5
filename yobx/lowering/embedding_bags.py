"""PyTorch's `embedding_bag`, which looks up rows of a table and reduces them in groups."""

from __future__ import annotations

import math

from yobx.lowering.segments import count_segments, reduce_segments
from yobx.lowering.sort_search import search_sorted
from yobx.lowering.terms import Term, arange, maximum, where

_SUM, _MEAN = 0, 1


def embedding_bags(
    weight: Term, indices: Term, offsets: Term, mode: int, factors: Term | None, has_end: bool, ignored: Term | None
) -> Term:
    """Returns the sum (`mode` 0), mean (1) or maximum (2) of the rows of `weight` that each bag selects.

    A bag is a run of `indices` that starts at one of `offsets`. With `has_end`, the last offset only ends the last bag.
    `factors` scales each row of a sum or mean. Rows whose index is `ignored` are left out. An empty bag gives zeros.
    """
    indices, offsets = indices.int64(), offsets.int64()
    count = offsets.size(0) - int(has_end)
    rows = weight.take(indices)
    bags = search_sorted(offsets, arange(indices.size(0)), right=True) - 1
    if ignored is not None:
        bags = where(indices.equals(ignored), -1, bags)
    sizes = count_segments(bags, count)[:, None]
    if mode in (_SUM, _MEAN):
        totals = reduce_segments(rows if factors is None else rows * factors[:, None], bags, count)
        return totals if mode == _SUM else totals / maximum(sizes, 1).cast(totals.dtype)
    # PyTorch starts from a bag's first row, and comparisons with NaN are false. So NaN wins only if it comes first.
    firsts = reduce_segments(arange(indices.size(0)), bags, count, "min", indices.size(0))
    first_rows = rows.pad(0, 0, 1).take(firsts)
    largest = reduce_segments(where(rows.is_nan(), -math.inf, rows), bags, count, "max", -math.inf)
    return where(first_rows.is_nan() | sizes.equals(0), first_rows, largest)
