"""Ragged tensors, which are values with the places where their rows split."""

from __future__ import annotations

from typing import Any

import tensorflow as tf

from yobx._errors import ConversionError
from yobx.builder.lowering import segments
from yobx.builder.lowering.searching import places_among_equals
from yobx.builder.lowering.segments import members, reduce_segments, span, splits_of
from yobx.builder.lowering.terms import Term, arange, broadcast, concat, maximum, product, stack, vector, where
from yobx.tensorflow.bindings import Kept, numpy_dtype
from yobx.tensorflow.lists import TensorList
from yobx.tensorflow.ops import list_ops
from yobx.tensorflow.ops.common import Builder, Op, State, formula, operands
from yobx.tensorflow.registry import Match, built_in, matcher

_ONLY_DENSE_ROWS = "the rows that it packs or unpacks must be dense, as in `map_fn` over one ragged axis"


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


@built_in("RaggedTensorToVariant")
def convert_pack(g: Builder, sts: State, outputs: list[str], op: Op) -> Kept | TensorList:
    """A vector of rows is a list."""
    *levels, values = operands(sts, op)
    if len(levels) != op.get_attr("batched_input"):
        raise ConversionError(_ONLY_DENSE_ROWS)
    return list_ops.split(g, values, _lengths(Term(g, levels[0])).name, g.constant(-1)) if levels else Kept(values)


@matcher("Shape")
def match_row_count(op: Op) -> Match | None:
    (rows,) = op.inputs
    if rows.dtype != tf.variant or rows.op.type != "RaggedTensorToVariant" or rows.shape.rank != 1:
        return None
    dtype = numpy_dtype(op.outputs[0].dtype)
    return Match([op], [rows], lambda g, sts, outputs, op: Term(g, sts[rows.name].length).cast(dtype)[None].name)


@built_in("RaggedTensorFromVariant")
def convert_unpack(g: Builder, sts: State, outputs: list[str], op: Op) -> Any:
    (packed,) = operands(sts, op)
    if op.get_attr("output_ragged_rank") != isinstance(packed, TensorList):
        raise ConversionError(_ONLY_DENSE_ROWS)
    if isinstance(packed, Kept):
        return packed.value
    if packed.rows is None:
        raise ConversionError("it unpacks rows that were never written")
    values, lengths = list_ops.concatenated(g, packed)
    return splits_of(Term(g, lengths)).cast(numpy_dtype(op.outputs[0].dtype)).name, values
