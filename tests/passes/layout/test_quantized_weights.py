import numpy as np
import pytest

from tests.support import assert_same, floats, ints, op_counts, run_by_specification, run_passes
from yobx.builder import GraphBuilder


@pytest.mark.parametrize(
    ("axis", "shape", "is_folded"),
    [(None, [12, 10], True), (2, [2, 3, 20], True), (3, [6, 1, 20], True), (0, [2, 60], True), (2, [6, 2, 10], False)],
)
def test_a_weight_is_rearranged_as_integers(axis, shape, is_folded):
    levels = ints(2, 3, 4, 5, low=-128, high=128, dtype=np.int8)
    channels = () if axis is None else (levels.shape[axis],)
    g = GraphBuilder()
    weight = g.op.DequantizeLinear(levels, floats(*channels, low=0.1), ints(*channels, dtype=np.int8), axis=axis)
    g.make_tensor_output(g.op.Transpose(g.op.Reshape(weight, shape)))
    want = run_by_specification(g.to_onnx())
    run_passes(g, 20)
    assert_same(run_by_specification(g.to_onnx()), want, rtol=0, atol=0)
    assert (set(op_counts(g.to_onnx())) == {"DequantizeLinear"}) == is_folded
