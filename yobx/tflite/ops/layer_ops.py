"""Convolutions, pools and matrix products: on floats, on levels, or as hybrids of both.

TFLite's images are channels-last, so each op stands between Transposes, which the layout pass removes.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence

import numpy as np

from yobx._errors import ConversionError
from yobx.builder.dtypes import INT32, is_float
from yobx.lowering import windows
from yobx.lowering.terms import Term, call, node
from yobx.tflite.graph import Op, Quantization, Tensor
from yobx.tflite.op_kinds import quantizes_its_input
from yobx.tflite.ops.common import activated, activation_of, formula, moving, on_levels
from yobx.tflite.ops.exact_sums import exact_layer, needs_exact_layer
from yobx.tflite.ops.hybrid import hybrid_layer
from yobx.tflite.schema import tables
from yobx.tflite.translation.quantization import dequantized, real

_AXIS_LETTERS = "DHW"


def window_of(op: Op, kernel: Sequence[int | None]) -> windows.Window:
    """Returns the window of a convolution or a pool whose kernel has these spatial sizes."""
    letters = _AXIS_LETTERS[-len(kernel) :]
    strides = [op.option(f"stride{letter}") for letter in letters]
    dilations = [op.option(f"dilation{letter}Factor", 1) for letter in letters]
    sizes = [size for size in kernel if size is not None]
    if len(sizes) < len(kernel):
        raise ConversionError("the size of its kernel must be known at conversion time")
    if min(*sizes, *strides, *dilations) < 1:
        raise ConversionError("its kernel size, strides and dilations must be positive")
    if op.option("padding") not in (tables.Padding.SAME, tables.Padding.VALID):
        raise ConversionError("its padding is neither SAME nor VALID")
    is_same = op.option("padding") == tables.Padding.SAME
    return windows.Window(sizes, strides, dilations, "same" if is_same else [0] * 2 * len(sizes))


def with_bias(layer: Term, bias: Term | None) -> Term:
    """Adds a bias for each channel of a channels-first result."""
    return layer if bias is None else layer + bias.reshape(-1, *[1] * (layer.rank - 2))


def _real_bias(bias: Term | None, x: Tensor, weights: Tensor) -> Term | None:
    """Returns the bias as floats. An integer one has the scale of the layer's products, whatever the file declares."""
    if bias is None or is_float(bias.dtype) or bias.static_size(0) == 0:
        return None if bias is None or bias.static_size(0) == 0 else bias.float32().flat()
    if x.quantization is None or weights.quantization is None:
        raise ConversionError("it has an integer bias, and its input or its weights have no scale")
    scale = x.quantization.scale * weights.quantization.scale
    levels = bias.flat() if bias.dtype == np.int64 else bias.flat().cast(np.int32)
    return dequantized(levels, Quantization(scale, np.zeros(scale.shape, np.int64)))


def _apply_layer(op: Op, layer: Callable[..., Term], x: Term, weights: Term, bias: Term | None) -> Term:
    """Returns `layer(x, weights, bias)` on real numbers, with the op's activation. The channels are the last axis."""
    x_tensor = op.inputs[2 if "TRANSPOSE" in op.type else 0]
    if needs_exact_layer(op, x_tensor, bias):
        return activated(op, exact_layer(op, layer, x_tensor, x, weights, bias))
    bias = _real_bias(bias, x_tensor, op.inputs[1])
    if not quantizes_its_input(op):
        return activated(op, layer(real(x, x_tensor).float32(), real(weights, op.inputs[1]).float32(), bias))
    y = hybrid_layer(op, x, weights, layer)
    y = y if bias is None else y + bias
    return with_any_activation(op, y) if op.type == "FULLY_CONNECTED" else activated(op, y)


def with_any_activation(op: Op, y: Term) -> Term:
    """Applies the fused activation of a float kernel that has Tanh too: a recurrent or a hybrid fully connected one."""
    return node("Tanh", y) if activation_of(op) == "TANH" else activated(op, y)


def _channels(x: Term, axis: int) -> int:
    if (size := x.static_size(axis)) is None:
        raise ConversionError("the number of channels must be known at conversion time")
    return size


def _window_for(op: Op, weights: Term) -> windows.Window:
    return window_of(op, [weights.static_size(axis) for axis in range(2, weights.rank)])


