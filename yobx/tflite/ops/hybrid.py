"""The rounding that a hybrid layer applies to its float input. See `quantizes_its_input`."""

from __future__ import annotations

from yobx.lowering.terms import Term
from yobx.tflite.graph import Op, Tensor
from yobx.tflite.translation.quantization import real


def layer_input(op: Op, x: Term, tensor: Tensor) -> Term:
    """Returns the float32 numbers that a convolution or a matrix product multiplies with its weights."""
    return real(x, tensor).float32()
