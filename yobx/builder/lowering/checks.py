"""Checks that make the file fail at run time. ONNX has no Assert, but an index out of range is an error."""

from __future__ import annotations

import math
from collections.abc import Sequence

from yobx.builder.dtypes import STRING
from yobx.builder.lowering.axes import as_int64
from yobx.builder.protocol import GraphBuilderExtendedProtocol as Builder

#: What a dynamic axis is taken to hold, in guessing which of several values is the smallest.
_TYPICAL_SIZE = 64


def require(g: Builder, value: str, condition: str, reason: str) -> str:
    """Returns a copy of `value`, from a node that fails unless every element of `condition` is true.

    The node is named after `reason`, so the runtime's error shows it. The check runs only if the copy is used.
    """
    known = g.get_constant(condition)
    if known is not None and known.all():
        return value
    failures = as_int64(g, g.op.Not(condition))
    if g.get_rank(failures) != 0:
        failures = g.op.ReduceSum(failures, keepdims=0)
    axis = -1 if g.get_type(value) == STRING else 0  # onnxruntime gathers strings only one at a time.
    # Index 0 is the only one in range. onnxruntime's Gather checks it even where the tensor is empty.
    return g.op.Gather(g.op.Unsqueeze(value, [axis]), failures, axis=axis, name=reason)


def require_of_results(g: Builder, results: Sequence[str], condition: str, reason: str) -> list[str]:
    """As `require`, for a check that must run whenever a graph does. It copies the smallest of the graph's results."""

    def likely_size(index: int) -> float:
        shape = g.get_shape(results[index])
        return math.inf if shape is None else math.prod(n if isinstance(n, int) else _TYPICAL_SIZE for n in shape)

    chosen = min(range(len(results)), key=likely_size, default=None)
    return [require(g, y, condition, reason) if index == chosen else y for index, y in enumerate(results)]
