"""The diagnosis names a wrong converter and its op. Most tests are named for where the fault is planted."""

import keras
import numpy as np
import pytest
import tensorflow as tf
import torch
from keras import layers

import yobx
from tests.diagnosis.support import assert_case_reproduces, assert_divergence, cnn, transformer, wrong_in
from tests.support import floats
from tests.tensorflow.oracle import chain
from tests.torch.oracle import Module, alive, rand
from yobx._timeouts import AdaptiveTimeout
from yobx.diagnosis.node_runner import NodeRunner
from yobx.frontend import tape
from yobx.tensorflow import registry

IMAGES, ROWS = [[floats(2, 6, 7, 3)]], [tf.TensorSpec([None, 3], name="x")]


def verified(source, inputs, converters, feeds=None, **options):
    return yobx.to_onnx(source, inputs, extra_converters=converters, **options).verify(feeds)


def as_sigmoid(g, sts, outputs, op):
    return g.op.Sigmoid(sts[op.inputs[0].name])


@pytest.mark.parametrize(
    ("layer", "op_type"), [("act1", "Tanh"), ("conv1", "Conv2D"), ("norm1", "Rsqrt"), ("head", "BiasAdd")]
)
def test_in_a_cnn_even_where_passes_fuse_the_op_or_it_is_folded(layer, op_type, tmp_path):
    report = verified(cnn(), None, wrong_in(layer, op_type), IMAGES)
    found = assert_divergence(report, "converter", op_type, layer)
    assert f"your own converter for {op_type}, planted (support.py:" in str(report)
    assert found.error / found.scale == pytest.approx(0.05, rel=1e-2)
    assert all(layer in node for node in found.nodes)
    assert bool(found.nodes) == (op_type != "Rsqrt")
    assert [entry.path for entry in report.layers if entry.own_error > 1e-4][:1] == [found.path]
    assert_case_reproduces(report, tmp_path, most_nodes=6)


@pytest.mark.parametrize(("layer", "op_type"), [("attention1", "Softmax"), ("norm1", "Rsqrt")])
def test_in_a_transformer(layer, op_type):
    assert_divergence(verified(transformer(), None, wrong_in(layer, op_type)), "converter", op_type, layer)


def test_in_a_loop_with_its_iteration_and_the_users_line(tmp_path):
    def function(x):
        for i in tf.range(5):
            for _ in tf.range(tf.shape(x)[0]):
                x = tf.tanh(x) + tf.abs(1.5 - tf.cast(i, tf.float32))
        return x

    report = verified(function, ROWS, {"Abs": lambda g, sts, outputs, op: sts[op.inputs[0].name]})
    found = assert_divergence(report, "converter", "Abs", "while/while/")
    assert (found.iterations, found.nodes, found.error) == ((2, 0), [], 1)
    assert found.line == f"test_converters.py:{function.__code__.co_firstlineno + 3}"
    assert "in iteration 2 / 0" in str(report)
    assert_case_reproduces(report, tmp_path, most_nodes=1)


def test_in_a_condition_that_keeps_a_loop_from_ending(monkeypatch):
    def function(x):
        return tf.while_loop(lambda x: tf.reduce_max(tf.abs(x)) < 100, lambda x: [x * 2 + 3], [x])[0]

    monkeypatch.setattr(AdaptiveTimeout, "for_file", 0.2)
    report = verified(function, ROWS, wrong_in("", "Abs", lambda g, y: g.op.Neg(y)), [[floats(2, 3)]])
    assert_divergence(report, "converter", "Abs", "while/")


def test_in_a_recurrent_layer():
    model = chain((None, 3), layers.GRU(4, return_sequences=True), layers.LSTM(4, name="second"))
    found = assert_divergence(
        verified(model, None, wrong_in("second", "Sigmoid")), "converter", "Sigmoid", "second", "while"
    )
    assert found.iterations == (0,)


def test_in_the_second_call_of_a_function_and_in_a_branch():
    inner = tf.function(lambda x: tf.cond(tf.reduce_sum(x) > 50, lambda: tf.tanh(x / 40), lambda: x + 30))
    report = verified(lambda x: inner(inner(x)), ROWS, {"Tanh": as_sigmoid}, [[floats(2, 3)]])
    assert_divergence(report, "converter", "Tanh", "cond/")


