"""Hybrid layers, which have quantised weights and take floats. See `quantizes_its_input`.

    x  ->  levels, with a scale from the range of each row  ->  the layer, on levels  ->  Mul by both scales

The layer runs on floats that hold the levels. Its sums are exact up to 2^24, so it mostly gives the kernel's very bits.
That matters, since the next layer's rounding turns a last bit into a whole step. The file keeps the weights in 8 bits,
behind a Cast that a runtime folds as it loads them.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence

import numpy as np

from yobx.builder.dtypes import FLOAT32, INT32
from yobx.builder.protocol import SMALL_CONSTANT_SIZE
from yobx.lowering.terms import Term, maximum, minimum, node, where
from yobx.tflite.graph import Op, Tensor
from yobx.tflite.translation.quantization import real

#: The range that stands in for that of a row of zeros. Any will do that leaves the scale's reciprocal finite.
_SMALLEST_RANGE = 1e-30


def hybrid_layer(op: Op, x: Term, weights: Term, layer: Callable[[Term, Term], Term]) -> Term:
    """Returns `layer(x, weights)`, which is a convolution or a matrix product with its channels last, and no bias."""
    tensor, is_convolution = op.inputs[1], "CONV" in op.type
    scale = weight_scale(tensor)
    if tensor.quantization is not None and tensor.quantization.block_size:
        levels, step = rounded_rows(x, [-1], is_asymmetric=True)
        return layer(levels, real(weights, tensor)) * step
    if not is_convolution:
        levels, step = rounded_rows(x, [-1], op.option("asymmetricQuantizeInputs"))
        return layer(levels, weight_levels(weights)) * (step * scale)
    is_grouped = x.static_size(-1) not in (None, weights.static_size(-1))
    is_asymmetric = op.type != "CONV_2D" or is_grouped or bool((scale != scale[0]).any())
    levels, step = rounded_rows(x, range(1, x.rank), is_asymmetric)
    sums = layer(levels, weight_levels(weights))
    if op.type == "CONV_2D" and is_asymmetric:
        # This kernel applies one scale after the other. An optimiser would move a constant one into the weights.
        return sums * (0 * step + scale) * step
    return sums * (step * scale)


def weight_levels(weights: Term) -> Term:
    """Returns the levels as floats. The kernels ignore zero points, and read the uint8 of old files as int8."""
    levels = weights.cast(np.int8)
    size = levels.count.known
    # The builder would store the result of a small Cast. It keeps a DequantizeLinear, but runtimes do not fold that.
    if size is not None and size <= SMALL_CONSTANT_SIZE and levels.known is not None:
        return node("DequantizeLinear", levels, FLOAT32.type(1), np.int8(0))
    return levels.float32()


def weight_scale(tensor: Tensor) -> np.ndarray:
    """Returns a vector with one scale, or one for each output channel. Weights that are all zero may have none."""
    return np.zeros(1, FLOAT32) if tensor.quantization is None else tensor.quantization.scale


def rounded_rows(x: Term, axes: Sequence[int], is_asymmetric: bool) -> tuple[Term, Term]:
    """Quantises each part of `x` that spans these axes to 8 bits. Returns levels less the zero point, and the step."""
    if not is_asymmetric:
        largest = maximum(abs(x).max(*axes, keepdims=True), _SMALLEST_RANGE)
        return node("Clip", _nearest(x * (127 / largest)), -127, 127), largest / 127
    low, high = minimum(x.min(*axes, keepdims=True), 0), maximum(x.max(*axes, keepdims=True), _SMALLEST_RANGE)
    # A range such as [-1, 1] puts the zero point between two levels, and the kernel's float64 arithmetic picks one.
    exact_step = (high - low).float64() / 255
    below, above = low.float64() / exact_step, high.float64() / exact_step
    zero_point = _nearest(where(128 - below < 127 + above, -128 - below, 127 - above))
    step = exact_step.float32()
    levels = node("Clip", _nearest(x * node("Reciprocal", step)) + zero_point, -128, 127)
    return levels - zero_point, step


def _nearest(x: Term) -> Term:
    """Rounds halves away from zero, to float32. Numbers that fit int32 need fewer nodes than `round_half_away`."""
    almost_half = np.nextafter(x.dtype.type(0.5), x.dtype.type(0))
    return (x + node("Clip", x, -almost_half, almost_half)).cast(INT32).float32()
