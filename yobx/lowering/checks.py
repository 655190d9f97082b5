"""Checks that make the model fail at run time. ONNX has no Assert, but a Gather with an index out of range fails."""

from __future__ import annotations

import math
from collections.abc import Sequence

from yobx.builder.axes import as_int64
from yobx.builder.dtypes import STRING
from yobx.builder.protocol import GraphBuilderExtendedProtocol as Builder

#: The size assumed for a dynamic axis when guessing which of several values is the smallest.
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
    # Either axis is valid. Strings take the last, because onnxruntime gathers them correctly only one at a time.
    axis = -1 if g.get_type(value) == STRING else 0
    # The new axis has size 1, so any failure puts the index out of range. onnxruntime checks it for empty tensors too.
    return g.op.Gather(g.op.Unsqueeze(value, [axis]), failures, axis=axis, name=reason)


def require_of_results(g: Builder, results: Sequence[str], condition: str, reason: str) -> list[str]:
    """Adds a check like `require` that runs whenever the graph does, and returns the graph's new results.

    The check has to copy one of `results`, so it takes the one that is likely to be the smallest.
    """

    def likely_size(index: int) -> float:
        shape = g.get_shape(results[index])
        return math.inf if shape is None else math.prod(n if isinstance(n, int) else _TYPICAL_SIZE for n in shape)

    chosen = min(range(len(results)), key=likely_size, default=None)
    return [require(g, y, condition, reason) if index == chosen else y for index, y in enumerate(results)]
