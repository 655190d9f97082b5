"""Ragged tensors, which are values with the places where their rows split."""

from __future__ import annotations

from yobx.builder.lowering import segments
from yobx.builder.lowering.searching import places_among_equals
from yobx.builder.lowering.segments import members, reduce_segments, span, splits_of
from yobx.builder.lowering.terms import Term, arange, broadcast, concat, maximum, product, stack, vector, where
from yobx.tensorflow.ops.common import Op, formula


def _lengths(splits: Term) -> Term:
    return (splits[1:] - splits[:-1]).int64()


@formula("RaggedRange")
def convert_range(op: Op, *bounds: Term) -> list[Term]:
    start, limit, step = broadcast(*(x.flat() for x in bounds))
    if start.dtype.kind == "f":
        counts = ((limit - start) / step).ceil().int64()
    else:
        counts = (limit.int64() - start.int64() + (step - step.sign()).int64()) / step.int64()
    rows, places = members(maximum(counts, 0))
    return [splits_of(maximum(counts, 0)), start.take(rows) + places.cast(start.dtype) * step.take(rows)]


@formula("RaggedGather")
def convert_gather(op: Op, *inputs: Term) -> list[Term]:
    *levels, values, indices = inputs
    sizes, picks = indices.sizes, indices.int64().flat()
    results = [arange(product(sizes[:axis]) + 1) * sizes[axis] for axis in range(1, len(sizes))]
    for splits in levels:
        lengths = _lengths(splits).take(picks)
        rows, places = members(lengths)
        picks = splits.int64().take(picks).take(rows) + places
        results.append(splits_of(lengths))
    return [*results[not sizes :], values.take(picks)]


@formula("RaggedTensorToTensor")
def convert_to_dense(op: Op, shape: Term, values: Term, default: Term, *partitions: Term) -> Term:
    has_ids = op.get_attr("row_partition_types")[0] == b"FIRST_DIM_SIZE"
    levels = partitions[has_ids:]
    asked = shape.int64().expand(len(levels) + values.rank)
    rows = partitions[0].int64() if has_ids else partitions[0].size(0) - 1
    sizes = [rows if asked[0].known == -1 else where(asked[0] < 0, rows, asked[0])]
    # The place of each row of a level in the result, or -1 where it is cut off.
    places = where(arange(rows) < sizes[0], arange(rows), -1)
    for axis, level in enumerate(levels, 1):
        owners, along = (level.int64(), places_among_equals(level)) if has_ids else members(_lengths(level))
        sizes.append(where(asked[axis] < 0, span(along), asked[axis]))
        above = concat([places, [-1]]).take(where(owners < places.size(0), owners, -1))
        places = where((above < 0) | (along >= sizes[-1]), -1, above * sizes[-1] + along)
    return reduce_segments(values, places, product(sizes), None, default).reshape(*sizes, *values.sizes[1:])


@formula("RaggedTensorToSparse")
def convert_to_sparse(op: Op, *inputs: Term) -> list[Term]:
    *levels, values = inputs
    sizes, columns = [levels[0].size(0) - 1], [arange(levels[0].size(0) - 1)]
    for splits in levels:
        owners, along = members(_lengths(splits))
        sizes, columns = [*sizes, span(along)], [*(column.take(owners) for column in columns), along]
    indices = stack(columns, 1)
    if values.rank > 1:
        inner = segments.unravel(arange(values.count), values.shape)
        indices = concat([indices.take(inner[:, 0]), inner[:, 1:]], 1)
    return [indices, values.flat(), vector(*sizes, *values.sizes[1:])]
