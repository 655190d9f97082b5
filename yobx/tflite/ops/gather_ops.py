"""Ops that read elements at computed indices."""

from __future__ import annotations

from yobx.lowering import arrays
from yobx.lowering.terms import Term, call
from yobx.tflite.graph import Op
from yobx.tflite.ops.common import on_levels


@on_levels("GATHER")
def convert_gather(op: Op, x: Term, indices: Term) -> Term:
    return call(arrays.gather, x, indices, op.option("axis"), op.option("batchDims"))
