"""Ops that join, cut, pick, pad and fill."""

from __future__ import annotations

from typing import Any

import numpy as np
import tensorflow as tf

from yobx.builder import shape_ops
from yobx.builder.dtypes import STRING, is_float
from yobx.builder.lowering import axes
from yobx.builder.lowering.axes import BEFORE_START, END, as_int64, known_rank, size_of, vector
from yobx.builder.lowering.control import along_axis
from yobx.builder.lowering.indexing import gather_in_batches
from yobx.builder.lowering.terms import Term, arange, call, maximum, minimum, where
from yobx.tensorflow.bindings import numpy_dtype
from yobx.tensorflow.ops.common import Builder, Op, State, formula, operands, register_table
from yobx.tensorflow.registry import built_in

register_table(
    {
        "BroadcastTo": lambda g, x, shape: g.op.Expand(x, as_int64(g, shape)),
        "Fill": lambda g, shape, value: axes.filled(g, vector(g, [shape]), g.op.Reshape(value, [])),
        "OnesLike": lambda g, x: axes.filled(g, g.op.Shape(x), g.constant(1, g.get_type(x))),
        "ParallelConcat": lambda g, *xs: shape_ops.cat(g, xs, 0),
        "Tile": lambda g, x, counts: x if g.get_rank(x) == 0 else g.op.Tile(x, as_int64(g, counts)),
        "ZerosLike": lambda g, x: axes.zeros(g, g.op.Shape(x), g.get_type(x)),
    }
)


@built_in("Concat", "ConcatV2")
def convert_concat(g: Builder, sts: State, outputs: list[str], op: tf.Operation) -> list[str]:
    tensors = operands(sts, op)
    axis = tensors.pop(0 if op.type == "Concat" else -1)
    ranked = max(tensors, key=lambda x: g.get_rank(x) or 0)
    return along_axis(g, ranked, axis, lambda g, axis: [shape_ops.cat(g, tensors, axis)])


@built_in("Split")
def convert_split(g: Builder, sts: State, outputs: list[str], op: tf.Operation) -> list[str]:
    axis, x = operands(sts, op)
    return along_axis(g, x, axis, lambda g, axis: shape_ops.chunk(g, x, len(outputs), axis))


@built_in("SplitV")
def convert_split_v(g: Builder, sts: State, outputs: list[str], op: tf.Operation) -> list[str]:
    x, given, axis = operands(sts, op)

    def split(g: Builder, axis: int) -> Any:
        sizes = as_int64(g, given)
        known = g.get_constant(sizes)
        if known is None or -1 in known:
            rest = g.op.Sub(size_of(g, x, axis), g.op.ReduceSum(g.op.Max(sizes, 0), keepdims=0))
            sizes = g.op.Where(g.op.Less(sizes, 0), rest, sizes)
        return g.op.Split(x, sizes, axis=axis, outputs=len(outputs)) if len(outputs) > 1 else [x]

    return along_axis(g, x, axis, split)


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
    return along_axis(g, x, rest[0], lambda g, axis: [_gather(g, x, indices, axis, op.get_attr("batch_dims"))])[0]


@built_in("ResourceGather")
def convert_resource_gather(g: Builder, sts: State, outputs: list[str], op: tf.Operation) -> str:
    indices = sts[op.inputs[1].name]
    batch_dims = op.get_attr("batch_dims")
    batch_dims += known_rank(g, indices) if batch_dims < 0 else 0
    return _gather(g, sts.read(g, op.inputs[0], op.get_attr("dtype")), indices, batch_dims, batch_dims)


def _gather(g: Builder, x: str, indices: str, axis: int, batch_dims: int) -> str:
    batch_dims += known_rank(g, indices) if batch_dims < 0 else 0
    if batch_dims:
        return gather_in_batches(g, x, as_int64(g, indices), max(axis % known_rank(g, x), batch_dims), batch_dims)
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
    x, paddings = (Term(g, name) for name in operands(sts, op))
    if op.get_attr("mode") == b"REFLECT" and x.dtype != STRING:
        return g.op.Pad(x.name, onnx_pads(g, paddings.name), mode="reflect")
    for axis in range(x.rank):
        before, after = paddings.int64()[axis, 0], paddings.int64()[axis, 1]
        if (before + after).known != 0:
            x = x.take(mirrored_places(op, x.size(axis), before, after), axis)
    return x.name


def mirrored_places(op: Op, size: Term, before: Term, after: Term) -> Term:
    """The source of each element of a padded axis."""
    places, edge = arange(before + size + after) - before, int(op.get_attr("mode") == b"SYMMETRIC")
    places = maximum(places, -edge - places)
    return minimum(places, 2 * size - 2 + edge - places)


@built_in("Reverse", "ReverseV2")
def convert_reverse(g: Builder, sts: State, outputs: list[str], op: tf.Operation) -> str:
    x, chosen = (Term(g, name) for name in operands(sts, op))
    count = chosen.static_size(0)
    if op.type == "ReverseV2" and count is not None:
        bounds = [-1] * count, [BEFORE_START] * count, chosen.int64().name, [-1] * count
        return g.op.Slice(x.name, *bounds) if count else x.name
    for axis in range(x.rank):
        is_reversed = chosen[axis] if op.type == "Reverse" else (chosen % x.rank).equals(axis).any()
        x = x.take(where(is_reversed, arange(x.size(axis))[::-1], arange(x.size(axis))), axis)
    return x.name


@built_in("Roll")
def convert_roll(g: Builder, sts: State, outputs: list[str], op: tf.Operation) -> str:
    x, shifts, chosen = (Term(g, name) for name in operands(sts, op))
    shifts, chosen = shifts.int64().flat(), chosen.int64().flat()
    if chosen.known is None:
        pairs = [(where((chosen % x.rank).equals(axis), shifts, 0).sum(), axis) for axis in range(x.rank)]
    else:
        pairs = [(shifts[index], axis) for index, axis in enumerate(chosen.known.tolist())]
    for shift, axis in pairs:
        x = call(shape_ops.roll, x, shift, axis)
    return x.name


@formula("LinSpace")
def convert_linspace(op: Op, start: Term, stop: Term, count: Term) -> Term:
    places, last = arange(count).cast(start.dtype), (count - 1).cast(start.dtype)
    return where(places.equals(0), start, places.equals(last), stop, start + (stop - start) / last * places)


@built_in("Empty")
def convert_empty(g: Builder, sts: State, outputs: list[str], op: tf.Operation) -> str:
    return axes.zeros(g, sts[op.inputs[0].name], numpy_dtype(op.outputs[0].dtype))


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
