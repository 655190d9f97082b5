"""Converters for the ops that read or replace elements at computed indices."""

from __future__ import annotations

import numpy as np
import tensorflow as tf

from yobx._errors import ConversionError
from yobx.builder.axes import known_rank, reshape, size_of, vector, zeros
from yobx.builder.marks import Mark, marked
from yobx.lowering.arrays import reverse_sequence, true_coordinates
from yobx.lowering.gather_scatter import (
    gather_nd,
    one_row_per_index,
    replace_block,
    replace_flat,
    scatter_nd,
    scatter_rows,
)
from yobx.lowering.terms import Term, call
from yobx.tensorflow.ops.common import Builder, Op, State, attribute, formula, operands
from yobx.tensorflow.ops.shape_ops import strided_slice
from yobx.tensorflow.registry import built_in

_REDUCTIONS = {"Add": "add", "Sub": "add", "Mul": "mul", "Min": "min", "Max": "max"}


def _check_bad_indices_policy(op: tf.Operation) -> None:
    if attribute(op, "bad_indices_policy") == "IGNORE":
        raise ConversionError("it ignores indices that are out of range, and ONNX does not")


def scatter(g: Builder, op: tf.Operation, x: str, indices: str, updates: str) -> str:
    """Returns `x` with `updates` scattered into it. The op type's suffix, such as Add or Max, selects the reduction."""
    _check_bad_indices_policy(op)
    if known_rank(g, indices) == 1:  # A vector holds indices into the first axis.
        indices = g.op.Unsqueeze(indices, [1])
    updates = g.op.Sub(0, updates) if op.type.endswith("Sub") else updates
    reduction = "add" if op.type == "ScatterNd" else _REDUCTIONS.get(op.type[-3:])
    with marked(g, Mark.SKIPS_NAN if reduction in ("min", "max") else Mark.NONE):
        return scatter_nd(g, x, indices, updates, reduction)


def assign_to_slice(g: Builder, sts: State, op: tf.Operation, x: str) -> str:
    """Returns `x` with the strided slice that the op's inputs 1 to 3 describe replaced by its input 4."""
    numbered = reshape(g, g.op.Range(0, g.op.Size(x), 1), g.op.Shape(x))
    places = strided_slice(g, sts, op, numbered)
    # An empty slice, such as one past the end of a full cache, accepts a value of any shape.
    shape = g.op.Where(g.op.Greater(g.op.Size(places), 0), g.op.Shape(places), 1)
    values = g.op.Reshape(g.op.Expand(sts[op.inputs[4].name], shape), [-1])
    return replace_flat(g, x, places, g.op.Slice(values, [0], vector(g, [g.op.Size(places)])))


@built_in("GatherNd")
def convert_gather_nd(g: Builder, sts: State, outputs: list[str], op: tf.Operation) -> str:
    _check_bad_indices_policy(op)
    return gather_nd(g, *operands(sts, op))


@built_in(*(f"TensorScatter{kind}" for kind in ("Update", "Add", "Sub", "Min", "Max")))
def convert_tensor_scatter(g: Builder, sts: State, outputs: list[str], op: tf.Operation) -> str:
    return scatter(g, op, *operands(sts, op))


@built_in("ScatterNd")
def convert_scatter_nd(g: Builder, sts: State, outputs: list[str], op: tf.Operation) -> str:
    indices, updates, shape = operands(sts, op)
    return scatter(g, op, zeros(g, shape, g.get_type(updates)), indices, updates)


@formula("InplaceUpdate", "InplaceAdd", "InplaceSub")
def convert_row_update(op: Op, x: Term, rows: Term, updates: Term) -> Term:
    updates = 0 - updates if op.type == "InplaceSub" else updates
    return call(scatter_rows, x, rows, updates, None if op.type == "InplaceUpdate" else "add")


@built_in("Where")
def convert_where(g: Builder, sts: State, outputs: list[str], op: tf.Operation) -> str:
    return true_coordinates(g, sts[op.inputs[0].name])


@built_in("TensorStridedSliceUpdate")
def convert_slice_update(g: Builder, sts: State, outputs: list[str], op: tf.Operation) -> str:
    return assign_to_slice(g, sts, op, sts[op.inputs[0].name])


@built_in("XlaDynamicUpdateSlice")
def convert_update_block(g: Builder, sts: State, outputs: list[str], op: tf.Operation) -> str:
    return replace_block(g, *operands(sts, op))


@built_in("DynamicPartition")
def convert_partition(g: Builder, sts: State, outputs: list[str], op: tf.Operation) -> list[str]:
    x, partitions = operands(sts, op)
    rows, flat = one_row_per_index(g, x, partitions), g.op.Reshape(partitions, [-1])
    return [g.op.Gather(rows, g.op.Squeeze(g.op.NonZero(g.op.Equal(flat, i)), [0])) for i in range(len(outputs))]


@built_in("DynamicStitch", "ParallelDynamicStitch")
def convert_stitch(g: Builder, sts: State, outputs: list[str], op: tf.Operation) -> str:
    values = operands(sts, op)
    pairs = list(zip(values[: len(values) // 2], values[len(values) // 2 :], strict=True))
    places = g.op.Concat(*(g.op.Reshape(indices, [-1]) for indices, _ in pairs), axis=0)
    rows = g.op.Concat(*(one_row_per_index(g, x, indices) for indices, x in pairs), axis=0)
    count = g.op.Add(g.op.ReduceMax(g.op.Concat(g.constant([-1], np.int32), places, axis=0)), 1)
    shape = vector(g, [count, *(size_of(g, rows, axis) for axis in range(1, known_rank(g, rows)))])
    return scatter_rows(g, zeros(g, shape, g.get_type(rows)), places, rows)


@built_in("ReverseSequence")
def convert_reverse_sequence(g: Builder, sts: State, outputs: list[str], op: tf.Operation) -> str:
    x, lengths = operands(sts, op)
    return reverse_sequence(g, x, lengths, op.get_attr("batch_dim"), op.get_attr("seq_dim"))
