"""Normalisations over the last axis."""

from __future__ import annotations

from yobx.lowering.response_norm import response_norm
from yobx.lowering.terms import Term, maximum
from yobx.tflite.graph import Op
from yobx.tflite.ops.common import formula

_LEAST_NORM = 1e-6


@formula("L2_NORMALIZATION")
def convert_l2_normalization(op: Op, x: Term) -> Term:
    y = x / maximum((x * x).sum(-1, keepdims=True).sqrt(), _LEAST_NORM)
    if not (result := op.outputs[0]).is_quantized:
        return y
    # The kernel's levels have a step of 1 / 128, whatever the file declares.
    return ((y * 128).round() + (128 if result.type == "UINT8" else 0)).clip(*result.levels).cast(result.dtype)


@formula("LOCAL_RESPONSE_NORMALIZATION")
def convert_response_norm(op: Op, x: Term) -> Term:
    return response_norm(x, *map(op.option, ("radius", "bias", "alpha", "beta")))
