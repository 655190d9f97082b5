"""Reductions with the frameworks' meaning: NaN spreads, integers wrap around, and an axis may be empty.

In every function `axes` is an int64 vector, which may be computed at run time. An empty vector reduces nothing.
"""

from __future__ import annotations

import numpy as np

from yobx.builder.axes import as_int64, rank_of, static_size_of
from yobx.builder.dtypes import is_float
from yobx.builder.marks import Mark, marked
from yobx.builder.protocol import GraphBuilderExtendedProtocol as Builder
from yobx.lowering.control_flow import along_axis


def reduce_sum(g: Builder, x: str, axes: str, keepdims: bool) -> str:
    return _reduce(g, "ReduceSum", x, axes, keepdims, _exact_if_integer(g, x))


def reduce_prod(g: Builder, x: str, axes: str, keepdims: bool) -> str:
    return _reduce(g, "ReduceProd", x, axes, keepdims, _exact_if_integer(g, x))


def reduce_mean(g: Builder, x: str, axes: str, keepdims: bool) -> str:
    """The mean of integers is summed in int64, and rounded towards zero. For no integers it is 0."""
    dtype = g.get_type(x)
    if is_float(dtype):
        return _reduce(g, "ReduceMean", x, axes, keepdims, Mark.MAY_BE_EMPTY)
    count = reduced_count(g, x, axes)
    return g.op.Cast(g.op.Div(reduce_sum(g, as_int64(g, x), axes, keepdims), g.op.Max(count, 1)), to=dtype)


def reduce_extreme(g: Builder, op_type: str, x: str, axes: str, keepdims: bool) -> str:
    """Returns the maximum or the minimum, as `op_type` says: ReduceMax or ReduceMin."""
    return _reduce(g, op_type, x, axes, keepdims, Mark.PROPAGATES_NAN | Mark.MAY_BE_EMPTY)


def reduce_extreme_skipping_nan(g: Builder, op_type: str, x: str, axes: str, keepdims: bool) -> str:
    """As `reduce_extreme`, for floats. A NaN counts as the finite number that is least likely to win."""
    limits = np.finfo(g.get_type(x))
    numbers = g.op.Where(g.op.IsNaN(x), float(limits.min if op_type == "ReduceMax" else limits.max), x)
    return reduce_extreme(g, op_type, numbers, axes, keepdims)


def reduce_any(g: Builder, x: str, axes: str, keepdims: bool) -> str:
    """Counts the true elements. ReduceMax takes booleans only from opset 20, and few runtimes take them there."""
    return g.op.Greater(_reduce(g, "ReduceSum", g.op.Cast(x, to=np.int32), axes, keepdims), 0)


def reduce_all(g: Builder, x: str, axes: str, keepdims: bool) -> str:
    return g.op.Greater(_reduce(g, "ReduceMin", g.op.Cast(x, to=np.int32), axes, keepdims), 0)


def arg_extreme(g: Builder, op_type: str, x: str, axis: str) -> str:
    """Adds an ArgMax or an ArgMin, as `op_type` says, along the scalar `axis`. NaN does not count as an extreme."""

    def along(g: Builder, axis: int) -> list[str]:
        with marked(g, Mark.SKIPS_NAN):
            return [g.make_node(op_type, [x], axis=axis, keepdims=0)]

    return along_axis(g, x, axis, along)[0]


def reduced_count(g: Builder, x: str, axes: str) -> str:
    """Returns the number of elements that go into each result, as an int64 scalar."""
    return g.op.ReduceProd(g.op.Gather(g.op.Shape(x), axes), keepdims=0)


def _exact_if_integer(g: Builder, x: str) -> Mark:
    return Mark.NONE if is_float(g.get_type(x)) else Mark.EXACT_INTEGERS


def _reduce(g: Builder, op_type: str, x: str, axes: str, keepdims: bool, marks: Mark = Mark.NONE) -> str:
    known, rank, count = g.get_constant(axes), g.get_rank(x), static_size_of(g, axes, 0)
    if count == 0:
        return x
    if known is not None:
        with marked(g, marks):
            return g.make_node(op_type, [x, known if rank is None else np.unique(known % rank)], keepdims=keepdims)
    positive_axes = g.op.Mod(axes, g.op.Max(rank_of(g, x), 1))
    with marked(g, marks):
        result = g.make_node(op_type, [x, positive_axes], keepdims=keepdims, noop_with_empty_axes=1)
    if rank is not None and count is not None and not keepdims:  # No axis may be named twice.
        g.annotate(result, shape=[None] * (rank - count))
    return result
