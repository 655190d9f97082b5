"""A quick trace must mean what `tf.function`'s trace means."""

import inspect

import keras
import numpy as np
import pytest
import tensorflow as tf

import yobx
from tests.support import assert_same, floats, run
from yobx.tensorflow.internals import call_flat, tf_stack
from yobx.tensorflow.tracing.quick_traces import trace_to_graph


def test_reads_alone_get_no_control_dependencies():
    weight = tf.Variable(2.0)
    function = trace_to_graph(lambda x: {"y": x["a"] * weight}, [{"a": tf.TensorSpec([])}])
    assert not any(op.control_inputs for op in function.graph.get_operations())
    weight.assign(5.0)
    assert call_flat(function, [tf.constant(3.0)])["y"] == 15


@pytest.mark.parametrize("is_nested", [False, True])
def test_assignments_run_in_order_though_no_result_needs_them(is_nested):
    total, calls = tf.Variable(1.0), tf.Variable(0)

    def assign(x):
        total.assign(total * x)
        calls.assign_add(1)

    def step(x):
        before = total.read_value()
        (tf.function(assign) if is_nested else assign)(x)
        return before, total.read_value()

    function = trace_to_graph(step, [tf.TensorSpec([])])
    assert [y.numpy() for y in call_flat(function, [tf.constant(3.0)])] == [1, 3]
    assert calls.numpy() == 1


def test_a_layer_may_create_a_variable_in_its_first_call():
    class Late(keras.layers.Layer):
        def call(self, x):
            if not offsets:
                offsets["is_made"] = True
                offsets["value"] = tf.Variable(tf.range(3.0))
            return x + offsets["value"]

    offsets, layer = {}, Late()
    layer.built = True
    converted = yobx.to_onnx(layer, [tf.TensorSpec([None, 3])])
    assert_same(run(converted.proto, floats(2, 3)), [floats(2, 3) + np.arange(3, dtype=np.float32)])


def test_ops_keep_their_own_lines_of_the_users_code():
    first_line, extract_stack = inspect.currentframe().f_lineno, tf_stack.extract_stack

    class Hashing(keras.layers.Layer):
        def call(self, x):
            a = tf.strings.to_hash_bucket_strong(x, 5, [1, 2])
            return a + tf.strings.to_hash_bucket(x, 5)

    layer = Hashing()
    layer(tf.constant(["a"]))
    with pytest.raises(yobx.UnsupportedOpsError) as refusal:
        yobx.to_onnx(layer, [tf.TensorSpec([None], tf.string)])
    for offset in (4, 5):
        assert f"test_quick_traces.py:{first_line + offset}" in str(refusal.value)
    assert tf_stack.extract_stack is extract_stack
