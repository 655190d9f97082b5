"""Ops that join, cut, pick, pad and fill."""

from __future__ import annotations

import math
from typing import Any

import numpy as np
import tensorflow as tf

from yobx._errors import ConversionError
from yobx.builder import shape_ops
from yobx.builder.dtypes import is_float
from yobx.builder.lowering import axes
from yobx.builder.lowering.axes import BEFORE_START, END, as_int64, known_ints, known_rank, size_of, vector
from yobx.builder.lowering.indexing import gather_in_batches
from yobx.tensorflow.bindings import numpy_dtype
from yobx.tensorflow.ops.common import Builder, State, operands, register_table
from yobx.tensorflow.registry import built_in

register_table(
    {
        "BroadcastTo": lambda g, x, shape: g.op.Expand(x, as_int64(g, shape)),
        "Fill": lambda g, shape, value: axes.filled(g, vector(g, [shape]), g.op.Reshape(value, [])),
        "OnesLike": lambda g, x: axes.filled(g, g.op.Shape(x), g.constant(1, g.get_type(x))),
        "Tile": lambda g, x, counts: x if g.get_rank(x) == 0 else g.op.Tile(x, as_int64(g, counts)),
        "ZerosLike": lambda g, x: axes.zeros(g, g.op.Shape(x), g.get_type(x)),
    }
)


@built_in("ConcatV2")
def convert_concat(g: Builder, sts: State, outputs: list[str], op: tf.Operation) -> str:
    *tensors, axis = operands(sts, op)
    return shape_ops.cat(g, tensors, *known_ints(g, axis, "the axis"))


@built_in("Split")
def convert_split(g: Builder, sts: State, outputs: list[str], op: tf.Operation) -> tuple[str, ...]:
    axis, x = operands(sts, op)
    return tuple(shape_ops.chunk(g, x, len(outputs), *known_ints(g, axis, "the axis")))


@built_in("SplitV")
def convert_split_v(g: Builder, sts: State, outputs: list[str], op: tf.Operation) -> Any:
    x, sizes, axis_value = operands(sts, op)
    (axis,), sizes = known_ints(g, axis_value, "the axis"), as_int64(g, sizes)
    known = g.get_constant(sizes)
    if known is None or -1 in known:
        rest = g.op.Sub(size_of(g, x, axis), g.op.ReduceSum(g.op.Max(sizes, 0), keepdims=0))
        sizes = g.op.Where(g.op.Less(sizes, 0), rest, sizes)
    return g.op.Split(x, sizes, axis=axes.positive_axis(g, x, axis), outputs=outputs)


@built_in("Unpack")
def convert_unpack(g: Builder, sts: State, outputs: list[str], op: tf.Operation) -> tuple[str, ...]:
    x = sts[op.inputs[0].name]
    return tuple(g.op.Gather(x, index, axis=op.get_attr("axis")) for index in range(len(outputs)))


@built_in("Slice")
def convert_slice(g: Builder, sts: State, outputs: list[str], op: tf.Operation) -> str:
    x, begin, size = operands(sts, op)
    if g.get_rank(x) == 0:
        return x
    begin, size = as_int64(g, begin), as_int64(g, size)
    return g.op.Slice(x, begin, g.op.Where(g.op.Less(size, 0), END, g.op.Add(begin, size)))


@built_in("GatherV2", "Gather")
def convert_gather(g: Builder, sts: State, outputs: list[str], op: tf.Operation) -> str:
    x, indices, *rest = operands(sts, op)
    if not rest:
        return _gather(g, x, indices, 0, 0)
    return _gather(g, x, indices, known_ints(g, rest[0], "the axis")[0], op.get_attr("batch_dims"))


@built_in("ResourceGather")
def convert_resource_gather(g: Builder, sts: State, outputs: list[str], op: tf.Operation) -> str:
    indices = sts[op.inputs[1].name]
    batch_dims = op.get_attr("batch_dims")
    batch_dims += known_rank(g, indices) if batch_dims < 0 else 0
    return _gather(g, sts.read(g, op.inputs[0], op.get_attr("dtype")), indices, batch_dims, batch_dims)


def _gather(g: Builder, x: str, indices: str, axis: int, batch_dims: int) -> str:
    batch_dims += known_rank(g, indices) if batch_dims < 0 else 0
    if batch_dims:
        return gather_in_batches(g, x, as_int64(g, indices), axis % known_rank(g, x), batch_dims)
    indices = indices if g.get_type(indices) == np.int32 else as_int64(g, indices)
    return g.op.Gather(x, indices, axis=axes.positive_axis(g, x, axis))


@built_in("Pad", "PadV2")
def convert_pad(g: Builder, sts: State, outputs: list[str], op: tf.Operation) -> str:
    x, paddings, *value = operands(sts, op)
    return x if g.get_rank(x) == 0 else g.op.Pad(x, onnx_pads(g, paddings), *value)


def onnx_pads(g: Builder, pairs: str) -> str:
    """TensorFlow's (before, after) rows as ONNX's all-befores, then all-afters."""
    return g.op.Reshape(g.op.Transpose(as_int64(g, pairs), perm=[1, 0]), [-1])


