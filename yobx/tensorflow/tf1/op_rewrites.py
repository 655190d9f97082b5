"""Rebuilds one stored op in the function being traced: unchanged, or as the ops that replace it in TensorFlow 2."""

from __future__ import annotations

import re
from collections.abc import Callable, Sequence
from typing import Any

import tensorflow as tf

from yobx._errors import Refusal, UnsupportedOpsError
from yobx.tensorflow.tf1.nodes import public_attributes
from yobx.tensorflow.tf1.tensor_arrays import TENSOR_ARRAY_OPS

_PASS_THROUGH = re.compile(r"(Ref)?Identity|IdentityN|PlaceholderWithDefault|LoopCond|NoOp|ControlTrigger")
_SCATTER = re.compile(r"Scatter(Nd)?(Update|Add|Sub|Mul|Min|Max)")
_ASSIGNMENTS = {"Assign": "assign", "AssignAdd": "assign_add", "AssignSub": "assign_sub"}


def read_if_variable(value: Any, tensor: tf.Tensor) -> Any:
    """Returns a variable's value, unless the stored `tensor` is a handle. Any other value is returned as it is."""
    return value.read_value() if isinstance(value, tf.Variable) and tensor.dtype != tf.resource else value


def replay_op(op: tf.Operation, inputs: Sequence[Any], name: str) -> Sequence[Any]:
    """Adds the equivalent of `op` to the function being traced, and returns its results."""
    if _PASS_THROUGH.fullmatch(op.type):
        return inputs if op.type == "RefIdentity" else list(map(read_if_variable, inputs, op.inputs))
    if op.type in _ASSIGNMENTS or _SCATTER.fullmatch(op.type):
        return [_assign(op, inputs[0], list(map(read_if_variable, inputs[1:], op.inputs[1:])), name)]
    inputs = list(map(read_if_variable, inputs, op.inputs))
    if op.type in _REPLACEMENTS:
        with tf.name_scope(name):
            return tf.nest.flatten(_REPLACEMENTS[op.type](op, *inputs))
    inputs = list(map(_as_tensor, inputs))
    if not all(isinstance(x, tf.Tensor) for x in inputs) or any(_is_function(x) for x in op.node_def.attr.values()):
        raise _refusal(op)
    op_type = f"{op.type}V2" if op.type in ("LookupTableFind", "LookupTableSize") else op.type
    settings = public_attributes(op.node_def)
    results = tf.compat.v1.get_default_graph().create_op(op_type, inputs, name=name, attrs=settings).outputs
    for result, stored in zip(results, op.outputs, strict=True):
        if result.shape.rank is None and stored.shape.rank is not None:
            result.set_shape([None] * stored.shape.rank)
    return results


def _is_function(attribute: Any) -> bool:
    return bool(attribute.func.name or attribute.list.func)


def _refusal(op: tf.Operation) -> UnsupportedOpsError:
    return UnsupportedOpsError([Refusal(op.type, op.name, "yobx cannot read it from a stored graph")])


def _as_tensor(value: Any) -> Any:
    if not isinstance(value, tf.Variable):
        return value
    value.read_value()  # The read registers the variable, and so its name, with the function being traced.
    return value.handle


def _assign(op: tf.Operation, variable: Any, operands: list[Any], name: str) -> tf.Variable:
    if not isinstance(variable, tf.Variable):
        raise _refusal(op)
    if op.type in _ASSIGNMENTS:
        getattr(variable, _ASSIGNMENTS[op.type])(*operands, name=name, read_value=False)
    else:
        handle = {"ref" if "Nd" in op.type else "resource": _as_tensor(variable)}
        getattr(tf.raw_ops, f"Resource{op.type}")(**handle, indices=operands[0], updates=operands[1], name=name)
    return variable


def _batch_norm(op: tf.Operation, x: Any, mean: Any, variance: Any, offset: Any, scale: Any) -> tf.Tensor:
    scale = scale if op.get_attr("scale_after_normalization") else None
    return tf.nn.batch_normalization(x, mean, variance, offset, scale, op.get_attr("variance_epsilon"))


def _padded_convolution(op: tf.Operation, x: Any, *operands: Any) -> tf.Tensor:
    *size, paddings, filters = operands
    if size:
        x = tf.raw_ops.ResizeBilinear(images=x, size=size[0], align_corners=op.get_attr("resize_align_corners"))
    x = tf.raw_ops.MirrorPad(input=x, paddings=paddings, mode=op.get_attr("mode"))
    return tf.raw_ops.Conv2D(input=x, filter=filters, strides=op.get_attr("strides"), padding=op.get_attr("padding"))


def _block_lstm(op: tf.Operation, length: Any, x: Any, cell: Any, h: Any, *weights: Any) -> list[tf.Tensor]:
    settings = {key: op.get_attr(key) for key in ("forget_bias", "cell_clip", "use_peephole")}
    settings |= dict(zip(("w", "wci", "wcf", "wco", "b"), weights, strict=True))

    def step(before: list[tf.Tensor], x: tf.Tensor) -> list[tf.Tensor]:
        results = tf.raw_ops.LSTMBlockCell(x=x, cs_prev=before[1], h_prev=before[6], **settings)
        return [tf.ensure_shape(y, old.shape) for y, old in zip(results, before, strict=True)]

    steps = tf.scan(step, x[:length], [cell] * 6 + [h])
    return [tf.pad(y, [[0, tf.shape(x)[0] - tf.shape(y)[0]], [0, 0], [0, 0]]) for y in steps]


_REPLACEMENTS: dict[str, Callable[..., Any]] = {
    **TENSOR_ARRAY_OPS,
    "BatchNormWithGlobalNormalization": _batch_norm,
    "BlockLSTM": _block_lstm,
    "FusedPadConv2D": _padded_convolution,
    "FusedResizeAndPadConv2D": _padded_convolution,
}