@on_levels("CONV_2D", "DEPTHWISE_CONV_2D", "CONV_3D")
def convert_convolution(op: Op, x: Term, weights: Term, bias: Term | None = None) -> Term:
    def layer(x: Term, weights: Term, bias: Term | None = None) -> Term:
        channels = x.static_size(-1)
        if op.type == "CONV_2D":  # Its weights are [outputs, height, width, inputs of a group].
            weights = weights.move(-1, 1)
            per_group = weights.static_size(1)
            groups = channels // per_group if channels and per_group else 1
        elif op.type == "DEPTHWISE_CONV_2D":  # [1, height, width, outputs]
            weights = weights.transpose(3, 0, 1, 2)
            groups = channels or _channels(weights, 0) // max(op.option("depthMultiplier"), 1)
        else:  # [depth, height, width, inputs, outputs]
            weights, groups = weights.transpose(4, 3, 0, 1, 2), 1
        return call(windows.convolve, x.move(-1, 1), weights, _window_for(op, weights), groups, bias).move(1, -1)

    return _apply_layer(op, layer, x, weights, bias)


@on_levels("TRANSPOSE_CONV", "CONV_3D_TRANSPOSE")
def convert_transposed_convolution(op: Op, shape: Term, weights: Term, x: Term, bias: Term | None = None) -> Term:
    def layer(x: Term, weights: Term, bias: Term | None = None) -> Term:
        # The weights are [outputs, height, width, inputs], or else [depth, height, width, outputs, inputs].
        weights = weights.transpose(3, 0, 1, 2) if op.type == "TRANSPOSE_CONV" else weights.transpose(4, 3, 0, 1, 2)
        window, sizes = _window_for(op, weights), [shape.int64()[axis] for axis in range(1, weights.rank - 1)]
        return with_bias(call(windows.convolve_transposed, x.move(-1, 1), weights, window, sizes), bias).move(1, -1)

    return _apply_layer(op, layer, x, weights, bias)


@on_levels("FULLY_CONNECTED")
def convert_fully_connected(op: Op, x: Term, weights: Term, bias: Term | None = None) -> Term:
    if op.option("weightsFormat") != tables.FullyConnectedOptionsWeightsFormat.DEFAULT:
        raise ConversionError("its weights are shuffled for one kind of CPU")
    width, keeps_axes, is_quantized = weights.size(1), op.option("keepNumDims"), op.inputs[0].is_quantized

    def layer(x: Term, weights: Term, bias: Term | None = None) -> Term:
        if keeps_axes and not is_quantized:
            return x @ weights.T if bias is None else x @ weights.T + bias
        # Of the forms with a bias, only Gemm has an integer kernel.
        return node("Gemm", x.reshape(-1, width), weights, bias, transB=1)

    y = _apply_layer(op, layer, x if is_quantized or keeps_axes else x.reshape(-1, width), weights, bias)
    return y.reshape(x.shape[:-1], weights.size(0)) if keeps_axes and is_quantized else y


@on_levels("BATCH_MATMUL")
def convert_batch_matmul(op: Op, x: Term, y: Term) -> Term:
    def layer(x: Term, y: Term, bias: None = None) -> Term:
        return x @ (y.T if op.option("adjY") else y)

    x = x.T if op.option("adjX") else x
    if op.outputs[0].type == "INT32":  # This kernel ignores scales and zero points.
        return layer(x.cast(INT32), y.cast(INT32))
    return _apply_layer(op, layer, x, y, None)


@moving("MAX_POOL_2D", "AVERAGE_POOL_2D")
def convert_pool(op: Op, x: Term) -> Term:
    pool = windows.max_pool if op.type == "MAX_POOL_2D" else windows.average_pool
    y = call(pool, x.move(-1, 1).float32(), _pool_window(op)).move(1, -1)
    return activated(op, y if is_float(x.dtype) else y.round().cast(x.dtype))


@formula("L2_POOL_2D")
def convert_l2_pool(op: Op, x: Term) -> Term:
    return activated(op, call(windows.average_pool, (x * x).move(-1, 1), _pool_window(op)).move(1, -1).sqrt())


def _pool_window(op: Op) -> windows.Window:
    return window_of(op, [op.option("filterHeight"), op.option("filterWidth")])
