"""Converting and verifying from inside a script of TensorFlow 1."""

import subprocess
import sys

import keras
import numpy as np
import pytest
import tensorflow as tf

import yobx
from tests.support import ROOT, assert_same, floats, run, texts
from tests.tensorflow.oracle import chain
from tests.tensorflow.tf1.support import frozen, network, old_session, v1, weight
from yobx import tf2onnx

IMAGE, SPEC = floats(2, 6, 6, 3), tf.TensorSpec([None, 3], name="x")


def test_each_kind_of_source_converts_inside_a_session_and_leaves_its_graph_alone(tmp_path):
    model = chain((3,), keras.layers.Dense(2))
    model.save(tmp_path / "model.keras")
    model.export(tmp_path / "exported", verbose=False)
    want = model(floats(2, 3)).numpy()
    with old_session() as session:
        image, _, scores = network()
        graph_def = frozen(session, scores)
        session.graph.finalize()
        proto, _ = tf2onnx.convert.from_graph_def(graph_def, input_names=["image:0"], output_names=["scores:0"])
        assert_same(run(proto, IMAGE), [session.run(scores, {image: IMAGE})])
        assert yobx.verify(graph_def, proto, locate=True).ok
        for source in (tmp_path / "model.keras", tmp_path / "exported", model):
            converted = yobx.to_onnx(source)
            assert_same(run(converted.proto, floats(2, 3)), [want])
            assert converted.verify().ok
        assert v1.get_default_session() is session
        assert not tf.executing_eagerly()


@pytest.mark.parametrize("route", ["yobx", "tf2onnx"])
def test_a_function_gets_the_values_of_its_variables_from_the_session(route):
    with old_session() as session:
        kernel = weight("kernel", 3, 2, is_resource=True)
        offset = tf.constant([1.0, 2.0]) * 2
        function = tf.function(lambda x: {"y": x @ kernel + offset})
        with pytest.raises(yobx.ConversionError, match="initialise them"):
            yobx.to_onnx(function, [SPEC])
        session.run(kernel.assign(floats(3, 2)))
        if route == "yobx":
            converted = yobx.to_onnx(function, [SPEC])
            assert converted.verify().ok
        proto = converted.proto if route == "yobx" else tf2onnx.convert.from_function(function, [SPEC])[0]
    assert_same(run(proto, floats(4, 3)), [floats(4, 3) @ floats(3, 2) + np.float32([2, 4])])


def test_a_frozen_table_gets_its_contents_from_the_session_that_filled_it(tmp_path):
    (tmp_path / "words.txt").write_text("oak\nelm\n")
    lines = tf.lookup.TextFileIndex
    with old_session() as session:
        words = tf.lookup.TextFileInitializer(
            str(tmp_path / "words.txt"), tf.string, lines.WHOLE_LINE, tf.int64, lines.LINE_NUMBER
        )
        graph_def = frozen(session, v1.lookup.StaticHashTable(words, -1).lookup(v1.placeholder(tf.string, [None])))
        with pytest.raises(yobx.ConversionError, match="no contents"):
            yobx.to_onnx(graph_def)
        session.run(v1.tables_initializer())
        converted = yobx.to_onnx(graph_def)
    assert_same(run(converted.proto, texts("elm", "ash")), [np.int64([1, -1])])
    assert converted.verify().ok
    with old_session() as session:  # Another model's table has the same name, and other words.
        v1.lookup.StaticHashTable(tf.lookup.KeyValueTensorInitializer(["elm"], np.int64([7]), name="other"), -1)
        session.run(v1.tables_initializer())
        with pytest.raises(yobx.ConversionError, match="no contents"):
            yobx.to_onnx(graph_def)


SCRIPT = """
import numpy as np, tensorflow.compat.v1 as tf
tf.disable_v2_behavior()
import tf_keras, yobx
from tests.support import assert_same, floats, run
from tests.tensorflow.tf1.support import frozen, network
from yobx import tf2onnx

image, _, scores = network()
with tf.Session() as session:
    graph_def, want = frozen(session, scores), session.run(scores, {image: floats(2, 6, 6, 3)})
converted = yobx.to_onnx(graph_def)
assert converted.verify().ok
assert_same(run(converted.proto, floats(2, 6, 6, 3)), [want])

model = tf_keras.Sequential([tf_keras.layers.Dense(4, "tanh", input_shape=[3]), tf_keras.layers.BatchNormalization()])
want = model.predict(floats(2, 3))
assert_same(run(tf2onnx.convert.from_keras(model)[0], floats(2, 3)), [want])
assert yobx.to_onnx(model).verify().ok
assert not tf.executing_eagerly() and tf.TensorShape([1])[0].value == 1
"""


def test_a_script_that_disables_tensorflow_2():
    result = subprocess.run([sys.executable, "-c", SCRIPT], cwd=ROOT, capture_output=True, text=True, check=False)
    assert result.returncode == 0, result.stderr[-3000:]
