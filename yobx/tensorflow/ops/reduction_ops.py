"""Ops that reduce or accumulate along axes."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np
import tensorflow as tf

from yobx.builder.dtypes import is_float
from yobx.builder.lowering import arithmetic, reductions
from yobx.builder.lowering.axes import vector
from yobx.builder.lowering.control import along_axis
from yobx.builder.lowering.iteration import accumulate
from yobx.builder.lowering.terms import Term, call, where
from yobx.tensorflow.bindings import numpy_dtype
from yobx.tensorflow.ops.common import Builder, Op, State, attribute, formula, operands
from yobx.tensorflow.registry import built_in


def _euclidean_norm(g: Builder, x: str, axes: str, keepdims: bool) -> str:
    dtype = g.get_type(x)
    total = reductions.reduce_sum(g, g.op.Mul(x, x), axes, keepdims)
    return g.op.Sqrt(total) if is_float(dtype) else g.op.Cast(g.op.Sqrt(g.op.Cast(total, to=np.float64)), to=dtype)


_REDUCTIONS: dict[str, Callable[[Builder, str, str, bool], str]] = {
    "All": reductions.reduce_all,
    "Any": reductions.reduce_any,
    "EuclideanNorm": _euclidean_norm,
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
    (index,) = along_axis(g, x, axis, lambda g, axis: [g.make_node(op.type, [x], axis=axis, keepdims=0)])
    return g.op.Cast(index, to=numpy_dtype(op.outputs[0].dtype))


@built_in("Cumsum")
def convert_cumsum(g: Builder, sts: State, outputs: list[str], op: tf.Operation) -> str:
    return g.op.CumSum(*operands(sts, op), exclusive=op.get_attr("exclusive"), reverse=op.get_attr("reverse"))


@formula("Cumprod", "CumulativeLogsumexp")
def convert_accumulation(op: Op, x: Term, axis: Term) -> Term:
    is_product, flags = op.type == "Cumprod", (op.get_attr("exclusive"), op.get_attr("reverse"))

    def combine(total: Term, item: Term) -> Term:
        if is_product:
            return total * item
        return call(arithmetic.log_add_exp, total, where(item.is_nan(), total, item))  # As TensorFlow reads a NaN.

    def along(g: Builder, axis: int) -> list[str]:
        start = 1 if is_product else -np.inf
        return [accumulate(Term(g, x.name), axis, combine, start, *flags).name]

    return Term(x.g, along_axis(x.g, x.name, axis.name, along)[0])


@built_in("TopK", "TopKV2")
def convert_top_k(g: Builder, sts: State, outputs: list[str], op: tf.Operation) -> tuple[str, str]:
    x, k = [*operands(sts, op), attribute(op, "k")][:2]
    if not op.get_attr("sorted"):
        g.warn("With sorted=False, top_k gives its results in an order of TensorFlow's own. The file sorts them.")
    values, indices = g.op.TopK(x, vector(g, [k]), outputs=2)
    return values, g.op.Cast(indices, to=numpy_dtype(op.outputs[1].dtype))
