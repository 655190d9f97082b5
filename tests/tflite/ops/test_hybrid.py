from dataclasses import replace

import numpy as np
import pytest

from tests.support import floats, ints
from tests.tflite.ops.recurrent_support import made_sparse
from tests.tflite.support import OPTIMIZED, check, constant, options, single_op, tensor
from yobx.tflite.graph import Quantization

TANH = 4
#: Halves and a range from -127 to 127 put levels and zero points on ties. The other rows lack a sign, or any range.
ROWS = np.stack(
    [
        np.linspace(-127, 127, 509),
        np.linspace(-1, 1, 509),
        np.linspace(-1, 5, 509),
        np.linspace(-9, 1, 509),
        np.arange(509) / 2 + 1,
        floats(509, low=-3, high=-1),
        floats(509) * 1e-12,
        np.zeros(509),
    ]
).astype(np.float32)


def weights_of(*shape, dtype=np.int8, type=None, scale=0.01, largest=127, name=None):
    return constant(ints(*shape, low=-largest, high=largest + 1).astype(dtype), type, scale=scale, name=name)


@pytest.mark.parametrize("is_asymmetric", [False, True])
@pytest.mark.parametrize(
    "weights",
    [
        weights_of(4, 509),
        weights_of(4, 509, scale=[0.01, 0.02, 0.0, 0.3]),
        weights_of(4, 509, dtype=np.uint8),
        weights_of(4, 509, type="INT4", largest=7),
    ],
)
def test_fully_connected_gives_the_bits_of_the_kernel(weights, is_asymmetric):
    settings = options("FullyConnected", asymmetricQuantizeInputs=is_asymmetric)
    content = single_op("FULLY_CONNECTED", [tensor((None, 509)), weights, None], tensor(), settings)
    check(content, [ROWS], [floats(200, 509)], [ROWS[:0]], rtol=0, atol=0)


@pytest.mark.parametrize("scale", [0.01, [0.01] * 4, [0.01, 0.02, 0.03, 0.3]])
def test_convolution_gives_the_bits_of_the_kernel(scale):
    """Scales that differ make it quantise asymmetrically."""
    inputs = [tensor((None, 1, 509, 1)), weights_of(4, 1, 300, 1, scale=scale), constant(floats(4))]
    content = single_op("CONV_2D", inputs, tensor(), options("Conv2D", strideH=1, strideW=2))
    check(content, [ROWS[:, None, :, None]], [floats(3, 1, 509, 1)], rtol=0, atol=0)


@pytest.mark.parametrize("op_type", ["CONV_2D", "FULLY_CONNECTED"])
@pytest.mark.parametrize("units", [16, 128])
def test_weights_stay_in_eight_bits(op_type, units):
    shape, scale = (units, 1, 1, 256) if op_type == "CONV_2D" else (units, 256), floats(units, low=0.01, high=0.02)
    settings = options("Conv2D", strideH=1, strideW=1) if op_type == "CONV_2D" else options("FullyConnected")
    inputs = [tensor((None, 2, 2, 256)), weights_of(*shape, scale=scale), constant(floats(units))]
    stored = check(single_op(op_type, inputs, tensor(), settings), atol=1e-5).proto.graph.initializer
    assert sum(x.ByteSize() for x in stored) < 1.5 * units * 256


@pytest.mark.parametrize(("shape", "axis"), [((4, 5), 1), ((2, 5, 4), 1)])
def test_batch_matmul_with_a_scale_for_each_column(shape, axis):
    weights = constant(ints(*shape, low=-127, high=128, dtype=np.int8), scale=floats(5, low=0.01, high=0.02), axis=axis)
    settings = options("BatchMatMul", adjY=len(shape) == 3, asymmetricQuantizeInputs=True)
    check(single_op("BATCH_MATMUL", [tensor((2, None, 4)), weights], tensor(), settings))


@pytest.mark.parametrize("is_asymmetric", [False, True])
def test_sparse_weights(is_asymmetric):
    inputs = [tensor((None, 32)), weights_of(4, 32, name="weights"), constant(floats(4))]
    settings = options("FullyConnected", asymmetricQuantizeInputs=is_asymmetric)
    content = single_op("FULLY_CONNECTED", inputs, tensor(), settings)
    check(made_sparse(content, "weights"), kernels=OPTIMIZED, atol=1e-5)


def test_grouped_convolution_quantises_asymmetrically():
    inputs = [tensor((None, 3, 3, 4)), weights_of(4, 2, 2, 2, scale=[0.01] * 4), constant(floats(4))]
    check(single_op("CONV_2D", inputs, tensor(), options("Conv2D", strideH=1, strideW=1)), atol=1e-5)


def test_fully_connected_has_tanh():
    inputs = [tensor((None, 6)), weights_of(4, 6), constant(floats(4))]
    check(single_op("FULLY_CONNECTED", inputs, tensor(), options("FullyConnected", fusedActivationFunction=TANH)))


def test_weights_in_blocks():
    """No reference kernel runs these."""
    scale = floats(8, low=0.1, high=0.2, dtype=np.float16).astype(np.float32)
    weights = weights_of(4, 64, type="INT4", largest=7)
    weights = replace(weights, quantization=Quantization(scale, np.zeros(8, np.int64), block_size=32))
    inputs = [tensor((None, 64)), weights, constant(floats(4))]
    check(single_op("FULLY_CONNECTED", inputs, tensor(), options("FullyConnected")), kernels=OPTIMIZED, atol=1e-5)
