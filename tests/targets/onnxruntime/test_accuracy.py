"""The passes that replace onnxruntime's less accurate kernels fire where they must, and nowhere else."""

import numpy as np
import pytest

from tests.support import assert_same, floats, nested_op_counts, run, run_passes
from yobx.builder.graph_builder import GraphBuilder
from yobx.lowering.control_flow import LoopBody, choose


def converted(build, shape=("n", 8), opset=20):
    g = GraphBuilder()
    g.make_tensor_output(build(g, g.make_tensor_input("x", np.float32, shape)))
    run_passes(g, opset)
    return g.to_onnx()


def dense(g, x):
    return g.op.MatMul(x, floats(8, 8))


def in_loop(g, x, step):
    body = LoopBody(g)
    return body.close(g.constant(30), None, [step(body.g, body.carry(x, g.get_shape(x)))])[0]


ABSORBED = {
    "a learned layer": lambda g, x: g.op.Log(dense(g, g.op.Sigmoid(x))),
    "SiLU, pooled": lambda g, x: dense(g, g.op.ReduceMax(g.op.Mul(x, g.op.Sigmoid(x)), [0])),
    "a Softmax": lambda g, x: g.op.Softmax(g.op.Sigmoid(x)),
    "a layer after a loop": lambda g, x: dense(g, in_loop(g, x, lambda g, h: g.op.Sigmoid(dense(g, h)))),
}
MAGNIFIED = {
    "an output": lambda g, x: g.op.Sigmoid(x),
    "a comparison": lambda g, x: g.op.Less(g.op.Sigmoid(x), x),
    "a large factor": lambda g, x: dense(g, g.op.Mul(g.op.Sigmoid(x), 1e9)),
    "a small divisor": lambda g, x: dense(g, g.op.Div(g.op.Sigmoid(x), 1e-9)),
    "a filter bank": lambda g, x: g.op.Log(g.op.MatMul(g.op.Sigmoid(x), floats(8, 8, low=0))),
    "a logarithm in a loop": lambda g, x: dense(g, in_loop(g, g.op.Sigmoid(x), lambda g, h: g.op.Log(h))),
    "the next iteration": lambda g, x: dense(g, in_loop(g, x, lambda g, h: g.op.Sigmoid(g.op.Log(h)))),
    "a root after a branch": lambda g, x: dense(
        g, g.op.Sqrt(choose(g, g.op.Greater(g.op.Size(x), 8), g.op.Sigmoid(x), g.op.Concat(x, x, axis=0)))
    ),
}


@pytest.mark.parametrize("name", ABSORBED | MAGNIFIED)
def test_the_sigmoid_kernel_stays_only_where_its_error_is_absorbed(name):
    assert nested_op_counts(converted((ABSORBED | MAGNIFIED)[name]))["Sigmoid"] == (name in ABSORBED)


@pytest.mark.parametrize(
    ("build", "shape", "is_widened"),
    [
        (lambda g, x: g.op.ReduceSum(x, [1]), ("n", 1024), False),
        (lambda g, x: g.op.ReduceSum(x, [-1]), ("n", 1025), True),
        (lambda g, x: g.op.ReduceMean(x, [0]), (256, 8), False),
        (lambda g, x: g.op.ReduceMean(x, [0]), (257, 8), True),
        (lambda g, x: g.op.ReduceL2(x), ("n", 8), True),
        (lambda g, x: g.op.IsNaN(g.op.ReduceSum(x)), ("n", 8), False),
        (lambda g, x: g.op.Softmax(x), ("n", 1000), False),
        (lambda g, x: g.op.Softmax(x, axis=0), ("n", 8), True),
        (lambda g, x: g.op.MatMul(g.op.Softmax(x), x), ("n", "n"), False),
    ],
)
def test_only_a_sum_that_may_be_long_is_widened(build, shape, is_widened):
    assert ("Cast" in nested_op_counts(converted(build, shape))) == is_widened


@pytest.mark.parametrize("opset", [13, 17, 20])
def test_an_instance_normalisation_keeps_its_weights_at_any_size(opset):
    scale, bias = floats(3, seed=1), floats(3, seed=2)
    model = converted(lambda g, x: g.op.InstanceNormalization(x, scale, bias), ("n", 3, "h", "w"), opset)
    for shape in (2, 3, 4, 5), (1, 3, 200, 201), (0, 3, 4, 5):
        x = floats(*shape).astype(np.float64)
        want = (x - x.mean((2, 3), keepdims=True)) / np.sqrt(x.var((2, 3), keepdims=True) + 1e-5)
        want = want * scale[:, None, None] + bias[:, None, None]
        assert_same(run(model, x.astype(np.float32)), [want.astype(np.float32)])
    assert run(model, floats(2, 3, 0, 5))[0].shape == (2, 3, 0, 5)