@built_in("MirrorPad")
def convert_mirror_pad(g: Builder, sts: State, outputs: list[str], op: tf.Operation) -> str:
    x, paddings = operands(sts, op)
    if op.get_attr("mode") == b"REFLECT":
        return g.op.Pad(x, onnx_pads(g, paddings), mode="reflect")
    known = g.get_constant(paddings)
    for axis in range(known_rank(g, x)):
        if known is None or known[axis].any():
            before, after = (g.op.Gather(g.op.Gather(as_int64(g, paddings), axis), side) for side in (0, 1))
            size = size_of(g, x, axis)
            places = g.op.Range(g.op.Neg(before), g.op.Add(size, after), 1)
            places = g.op.Max(places, g.op.Sub(-1, places))
            x = g.op.Gather(x, g.op.Min(places, g.op.Sub(g.op.Sub(g.op.Mul(size, 2), 1), places)), axis=axis)
    return x


@built_in("ReverseV2")
def convert_reverse(g: Builder, sts: State, outputs: list[str], op: tf.Operation) -> str:
    x, chosen = operands(sts, op)
    count = axes.static_size_of(g, chosen, 0)
    if count is None:
        raise ConversionError("the number of its axes must be known at conversion time")
    return g.op.Slice(x, [-1] * count, [BEFORE_START] * count, as_int64(g, chosen), [-1] * count) if count else x


@built_in("Roll")
def convert_roll(g: Builder, sts: State, outputs: list[str], op: tf.Operation) -> str:
    x, shifts, chosen = operands(sts, op)
    for index, axis in enumerate(known_ints(g, chosen, "the axes")):
        x = shape_ops.roll(g, x, g.op.Gather(vector(g, [shifts]), index), axis)
    return x


@built_in("Range")
def convert_range(g: Builder, sts: State, outputs: list[str], op: tf.Operation) -> str:
    start, limit, step = (g.op.Reshape(x, []) for x in operands(sts, op))
    dtype = numpy_dtype(op.outputs[0].dtype)
    if not is_float(dtype):
        return g.op.Range(start, limit, step)
    # onnxruntime counts in double and adds the step up; TensorFlow counts in the dtype and multiplies.
    count = as_int64(g, g.op.Ceil(g.op.Abs(g.op.Div(g.op.Sub(limit, start), step))))
    return g.op.Add(start, g.op.Mul(g.op.Cast(g.op.Range(0, count, 1), to=dtype), step))


@built_in("OneHot")
def convert_one_hot(g: Builder, sts: State, outputs: list[str], op: tf.Operation) -> str:
    indices, depth, on, off = operands(sts, op)
    axis = op.get_attr("axis")
    classes = g.op.Range(0, as_int64(g, depth), 1)
    if axis != -1 and (later := known_rank(g, indices) - axis):
        classes = g.op.Unsqueeze(classes, list(range(1, 1 + later)))
    # Not ONNX's OneHot, which counts a negative index from the end where TensorFlow gives a row of `off`.
    return g.op.Where(g.op.Equal(g.op.Unsqueeze(as_int64(g, indices), [axis]), classes), on, off)


@built_in("MatrixBandPart")
def convert_band_part(g: Builder, sts: State, outputs: list[str], op: tf.Operation) -> str:
    x, *limits = operands(sts, op)
    for limit, upper in zip(limits, (1, 0), strict=True):
        known = g.get_constant(limit)
        if known is None or known >= 0:
            width = g.op.Where(g.op.Less(limit, 0), 2**40, as_int64(g, limit))
            x = g.op.Trilu(x, g.op.Neg(width) if upper else width, upper=upper)
    return x


@built_in("SpaceToBatchND")
def convert_space_to_batch(g: Builder, sts: State, outputs: list[str], op: tf.Operation) -> str:
    x, block_shape, paddings = operands(sts, op)
    blocks, rank = known_ints(g, block_shape, "the block shape"), known_rank(g, x)
    count = len(blocks)
    x = g.op.Pad(x, onnx_pads(g, g.op.Pad(paddings, [1, 0, rank - 1 - count, 0])))
    batch, *sizes = (size_of(g, x, axis) for axis in range(rank))
    outer, rest = [g.op.Div(size, block) for size, block in zip(sizes, blocks, strict=False)], sizes[count:]
    x = axes.reshape(g, x, vector(g, [batch, *(n for pair in zip(outer, blocks, strict=True) for n in pair), *rest]))
    perm = [*range(2, 2 * count + 1, 2), 0, *range(1, 2 * count, 2), *range(2 * count + 1, rank + count)]
    result_shape = vector(g, [g.op.Mul(batch, math.prod(blocks)), *outer, *rest])
    return axes.reshape(g, g.op.Transpose(x, perm=perm), result_shape)


@built_in("BatchToSpaceND")
def convert_batch_to_space(g: Builder, sts: State, outputs: list[str], op: tf.Operation) -> str:
    x, block_shape, crops = operands(sts, op)
    blocks, rank = known_ints(g, block_shape, "the block shape"), known_rank(g, x)
    count = len(blocks)
    batch, sizes = g.op.Div(size_of(g, x, 0), math.prod(blocks)), [size_of(g, x, axis) for axis in range(1, rank)]
    x = axes.reshape(g, x, vector(g, [*blocks, batch, *sizes]))
    perm = [count, *(axis for i in range(count) for axis in (count + 1 + i, i)), *range(2 * count + 1, rank + count)]
    grown = [g.op.Mul(size, block) for size, block in zip(sizes, blocks, strict=False)]
    x = axes.reshape(g, g.op.Transpose(x, perm=perm), vector(g, [batch, *grown, *sizes[count:]]))
    before, after = (g.op.Gather(as_int64(g, crops), side, axis=1) for side in (0, 1))
    return g.op.Slice(x, before, g.op.Sub(vector(g, grown), after), list(range(1, count + 1)))
