"""Quantised sums whose result has so fine a step that the rounding of float32 would reach it.

Calibration gives such a step to a sum whose terms always cancel, such as the mean of `x - mean(x)` in a layer
normalisation. LiteRT adds levels, which is exact, and scales afterwards. These converters do the same. Other sums stay
between DequantizeLinear and QuantizeLinear, where runtimes fuse them.
"""

from __future__ import annotations

import math
from collections.abc import Callable

import numpy as np

from yobx.builder.dtypes import FLOAT32, FLOAT64, is_float
from yobx.lowering import reductions
from yobx.lowering.terms import Term, call
from yobx.tflite.graph import Op, Tensor
from yobx.tflite.ops.common import activated, in_fixed_point
from yobx.tflite.ops.reduction_ops import reduced_axes, with_level_for_no_elements
from yobx.tflite.translation.fixed_point import rescaled_wrapping
from yobx.tflite.translation.quantization import scale_of

_TYPES = ("UINT8", "INT8", "INT16")
#: Float32 holds every whole number up to this one, and rounds any number by up to one part in this many.
_FLOAT32_WHOLES = 2**24
#: How many terms a sum over a dynamic axis is taken to have.
_MANY_TERMS = 4096


def _rounding_reaches_step(magnitude: float, result: Tensor) -> bool:
    """Whether float32 can round a number of this magnitude by half a step of the result."""
    return result.is_quantized and magnitude / _FLOAT32_WHOLES > scale_of(result) / 2


def _largest(tensor: Tensor) -> float:
    return max(map(abs, tensor.real_range))


def _from_zero(levels: Term, tensor: Tensor, dtype: np.dtype = FLOAT32) -> Term:
    """Returns the levels less their zero point, as floats."""
    return levels.cast(dtype) - tensor.zero_point


def _term_count(op: Op) -> int:
    """Estimates how many elements go into each result of a reduction."""
    x, axes = op.inputs[:2]
    every_axis = range(len(x.shape))
    reduced = (
        every_axis if axes.constant is None or not x.shape else {int(a) % len(x.shape) for a in axes.constant.flat}
    )
    count = math.prod(x.shape[axis] for axis in reduced)
    return count if x.shape and x.dynamic_axes.isdisjoint(reduced) else max(count, _MANY_TERMS)


def _needs_exact_reduction(op: Op) -> bool:
    """Whether float32's errors, which add up as a random walk, can reach half a step of the result."""
    count = _term_count(op)
    return _rounding_reaches_step(
        _largest(op.inputs[0]) * math.sqrt(count) * (count if op.type == "SUM" else 1), op.outputs[0]
    )


@in_fixed_point("MEAN", "SUM", types=_TYPES, when=_needs_exact_reduction)
def convert_exact_reduction(op: Op, x: Term, axes: Term) -> Term:
    source, axes = op.inputs[0], reduced_axes(x, axes)
    dtype = FLOAT32 if _term_count(op) * _largest(source) / scale_of(source) <= _FLOAT32_WHOLES else FLOAT64
    y = call(reductions.reduce_sum, _from_zero(x, source, dtype), axes, bool(op.option("keepDims"))).float32()
    if op.type == "MEAN":
        y = y / call(reductions.reduced_count, x, axes).float32()
    return with_level_for_no_elements(y * scale_of(source), x, axes, op.outputs[0])


def _needs_exact_addition(op: Op) -> bool:
    return all(x.is_quantized for x in op.operands) and _rounding_reaches_step(
        sum(map(_largest, op.operands)), op.outputs[0]
    )


@in_fixed_point("ADD", "SUB", types=_TYPES, when=_needs_exact_addition)
def convert_exact_addition(op: Op, *operands: Term) -> Term:
    """The kernels round both operands to a common unit, which may itself be near a step of the result."""
    bits = 15 if op.inputs[0].type == "INT16" else 20
    common = 2 * max(map(scale_of, op.inputs))
    x, y = (
        rescaled_wrapping((levels.int64() - tensor.zero_point) * 2**bits, scale_of(tensor) / common)
        for levels, tensor in zip(operands, op.inputs, strict=True)
    )
    return activated(op, (x + y if op.type == "ADD" else x - y).float32() * (common / 2**bits))


def needs_exact_layer(op: Op, x: Tensor, bias: Term | None) -> bool:
    """Whether `exact_layer` is needed and can help. It cannot for int16, whose sums of products exceed float32."""
    weights = op.inputs[1]
    if x.type not in ("INT8", "UINT8") or not x.is_quantized or (bias is not None and is_float(bias.dtype)):
        return False
    if weights.quantization is None or not weights.is_quantized or weights.quantization.block_size:
        return False
    if weights.constant is None or op.type == "BATCH_MATMUL":
        depth = max(x.shape[-2 if op.option("adjX") else -1 :][:1], default=1)
        return _rounding_reaches_step(_largest(x) * _largest(weights) * depth, op.outputs[0])
    by_channel = np.moveaxis(weights.constant, -1 if op.type == "DEPTHWISE_CONV_2D" else 0, 0)
    scales, count = weights.quantization.scale, math.prod(by_channel.shape[1:])
    if not _rounding_reaches_step(_largest(x) * _largest(weights) * count, op.outputs[0]):
        return False  # This spares most layers a pass over their weights.
    sums = np.abs(by_channel.astype(np.int16) - weights.zero_point).reshape(len(by_channel), count).sum(axis=1)
    return _rounding_reaches_step(_largest(x) * float(np.max(sums * scales, initial=0)), op.outputs[0])


def exact_layer(op: Op, layer: Callable[..., Term], source: Tensor, x: Term, weights: Term, bias: Term | None) -> Term:
    """Returns the real numbers of a layer on the levels `x` of the tensor `source`. Its channels are the last axis."""
    assert op.inputs[1].quantization is not None
    # The sum is whole already. The Round keeps optimisers from moving the scale into the weights.
    total = layer(_from_zero(x, source), _from_zero(weights, op.inputs[1]), None).round()
    if bias is not None and bias.static_size(0) != 0:
        total = total + bias.float32().flat()
    return total * (op.inputs[1].quantization.scale * scale_of(source)).astype(FLOAT32)
