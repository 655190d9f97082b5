"""float16 nodes stay float16, and get Casts only where onnxruntime needs them in the file."""

import numpy as np
import pytest

from tests.support import assert_same, floats, op_counts, run, run_passes
from yobx.builder import GraphBuilder

EVERY_FRACTION = np.arange(1024, 2048).reshape(-1, 4).astype(np.float16) / np.float16(1024)


def fitted(build):
    g = GraphBuilder()
    g.make_tensor_output(build(g, g.make_tensor_input("x", np.float16, ("n", 4))))
    run_passes(g, 20)
    return g.to_onnx()


def test_a_chain_of_nodes_without_kernels_gets_no_cast():
    x, kernel = floats(3, 4).astype(np.float16), floats(4, 4).astype(np.float16)
    model = fitted(lambda g, x: g.op.Softmax(g.op.HardSwish(g.op.MatMul(x, kernel))))
    y = x.astype(np.float64) @ kernel
    y = np.exp(y * np.clip(y / 6 + 0.5, 0, 1))
    assert "Cast" not in op_counts(model)
    assert_same(run(model, x), [(y / y.sum(-1, keepdims=True)).astype(np.float16)], rtol=2e-3, atol=1e-4)


@pytest.mark.parametrize(
    ("jump", "expected"),
    [
        (lambda g, y: g.op.Floor(y), np.floor),
        (lambda g, y: g.op.Cast(y, to=np.int32), lambda y: y.astype(np.int32)),
        (lambda g, y: g.op.Equal(y, 400), lambda y: y == 400),
    ],
)
def test_a_jump_reads_rounded_operands(jump, expected):
    model = fitted(lambda g, x: jump(g, g.op.Mul(g.op.Add(x, 0.3), 255)))
    assert_same(run(model, EVERY_FRACTION), [expected((EVERY_FRACTION + np.float16(0.3)) * np.float16(255))], 0, 0)


def test_a_scatter_with_a_reduction_is_bridged():
    model = fitted(lambda g, x: g.op.ScatterND(x, [[0], [0]], np.ones((2, 4), np.float16), reduction="add"))
    assert_same(run(model, np.zeros((1, 4), np.float16)), [np.full((1, 4), 2, np.float16)])
