"""The gradient ops that `GradientTape` emits for activations, normalisations and ops that move elements."""

from __future__ import annotations

from dataclasses import replace
from functools import reduce
from itertools import accumulate

import tensorflow as tf

from yobx._errors import ConversionError
from yobx.builder.axes import zeros
from yobx.lowering.arithmetic import SELU_ALPHA, SELU_SCALE
from yobx.lowering.arrays import broadcast_shape, mirrored_indices, padded_to_same_rank
from yobx.lowering.response_norm import sum_nearby_channels
from yobx.lowering.segments import reduce_segments
from yobx.lowering.terms import Term, arange, where
from yobx.tensorflow.ops.common import Builder, Op, State, attribute, formula, operands, register_formulas
from yobx.tensorflow.ops.scatter_ops import assign_to_slice
from yobx.tensorflow.registry import Match, built_in, matcher
from yobx.tensorflow.translation.bindings import VariantValue, stored_type
from yobx.tensorflow.translation.tensor_lists import TensorList

register_formulas(
    {
        "EluGrad": lambda dy, y: where(y < 0, dy * (y + 1), dy),
        "InvGrad": lambda y, dy: -dy * y * y,
        "ReciprocalGrad": lambda y, dy: -dy * y * y,
        "Relu6Grad": lambda dy, x: dy * ((x > 0) & (x < 6)).cast(dy.dtype),
        "ReluGrad": lambda dy, x: dy * (x > 0).cast(dy.dtype),
        "RsqrtGrad": lambda y, dy: -0.5 * (dy * y) * (y * y),
        "SeluGrad": lambda dy, y: dy * where(y < 0, y + SELU_SCALE * SELU_ALPHA, SELU_SCALE),
        "SigmoidGrad": lambda y, dy: dy * y * (1 - y),
        "SoftplusGrad": lambda dy, x: dy / ((-x).exp() + 1),
        "SoftsignGrad": lambda dy, x: dy / ((abs(x) + 1) * (abs(x) + 1)),
        "SqrtGrad": lambda y, dy: where(dy.equals(0), 0, 0.5 * dy / y),
        "TanhGrad": lambda y, dy: dy * (1 - y * y),
    }
)


@formula("LeakyReluGrad")
def convert_leaky_relu_gradient(op: Op, dy: Term, x: Term) -> Term:
    return where(x > 0, dy, dy * op.get_attr("alpha"))


def _channel_axis(op: Op, x: Term) -> int:
    return 1 if attribute(op, "data_format").startswith("NC") else x.rank - 1


@formula("BiasAddGrad")
def convert_bias_gradient(op: Op, dy: Term) -> Term:
    return dy.sum(*(axis for axis in range(dy.rank) if axis != _channel_axis(op, dy)))


@formula("FusedBatchNormGrad", "FusedBatchNormGradV2", "FusedBatchNormGradV3")
def convert_batch_norm_gradient(
    op: Op, dy: Term, x: Term, scale: Term, mean: Term, variance: Term, *_: Term
) -> list[Term]:
    channels, others = _channel_axis(op, x), range(x.rank - 1)
    dy, x = dy.move(channels, -1), x.move(channels, -1)
    deviation = (variance + op.get_attr("epsilon")).sqrt()
    normalized = (x - mean) / deviation
    d_scale, d_offset = (dy * normalized).sum(*others), dy.sum(*others)
    if op.get_attr("is_training"):
        dy = dy - (d_offset + normalized * d_scale) / (x.count / x.size(-1)).cast(x.dtype)
    return [(dy * (scale / deviation)).move(-1, channels), d_scale, d_offset, scale[:0], scale[:0]]


@formula("LRNGrad")
def convert_response_norm_gradient(op: Op, dy: Term, x: Term, y: Term) -> Term:
    alpha, beta = op.get_attr("alpha"), op.get_attr("beta")
    radius = op.get_attr("depth_radius")
    norm = op.get_attr("bias") + alpha * sum_nearby_channels(x * x, radius)
    return dy * norm**-beta - 2 * alpha * beta * x * sum_nearby_channels(dy * y / norm, radius)


