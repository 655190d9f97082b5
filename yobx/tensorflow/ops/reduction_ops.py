"""Converters for the ops that reduce or accumulate along axes, and for TopK."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np
import tensorflow as tf

from yobx.builder.axes import vector
from yobx.builder.dtypes import is_float
from yobx.lowering import arithmetic, reductions
from yobx.lowering.control_flow import along_axis
from yobx.lowering.iteration import accumulate
from yobx.lowering.terms import Term, call, where
from yobx.tensorflow.ops.common import Builder, Op, State, attribute, formula, operands
from yobx.tensorflow.registry import built_in
from yobx.tensorflow.translation.bindings import numpy_dtype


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
    return g.op.Cast(reductions.arg_extreme(g, op.type, x, axis), to=numpy_dtype(op.outputs[0].dtype))


@built_in("Cumsum")
def convert_cumsum(g: Builder, sts: State, outputs: list[str], op: tf.Operation) -> str:
    return g.op.CumSum(*operands(sts, op), exclusive=op.get_attr("exclusive"), reverse=op.get_attr("reverse"))


@formula("Cumprod", "CumulativeLogsumexp")
def convert_accumulation(op: Op, x: Term, axis: Term) -> Term:
    is_product = op.type == "Cumprod"
    exclusive, reverse = op.get_attr("exclusive"), op.get_attr("reverse")

    def combine(total: Term, item: Term) -> Term:
        if is_product:
            return total * item
        # TensorFlow's kernel reads a NaN element as a copy of the running total.
        return call(arithmetic.log_add_exp, total, where(item.is_nan(), total, item))

    def along(g: Builder, axis: int) -> list[str]:
        start = 1 if is_product else -np.inf
        return [accumulate(Term(g, x.name), axis, combine, start, exclusive, reverse).name]

    return Term(x.g, along_axis(x.g, x.name, axis.name, along)[0])


@built_in("TopK", "TopKV2")
def convert_top_k(g: Builder, sts: State, outputs: list[str], op: tf.Operation) -> tuple[str, str]:
    inputs = operands(sts, op)
    x = inputs[0]
    k = inputs[1] if op.type == "TopKV2" else attribute(op, "k")
    if not op.get_attr("sorted"):
        g.warn("With sorted=False, top_k gives its results in an order of TensorFlow's own. The file sorts them.")
    values, indices = g.op.TopK(x, vector(g, [k]), outputs=2)
    return values, g.op.Cast(indices, to=numpy_dtype(op.outputs[1].dtype))