def test_behind_random_ops_complex_values_and_state():
    total = tf.Variable(np.float32([1, 2, 3]))

    def function(x):
        spectrum = tf.abs(tf.signal.fft(tf.complex(x[0], total.assign_add(x[0]))))
        return tf.sin(tf.random.normal([3])) * x, tf.tanh(spectrum / 9)

    assert_divergence(verified(function, ROWS, {"Tanh": as_sigmoid}), "converter", "Tanh")
    assert total.numpy().tolist() == [1, 2, 3]


def test_yobxs_own_converter_is_distinguished_from_a_users(monkeypatch):
    monkeypatch.setitem(registry.BUILT_IN, "Tanh", as_sigmoid)
    report = yobx.to_onnx(cnn(), channels_first=["image"], input_names=["pixels"]).verify()
    assert "yobx's converter for Tanh" in assert_divergence(report, "converter", "Tanh", "act0").explanation


def test_nodes_that_fail_when_they_run():
    def convert(g, sts, outputs, op):
        x = sts[op.inputs[0].name]
        return g.op.Add(g.op.Tanh(x), g.op.Mul(g.op.Gather(x, 2), 0))

    report = verified(lambda x: tf.sin(tf.tanh(x)), ROWS, {"Tanh": convert}, [[floats(2, 3)]])
    assert "fails on Gather" in assert_divergence(report, "converter", "Tanh").problem


def test_a_small_error_that_later_ops_magnify_is_no_rounding():
    def function(x):
        return tf.math.log(tf.nn.relu(tf.exp(x) - 1) + 1e-7)

    report = verified(function, ROWS, wrong_in("add", "AddV2", lambda g, y: g.op.Add(y, 1e-7)), [[floats(4, 3)]])
    assert "later ops magnify it" in assert_divergence(report, "converter", "AddV2").explanation


def test_a_wrong_op_that_the_outputs_hide_is_found_on_request():
    converted = yobx.to_onnx(lambda x: tf.sign(tf.tanh(x)), ROWS, extra_converters=wrong_in("Tanh", "Tanh"))
    assert converted.verify().divergence is None
    report = converted.verify(locate=True)
    assert (report.ok, report.divergence.op_type) == (True, "Tanh")


def test_a_right_model_has_no_divergence():
    report = yobx.to_onnx(transformer()).verify(locate=True)
    assert (report.ok, report.divergence) == (True, None)
    assert len(report.layers) > 50
    assert 0 < max(layer.error for layer in report.layers) < 1e-5


def test_a_sum_that_cancels_is_not_blamed():
    model = chain((96, 96, 4), layers.GroupNormalization(2), layers.Activation("tanh"))
    assert_divergence(verified(model, None, wrong_in("", "Tanh"), [[floats(1, 96, 96, 4)]]), "converter", "Tanh")
    assert yobx.to_onnx(model).verify([[floats(1, 96, 96, 4)]], locate=True).divergence is None


def test_pytest_shows_the_op_and_the_cause():
    report = verified(cnn(), None, wrong_in("act1", "Tanh"))
    with pytest.raises(AssertionError) as failure:
        assert report.ok, report
    message = str(failure.value).partition("\nassert")[0]
    assert all(part in message for part in ("head differs by", "Tanh at net/act1/Tanh", "your own converter"))


def test_half_precision():
    def function(x):
        return tf.cast(tf.tanh(tf.cast(x, tf.bfloat16) * 2), tf.float16) + tf.cast(x, tf.float16)

    assert_divergence(verified(function, ROWS, {"Tanh": as_sigmoid}), "converter", "Tanh")


