"""The diagnosis distinguishes its causes: a converter, a pass, onnxruntime, rounding or a tie."""

import numpy as np
import pytest
import tensorflow as tf
import torch
from keras import layers

import yobx
from tests.diagnosis.support import assert_case_reproduces, assert_divergence, cnn, wrong_in
from tests.support import floats, replace_pass, texts
from tests.tensorflow.oracle import chain
from tests.torch.oracle import Module, rand
from yobx.builder import editor
from yobx.passes.opset import retarget

ROWS = [tf.TensorSpec([None, 3], name="x")]


def plant_pass(monkeypatch, name, kind, layer):
    """Makes the pass `name` also replace the `kind` nodes of one layer by Sin."""

    def rule(g, node):
        return g.op.Sin(node.operands[0]) if node.kind == kind and layer in node.name else None

    replace_pass(monkeypatch, name, lambda right, g: (right(g), editor.sweep(g, rule)))


@pytest.mark.parametrize("name", ["recurrent", "layout", "duplicates"])
def test_a_wrong_pass_is_named_with_its_switch(name, monkeypatch, tmp_path):
    plant_pass(monkeypatch, name, "Tanh", "act1")
    report = yobx.to_onnx(model := cnn()).verify([[floats(2, 6, 7, 3)]])
    found = assert_divergence(report, "pass", "Tanh", "act1")
    assert f'skip_passes=["{name}"] or --skip-pass {name}' in found.explanation
    assert yobx.to_onnx(model, skip_passes=[name]).verify([[floats(2, 6, 7, 3)]]).ok
    assert_case_reproduces(report, tmp_path, most_nodes=2)


def test_two_wrong_passes_in_a_pytorch_model(monkeypatch):
    plant_pass(monkeypatch, "casts", "Tanh", "")
    plant_pass(monkeypatch, "weights", "Cos", "")
    report = yobx.to_onnx(lambda x: torch.cos(torch.tanh(x * 2) * 3) + 1, rand(4, 3)).verify()
    assert "--skip-pass casts --skip-pass weights" in assert_divergence(report, "pass", "aten.tanh.default").explanation


def test_a_wrong_pass_that_always_runs(monkeypatch):
    monkeypatch.setitem(retarget._LOWERINGS, "Gelu", (20, lambda g, node: g.op.Relu(*node.operands)))
    report = yobx.to_onnx(lambda x: torch.nn.functional.gelu(x) + 1, rand(4, 3), opset=15).verify()
    assert "'opset'; opset=20" in assert_divergence(report, "pass", "aten.gelu.default").explanation


def test_a_wrong_kernel_is_found_by_the_reference_engine(monkeypatch):
    replace_pass(monkeypatch, "strings", lambda run, g: None)  # Gather copies only each row's first string.
    converted = yobx.to_onnx(lambda x: tf.gather(x, [1, 0]), [tf.TensorSpec([2, 2], tf.string)])
    feeds = [[texts("a", "b", "c", "d").reshape(2, 2)]]
    assert (
        "the Gather kernel of onnxruntime"
        in assert_divergence(converted.verify(feeds), "kernel", "GatherV2").explanation
    )
    assert converted.verify(feeds, engine="reference").ok


def test_onnxruntimes_optimiser(monkeypatch, tmp_path):
    replace_pass(monkeypatch, "guards", lambda run, g: None)  # It drops an Add of what float32 rounds to 0.
    converted = yobx.to_onnx(lambda x: tf.sin((tf.abs(x) + 1e-60) * 1e60), [tf.TensorSpec([3], tf.float64)])
    report = converted.verify([[np.float64([1e-60, 2e-60, -4e-60])]])
    found = assert_divergence(report, "optimizer", "AddV2")
    assert "graph_optimization_level at ORT_DISABLE_ALL" in found.explanation
    assert [node.split()[0] for node in found.nodes] == ["Add", "Mul"]
    assert_case_reproduces(report, tmp_path, most_nodes=4)


def chaos(x):
    for _ in range(40):
        x = tf.sin(tf.tanh(x) * 6)
    return x


def test_rounding_that_grows_is_no_fault():
    report = yobx.to_onnx(chaos, ROWS).verify([[floats(30, 3)]], locate=True)
    found = assert_divergence(report, "rounding", report.divergence.op_type)
    assert "First op that differs" in str(report)
    assert max(layer.own_error for layer in report.layers) < 1e-6 < 1e-2 < report.layers[-1].error
    assert [layer.path for layer in report.layers].index(found.path) > 6


def test_a_fault_is_found_behind_rounding_that_has_grown():
    report = yobx.to_onnx(lambda x: tf.exp(chaos(x)), ROWS, extra_converters=wrong_in("", "Exp")).verify()
    assert_divergence(report, "converter", "Exp")


def test_a_tolerance_that_rounding_exceeds():
    report = yobx.to_onnx(chain((40,), layers.Dense(40, "tanh"), layers.Dense(40))).verify(rtol=0, atol=1e-12)
    assert report.divergence.cause == "rounding"


@pytest.mark.parametrize(("choose", "op_type"), [(lambda y: tf.argmax(y, -1), "ArgMax"), (tf.floor, "Floor")])
def test_a_tie_that_rounding_tips(choose, op_type):
    def function(x):  # The product is 1, apart from rounding.
        return choose(tf.sigmoid(x) * (1 + tf.exp(-x)))

    found = assert_divergence(yobx.to_onnx(function, ROWS).verify([[floats(300, 3)]], locate=True), "tie", op_type)
    assert "rounding in its inputs" in found.explanation


def test_a_wrong_argmax_is_no_tie():
    def arg_max(**options):
        return {
            "ArgMax": lambda g, sts, outputs, op: g.make_node(
                inputs=[sts[op.inputs[0].name]], axis=1, keepdims=0, **options
            )
        }

    def verified(**options):
        converted = yobx.to_onnx(lambda x: tf.argmax(x, 1), ROWS, extra_converters=arg_max(**options))
        return converted.verify([[np.float32([[1, 2, 2], [3, 0, 1]])]], locate=True)

    assert_divergence(verified(op_type="ArgMin"), "converter", "ArgMax")
    assert (
        "equal values"
        in assert_divergence(verified(op_type="ArgMax", select_last_index=1), "tie", "ArgMax").explanation
    )


def test_a_module_that_no_longer_does_what_was_exported():
    module = Module(lambda self, x: x.sin())
    converted = yobx.to_onnx(module, rand(3))
    module.function = lambda self, x: x.cos()
    assert converted.verify().divergence.cause == "source"
