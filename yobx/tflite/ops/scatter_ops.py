"""Ops that write elements at computed indices, or reduce the rows that share an id."""

from __future__ import annotations

import numpy as np

from yobx.builder.dtypes import BOOL, is_float
from yobx.lowering.gather_scatter import replace_block, scatter_nd
from yobx.lowering.segments import reduce_segments, segment_count, to_dense
from yobx.lowering.terms import Term, call, where
from yobx.tflite.graph import Op
from yobx.tflite.ops.common import copying, on_levels, register_formulas

register_formulas(
    {
        "SEGMENT_SUM": lambda x, ids: reduce_segments(x, ids, segment_count(ids)),
        "SPARSE_TO_DENSE": lambda at, shape, values, default: to_dense(at, shape.int64(), values, default.reshape()),
        "UNSORTED_SEGMENT_PROD": lambda x, ids, count: reduce_segments(x, ids, count.reshape(), "mul", 1),
        "UNSORTED_SEGMENT_SUM": lambda x, ids, count: reduce_segments(x, ids, count.reshape()),
    },
    on_levels,
)


@copying("DYNAMIC_UPDATE_SLICE")
def convert_update_slice(op: Op, x: Term, block: Term, corner: Term) -> Term:
    return call(replace_block, x, block, corner)


@on_levels("SCATTER_ND")
def convert_scatter_nd(op: Op, indices: Term, updates: Term, shape: Term) -> Term:
    """Updates of the same element add up. Unlike in TensorFlow, a vector of indices points to a single slice."""
    updates = updates.cast(np.int32) if updates.dtype == BOOL else updates
    return call(scatter_nd, updates.zeros(shape), indices, updates, "add")


@on_levels("UNSORTED_SEGMENT_MAX", "UNSORTED_SEGMENT_MIN")
def convert_segment_extreme(op: Op, x: Term, ids: Term, count: Term) -> Term:
    """Each segment starts from the dtype's finite limit. Unlike TensorFlow, the kernel passes over NaN."""
    limits, reduction = (np.finfo if is_float(x.dtype) else np.iinfo)(x.dtype), op.type[-3:].lower()
    start = x.constant(limits.max if reduction == "min" else limits.min)
    x = where(x.is_nan(), start, x) if is_float(x.dtype) else x
    return reduce_segments(x, ids, count.reshape(), reduction, start)
