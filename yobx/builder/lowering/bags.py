"""Bags of embeddings, as PyTorch has them."""

from __future__ import annotations

import math

from yobx.builder.lowering.searching import search_sorted
from yobx.builder.lowering.segments import count_segments, reduce_segments
from yobx.builder.lowering.terms import Term, arange, maximum, where

_SUM, _MEAN = 0, 1


def embedding_bags(
    weight: Term, indices: Term, offsets: Term, mode: int, factors: Term | None, has_end: bool, ignored: Term | None
) -> Term:
    """The sum, mean or maximum of the rows in each run of `indices`, without those whose index is `ignored`."""
    indices, offsets = indices.int64(), offsets.int64()
    count, rows = offsets.size(0) - int(has_end), weight.take(indices)
    bags = search_sorted(offsets, arange(indices.size(0)), right=True) - 1
    if ignored is not None:
        bags = where(indices.equals(ignored), -1, bags)
    sizes = count_segments(bags, count)[:, None]
    if mode in (_SUM, _MEAN):
        totals = reduce_segments(rows if factors is None else rows * factors[:, None], bags, count)
        return totals if mode == _SUM else totals / maximum(sizes, 1).cast(totals.dtype)
    # PyTorch starts from a bag's first row, and no comparison with NaN holds. So NaN wins only if it stands first.
    firsts = reduce_segments(arange(indices.size(0)), bags, count, "min", indices.size(0))
    first_rows = rows.pad(0, 0, 1).take(firsts)
    largest = reduce_segments(where(rows.is_nan(), -math.inf, rows), bags, count, "max", -math.inf)
    return where(first_rows.is_nan() | sizes.equals(0), first_rows, largest)
