"""The default file's guards are in forms that onnxruntime's own tools, and other runtimes, take."""

import numpy as np
import onnx
import pytest
import tensorflow as tf
import torch
from keras import layers
from onnxruntime.quantization.shape_inference import quant_pre_process
from onnxruntime.transformers.float16 import convert_float_to_float16

import yobx
from tests.support import assert_same, floats, ints, nested_op_counts, run
from tests.tensorflow.oracle import chain, signature_of
from tests.torch.oracle import Module, alive
from yobx.parity.engines.engine import Engine, RunError
from yobx.parity.onnx_file import OnnxFile


def recurrent():
    model = chain((None, 3), layers.LSTM(4, return_sequences=True), layers.GRU(4), layers.Dense(2))
    return yobx.to_onnx(model), model, [floats(1, 2, 3), floats(3, 5, 3)]


def segmenter():
    model = chain(
        (None, None, 3), layers.Conv2D(4, 1), layers.GroupNormalization(2), layers.Conv2D(3, 1, activation="softmax")
    )
    return yobx.to_onnx(model), model, [floats(1, 2, 4, 3), floats(2, 5, 3, 3)]


def counting_loop():
    def halve(x):
        return tf.while_loop(lambda y: tf.reduce_any(y > 0.1), lambda y: [y / 2], [x])[0]

    return yobx.to_onnx(halve, [tf.TensorSpec([None])]), halve, [floats(3), floats(5)]


def pooled():
    module = alive(Module(lambda self, x: torch.max_pool2d(self.conv(x), 2), conv=torch.nn.Conv2d(3, 4, 1)))
    inputs = [floats(2, 3, 4, 6), floats(3, 3, 8, 4)]
    converted = yobx.to_onnx(module, torch.tensor(inputs[0]), dynamic_shapes=({0: "n", 2: "h", 3: "w"},))
    return converted, lambda x: module(torch.tensor(x)).detach(), inputs


@pytest.mark.parametrize("build", [recurrent, segmenter, counting_loop, pooled])
def test_the_float16_tool_and_the_quantisers_preparation_work(build, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    converted, source, inputs = build()
    assert not {"If", "Loop"}.isdisjoint(nested_op_counts(converted.proto))
    converted.save("m.onnx")
    quant_pre_process("m.onnx", "prepared.onnx")
    halved = convert_float_to_float16(onnx.load("m.onnx"), keep_io_types=True)
    for x in inputs:
        assert_same(run("prepared.onnx", x), [source(x)], 1e-4, 1e-5)
        assert_same(run(halved, x), [source(x)], 1e-2, 1e-2)


@pytest.mark.parametrize("engine", ["opencv", "tract"])
@pytest.mark.parametrize("kind", ["LSTM", "GRU"])
def test_a_guarded_layer_is_right_in_other_runtimes_on_each_run(engine, kind):
    layer = layers.LSTM(4, return_sequences=True) if kind == "LSTM" else layers.Bidirectional(layers.GRU(4))
    converted = yobx.to_onnx(chain((5, 3), layer), [tf.TensorSpec([2, 5, 3])])
    assert nested_op_counts(converted.proto)["If"] == 1
    report = converted.verify([floats(2, 5, 3, seed=seed) for seed in range(3)], engine=engine)
    assert report.ok, str(report)


@pytest.mark.parametrize(
    "stack",
    [[layers.LSTM(4, activation="relu")], [layers.LSTM(3, return_sequences=True), layers.LSTM(3)]],
    ids=["relu", "two_guards"],
)
def test_a_runtime_that_would_get_a_recurrent_layer_wrong_does_not_run_it(stack, tmp_path):
    model, x = chain((5, 3), *stack), floats(2, 5, 3)
    yobx.to_onnx(model).save(tmp_path / "m.onnx")
    assert_same(run(tmp_path / "m.onnx", x), [model(x)], 1e-4, 1e-5)
    for engine in ("opencv", "tract"):
        with pytest.raises(RunError, match=r"ReverseSequence|cannot be loaded"):
            OnnxFile(tmp_path / "m.onnx", Engine(engine)).run({model.inputs[0].name: x})


@pytest.mark.parametrize(("activation", "count"), [("relu", 1), ("tanh", 0)])
def test_a_portable_file_warns_if_it_keeps_a_runtime_out(activation, count):
    converted = yobx.to_onnx(chain((5, 3), layers.LSTM(4, activation=activation)), target="portable")
    assert sum("OpenCV and tract" in warning for warning in converted.warnings) == count
    assert nested_op_counts(converted.proto)["ReverseSequence"] == count


def test_no_guard_has_uint8_values():
    def function(x):
        return tf.reduce_max(x, 1), tf.reduce_all(x > 0, 0), tf.where(x > 0, x > 1, x < -1)

    proto = yobx.to_onnx(function, [tf.TensorSpec([None, None])]).proto
    assert onnx.TensorProto.UINT8 not in {info.type.tensor_type.elem_type for info in proto.graph.value_info}
    for x in (np.float32([[1, np.nan], [-2, 3]]), floats(0, 2), floats(2, 0)):
        assert_same(run(proto, x), function(x))


@pytest.mark.parametrize(("scale", "is_guarded"), [(1 / 255, False), (1e37, True)])
def test_a_maximum_is_guarded_only_if_nan_can_reach_it(scale, is_guarded):
    def function(pixels):
        x = tf.cast(pixels, tf.float32) * scale
        return tf.reduce_max(tf.tanh(x - x[:, :1]), 1)

    feeds = [[ints(n, 3, low=0, high=256, dtype=np.uint8)] for n in (2, 9)]
    proto = yobx.to_onnx(function, signature_of(feeds)).proto
    assert ("IsNaN" in nested_op_counts(proto)) == is_guarded
    for (x,) in feeds:
        assert_same(run(proto, x), [function(x)])
