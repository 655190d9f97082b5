"""Ops that read or change a tensor's shape or dtype."""

from __future__ import annotations

from typing import Any

import tensorflow as tf

from yobx._errors import ConversionError
from yobx.builder import axes, shape_ops
from yobx.builder.axes import as_int64, vector
from yobx.lowering import arrays, slicing
from yobx.tensorflow.ops.common import Builder, State, attribute, operands
from yobx.tensorflow.registry import built_in
from yobx.tensorflow.translation.bindings import numpy_dtype


@built_in("Reshape")
def convert_reshape(g: Builder, sts: State, outputs: list[str], op: tf.Operation) -> str:
    x, shape = operands(sts, op)
    return axes.reshape_to_any(g, x, vector(g, [shape]))


@built_in("Squeeze")
def convert_squeeze(g: Builder, sts: State, outputs: list[str], op: tf.Operation) -> str:
    return arrays.squeeze(g, sts[op.inputs[0].name], op.get_attr("squeeze_dims"))


@built_in("Shape")
def convert_shape(g: Builder, sts: State, outputs: list[str], op: tf.Operation) -> str:
    return g.op.Cast(g.op.Shape(sts[op.inputs[0].name]), to=numpy_dtype(op.get_attr("out_type")))


@built_in("ShapeN")
def convert_shape_n(g: Builder, sts: State, outputs: list[str], op: tf.Operation) -> tuple[str, ...]:
    return tuple(g.op.Cast(g.op.Shape(x), to=numpy_dtype(op.get_attr("out_type"))) for x in operands(sts, op))


@built_in("Size", "Rank")
def convert_size(g: Builder, sts: State, outputs: list[str], op: tf.Operation) -> str:
    x = sts[op.inputs[0].name]
    count = g.op.Size(x) if op.type == "Size" else axes.rank_of(g, x)
    return g.op.Cast(count, to=numpy_dtype(op.outputs[0].dtype))


@built_in("Pack")
def convert_pack(g: Builder, sts: State, outputs: list[str], op: tf.Operation) -> str:
    return shape_ops.stack(g, operands(sts, op), op.get_attr("axis"))


@built_in("ExpandDims")
def convert_expand_dims(g: Builder, sts: State, outputs: list[str], op: tf.Operation) -> str:
    return arrays.expand_dims(g, *operands(sts, op))


@built_in("Transpose", "ConjugateTranspose")
def convert_transpose(g: Builder, sts: State, outputs: list[str], op: tf.Operation) -> str:
    return arrays.transpose(g, *operands(sts, op))


@built_in("Cast")
def convert_cast(g: Builder, sts: State, outputs: list[str], op: tf.Operation) -> str:
    source, target = op.inputs[0].dtype, op.outputs[0].dtype
    is_narrowing = source.is_floating and target.is_floating and target != source and target.size <= source.size
    if is_narrowing and attribute(op, "Truncate"):
        raise ConversionError("with Truncate=True it cuts off a float's last bits, and ONNX's Cast can only round")
    return g.op.Cast(sts[op.inputs[0].name], to=numpy_dtype(target))


@built_in("StridedSlice")
def convert_strided_slice(g: Builder, sts: State, outputs: list[str], op: tf.Operation) -> str:
    return strided_slice(g, sts, op, sts[op.inputs[0].name])


def strided_slice(g: Builder, sts: State, op: tf.Operation, x: str) -> str:
    """Returns the part of `x` that the subscripts of `op` select."""
    bounds = op.inputs[1:4]
    count = slicing.subscript_count(g, [sts[bound.name] for bound in bounds])
    begin, end, strides = (_bound_elements(g, sts, bound, count) for bound in bounds)
    masks = slicing.Masks(*(op.get_attr(f"{name}_mask") for name in slicing.Masks._fields))
    return slicing.strided_slice(g, x, begin, end, strides, masks)


def _bound_elements(g: Builder, sts: State, bounds: tf.Tensor, count: int) -> list[Any]:
    """Returns the elements of begin, end or strides: a number for each constant, and else an int64 scalar."""
    if bounds.op.type == "Pack":  # Reading the Pack's inputs saves a loop's body the nodes that pack and unpack them.
        return [slicing.number_if_known(g, as_int64(g, part)) for part in operands(sts, bounds.op)]
    return slicing.elements(g, sts[bounds.name], count)
