import numpy as np
import pytest

from tests.support import assert_same, floats, op_counts, run, run_passes
from yobx.builder import GraphBuilder

LOWEST = np.finfo(np.float32).min


def attention(scale=lambda g, x: g.op.Div(x, 3.0), axis=-1, key_heads=2, shares_weights=False):
    g = GraphBuilder()
    q = g.make_tensor_input("q", np.float32, ("b", 2, "n", 4))
    k, v = (g.make_tensor_input(name, np.float32, ("b", key_heads, "m", 4)) for name in "kv")
    mask = g.make_tensor_input("mask", np.float32, ("b", 1, 1, "m"))
    scores = scale(g, g.op.MatMul(q, g.op.Transpose(k, perm=[0, 1, 3, 2])))
    weights = g.op.Softmax(g.op.Add(mask, scores), axis=axis)
    g.make_tensor_output(g.op.MatMul(weights, v))
    if shares_weights:
        g.make_tensor_output(weights)
    return g


def fused_count(g, key_heads=2, opset=23, skip=()):
    before = g.to_onnx()
    run_passes(g, opset, skip)
    for b, n, m in ((5, 3, 6), (5, 1, 1), (0, 2, 2), (2, 0, 2), (2, 2, 0)):
        mask = floats(b, 1, 1, m)
        for row, value in zip(mask, (-np.inf, LOWEST, -1e9, np.nan), strict=False):
            row[...] = value
        feed = floats(b, 2, n, 4), floats(b, key_heads, m, 4), floats(b, key_heads, m, 4, seed=1), mask
        assert_same(run(g.to_onnx(), *feed), run(before, *feed), atol=1e-5)
    return op_counts(g.to_onnx())["Attention"]


def test_it_keeps_masked_rows_and_empty_axes():
    assert fused_count(attention()) == 1


@pytest.mark.parametrize(
    "change",
    [
        {"axis": 2},
        {"key_heads": 1},
        {"shares_weights": True},
        {"scale": lambda g, x: g.op.Div(3.0, x)},
        {"scale": lambda g, x: g.op.Mul(x, 0.0)},
    ],
    ids=["another axis", "shared keys", "weights that are read", "no scale", "a scale that would mean the default"],
)
def test_near_misses_stay(change):
    assert fused_count(attention(**change), change.get("key_heads", 2)) == 0


def test_it_needs_opset_23_and_can_be_skipped():
    assert fused_count(attention(), opset=22) == fused_count(attention(), skip=["attention"]) == 0
