"""A small quantised network, whose scales keep its activations alive."""

import numpy as np

from tests.support import floats, ints
from tests.tflite.support import constant, file_of, options, tensor
from yobx.tflite.graph import Op

RELU6 = 3


def quantized_network(type="INT8", layers=3, float_border=False):
    """Convolutions with a residual sum, then a pool and a dense layer. The first ReLU is hidden in its range."""
    shift = 0 if type == "INT8" else 128

    def activation(name, scale, zero_point):
        return tensor((None, 6, 6, 8), type, scale, zero_point + shift, name=name)

    def parameters(x, *shape):
        scales = (
            floats(shape[0] if type == "INT8" else 1, low=0.8, high=1.2, seed=x.name) / 64 / np.sqrt(np.prod(shape[1:]))
        )
        levels = ints(*shape, low=shift - 127, high=shift + 128, dtype=type.lower(), seed=x.name)
        bias = constant(ints(shape[0], low=-3000, high=3000), scale=scales * x.quantization.scale)
        return constant(levels, scale=scales, zero_point=shift), bias

    x = first = activation("x", 0.02, -3)
    ops = []
    for number in range(layers):
        y = activation(f"conv{number}", 0.021 + number / 1000, -100 if number else -128)
        settings = options("Conv2D", strideW=1, strideH=1, fusedActivationFunction=RELU6 if number else 0)
        ops.append(Op("CONV_2D", [x, *parameters(x, 8, 3, 3, 8)], [y], settings))
        x = y
    total, pooled = activation("sum", 0.04, -50), tensor((None, 3, 3, 8), type, 0.04, shift - 50, name="pool")
    last = tensor((None, 10), type, 0.03, shift + 5, name="dense")
    ops += [
        Op("ADD", [x, first], [total], options("Add")),
        Op("MAX_POOL_2D", [total], [pooled], options("Pool2D", strideW=2, strideH=2, filterWidth=2, filterHeight=2)),
        Op("FULLY_CONNECTED", [pooled, *parameters(pooled, 10, 72)], [last], options("FullyConnected")),
    ]
    if not float_border:
        return file_of([first], [last], ops)
    image, scores = tensor((None, 6, 6, 8), name="image"), tensor((None, 10), name="scores")
    return file_of([image], [scores], [Op("QUANTIZE", [image], [first]), *ops, Op("DEQUANTIZE", [last], [scores])])
