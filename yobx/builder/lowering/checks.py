"""Checks that make the file fail at run time. ONNX has no Assert, but an index out of range is an error."""

from __future__ import annotations

from yobx.builder.dtypes import STRING
from yobx.builder.lowering.axes import as_int64
from yobx.builder.protocol import GraphBuilderExtendedProtocol as Builder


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