@formula("BroadcastArgs")
def convert_broadcast_shape(op: Op, *shapes: Term) -> Term:
    return broadcast_shape(*shapes)


@formula("BroadcastGradientArgs")
def convert_broadcast_axes(op: Op, *shapes: Term) -> list[Term]:
    one, other = padded_to_same_rank(*shapes)
    differ = (~one.equals(other)).any() | ~shapes[0].size(0).equals(shapes[1].size(0))
    return [(shape.equals(1) & differ).nonzero() for shape in (one, other)]


@formula("ConcatOffset")
def convert_concat_offset(op: Op, axis: Term, *shapes: Term) -> list[Term]:
    rank = shapes[0].size(0)
    is_joined = arange(rank).equals(axis.int64() % rank).cast(shapes[0].dtype)
    return list(accumulate((shape * is_joined for shape in shapes[:-1]), initial=shapes[0] * 0))


@built_in("StridedSliceGrad")
def convert_slice_gradient(g: Builder, sts: State, outputs: list[str], op: Op) -> str:
    return assign_to_slice(g, sts, op, zeros(g, sts[op.inputs[0].name], g.get_type(sts[op.inputs[4].name])))


@formula("MirrorPadGrad")
def convert_mirror_pad_gradient(op: Op, dy: Term, paddings: Term) -> Term:
    for axis in range(dy.rank):
        before, after = paddings.int64()[axis, 0], paddings.int64()[axis, 1]
        size = dy.size(axis) - before - after
        if (before + after).known != 0:
            sources = mirrored_indices(size, before, after, op.get_attr("mode") == b"SYMMETRIC")
            dy = reduce_segments(dy.move(axis, 0), sources, size).move(0, axis)
    return dy


@built_in("OptionalFromValue", "OptionalNone")
def convert_keep(g: Builder, sts: State, outputs: list[str], op: Op) -> VariantValue:
    (value,) = [sts[tensor.name] for tensor in op.inputs] or [None]
    return VariantValue(value)


@built_in("OptionalGetValue", "FakeParam")
def convert_kept_value(g: Builder, sts: State, outputs: list[str], op: Op) -> object:
    if op.inputs and sts[op.inputs[0].name].value is not None:
        return sts[op.inputs[0].name].value
    # Only a branch that does not run reads this result, so any tensor of the right type will do.
    y = op.outputs[0]
    dtype, shape = stored_type(y.dtype, y.shape.as_list() if y.shape.rank else [])
    return zeros(g, g.constant([size or 0 for size in shape or ()], "int64"), dtype)


@matcher("AddN", "ZerosLike")
def match_list_arithmetic(op: Op) -> Match | None:
    """Matches these ops on TensorArrays. A loop's gradient holds each TensorArray's gradient in another TensorArray."""
    return Match([op], op.inputs, _convert_list_arithmetic) if op.outputs[0].dtype == tf.variant else None


def _convert_list_arithmetic(g: Builder, sts: State, outputs: list[str], op: Op) -> TensorList:
    if not all(isinstance(items, TensorList) for items in operands(sts, op)):
        raise ConversionError("of variant values, it takes only TensorArrays")
    lists = [items.with_writes_applied(g) for items in operands(sts, op)]
    written = [items for items in lists if items.rows is not None]
    if not written:
        return lists[0]
    first = written[0]
    if op.type == "ZerosLike":
        return replace(first, rows=zeros(g, g.op.Shape(first.rows), g.get_type(first.rows)))
    if len(written) > 1 and any(items.is_ragged for items in written):
        raise ConversionError("the elements of the TensorArrays that it adds must have one shape")
    sizes = [items.sizes for items in written]
    return replace(
        first, rows=reduce(g.op.Add, [x.rows for x in written]), sizes=g.op.Max(*sizes) if all(sizes) else None
    )
