"""Constants, variables and the ops that hand a value on."""

from __future__ import annotations

import math
from typing import Any

import tensorflow as tf

from yobx._errors import ConversionError
from yobx.builder.lowering.axes import filled
from yobx.tensorflow.bindings import Resource, numpy_dtype
from yobx.tensorflow.ops.common import Builder, State, operands
from yobx.tensorflow.registry import built_in


@built_in("Const")
def convert_const(g: Builder, sts: State, outputs: list[str], op: tf.Operation) -> str:
    proto = op.get_attr("value")
    shape = [dim.size for dim in proto.tensor_shape.dim]
    stored = [values for field, values in proto.ListFields() if field.name.endswith(("_val", "_content"))]
    if math.prod(shape) > 1 and all(len(values) == 1 for values in stored):  # One value stands for all.
        proto.ClearField("tensor_shape")
        return filled(g, g.constant(shape), g.constant(tf.make_ndarray(proto)))
    return g.constant(tf.make_ndarray(proto))


@built_in("Identity", "StopGradient", "PreventGradient", "Snapshot", "GuaranteeConst", "EnsureShape", "DeepCopy")
@built_in("PlaceholderWithDefault", "CheckNumerics", "CheckNumericsV2", "Print")
def convert_identity(g: Builder, sts: State, outputs: list[str], op: tf.Operation) -> Any:
    return sts[op.inputs[0].name]


@built_in("IdentityN")
def convert_identity_n(g: Builder, sts: State, outputs: list[str], op: tf.Operation) -> tuple[Any, ...]:
    return tuple(operands(sts, op))


def read_variable(g: Builder, handle: Any, dtype: tf.DType) -> str:
    if not isinstance(handle, Resource):
        raise ConversionError("its variable must be one that the function captures")
    return handle.read(g, dtype)


@built_in("ReadVariableOp")
def convert_read_variable(g: Builder, sts: State, outputs: list[str], op: tf.Operation) -> str:
    return read_variable(g, sts[op.inputs[0].name], op.get_attr("dtype"))


@built_in("VariableShape")
def convert_variable_shape(g: Builder, sts: State, outputs: list[str], op: tf.Operation) -> str:
    with tf.init_scope():
        shape = tf.raw_ops.VariableShape(input=sts[op.inputs[0].name].handle)
    return g.constant(shape.numpy(), numpy_dtype(op.get_attr("out_type")))
