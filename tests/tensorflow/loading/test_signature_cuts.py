"""Cutting a SavedModel of TensorFlow 2 at the tensors inside its functions."""

import keras
import numpy as np
import pytest
import tensorflow as tf
from typer.testing import CliRunner

import yobx
import yobx.tf2onnx.command
from tests.support import assert_same, floats, ports, run, texts
from tests.tensorflow.oracle import chain
from yobx.cli import app

CALL = "StatefulPartitionedCall"
W, X = floats(3, 3), floats(4, 3)


def saved(folder, function, *specs, **members):
    module = tf.Module()
    module.w = tf.Variable(W, name="w")
    for name, member in members.items():
        setattr(module, name, member)
    serve = tf.function(
        lambda *xs: function(module, *xs), input_signature=specs or [tf.TensorSpec([None, 3], name="X")]
    )
    tf.saved_model.save(module, str(folder), serve.get_concrete_function())
    return folder


def two_layers(module, x):
    inner = tf.function(lambda x: tf.tanh(x @ module.w, name="hidden"))
    tf.debugging.assert_all_finite(x, "the input")
    return {"y": tf.add(inner(x) @ module.w, 1.0, name="sum"), "z": tf.negative(x, name="negated")}


HIDDEN = f"{CALL}/{CALL}/hidden"


@pytest.mark.parametrize(
    ("inputs", "outputs", "function"),
    [
        ([f"{HIDDEN}:0"], ["y"], lambda h: h @ W + 1),
        (None, [HIDDEN], lambda x: np.tanh(x @ W)),
        (["X"], [f"{CALL}/sum:0"], lambda x: np.tanh(x @ W) @ W + 1),
        (["serving_default_X:0"], [f"{CALL}:1"], lambda x: -x),
        ([tf.TensorSpec([None, 3], name=HIDDEN)], ["Identity:0"], lambda h: h @ W + 1),
    ],
)
def test_a_signature_is_cut_by_the_path_through_its_calls(tmp_path, inputs, outputs, function):
    converted = yobx.to_onnx(saved(tmp_path, two_layers), inputs, outputs=outputs)
    assert list(ports(converted.proto.graph.output)) == [name.removesuffix(":0") for name in outputs]
    for x in (X, X[:1]):
        assert_same(run(converted.proto, x), [function(x)])
    assert converted.verify().ok


def test_an_output_that_needs_more_inputs_names_them(tmp_path):
    with pytest.raises(yobx.ConversionError) as caught:
        yobx.to_onnx(saved(tmp_path, two_layers), [HIDDEN])
    assert caught.value.remedy == {"inputs": [HIDDEN, "X"]}


def test_inspect_lists_the_tensors_and_each_can_be_an_output(tmp_path):
    chain((3,), keras.layers.Dense(4, "relu", name="first"), keras.layers.Dense(2)).export(tmp_path, verbose=False)
    lines = CliRunner().invoke(app, ["inspect", str(tmp_path), "--tensors"]).stdout.splitlines()[2:]
    (relu,) = [line.split()[0] for line in lines if line.endswith("float32[?, 4], from Relu")]
    assert "first" in relu
    assert not any("ReadVariableOp" in line for line in lines)
    for name in (line.split()[0] for line in lines):
        assert yobx.to_onnx(tmp_path, outputs=[name]).verify([[X]]).ok


@pytest.mark.slow
def test_the_names_are_those_that_tf2onnx_takes(tmp_path, monkeypatch):
    import tf2onnx.convert

    path = saved(tmp_path / "model", two_layers)
    for main in (tf2onnx.convert.main, yobx.tf2onnx.command.main):
        flags = ["--saved-model", str(path), "--inputs", f"{HIDDEN}:0", "--outputs", f"{CALL}/sum:0"]
        monkeypatch.setattr("sys.argv", ["convert", *flags, "--output", str(tmp_path / "out.onnx")])
        main()
        assert_same(run(tmp_path / "out.onnx", X), [X @ W + 1])


@pytest.mark.slow
def test_a_cut_keeps_tables_constants_loops_and_state(tmp_path):
    table = tf.lookup.StaticHashTable(tf.lookup.KeyValueTensorInitializer(["a", "b"], [2, 0]), 1)
    offset = tf.constant(floats(100, 3))

    def serve(module, records):
        words = tf.identity(tf.io.parse_tensor(records, tf.string), "words")
        rows = tf.gather(module.w, table.lookup(tf.reshape(words, [-1]))) + offset[7]
        module.total.assign_add(tf.reduce_sum(rows))
        return {"y": tf.identity(tf.map_fn(lambda row: tf.tanh(module.w @ row[:, None])[:, 0], rows), "mapped") * 2}

    path = saved(tmp_path, serve, tf.TensorSpec([], tf.string), table=table, total=tf.Variable(1.0, name="total"))
    converted = yobx.to_onnx(path, [f"{CALL}/words"], outputs=[f"{CALL}/mapped"])
    rows = W[[0, 1, 2]] + floats(100, 3)[7]
    assert converted.initial_state == {"total_in": 1}
    got = run(converted.proto, texts("b", "?", "a"), np.float32(5))
    assert_same(got, [np.tanh(rows @ W.T), np.float32(5 + rows.sum())], atol=1e-5)
    assert converted.verify().ok


def test_what_is_cut_off_does_not_run_and_what_remains_is_audited(tmp_path):
    def serve(module, path):
        x = tf.reshape(tf.io.decode_raw(tf.io.read_file(path), tf.float32), [-1, 3], "x")
        return {"y": x @ module.w}

    path = saved(tmp_path, serve, tf.TensorSpec([], tf.string))
    assert_same(run(yobx.to_onnx(path, [f"{CALL}/x"]).proto, X), [X @ W])
    with pytest.raises(yobx.UnsupportedOpsError, match="was not loaded"):
        yobx.to_onnx(path, outputs=[f"{CALL}/x"])


def test_a_size_that_was_traced_cannot_change_in_a_cut(tmp_path):
    path = saved(tmp_path, two_layers, tf.TensorSpec([4, 3], name="X"))
    with pytest.raises(yobx.ConversionError, match="was traced as"):
        yobx.to_onnx(path, [HIDDEN], outputs=["y"], dynamic_shapes=({0: "batch"},))
