"""Constants, and the ops that return their input unchanged."""

from __future__ import annotations

import math
from typing import Any

import tensorflow as tf

from yobx.builder.axes import filled
from yobx.builder.dtypes import as_pairs
from yobx.tensorflow.ops.common import Builder, State, operands
from yobx.tensorflow.registry import built_in
from yobx.tensorflow.translation.bindings import stored_type

#: A constant of integers with no more elements than this is likely to hold sizes or axes.
_MOST_LITERAL_ELEMENTS = 64


@built_in("Const")
def convert_const(g: Builder, sts: State, outputs: list[str], op: tf.Operation) -> str:
    proto = op.get_attr("value")
    shape = [dim.size for dim in proto.tensor_shape.dim]
    stored = [values for field, values in proto.ListFields() if field.name.endswith(("_val", "_content"))]
    is_uniform = math.prod(shape) > 1 and all(len(values) == 1 for values in stored)
    if is_uniform:  # TensorFlow stored one value for all.
        proto.ClearField("tensor_shape")
    array, dtype = as_pairs(tf.make_ndarray(proto)), op.outputs[0].dtype
    value = g.make_initializer(g.unique_name(sts.path(op)), array) if _keeps_name(op, shape) else g.constant(array)
    return filled(g, g.constant(stored_type(dtype, shape)[1]), value) if is_uniform else value


def _keeps_name(constant: tf.Operation, shape: list[int]) -> bool:
    """Whether a constant may be a weight, as a frozen graph's variables are, and has a name that is worth keeping."""
    may_be_weight = math.prod(shape) > _MOST_LITERAL_ELEMENTS or (bool(shape) and constant.outputs[0].dtype.is_floating)
    # An eager tensor that was captured by value is named by a counter of the whole process.
    return may_be_weight and not constant.name.rpartition("/")[2].isdigit()


@built_in("Identity", "StopGradient", "PreventGradient", "Snapshot", "GuaranteeConst", "EnsureShape", "DeepCopy")
@built_in("PlaceholderWithDefault", "Print")
def convert_identity(g: Builder, sts: State, outputs: list[str], op: tf.Operation) -> Any:
    return sts[op.inputs[0].name]


@built_in("IdentityN")
def convert_identity_n(g: Builder, sts: State, outputs: list[str], op: tf.Operation) -> tuple[Any, ...]:
    return tuple(operands(sts, op))
