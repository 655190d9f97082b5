import numpy as np
import pytest

from tests.support import floats, ints, op_counts
from tests.tflite.support import check, constant, options, single_op, tensor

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
    if kind == "int16":
        bias = constant(ints(channels, low=-(10**6), high=10**6, dtype=np.int64), scale=scales * 1e-4)
        return tensor(x_shape, "INT16", 1e-4), weights, bias, tensor((), "INT16", 4e-4)
    bias = constant(ints(channels, low=-largest * 40, high=largest * 40), scale=scales * 0.02)
    return tensor(x_shape, "INT8", 0.02, -3), weights, bias, tensor((), "INT8", 0.06, -20)


KINDS = ["float", "uint8", "int8", "int4", "int16"]


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize(("padding", "stride", "dilation", "groups"), [(SAME, 2, 1, 1), (VALID, 1, 2, 2)])
def test_convolution(kind, padding, stride, dilation, groups):
    *inputs, y = layer_tensors(kind, (None, 7, None, 4), (6, 3, 2, 4 // groups), axis=0)
    settings = {"padding": padding, "strideH": stride, "strideW": 1, "dilationHFactor": dilation}
    content = single_op("CONV_2D", inputs, y, options("Conv2D", strideW=settings.pop("strideW"), **settings))
    assert op_counts(check(content, atol=1e-5).proto)["Conv"] == 1
