"""Ops that reduce or accumulate along axes."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np
import tensorflow as tf

from yobx.builder.dtypes import is_float
from yobx.builder.lowering import reductions
from yobx.builder.lowering.axes import known_ints, positive_axis, vector
from yobx.tensorflow.bindings import numpy_dtype
from yobx.tensorflow.ops.common import Builder, State, operands
from yobx.tensorflow.registry import built_in

_REDUCTIONS: dict[str, Callable[[Builder, str, str, bool], str]] = {
    "All": reductions.reduce_all,
    "Any": reductions.reduce_any,
    "Max": lambda g, x, axes, keepdims: reductions.reduce_extreme(g, "ReduceMax", x, axes, keepdims),
    "Mean": reductions.reduce_mean,
    "Min": lambda g, x, axes, keepdims: reductions.reduce_extreme(g, "ReduceMin", x, axes, keepdims),
    "Prod": reductions.reduce_prod,
    "Sum": reductions.reduce_sum,
}


@built_in(*_REDUCTIONS)
def convert_reduction(g: Builder, sts: State, outputs: list[str], op: tf.Operation) -> str:
    x, axes = operands(sts, op)
    return _REDUCTIONS[op.type](g, x, vector(g, [axes]), op.get_attr("keep_dims"))


@built_in("ArgMax", "ArgMin")
def convert_arg_extreme(g: Builder, sts: State, outputs: list[str], op: tf.Operation) -> str:
    x, axis = operands(sts, op)
    dtype = g.get_type(x)
    if is_float(dtype):  # TensorFlow passes over NaN, and onnxruntime sticks to one that comes first.
        x = g.op.Where(g.op.IsNaN(x), -np.inf if op.type == "ArgMax" else np.inf, x)
    index = g.make_node(op.type, [x], axis=positive_axis(g, x, *known_ints(g, axis, "the axis")), keepdims=0)
    return g.op.Cast(index, to=numpy_dtype(op.outputs[0].dtype))


@built_in("Cumsum")
def convert_cumsum(g: Builder, sts: State, outputs: list[str], op: tf.Operation) -> str:
    return g.op.CumSum(*operands(sts, op), exclusive=op.get_attr("exclusive"), reverse=op.get_attr("reverse"))


@built_in("TopKV2")
def convert_top_k(g: Builder, sts: State, outputs: list[str], op: tf.Operation) -> tuple[str, str]:
    x, k = operands(sts, op)
    if not op.get_attr("sorted"):
        g.warn("With sorted=False, top_k gives its results in an order of TensorFlow's own. The file sorts them.")
    values, indices = g.op.TopK(x, vector(g, [k]), outputs=2)
    return values, g.op.Cast(indices, to=numpy_dtype(op.outputs[1].dtype))