def test_only_a_failing_row_of_a_large_batch_is_diagnosed(monkeypatch):
    x = floats(9000, 3)
    x[4321] = 7
    converters = wrong_in("", "Relu", lambda g, y: g.op.Min(y, 6))
    report = verified(lambda x: tf.sin(tf.nn.relu(x)), ROWS, converters, [[x]])
    assert (assert_divergence(report, "converter", "Relu").inputs, report.runs) == ("x[1, 3]", 1)
    monkeypatch.setattr(tape, "_MAX_BYTES", 10)
    report = verified(lambda x: tf.sin(tf.nn.relu(x)), ROWS, converters, [[x]])
    assert (report.ok, report.divergence) == (False, None)
    assert "give smaller feeds" in report.notes[-1]


def test_the_search_can_be_turned_off():
    report = yobx.to_onnx(tf.tanh, ROWS, extra_converters={"Tanh": as_sigmoid}).verify(locate=False)
    assert (report.ok, report.divergence, report.layers) == (False, None, [])


def wrong_silu(g, sts, outputs, node):
    x = sts[node.args[0].name]
    return g.op.Mul(x, g.op.Tanh(x))


def test_in_a_pytorch_cnn(tmp_path):
    nn = torch.nn
    blocks = [
        nn.Sequential(nn.Conv2d(3, 3, 3), nn.BatchNorm2d(3), act) for act in (nn.ReLU(True), nn.SiLU(), nn.Tanh())
    ]
    report = verified(alive(nn.Sequential(*blocks)), rand(2, 3, 9, 9), {"silu": wrong_silu})
    assert "wrong_silu" in assert_divergence(report, "converter", "aten.silu.default", "1.2/").explanation
    assert_case_reproduces(report, tmp_path, most_nodes=3)


def test_in_a_pytorch_transformer():
    layers = [torch.nn.TransformerEncoderLayer(8, 2, 16, activation=f) for f in ("relu", torch.nn.SiLU(), "gelu")]
    report = verified(alive(torch.nn.Sequential(*layers)), rand(5, 2, 8), {"silu": wrong_silu})
    assert_divergence(report, "converter", "aten.silu.default", "1.")
    assert report.layers[-1].path.startswith("2.")


def test_in_attention_that_does_not_draw_beside_an_op_that_does():
    def function(x):
        return torch.nn.functional.scaled_dot_product_attention(x, x, x).sin(), torch.rand_like(x)

    report = verified(function, rand(1, 2, 4, 3), {"scaled_dot_product_attention": wrong_silu})
    assert_divergence(report, "converter", "aten.scaled_dot_product_attention.default")


def test_in_a_pytorch_loop_with_state():
    def step(i, x):
        return i + 1, torch.cond(i > 1, torch.nn.functional.silu, torch.cos, (x,))

    def forward(self, x):
        self.total.add_(x.max(0).values)
        return torch.while_loop(lambda i, x: i < 4, step, (torch.tensor(0), x + self.total))[1]

    report = verified(Module(forward, total=torch.zeros(3)), rand(2, 3), {"silu": wrong_silu})
    found = assert_divergence(report, "converter", "aten.silu.default", "while_loop/cond/")
    assert found.iterations == (2,)


def test_a_users_converter_inside_a_pytorch_decomposition():
    class Loss(torch.nn.Module):
        def forward(self, x):
            return torch.nn.functional.soft_margin_loss(x, x.flip(0), reduction="none")

    report = verified(Loss().eval(), rand(4, 3), {"exp": wrong_silu})
    found = assert_divergence(report, "converter", "aten.soft_margin_loss.default")
    assert "wrong_silu" in found.explanation
    assert found.line == f"test_converters.py:{Loss.forward.__code__.co_firstlineno + 1}"


@pytest.mark.slow
def test_resnet50_takes_a_few_runs(monkeypatch):
    runs, original = [], NodeRunner.run
    monkeypatch.setattr(NodeRunner, "run", lambda self, node, data: runs.append(node) or original(self, node, data))
    model = keras.applications.ResNet50(weights=None, classifier_activation=None)
    report = verified(model, None, wrong_in("conv4_block2_1_relu", "Relu"), [[floats(1, 224, 224, 3)]])
    assert_divergence(report, "converter", "Relu", "conv4_block2_1_relu")
    convolutions = [node for node in runs if node.proto.op_type == "Conv"]
    assert len(convolutions) <= 3 * len(set(convolutions)) == 3 * 53 * 2  # The file, and the graph with probes.
