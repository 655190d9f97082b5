"""A default session gives the answer that the pairs spell out, and still fuses them where that is exact."""

import numpy as np
import onnx
import pytest

from tests.support import assert_same, floats, ints, op_counts, run, run_by_specification, run_passes
from yobx.builder import GraphBuilder
from yobx.parity.engines.onnxruntime_sessions import open_session

IMAGES = floats(4, 8, 8, 8, low=-3, high=3)
STEPS, ZEROS = floats(8, low=0.02, high=0.03), np.full(8, 120, np.uint8)


def pair(g, x, step=0.0231, zero=ZEROS[0]):
    step = np.asarray(step, np.float32)
    return g.op.DequantizeLinear(g.op.QuantizeLinear(x, step, zero), step, zero)


def weight(g, *shape, axis=None):
    steps = np.float32(0.0013) if axis is None else STEPS / 16
    levels = ints(*shape, low=-127, high=128, dtype=np.int8)
    return g.op.DequantizeLinear(levels, steps, np.zeros(steps.shape, np.int8), axis=axis)


def convolved(g, x, weights, *bias):
    return pair(g, g.op.Conv(pair(g, x), weights, *bias), 0.0377)


def read_in_a_branch(g, x):
    y, then, otherwise = g.op.Transpose(pair(g, x), perm=[0, 2, 1, 3]), g.make_subgraph(), g.make_subgraph()
    then.make_tensor_output(then.op.Neg(y))
    otherwise.make_tensor_output(otherwise.op.Abs(y))
    return g.op.If(g.op.Greater(g.op.ReduceMax(x, keepdims=0), 0), then_branch=then, else_branch=otherwise)


CASES = {
    "saturating_weights": lambda g, x: convolved(g, x, weight(g, 8, 8, 3, 3, axis=0)),
    "float_bias": lambda g, x: pair(g, g.op.Conv(pair(g, x, 0.31), weight(g, 8, 8, 1, 1), floats(8)), 0.0177),
    "float_weights": lambda g, x: convolved(g, x, floats(8, 8, 3, 3) / 9),
    "steps_for_input_channels": lambda g, x: convolved(g, x, weight(g, 8, 8, 3, 3, axis=1)),
    "steps_for_activations": lambda g, x: pair(g, g.op.Sigmoid(pair(g, x, STEPS, ZEROS)), STEPS, ZEROS),
    "float_input": lambda g, x: g.op.MatMul(x, weight(g, 8, 8, axis=1)),
    "float_rows": lambda g, x: g.op.MatMul(g.op.Reshape(x, [-1, 8]), weight(g, 8, 8)),
    "two_pairs": lambda g, x: pair(g, pair(g, x), 0.0377),
    "softmax": lambda g, x: pair(g, g.op.Softmax(pair(g, x), axis=1), 0.0377),
    "signed_pair": lambda g, x: g.op.MaxPool(pair(g, x, zero=np.int8(0)), kernel_shape=[2, 2]),
    "read_in_a_branch": read_in_a_branch,
}


def built(name):
    g = GraphBuilder()
    g.make_tensor_output(CASES[name](g, g.make_tensor_input("x", np.float32, ("n", 8, 8, 8))))
    return g


@pytest.mark.parametrize("opset", [13, 21])
@pytest.mark.parametrize("name", CASES)
def test_a_default_session_keeps_the_answer(name, opset):
    g = built(name)
    plain = g.to_onnx()
    run_passes(g, opset)
    for x in (IMAGES, IMAGES[:1]):
        assert_same(run(g.to_onnx(), x), run_by_specification(plain, x), atol=1e-5)


def test_a_convolution_without_a_bias_is_fused(tmp_path):
    g = built("saturating_weights")
    run_passes(g, 20)
    open_session(g.to_onnx().SerializeToString(), save_to=tmp_path / "fused.onnx")
    assert op_counts(onnx.load(tmp_path / "fused.onnx"))["QLinearConv"] == 1
