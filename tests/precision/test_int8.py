"""`precision="int8-weights"` and `"int8"`, judged in a default session of onnxruntime."""

import numpy as np
import onnx
import pytest
import torch
from torch import nn

import yobx
from tests.optimizer.support import parsed
from tests.precision.support import as_onnxruntime_runs_it, error, perceptron, stored_dtypes, weights
from tests.support import floats, ints, op_counts, run, run_by_specification


class Residual(nn.Module):
    def __init__(self):
        super().__init__()
        self.stem = nn.Sequential(nn.Conv2d(3, 8, 3), nn.BatchNorm2d(8), nn.ReLU(), nn.MaxPool2d(2))
        self.block = nn.Sequential(nn.Conv2d(8, 8, 3, padding=1, groups=8), nn.ReLU6(), nn.Conv2d(8, 8, 1, bias=False))
        self.head = nn.Sequential(nn.ReLU(), nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(8, 16))

    def forward(self, x):
        x = self.stem(x)
        return self.head(x + self.block(x))


@pytest.mark.parametrize("dtype", ["float32", "float16"])
def test_every_layer_of_a_convolutional_network_fuses(dtype, tmp_path):
    torch.manual_seed(0)
    module, data = Residual().eval().to(getattr(torch, dtype)), floats(32, 3, 10, 10, dtype=dtype)
    converted = yobx.to_onnx(
        module, (torch.from_numpy(data[:2]),), dynamic_shapes=({0: "batch"},), precision="int8", calibration=data
    )
    fused = op_counts(as_onnxruntime_runs_it(converted.proto, tmp_path))
    assert (fused["QLinearConv"], fused["QLinearAdd"], fused["QGemm"], fused["QuantizeLinear"]) == (3, 1, 1, 1)
    for x in (floats(n, 3, 10, 10, dtype=dtype, seed=1) for n in (1, 5)):
        assert error(run(converted.proto, x)[0], module(torch.from_numpy(x)).detach()) < 0.02
    assert run(converted.proto, data[:0])[0].shape == (0, 16)
    assert converted.precision.measured_on == "8 held-out examples of the calibration data"
    assert converted.precision.outputs[0].top1_agreement == 1
    assert converted.verify().ok


def test_products_do_not_saturate():
    original = parsed("(float[n, 64] x) => (float[n, 8] y) {y = MatMul(x, w)}", w=1 + floats(64, 8) / 100)
    data = 1 + floats(32, 64) / 100
    converted = yobx.optimize(original, precision="int8", calibration=data)
    assert not converted.precision.kept_arithmetic
    assert error(run(converted.proto, data)[0], run(original, data)[0]) < 0.01


def test_a_dead_channel_keeps_its_bias():
    kernel = weights(4, 3, 3, 3)
    kernel[0] *= 1e-12
    text = "(float[n, 3, 6, 6] x) => (float[n, 4, 4, 4] y) {y = Conv(x, w, b)}"
    original, data = parsed(text, w=kernel, b=np.float32([3, 0, 1, -1])), floats(16, 3, 6, 6)
    converted = yobx.optimize(original, precision="int8", calibration=data)
    assert not converted.precision.kept_arithmetic
    np.testing.assert_allclose(run(converted.proto, data)[0][:, 0], 3, atol=0.05)


def test_a_branch_may_read_a_quantised_result():
    text = """(float[n, 3, 6, 6] x, bool c) => (float[n, 4, 2, 2] y) {
        a = Conv(x, w)  b = MaxPool<kernel_shape=[2, 2], strides=[2, 2]>(a)
        y = If(c) <then_branch=t() => (p) {p = Neg(b)}, else_branch=e() => (q) {q = Abs(b)}>}"""
    original, x = parsed(text, w=weights(4, 3, 3, 3)), floats(16, 3, 6, 6)
    converted = yobx.optimize(original, precision="int8", calibration={"x": x, "c": np.array(True)})
    assert error(run(converted.proto, x, False)[0], run(original, x, False)[0]) < 0.02


def test_weights_and_embeddings_are_stored_in_int8_and_fold(tmp_path):
    text = """(int64[n, m] ids) => (float[n, m, 1200] y) {
        a = Gather(table, ids)  b = MatMul(a, w)  tied = Transpose(table)  y = MatMul(b, tied)}"""
    table = floats(1200, 128) * np.geomspace(1e-2, 1, 1200, dtype=np.float32)[:, None]
    original = parsed(text, table=table, w=weights(128, 128))
    converted = yobx.optimize(original, precision="int8-weights")
    assert stored_dtypes(converted.proto) == ["int8", "int8"]
    assert converted.precision.size_after < 0.28 * converted.precision.size_before
    assert set(op_counts(as_onnxruntime_runs_it(converted.proto, tmp_path))) == {"Gather", "MatMul"}
    for ids in (ints(1, 3, low=0, high=9, dtype=np.int64), ints(4, 7, low=0, high=1200, dtype=np.int64)):
        assert error(run(converted.proto, ids)[0], run(original, ids)[0]) < 0.015


def test_a_few_inputs_with_large_weights_do_not_set_the_step():
    w, x = weights(128, 128), floats(8, 128)
    w[0] *= 100
    x[:, 0] = 0
    original = parsed("(float[n, 128] x) => (float[n, 128] y) {y = MatMul(x, w)}", w=w)
    step = np.abs(w).max(0) / 127
    plain = error(x @ (np.rint(w / step) * step), x @ w)
    assert error(run(yobx.optimize(original, precision="int8-weights").proto, x)[0], x @ w) < plain / 4


def test_rounding_errors_cancel_on_a_smooth_image():
    w = weights(16, 8, 3, 3)
    original = parsed("(float[n, 8, 3, 3] x) => (float[n, 16, 1, 1] y) {y = Conv(x, w)}", w=w)
    x, step = np.tile(floats(64, 8, 1, 1), (1, 1, 3, 3)), np.abs(w).max((1, 2, 3), keepdims=True) / 127
    (want,), plain = run(original, x), np.einsum("nchw,ochw->no", x, np.rint(w / step) * step)[..., None, None]
    assert error(run(yobx.optimize(original, precision="int8-weights").proto, x)[0], want) < error(plain, want) / 2


@pytest.mark.parametrize("precision", ["float16", "int8-weights", "int8"])
@pytest.mark.parametrize(
    "target", ["tensorrt", *(pytest.param(x, marks=pytest.mark.slow) for x in ("openvino", "opencv", "tract"))]
)
def test_other_targets(target, precision):
    original, data = perceptron(), floats(64, 32)
    converted = yobx.optimize(original, target=target, precision=precision, calibration=data)
    assert "float32" not in stored_dtypes(converted.proto)
    assert error(run_by_specification(converted.proto, data)[0], run(original, data)[0]) < converted.precision.max_error
    if target == "tensorrt":
        assert all(x.data_type != onnx.TensorProto.UINT8 for x in converted.proto.graph.initializer)
    else:
        assert converted.precision.engine.lower().startswith(target)
