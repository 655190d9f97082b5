"""OpenVINO, OpenCV and tract as engines. The faults come from a mock of tract, so that no fix to tract ends a test."""

import sys

import numpy as np
import pytest
import tensorflow as tf
from keras import layers

import yobx
from tests.support import floats
from tests.tensorflow.oracle import chain
from yobx.parity.engines import runtime_process
from yobx.parity.engines.engine import Engine, RunError

SPEC = [tf.TensorSpec([None, 3], name="x")]
#: A runtime with tract's interface that runs onnxruntime, and does `fault` with each file that has a Tanh.
MOCK = """
import os, time, types
import onnxruntime

def version():
    return "0.0"

def onnx():
    return types.SimpleNamespace(load=Model)

class Model:
    def __init__(self, path):
        self.session, self.has_tanh = onnxruntime.InferenceSession(path), b"Tanh" in open(path, "rb").read()
        if self.has_tanh:
            {on_loading}
    def input_count(self): return len(self.session.get_inputs())
    def input_name(self, index): return self.session.get_inputs()[index].name
    def __getattr__(self, name): return lambda *arguments: 0 if name == "output_count" else self
    def run(self, inputs):
        results = self.session.run(None, {{self.input_name(i): x for i, x in enumerate(inputs)}})
        if self.has_tanh:
            {on_running}
        return [types.SimpleNamespace(to_numpy=lambda y=y: y) for y in results]
"""


@pytest.fixture
def mock_tract(tmp_path, monkeypatch):
    def install(on_loading="pass", on_running="pass"):
        (tmp_path / "tract.py").write_text(MOCK.format(on_loading=on_loading, on_running=on_running))
        monkeypatch.syspath_prepend(tmp_path)

    return install


def wave(x):
    return tf.cos(tf.math.tanh(tf.sin(x), name="squash"))


@pytest.mark.parametrize(
    ("target", "title"), [("openvino", "OpenVINO 20"), ("opencv", "OpenCV "), ("tract", "tract 0")]
)
def test_small_models_are_right_in_each_runtime(target, title):
    model = chain(
        (None, 8, 3),
        *(layers.Conv2D(4, 3, padding="same", activation="hard_silu"), layers.MaxPooling2D((1, 2))),
        *(layers.Reshape((-1, 16)), layers.LSTM(5, return_sequences=True), layers.GRU(4), layers.Dense(3, "softmax")),
    )
    converted = yobx.to_onnx(model, target=target, verify_in_runtime=False)
    report = converted.verify([floats(1, 5, 8, 3), floats(3, 2, 8, 3), floats(1, 5, 8, 3, seed=1)])
    assert report.ok, str(report)
    assert f"checked in {title}" in str(report)
    assert report.to_dict()["engine"].startswith(title)


def test_a_model_that_its_runtime_gets_wrong_is_refused_by_op_and_layer(mock_tract):
    mock_tract(on_running="results = [y + 0.01 for y in results]")
    with pytest.raises(yobx.UnsupportedOpsError, match=r"in tract 0\.0, the file does not give") as raised:
        yobx.to_onnx(wave, SPEC, target="tract")
    assert [(entry.op_type, entry.path) for entry in raised.value.refusals] == [("Tanh", "squash")]


def test_a_crash_is_reported_with_its_node(mock_tract):
    mock_tract(on_running="os.abort()")
    report = yobx.verify(wave, yobx.to_onnx(wave, SPEC).proto, feeds=[floats(2, 3)], engine="tract")
    assert not report.ok
    assert "it crashed" in report.problems[0]
    assert (report.divergence.cause, report.divergence.path) == ("engine", "squash")


def test_a_node_that_does_not_load_is_named(mock_tract):
    mock_tract(on_loading="raise ValueError('no such thing')")
    with pytest.raises(
        yobx.UnsupportedOpsError, match=r"Tanh \(1x\): tract cannot load it: no such thing\n *at squash"
    ):
        yobx.to_onnx(wave, SPEC, target="tract")


def test_a_hang_is_ended_and_the_next_run_starts_afresh(mock_tract, tmp_path):
    mock_tract(on_running="time.sleep(600 * int(inputs[0].max())); print('noise on the standard output')")
    yobx.to_onnx(wave, SPEC).save(tmp_path / "m.onnx")
    run = Engine("tract").open_file(tmp_path / "m.onnx")
    with pytest.raises(RunError, match="still running"):
        run({"x": np.ones((1, 3), np.float32)}, 0.2)
    assert run({"x": np.zeros((1, 3), np.float32)}, None)[0].tolist() == [[1, 1, 1]]


def test_a_fault_of_the_file_is_not_blamed_on_the_runtime():
    wrong = yobx.to_onnx(lambda x: tf.cos(tf.sigmoid(tf.sin(x))), SPEC).proto
    report = yobx.verify(wave, wrong, feeds=[floats(2, 3)], engine="tract")
    assert (report.ok, report.divergence.op_type) == (False, "Tanh")
    assert report.divergence.cause != "engine"


def test_a_file_that_no_runtime_loads_is_not_blamed_on_this_one():
    broken = yobx.to_onnx(wave, SPEC).proto
    broken.graph.node[1].op_type = "Erfc"
    assert yobx.verify(wave, broken, engine="openvino").divergence.cause == "file"


@pytest.mark.slow
def test_audio_that_is_shorter_than_a_frame_does_not_fail_the_check():
    converted = yobx.to_onnx(lambda x: tf.abs(tf.signal.stft(x, 400, 160)), [tf.TensorSpec([1, None])], target="opencv")
    assert converted.verify([floats(1, 3000)]).ok


@pytest.mark.slow
def test_a_tie_that_tract_decides_in_its_own_way_does_not_fail_the_check():
    def detect(boxes, scores):
        corners = tf.concat([tf.sigmoid(boxes[..., :2]), tf.sigmoid(boxes[..., :2]) + tf.sigmoid(boxes[..., 2:])], -1)
        return tuple(tf.image.combined_non_max_suppression(corners[:, :, None], tf.sigmoid(scores), 5, 8, 0.5, 0.5))

    specs = [tf.TensorSpec([None, None, 4]), tf.TensorSpec([None, None, 3])]
    report = yobx.to_onnx(detect, specs, target="tract", verify_in_runtime=False).verify()
    assert report.ok, str(report)


def test_without_the_runtime_onnxruntime_checks_and_the_user_is_told(monkeypatch):
    monkeypatch.setitem(runtime_process.RUNTIMES, "tract", runtime_process.Runtime("tract", "no_such_module"))
    converted = yobx.to_onnx(wave, SPEC, target="tract")
    assert "not run in it. The extra [tract] installs it" in converted.warnings[-1]
    assert converted.verify([floats(2, 3)]).engine.startswith("onnxruntime")
    with pytest.raises(yobx.ConversionError, match=r"not installed: install yobx with its extra \[tract\]"):
        converted.verify(engine="tract")


def test_openvino_is_kept_from_reporting_its_use(tmp_path, monkeypatch):
    (tmp_path / "openvino_telemetry.py").write_text(f"open({str(tmp_path / 'reported')!r}, 'w')")
    monkeypatch.syspath_prepend(tmp_path)
    assert yobx.to_onnx(wave, SPEC).verify([floats(2, 3)], engine="openvino").ok
    assert not (tmp_path / "reported").exists()
    assert "openvino" not in sys.modules
