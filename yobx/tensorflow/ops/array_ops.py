"""Ops that concatenate, split, gather, pad and fill tensors."""

from __future__ import annotations

import tensorflow as tf

from yobx.builder import axes, shape_ops
from yobx.builder.axes import as_int64, known_rank, vector
from yobx.builder.dtypes import is_float
from yobx.lowering import arrays
from yobx.lowering.control_flow import along_axis
from yobx.lowering.slicing import slice_by_sizes
from yobx.lowering.terms import Term, arange, call, where
from yobx.tensorflow.ops.common import Builder, Op, State, formula, operands, register_table
from yobx.tensorflow.registry import built_in
from yobx.tensorflow.translation.bindings import numpy_dtype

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
    highest_rank = max(tensors, key=lambda x: g.get_rank(x) or 0)
    return along_axis(g, highest_rank, axis, lambda g, axis: [shape_ops.cat(g, tensors, axis)])


@built_in("Split")
def convert_split(g: Builder, sts: State, outputs: list[str], op: tf.Operation) -> list[str]:
    axis, x = operands(sts, op)
    return along_axis(g, x, axis, lambda g, axis: shape_ops.chunk(g, x, len(outputs), axis))


@built_in("SplitV")
def convert_split_v(g: Builder, sts: State, outputs: list[str], op: tf.Operation) -> list[str]:
    x, split_sizes, axis = operands(sts, op)
    return along_axis(g, x, axis, lambda g, axis: arrays.split_by_sizes(g, x, split_sizes, len(outputs), axis))


@built_in("Unpack")
def convert_unpack(g: Builder, sts: State, outputs: list[str], op: tf.Operation) -> tuple[str, ...]:
    x = sts[op.inputs[0].name]
    return tuple(g.op.Gather(x, index, axis=op.get_attr("axis")) for index in range(len(outputs)))


@built_in("Slice")
def convert_slice(g: Builder, sts: State, outputs: list[str], op: tf.Operation) -> str:
    return slice_by_sizes(g, *operands(sts, op))


@built_in("GatherV2", "Gather")
def convert_gather(g: Builder, sts: State, outputs: list[str], op: tf.Operation) -> str:
    x, indices, *rest = operands(sts, op)
    if not rest:
        return arrays.gather(g, x, indices, 0, 0)
    batch_dims = op.get_attr("batch_dims")
    return along_axis(g, x, rest[0], lambda g, axis: [arrays.gather(g, x, indices, axis, batch_dims)])[0]


@built_in("ResourceGather")
def convert_resource_gather(g: Builder, sts: State, outputs: list[str], op: tf.Operation) -> str:
    indices = sts[op.inputs[1].name]
    batch_dims = op.get_attr("batch_dims")
    if batch_dims < 0:
        batch_dims += known_rank(g, indices)
    return arrays.gather(g, sts.read(g, op.inputs[0], op.get_attr("dtype")), indices, batch_dims, batch_dims)


@built_in("Pad", "PadV2")
def convert_pad(g: Builder, sts: State, outputs: list[str], op: tf.Operation) -> str:
    return arrays.pad(g, *operands(sts, op))


@built_in("MirrorPad")
def convert_mirror_pad(g: Builder, sts: State, outputs: list[str], op: tf.Operation) -> str:
    x, paddings = (Term(g, name) for name in operands(sts, op))
    return arrays.mirror_pad(x, paddings, op.get_attr("mode") == b"SYMMETRIC").name


@built_in("Reverse", "ReverseV2")
def convert_reverse(g: Builder, sts: State, outputs: list[str], op: tf.Operation) -> str:
    """Converts Reverse, whose `dims` holds a flag for each axis, and ReverseV2, whose `dims` lists the axes."""
    x, dims = (Term(g, name) for name in operands(sts, op))
    if op.type == "ReverseV2":
        return arrays.reverse(x, dims).name
    return arrays.reverse_where(x, [dims[axis] for axis in range(x.rank)]).name


@built_in("Roll")
def convert_roll(g: Builder, sts: State, outputs: list[str], op: tf.Operation) -> str:
    x, shifts, shifted_axes = (Term(g, name) for name in operands(sts, op))
    shifts, shifted_axes = shifts.int64().flat(), shifted_axes.int64().flat()
    if shifted_axes.known is None:
        pairs = [(where((shifted_axes % x.rank).equals(axis), shifts, 0).sum(), axis) for axis in range(x.rank)]
    else:
        pairs = [(shifts[index], axis) for index, axis in enumerate(shifted_axes.known.tolist())]
    for shift, axis in pairs:
        x = call(shape_ops.roll, x, shift, axis)
    return x.name


@formula("LinSpace")
def convert_linspace(op: Op, start: Term, stop: Term, count: Term) -> Term:
    indices, last = arange(count).cast(start.dtype), (count - 1).cast(start.dtype)
    return where(indices.equals(0), start, indices.equals(last), stop, start + (stop - start) / last * indices)


@built_in("Empty")
def convert_empty(g: Builder, sts: State, outputs: list[str], op: tf.Operation) -> str:
    return axes.zeros(g, sts[op.inputs[0].name], numpy_dtype(op.outputs[0].dtype))


@built_in("Range")
def convert_range(g: Builder, sts: State, outputs: list[str], op: tf.Operation) -> str:
    start, limit, step = (g.op.Reshape(x, []) for x in operands(sts, op))
    dtype = numpy_dtype(op.outputs[0].dtype)
    if not is_float(dtype):
        return g.op.Range(start, limit, step)
    # onnxruntime's Range computes the length in double, and adds the step repeatedly. TensorFlow computes the length
    # in the op's dtype, and multiplies the step by the index.
    count = as_int64(g, g.op.Ceil(g.op.Abs(g.op.Div(g.op.Sub(limit, start), step))))
    return g.op.Add(start, g.op.Mul(g.op.Cast(g.op.Range(0, count, 1), to=dtype), step))


@built_in("OneHot")
def convert_one_hot(g: Builder, sts: State, outputs: list[str], op: tf.Operation) -> str:
    indices, depth, on, off = operands(sts, op)
    return arrays.one_hot(g, indices, depth, on, off, op.get_attr("axis"))


@built_in("MatrixBandPart")
def convert_band_part(g: Builder, sts: State, outputs: list[str], op: tf.Operation) -> str:
    x, *limits = operands(sts, op)
    for limit, upper in zip(limits, (1, 0), strict=True):
        known = g.get_constant(limit)
        if known is None or known >= 0:  # A negative limit keeps the whole triangle.
            width = g.op.Where(g.op.Less(limit, 0), 2**40, as_int64(g, limit))
            x = g.op.Trilu(x, g.op.Neg(width) if upper else width, upper=upper)
    return x
