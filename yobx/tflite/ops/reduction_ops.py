"""The ops that reduce or accumulate along axes."""

from __future__ import annotations

from yobx.builder.dtypes import BOOL, INT64, is_float
from yobx.lowering import reductions
from yobx.lowering.terms import Term, call, node, vector, where
from yobx.tflite.graph import Op, Tensor
from yobx.tflite.ops.common import formula, moving, on_levels
from yobx.tflite.translation.quantization import stored

_REDUCTIONS = {
    "MEAN": reductions.reduce_mean,
    "REDUCE_ALL": reductions.reduce_all,
    "REDUCE_ANY": reductions.reduce_any,
    "REDUCE_PROD": reductions.reduce_prod,
    "SUM": reductions.reduce_sum,
}


def reduced_axes(x: Term, axes: Term) -> Term:
    """Returns the axes as a vector. The kernels ignore the axes of a scalar."""
    return axes.constant([], INT64) if x.g.get_rank(x.name) == 0 else vector(axes.flat())


@formula(*_REDUCTIONS)
def convert_reduction(op: Op, x: Term, axes: Term) -> Term:
    axes, result = reduced_axes(x, axes), op.outputs[0]
    y = call(_REDUCTIONS[op.type], x, axes, bool(op.option("keepDims")))
    return with_level_for_no_elements(y, x, axes, result) if result.is_quantized else y


def with_level_for_no_elements(y: Term, x: Term, axes: Term, result: Tensor) -> Term:
    """Returns `y`, the real reduction of `x`, or the level 0 if there are no elements, as the kernel does."""
    is_empty = call(reductions.reduced_count, x, axes).equals(0)
    if is_empty.known is not None and not is_empty.known:
        return y
    return where(is_empty, 0, stored(y, result))


@moving("REDUCE_MAX", "REDUCE_MIN")
def convert_extreme(op: Op, x: Term, axes: Term) -> Term:
    is_max, operands = op.type == "REDUCE_MAX", (x, reduced_axes(x, axes), bool(op.option("keepDims")))
    if x.dtype == BOOL:
        return call(reductions.reduce_any if is_max else reductions.reduce_all, *operands)
    may_have_nan = is_float(x.dtype) and not op.outputs[0].is_quantized
    reduce = reductions.reduce_extreme_skipping_nan if may_have_nan else reductions.reduce_extreme
    return call(reduce, "ReduceMax" if is_max else "ReduceMin", *operands)


@on_levels("ARG_MAX", "ARG_MIN")
def convert_arg_extreme(op: Op, x: Term, axis: Term) -> Term:
    return call(reductions.arg_extreme, "ArgMax" if op.type == "ARG_MAX" else "ArgMin", x, axis.reshape())


@formula("CUMSUM")
def convert_cumsum(op: Op, x: Term, axis: Term) -> Term:
    return node("CumSum", x, axis.reshape(), exclusive=op.option("exclusive"), reverse=op.option("reverse"))
