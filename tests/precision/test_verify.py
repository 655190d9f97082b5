"""`verify` on files of a lower precision than their source, from yobx and from onnxruntime's tools."""

import json

import numpy as np
import onnx
import pytest
import tensorflow as tf
from keras import layers
from onnxruntime import quantization
from onnxruntime.transformers.float16 import convert_float_to_float16

import yobx
from tests.precision.support import error, weights
from tests.support import floats, run, run_by_specification
from tests.tensorflow.oracle import chain

X = floats(40, 16)
SPEC = [tf.TensorSpec([None, 16], name="x")]


@pytest.fixture(scope="module")
def model():
    """The middle layer has one huge row, whose input is always zero."""
    names = "first", "middle", "last"
    model = chain((16,), *(layers.Dense(24, "relu", use_bias=False, name=name) for name in names))
    first, middle, last = weights(16, 24), weights(24, 24), weights(24, 24, seed=1)
    first[:, 0], middle[0] = 0, 60
    model.set_weights([first, middle, last])
    return model


class Reader(quantization.CalibrationDataReader):
    def __init__(self, name):
        self.feeds = iter([{name: X}])

    def get_next(self):
        return next(self.feeds, None)


@pytest.mark.parametrize("kind", ["pairs", "operators", "dynamic"])
def test_an_int8_file_gets_figures_and_its_worst_layer(kind, model, tmp_path):
    converted, path = yobx.to_onnx(model), tmp_path / "int8.onnx"
    converted.save(tmp_path / "m.onnx")
    if kind == "dynamic":
        quantization.quantize_dynamic(tmp_path / "m.onnx", path, weight_type=quantization.QuantType.QUInt8)
    else:
        form = quantization.QuantFormat.QDQ if kind == "pairs" else quantization.QuantFormat.QOperator
        quantization.quantize_static(tmp_path / "m.onnx", path, Reader(converted.proto.graph.input[0].name), form)
    report = yobx.verify(model, path, feeds=X)
    (output,), (got,) = report.outputs, run(path, X)
    assert not report.ok and report.precision == "int8" and report.divergence is None
    assert output.relative_error == pytest.approx(error(got, model(X))) and output.relative_error > 0.1
    assert output.cosine == pytest.approx(np.vdot(got, model(X)) / np.linalg.norm(got) / np.linalg.norm(model(X)))
    assert "middle" in max(report.layers, key=lambda layer: layer.own_error).path
    assert "the layers that lose most" in str(report)
    assert json.dumps(report.to_dict(), allow_nan=False)
    assert yobx.verify(model, path, feeds=X, max_error=0.99, locate=False).ok


@pytest.mark.parametrize("keeps_border", [True, False])
def test_a_float16_file_passes_only_if_it_is_right(keeps_border, model):
    half = convert_float_to_float16(yobx.to_onnx(model).proto, keep_io_types=keeps_border)
    report = yobx.verify(model, half)
    assert report.ok and report.precision == "float16" and "generated" in str(report)
    assert not yobx.verify(lambda x: model(x) * 1.03, half, SPEC, feeds=X).ok
    assert not yobx.verify(model, half, feeds=X[:0]).ok
    assert not yobx.verify(model, half, feeds=X, rtol=1e-6, atol=1e-6).ok


def test_an_overflow_that_onnxruntime_hides_fails():
    def source(x):
        return tf.sqrt(tf.multiply(x, x, name="square"))

    half, x = convert_float_to_float16(yobx.to_onnx(source, SPEC).proto, keep_io_types=True), np.round(X * 500)
    assert error(run(half, x)[0], source(x)) < 1e-3
    report = yobx.verify(source, half, SPEC, feeds=x)
    assert not report.ok and "in true float16 arithmetic" in str(report) and "not finite is 'square" in str(report)


def test_yobxs_own_file_brings_its_budget_and_its_inputs_range(model):
    proto = yobx.to_onnx(model, precision="int8", calibration=floats(200, 16) / 50 + 1, max_error=0.07).proto
    report = yobx.verify(model, proto)
    assert report.ok and report.allowed_error == 0.07
    assert not yobx.verify(model, proto, feeds=X).ok
    onnx.helper.set_model_props(proto, {"yobx.precision": "[damaged"})
    assert yobx.verify(model, proto, locate=False).allowed_error == 0.1


def test_saturation_is_told_from_rounding(tmp_path):
    model = chain((16,), layers.Dense(8, use_bias=False, kernel_initializer="ones"))
    yobx.to_onnx(model, input_names=["x"]).save(tmp_path / "m.onnx")
    quantization.quantize_static(tmp_path / "m.onnx", path := tmp_path / "int8.onnx", Reader("x"))
    report = yobx.verify(model, path, feeds=X)
    assert ("saturate" in str(report)) == (error(run(path, X)[0], model(X)) > 0.05)
    report.plot(tmp_path / "loss.svg")
    assert "The loss in int8" in (tmp_path / "loss.svg").read_text()


def test_a_file_for_tensorrt_is_not_charged_with_onnxruntimes_integer_kernels(model):
    converted = yobx.to_onnx(model, target="tensorrt", precision="int8", calibration=X, max_error=0.9)
    errors = (
        report.outputs[0].relative_error
        for report in (converted.verify(X), yobx.verify(model, converted.proto, feeds=X))
    )
    assert list(errors) == pytest.approx([error(run_by_specification(converted.proto, X)[0], model(X))] * 2, rel=0.01)


def test_a_source_that_quantises_gets_no_allowance():
    def source(x, factor=1.0):
        return tf.quantization.fake_quant_with_min_max_vars(x, -3.0, 3.0) * factor

    report = yobx.verify(source, yobx.to_onnx(lambda x: source(x, 1.002), SPEC).proto, SPEC, feeds=X)
    assert not report.ok and report.precision is None
