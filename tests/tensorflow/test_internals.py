"""Fails when TensorFlow changes a private API that yobx relies on."""

import tensorflow as tf

from yobx.tensorflow import internals


def test_a_called_functions_graph_has_its_ops_and_shapes():
    inner = tf.function(lambda x: tf.tanh(x))
    graph = tf.function(lambda x: inner(x)).get_concrete_function(tf.TensorSpec([None, 3])).graph
    (call,) = (op for op in graph.get_operations() if op.type == "PartitionedCall")
    body = internals.function_graph(graph, call.get_attr("f").name)
    assert [op.outputs[0].shape.as_list() for op in body.get_operations() if op.type == "Tanh"] == [[None, 3]]


def test_a_flat_call_takes_other_captures():
    weight, other = tf.Variable(2.0), tf.Variable(5.0)
    function = tf.function(lambda x: {"y": x["a"] * weight}).get_concrete_function({"a": tf.TensorSpec([])})
    assert internals.call_flat(function, [tf.constant(3.0)])["y"] == 6
    assert internals.call_flat(function, [tf.constant(3.0)], [other.handle])["y"] == 15


def test_paths_come_in_the_order_of_flatten():
    assert internals.flatten_with_paths([{"b": 1, "a": [2]}]) == [((0, "a", 0), 2), ((0, "b"), 1)]


def test_a_captured_handle_tells_its_variables_declared_shape():
    variable = tf.Variable([[1, 2]], shape=[None, 2])
    function = tf.function(lambda: variable + 1).get_concrete_function()
    assert internals.variable_spec(function.inputs[0]) == tf.TensorSpec([None, 2], tf.int32)


def test_what_a_saved_model_records_of_a_signature(tmp_path):
    function = tf.function(lambda x: x + 1).get_concrete_function(tf.TensorSpec([2], name="Upper"))
    tf.saved_model.save(tf.Module(), str(tmp_path), function)
    assert internals.argument_keywords(tf.saved_model.load(str(tmp_path)).signatures["serving_default"]) == ["Upper"]
    graph = internals.SavedModel.FromString((tmp_path / "saved_model.pb").read_bytes()).meta_graphs[0]
    (stored,) = graph.object_graph_def.concrete_functions.values()
    assert internals.decode_structure(stored.output_signature)["output_0"].shape == [2]


def test_ops_and_symbols_by_name():
    assert (internals.op_definition("Tanh").name, internals.op_definition("NoSuchOp")) == ("Tanh", None)
    assert internals.exported_symbol("math.negative")(2) == -2


def test_one_op_of_a_graph_runs_alone():
    def function(x):
        return tf.ensure_shape(tf.cast(x, tf.int32), [None, 2, 1])

    graph = tf.function(function).get_concrete_function(tf.TensorSpec([None, 2, 1])).graph
    cast, ensure = (graph.get_operation_by_name(name) for name in ("Cast", "EnsureShape"))
    (y,) = internals.eager_kernel(ensure)(internals.eager_kernel(cast)([tf.constant([[[1.5], [-2.5]]])]))
    assert (y.dtype, y.numpy().tolist()) == (tf.int32, [[[1], [-2]]])
