"""The ops that reduce or accumulate along axes."""

from __future__ import annotations

from yobx.lowering import reductions
from yobx.lowering.terms import Term, call, node, vector
from yobx.tflite.graph import Op
from yobx.tflite.ops.common import formula, moving, on_levels

_REDUCTIONS = {
    "MEAN": reductions.reduce_mean,
    "REDUCE_ALL": reductions.reduce_all,
    "REDUCE_ANY": reductions.reduce_any,
    "REDUCE_PROD": reductions.reduce_prod,
    "SUM": reductions.reduce_sum,
}


@formula(*_REDUCTIONS)
def convert_reduction(op: Op, x: Term, axes: Term) -> Term:
    return call(_REDUCTIONS[op.type], x, vector(axes.flat()), bool(op.option("keepDims")))


@moving("REDUCE_MAX", "REDUCE_MIN")
def convert_extreme(op: Op, x: Term, axes: Term) -> Term:
    op_type = "ReduceMax" if op.type == "REDUCE_MAX" else "ReduceMin"
    return call(reductions.reduce_extreme, op_type, x, vector(axes.flat()), bool(op.option("keepDims")))


@on_levels("ARG_MAX", "ARG_MIN")
def convert_arg_extreme(op: Op, x: Term, axis: Term) -> Term:
    return call(reductions.arg_extreme, "ArgMax" if op.type == "ARG_MAX" else "ArgMin", x, axis.reshape())


@formula("CUMSUM")
def convert_cumsum(op: Op, x: Term, axis: Term) -> Term:
    return node("CumSum", x, axis.reshape(), exclusive=op.option("exclusive"), reverse=op.option("reverse"))
