"""Sets along the last axis of dense and sparse tensors."""

from __future__ import annotations

from collections.abc import Sequence

from yobx.lowering.segments import count_segments, ravel, scatter, segment_count, unravel
from yobx.lowering.sort_search import distinct, rank_among_equals
from yobx.lowering.terms import Term, arange, concat, maximum, vector
from yobx.tensorflow.ops.common import Op, attribute, formula


def _elements(parts: Sequence[Term]) -> tuple[Term, Term, Term]:
    """Returns the index of each element's set, the elements, and the shape that the sets form.

    `parts` is one dense tensor, or the indices, values and shape of a sparse tensor.
    """
    if len(parts) == 1:
        (x,) = parts
        return arange(x.count) / maximum(x.size(-1), 1), x.flat(), x.shape[:-1]
    indices, values, shape = parts
    return ravel(indices[:, :-1], shape[:-1]), values, shape[:-1]


def _keys(sets: Term, values: Term) -> Term:
    """Returns integer keys that are equal for the same value in the same set, and sort by set and then by value."""
    return sets * values.size(0) + distinct(values, sort=True).inverse


@formula("DenseToDenseSetOperation", "DenseToSparseSetOperation", "SparseToSparseSetOperation")
def convert_set_operation(op: Op, *inputs: Term) -> list[Term]:
    split = 1 if op.type.startswith("Dense") else 3
    (sets_a, a, shape), (sets_b, b, _) = _elements(inputs[:split]), _elements(inputs[split:])
    sets, values = concat([sets_a, sets_b]), concat([a, b])
    firsts, inverse, _ = distinct(_keys(sets, values), sort=True)
    in_a, in_b = firsts < a.size(0), scatter(firsts * 0, inverse[a.size(0) :], firsts.constant(1)) > 0
    wanted = {"a-b": in_a & ~in_b, "b-a": in_b & ~in_a, "intersection": in_a & in_b, "union": in_a | in_b}
    kept = firsts.take(wanted[attribute(op, "set_operation").lower()].nonzero())
    columns = rank_among_equals(sets.take(kept))
    indices = concat([unravel(sets.take(kept), shape), columns[:, None]], 1)
    return [indices, values.take(kept), vector(shape, segment_count(columns))]


@formula("SetSize")
def convert_set_size(op: Op, *inputs: Term) -> Term:
    sets, values, shape = _elements(inputs)
    return count_segments(sets.take(distinct(_keys(sets, values)).firsts), shape.prod()).reshape(shape)
