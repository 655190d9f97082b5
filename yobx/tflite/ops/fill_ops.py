"""Ops that fill a tensor with given values, or choose each element from two tensors."""

from __future__ import annotations

import math

from yobx._errors import ConversionError
from yobx.builder.dtypes import FLOAT32, is_float
from yobx.lowering import arrays
from yobx.lowering.terms import Term, arange, call, concat, node, where
from yobx.tflite.graph import Op
from yobx.tflite.ops.common import moving, on_levels, register_formulas


def _with_diagonal(x: Term, diagonal: Term) -> Term:
    rows, columns = x.sizes[-2:]
    by_column = diagonal.pad(-1, 0, columns - diagonal.size(-1))[..., None, :]
    return where(arange(rows)[:, None].equals(arange(columns)), by_column, x)


register_formulas(
    {"BROADCAST_TO": lambda x, shape: x.expand(shape), "FILL": lambda shape, value: value.reshape().expand(shape)},
    moving,
)
# These kernels write the level 0, whatever the zero point is.
register_formulas(
    {
        "BROADCAST_ARGS": arrays.broadcast_shape,
        "MATRIX_DIAG": lambda diagonal: _with_diagonal(diagonal.zeros(diagonal.size(-1), diagonal.size(-1)), diagonal),
        "MATRIX_SET_DIAG": _with_diagonal,
        "ZEROS_LIKE": lambda x: x.zeros(x.shape),
    },
    on_levels,
)


@on_levels("RANGE")
def convert_range(op: Op, start: Term, limit: Term, step: Term) -> Term:
    if op.outputs[0].is_quantized or (is_float(start.dtype) and start.dtype != FLOAT32):
        raise ConversionError("it must count in integers or in float32")
    start, limit, step = (x.int64() if x.dtype.itemsize < 4 else x for x in (start, limit, step))
    if not is_float(start.dtype):
        return node("Range", start.reshape(), limit.reshape(), step.reshape())
    # The kernel computes the length in float32, unlike onnxruntime's Range, and adds the step repeatedly.
    count = abs((limit - start) / step).ceil().int64()
    return concat([start.reshape(1), step.expand(count)]).cumsum()[:-1]


@on_levels("ONE_HOT")
def convert_one_hot(op: Op, indices: Term, *scalars: Term) -> Term:
    return call(arrays.one_hot, indices, *(scalar.reshape() for scalar in scalars), op.option("axis"))


@moving("SELECT", "SELECT_V2")
def convert_select(op: Op, condition: Term, x: Term, y: Term) -> Term:
    result = call(arrays.select, condition, x, y) if op.type == "SELECT" else node("Where", condition, x, y)
    # If each operand has one element, the kernel keeps the shape that the file stores for the result.
    is_single = all((term.count.known or 0) == 1 for term in (condition, x, y)) and math.prod(op.outputs[0].shape) == 1
    return result.reshape(*op.outputs[0].shape) if is_single else result
