import numpy as np
import pytest

from tests.support import floats, ints, op_counts
from tests.tflite.support import check, constant, file_of, options, single_op, tensor
from yobx.tflite.graph import Op

SAME, VALID, RELU6 = 0, 1, 3


def layer_tensors(kind, x_shape, weight_shape, axis):
    """The input, weights, bias and result of a layer whose output channels are on this axis of its weights."""
    channels = weight_shape[axis]
    if kind == "float":
        return tensor(x_shape), constant(floats(*weight_shape)), constant(floats(channels)), tensor()
    if kind == "uint8":
        weights = constant(ints(*weight_shape, low=0, high=256, dtype=np.uint8), scale=0.01, zero_point=120)
        bias = constant(ints(channels, low=-5000, high=5000), scale=0.02 * 0.01)
        return tensor(x_shape, "UINT8", 0.02, 131), weights, bias, tensor((), "UINT8", 0.06, 100)
    largest, scales = (7 if kind == "int4" else 127), floats(channels, low=0.5, high=1.5)
    scales = scales / largest
    levels = ints(*weight_shape, low=-largest, high=largest + 1, dtype=np.int8)
    weights = constant(levels, "INT4" if kind == "int4" else "INT8", scale=scales, axis=axis)
    if kind == "hybrid":
        return tensor(x_shape), weights, constant(floats(channels)), tensor()
    if kind == "int16":
        bias = constant(ints(channels, low=-(10**6), high=10**6, dtype=np.int64), scale=scales * 1e-4)
        return tensor(x_shape, "INT16", 1e-4), weights, bias, tensor((), "INT16", 4e-4)
    bias = constant(ints(channels, low=-largest * 40, high=largest * 40), scale=scales * 0.02)
    return tensor(x_shape, "INT8", 0.02, -3), weights, bias, tensor((), "INT8", 0.06, -20)


