"""Ops on ragged tensors, each of which is a tensor of values and the indices at which its rows split."""

from __future__ import annotations

from typing import Any

import tensorflow as tf

from yobx._errors import ConversionError
from yobx.lowering import segments
from yobx.lowering.segments import reduce_segments, segment_count, segment_ids_and_positions, splits_of
from yobx.lowering.sort_search import rank_among_equals
from yobx.lowering.terms import Term, arange, broadcast, concat, maximum, product, stack, vector, where
from yobx.tensorflow.ops import list_ops
from yobx.tensorflow.ops.common import Builder, Op, State, formula, operands
from yobx.tensorflow.registry import Match, built_in, matcher
from yobx.tensorflow.translation.bindings import VariantValue, numpy_dtype
from yobx.tensorflow.translation.tensor_lists import TensorList

_ONLY_DENSE_ROWS = "the rows that it packs or unpacks must be dense, as in `map_fn` over one ragged axis"


def _row_lengths(splits: Term) -> Term:
    return (splits[1:] - splits[:-1]).int64()


@formula("RaggedRange")
def convert_range(op: Op, *bounds: Term) -> list[Term]:
    start, limit, step = broadcast(*(x.flat() for x in bounds))
    if start.dtype.kind == "f":
        counts = ((limit - start) / step).ceil().int64()
    else:
        counts = (limit.int64() - start.int64() + (step - step.sign()).int64()) / step.int64()
    rows, columns = segment_ids_and_positions(maximum(counts, 0))
    return [splits_of(maximum(counts, 0)), start.take(rows) + columns.cast(start.dtype) * step.take(rows)]


@formula("RaggedGather")
def convert_gather(op: Op, *inputs: Term) -> list[Term]:
    *levels, values, indices = inputs
    sizes, picks = indices.sizes, indices.int64().flat()
    results = [arange(product(sizes[:axis]) + 1) * sizes[axis] for axis in range(1, len(sizes))]
    for splits in levels:
        lengths = _row_lengths(splits).take(picks)
        rows, columns = segment_ids_and_positions(lengths)
        picks = splits.int64().take(picks).take(rows) + columns
        results.append(splits_of(lengths))
    if not sizes:  # A scalar index drops the outermost ragged axis.
        results = results[1:]
    return [*results, values.take(picks)]


@formula("RaggedTensorToTensor")
def convert_to_dense(op: Op, shape: Term, values: Term, default: Term, *partitions: Term) -> Term:
    has_ids = op.get_attr("row_partition_types")[0] == b"FIRST_DIM_SIZE"
    levels = partitions[1:] if has_ids else partitions
    requested = shape.int64().expand(len(levels) + values.rank)
    rows = partitions[0].int64() if has_ids else partitions[0].size(0) - 1
    sizes = [rows if requested[0].known == -1 else where(requested[0] < 0, rows, requested[0])]
    # For each row of the current level, `targets` holds its flat index in the result, or -1 if the row is cut off.
    targets = where(arange(rows) < sizes[0], arange(rows), -1)
    for axis, level in enumerate(levels, 1):
        parents, columns = (
            (level.int64(), rank_among_equals(level)) if has_ids else segment_ids_and_positions(_row_lengths(level))
        )
        sizes.append(where(requested[axis] < 0, segment_count(columns), requested[axis]))
        parent_targets = concat([targets, [-1]]).take(where(parents < targets.size(0), parents, -1))
        targets = where((parent_targets < 0) | (columns >= sizes[-1]), -1, parent_targets * sizes[-1] + columns)
    return reduce_segments(values, targets, product(sizes), None, default).reshape(*sizes, *values.sizes[1:])


@formula("RaggedTensorToSparse")
def convert_to_sparse(op: Op, *inputs: Term) -> list[Term]:
    *levels, values = inputs
    sizes, columns = [levels[0].size(0) - 1], [arange(levels[0].size(0) - 1)]
    for splits in levels:
        parents, offsets = segment_ids_and_positions(_row_lengths(splits))
        sizes.append(segment_count(offsets))
        columns = [*(column.take(parents) for column in columns), offsets]
    indices = stack(columns, 1)
    if values.rank > 1:
        inner = segments.unravel(arange(values.count), values.shape)
        indices = concat([indices.take(inner[:, 0]), inner[:, 1:]], 1)
    return [indices, values.flat(), vector(*sizes, *values.sizes[1:])]


@built_in("RaggedTensorToVariant")
def convert_pack(g: Builder, sts: State, outputs: list[str], op: Op) -> VariantValue | TensorList:
    """Packs a batch of rows as a `TensorList`, and a single row as a `VariantValue`."""
    *levels, values = operands(sts, op)
    if len(levels) != (1 if op.get_attr("batched_input") else 0):
        raise ConversionError(_ONLY_DENSE_ROWS)
    return (
        list_ops.split(g, values, _row_lengths(Term(g, levels[0])).name, g.constant(-1))
        if levels
        else VariantValue(values)
    )


@matcher("Shape")
def match_row_count(op: Op) -> Match | None:
    """Matches the Shape of a packed batch of rows, which is the length of its list."""
    (rows,) = op.inputs
    if rows.dtype != tf.variant or rows.op.type != "RaggedTensorToVariant" or rows.shape.rank != 1:
        return None
    dtype = numpy_dtype(op.outputs[0].dtype)

    def convert(g: Builder, sts: State, outputs: list[str], op: Op) -> str:
        return Term(g, sts[rows.name].length).cast(dtype)[None].name

    return Match([op], [rows], convert)


@built_in("RaggedTensorFromVariant")
def convert_unpack(g: Builder, sts: State, outputs: list[str], op: Op) -> Any:
    (packed,) = operands(sts, op)
    if op.get_attr("output_ragged_rank") != (1 if isinstance(packed, TensorList) else 0):
        raise ConversionError(_ONLY_DENSE_ROWS)
    if isinstance(packed, VariantValue):
        return packed.value
    if packed.rows is None:
        raise ConversionError("it unpacks rows that were never written")
    values, lengths = list_ops.concatenated(g, packed)
    return splits_of(Term(g, lengths)).cast(numpy_dtype(op.outputs[0].dtype)).name, values
