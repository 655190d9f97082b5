"""The ops at the borders between floats and levels."""

from __future__ import annotations

from yobx.lowering.terms import Term
from yobx.tflite.graph import Op
from yobx.tflite.ops.common import formula


@formula("QUANTIZE", "DEQUANTIZE", "DENSIFY")
def convert_change_of_type(op: Op, x: Term) -> Term:
    """The nodes that surround every formula do all of the work."""
    return x