KINDS = ["float", "uint8", "int8", "int4", "int16", "hybrid"]


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize(("padding", "stride", "dilation", "groups"), [(SAME, 2, 1, 1), (VALID, 1, 2, 2)])
def test_convolution(kind, padding, stride, dilation, groups):
    *inputs, y = layer_tensors(kind, (None, 7, None, 4), (6, 3, 2, 4 // groups), axis=0)
    settings = {"padding": padding, "strideH": stride, "strideW": 1, "dilationHFactor": dilation}
    content = single_op("CONV_2D", inputs, y, options("Conv2D", strideW=settings.pop("strideW"), **settings))
    assert op_counts(check(content, atol=1e-5).proto)["Conv"] == 1


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize(("multiplier", "padding", "stride", "dilation"), [(1, VALID, 1, 2), (3, SAME, 2, 1)])
def test_depthwise_convolution(kind, multiplier, padding, stride, dilation):
    *inputs, y = layer_tensors(kind, (None, 7, None, 2), (1, 3, 2, 2 * multiplier), axis=3)
    settings = options("DepthwiseConv2D", padding=padding, strideH=stride, strideW=stride, dilationHFactor=dilation)
    settings.depthMultiplier, settings.fusedActivationFunction = multiplier, RELU6
    check(single_op("DEPTHWISE_CONV_2D", inputs, y, settings), atol=1e-5)


@pytest.mark.parametrize("kind", ["float", "uint8", "int8", "int16", "hybrid"])
@pytest.mark.parametrize(("padding", "sizes"), [(SAME, (5, 12)), (VALID, (8, 11))])
def test_transposed_convolution(kind, padding, sizes):
    x, weights, bias, y = layer_tensors(kind, (2, 3, 4, 2), (3, 3, 2, 2), axis=0)
    settings = options("TransposeConv", padding=padding, strideH=2, strideW=3, fusedActivationFunction=RELU6)
    check(single_op("TRANSPOSE_CONV", [constant([2, *sizes, 3]), weights, x, bias], y, settings), atol=1e-5)


@pytest.mark.parametrize(("padding", "heights"), [(SAME, (5, 6, 7, 8)), (VALID, (8, 9, 10, 11))])
def test_transposed_convolution_takes_its_padding_from_a_size_at_run_time(padding, heights):
    x, weights, _, y = layer_tensors("float", (1, None, None, 2), (3, 4, 1, 2), axis=0)
    settings = options("TransposeConv", padding=padding, strideH=2, strideW=3)
    feeds = [[np.array([1, n, 4 + i % 3, 3], np.int32), floats(1, 3 + i // 2, 2, 2)] for i, n in enumerate(heights)]
    check(single_op("TRANSPOSE_CONV", [tensor([4], "INT32"), weights, x], y, settings), *feeds, atol=1e-5)


@pytest.mark.parametrize(("padding", "sizes"), [(SAME, (6, 4, 7)), (VALID, (7, 6, 10))])
def test_convolutions_in_three_dimensions(padding, sizes):
    settings = options("Conv3D", padding=padding, strideD=2, strideH=1, strideW=3, dilationHFactor=2)
    settings.fusedActivationFunction = RELU6
    *inputs, y = layer_tensors("float", (None, *sizes, 2), (3, 2, 3, 2, 4), axis=4)
    check(single_op("CONV_3D", inputs, y, settings), atol=1e-5)
    x, weights, bias, y = layer_tensors("float", (2, 3, 4, 3, 4), (3, 2, 3, 2, 4), axis=3)
    check(single_op("CONV_3D_TRANSPOSE", [constant([2, *sizes, 2]), weights, x, bias], y, settings), atol=1e-5)


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("keeps_axes", [False, True])
def test_fully_connected(kind, keeps_axes):
    x, weights, bias, y = layer_tensors(kind, (None, 2, 6) if keeps_axes else (None, 4, 3), (5, 6), axis=0)
    settings = options("FullyConnected", keepNumDims=keeps_axes, fusedActivationFunction=RELU6)
    settings.asymmetricQuantizeInputs = keeps_axes
    check(single_op("FULLY_CONNECTED", [x, weights, bias if keeps_axes else None], y, settings), atol=1e-5)


@pytest.mark.parametrize(
    ("x", "weights", "y"),
    [
        (tensor((None, 6)), tensor((None, 6)), tensor()),
        (tensor((None, 6), "INT8", 0.02, 5), tensor((4, 6), "INT8", 0.01, -7), tensor((), "INT8", 0.05, 9)),
        (tensor((None, 6)), tensor((4, 6), "INT8", 0.01), tensor()),
    ],
)
def test_fully_connected_with_weights_from_run_time(x, weights, y):
    check(single_op("FULLY_CONNECTED", [x, weights], y, options("FullyConnected")), atol=1e-5)


def test_fully_connected_with_an_int16_result():
    *inputs, _ = layer_tensors("uint8", (None, 6), (5, 6), axis=0)
    check(single_op("FULLY_CONNECTED", inputs, tensor((), "INT16", 2**-12), options("FullyConnected")))


@pytest.mark.parametrize(
    ("left", "right", "result"),
    [
        (["FLOAT32"], ["FLOAT32"], ["FLOAT32"]),
        (["INT8", 0.02, 5], ["INT8", 0.01, -7], ["INT8", 0.05, 9]),
        (["INT8", 0.02, 5], ["INT8", 0.01, -7], ["INT32", 0.0002]),
        (["INT16", 1e-4], ["INT16", 1e-4], ["INT16", 1e-3]),
        (["FLOAT32"], ["INT8", 0.01], ["FLOAT32"]),
    ],
)
@pytest.mark.parametrize("is_adjoint", [False, True])
def test_batch_matmul(left, right, result, is_adjoint):
    x = tensor((None, 1, 4, 3) if is_adjoint else (None, 1, 3, 4), *left)
    y = tensor((2, 5, 4) if is_adjoint else (4, 5), *right)
    settings = options("BatchMatMul", adjX=is_adjoint, adjY=is_adjoint, asymmetricQuantizeInputs=not is_adjoint)
    check(single_op("BATCH_MATMUL", [x, y], tensor((), *result), settings), atol=1e-5)


@pytest.mark.parametrize("kind", [["FLOAT32"], ["UINT8", 0.1, 100], ["INT8", 0.1, -9], ["INT16", 1e-3]])
@pytest.mark.parametrize(("padding", "size", "stride", "activation"), [(SAME, 2, 3, RELU6), (VALID, 3, 2, 0)])
def test_pools(kind, padding, size, stride, activation):
    settings = options("Pool2D", padding=padding, strideH=stride, strideW=stride, filterHeight=3, filterWidth=size)
    settings.fusedActivationFunction = activation
    x, op_types = tensor((2, 8, None, 2), *kind), ["MAX_POOL_2D", "AVERAGE_POOL_2D", "L2_POOL_2D"]
    ops = [Op(name, [x], [tensor((), *kind)], settings) for name in op_types[: 3 if kind == ["FLOAT32"] else 2]]
    check(file_of([x], [op.outputs[0] for op in ops], ops))
