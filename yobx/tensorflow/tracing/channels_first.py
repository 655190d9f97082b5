"""Runs channels-first ops on a CPU, where most of TensorFlow's kernels take only channels-last data."""

from __future__ import annotations

import re
from collections.abc import Sequence
from functools import cache
from typing import Any

import tensorflow as tf

from yobx.tensorflow.internals import eager_kernel

_LAST_FORMATS = {b"NCHW": b"NHWC", b"NCDHW": b"NDHWC", b"CHANNELS_FIRST": b"CHANNELS_LAST"}
#: The attributes with an entry for each axis, or with a pair of entries.
_BY_AXIS = ("strides", "dilations", "ksize", "explicit_paddings")
#: For each kind of op, a letter for each input: "x" is an image, "s" has an entry for each axis, "-" has no layout.
_INPUTS = {
    r"Conv(2D|3D)?|DepthwiseConv2dNative": "x-",
    r"(Conv[23]D|DepthwiseConv2dNative)BackpropInput(V2)?": "s-x",
    r"(Conv[23]D|DepthwiseConv2dNative)BackpropFilter(V2)?": "x-x",
    r"(Max|Avg)Pool(3D)?|DepthToSpace|SpaceToDepth": "x",
    r"MaxPoolV2": "xss",
    r"AvgPool(3D)?Grad": "sx",
    r"MaxPool(3D)?Grad": "xxx",
    r"MaxPoolGradV2": "xxxss",
}


def is_channels_first(op: tf.Operation) -> bool:
    """Whether the op is one for `run_channels_last`."""
    has_format = _input_kinds(op.type) and any(definition.name == "data_format" for definition in op.op_def.attr)
    return bool(has_format) and op.get_attr("data_format") in _LAST_FORMATS


def run_channels_last(op: tf.Operation, tensors: Sequence[tf.Tensor]) -> list[tf.Tensor]:
    """Moves the channels to the end, runs TensorFlow's channels-last kernel, and moves them back."""
    kinds = _input_kinds(op.type) or ""
    rank = tensors[kinds.index("x")].shape.rank
    order = [0, *range(2, rank), 1]
    changes: dict[str, Any] = {"data_format": _LAST_FORMATS[op.get_attr("data_format")]}
    for name in (definition.name for definition in op.op_def.attr if definition.name in _BY_AXIS):
        values = op.get_attr(name)
        width = len(values) // rank
        changes[name] = [value for axis in order for value in values[width * axis : width * (axis + 1)]]
    moved = [
        tf.transpose(x, order) if kind == "x" else tf.gather(x, order) if kind == "s" and len(x) == rank else x
        for x, kind in zip(tensors, kinds, strict=True)
    ]
    (result,) = eager_kernel(op, changes)(moved)
    return [result if "BackpropFilter" in op.type else tf.transpose(result, [0, rank - 1, *range(1, rank - 1)])]


@cache
def _input_kinds(op_type: str) -> str | None:
    return next((kinds for pattern, kinds in _INPUTS.items() if re.fullmatch(pattern, op_type)), None)
