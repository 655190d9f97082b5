"""`precision="float16"`, judged on the reference engine, which computes in true float16."""

import numpy as np
import onnx
import pytest
import tensorflow as tf
from keras import layers

import yobx
from tests.optimizer.support import parsed
from tests.precision.support import error, perceptron, stored_dtypes, weights
from tests.support import floats, ints, run, run_by_specification
from tests.tensorflow.oracle import chain
from yobx.builder.onnx_io.importer import all_graphs, bodies_of

W = tf.constant(weights(8, 8))


def in_float16(model, inside=None):
    """The op types of the nodes whose result is float16: at any depth, or in the bodies of one operator."""
    main = onnx.shape_inference.infer_shapes(model).graph
    bodies = [body for node in main.node if node.op_type == inside for body in bodies_of(node)]
    graphs = bodies if inside else list(all_graphs(main))
    halves = {x.name for graph in graphs for x in graph.value_info if x.type.tensor_type.elem_type == 10}
    return {node.op_type for graph in graphs for node in graph.node if node.output[0] in halves}


def assert_close(model, source, *inputs):
    for x in inputs:
        for engine in (run, run_by_specification):
            assert error(engine(model, x)[0], source(tf.constant(x))) < 0.01


def test_a_network_is_half_as_large_and_keeps_its_border():
    model = chain((None, None, 3), layers.Conv2D(32, 3, activation="relu"), layers.MaxPool2D(), layers.Conv2D(64, 3))
    converted = yobx.to_onnx(model, precision="float16")
    assert_close(converted.proto, model, floats(1, 8, 9, 3), floats(3, 12, 8, 3))
    assert in_float16(converted.proto) >= {"Conv", "MaxPool", "Relu"}
    summary = converted.precision
    assert summary.size_after == pytest.approx(converted.proto.ByteSize(), rel=0.01)
    assert summary.size_after < 0.55 * summary.size_before
    assert 0 < summary.error < 0.01 and summary.inputs_were_generated and not summary.kept_layers
    assert any("float16" in text and "generated" in text for text in converted.warnings)


def test_loops_and_branches_are_lowered():
    def source(x):
        _, y = tf.while_loop(lambda i, y: i < tf.shape(x)[0], lambda i, y: (i + 1, tf.nn.softsign(y @ W + x)), (0, x))
        return tf.cond(tf.shape(x)[0] > 2, lambda: tf.nn.elu(y @ W), lambda: y)

    model = yobx.to_onnx(source, [tf.TensorSpec([None, 8])], precision="float16").proto
    assert in_float16(model, inside="Loop") >= {"MatMul"} and in_float16(model, inside="If") >= {"Elu", "MatMul"}
    assert stored_dtypes(model) == ["float16"]
    assert_close(model, source, floats(2, 8), floats(5, 8))


def positions(x):
    return tf.cast(tf.range(tf.shape(x)[0]), tf.float32)[:, None]


#: Functions of the first layer's result, each with an input unlike any that yobx generates.
BEYOND_FLOAT16 = {
    "square": (lambda y: tf.sqrt(y * y + 1), floats(3, 8) * 1000),
    "norm": (lambda y: y / tf.norm(y, axis=1, keepdims=True), floats(3, 8) * 1000),
    "epsilon": (lambda y: tf.math.log(tf.nn.relu(y) + 1e-12), floats(3, 8)),
    "logarithm of a softmax": (lambda y: tf.math.log(tf.nn.softmax(y) * 2), floats(3, 8) * 15),
    "mask": (lambda y: tf.nn.softmax(y + tf.cast(y > 100, tf.float32) * -1e9), np.abs(floats(3, 8))),
    "large factor": (lambda y: tf.tanh(y * 3e4 @ W * 1e-5), floats(3, 8) * 3),
    "long sum": (lambda y: tf.reduce_sum(tf.abs(y), 0) / (positions(y)[-1] + 1), floats(200_000, 8)),
    "positions": (lambda y: y + tf.sin(positions(y) * 0.37), floats(70_000, 8)),
}


@pytest.mark.parametrize("name", BEYOND_FLOAT16)
def test_what_float16_cannot_hold_stays_float32(name):
    function, x = BEYOND_FLOAT16[name]

    def source(x):
        return function(x @ W)

    assert_close(yobx.to_onnx(source, [tf.TensorSpec([None, 8])], precision="float16").proto, source, x)


def test_an_input_loses_its_offset_before_it_is_rounded():
    def source(x):
        return tf.tanh(tf.maximum(x - 2000, -3) @ W)

    model = yobx.to_onnx(source, [tf.TensorSpec([None, 8])], precision="float16").proto
    assert "MatMul" in in_float16(model)
    assert_close(model, source, floats(4, 8) + 2000)


def test_calibration_data_shows_an_overflow():
    original, large = perceptron(), floats(16, 32) * 1e5
    assert not np.isfinite(run_by_specification(yobx.optimize(original, precision="float16").proto, large)[0]).all()
    converted = yobx.optimize(original, precision="float16", calibration=large)
    assert error(run_by_specification(converted.proto, large[:5])[0], run(original, large[:5])[0]) < 0.01
    assert converted.precision.kept_arithmetic == ["first", "second", "third"]
    assert stored_dtypes(converted.proto) == ["float16"] * 3


def test_rounding_that_onnxruntime_hides_is_measured():
    text = """(float[n, 8] x) => (float[n, 8] y) {
        a = MatMul(x, w)  [shift] b = Add(a, offset)  c = Relu(b)  [back] d = Sub(c, offset)  y = MatMul(d, w)}"""
    original, x = parsed(text, w=weights(8, 8), offset=np.float32(512)), floats(5, 8)
    converted = yobx.optimize(original, precision="float16")
    assert converted.precision.kept_arithmetic == ["shift", "back"]
    assert error(run_by_specification(converted.proto, x)[0], run(original, x)[0]) < 0.01


def test_ids_in_floats_and_a_recurrent_layer():
    model = chain((None,), layers.Embedding(5000, 8, mask_zero=True), layers.LSTM(8))
    converted = yobx.to_onnx(model, precision="float16")
    assert "LSTM" in in_float16(converted.proto)
    assert_close(converted.proto, model, ints(3, 4, low=4000, high=5000).astype(np.float32))


def test_state_and_random_draws():
    total = tf.Variable(tf.zeros(8))

    def source(x):
        return total.assign_add(tf.reduce_sum(tf.nn.dropout(x @ W, 0.5), 0))

    converted = yobx.to_onnx(source, [tf.TensorSpec([2, 8])], precision="float16")
    assert len(converted.precision.outputs) == 2 and 0 < converted.precision.error < 0.01
    assert [x.dtype for x in converted.initial_state.values()] == [np.float32]
    assert converted.verify().ok


def test_a_model_with_nothing_to_lower_stays_exact():
    converted = yobx.to_onnx(lambda x: x // 3, [tf.TensorSpec([None], tf.int32)], precision="float16")
    assert converted.precision is None and "nothing that can be lowered" in converted.warnings[0]
    assert converted.verify().precision is None


def moving_average(x):
    return tf.foldl(lambda mean, row: 0.999 * mean + 0.001 * (row[None] @ W), x, tf.zeros((1, 8)))


def rare_branch(x):
    return tf.cond(tf.shape(x)[0] > 100, lambda: (x * 300) @ (W * 300) @ W, lambda: x @ W)


#: Functions whose values outgrow what short calibration data shows, with the length at which they have.
LENGTH_MATTERS = {
    "Gram matrix": (lambda x: tf.transpose(x @ W) @ (x @ W) @ W, 100_000),
    "running sum": (lambda x: tf.cumsum(tf.abs(x @ W)) @ W @ W, 100_000),
    "pooling by a sum": (lambda x: tf.nn.relu(tf.reduce_sum(tf.abs(x @ W), 0, keepdims=True) @ W) @ W, 100_000),
    "moving average": (moving_average, 3000),
    "branch": (rare_branch, 200),
}


@pytest.mark.parametrize("precision", ["float16", "int8"])
@pytest.mark.parametrize("name", LENGTH_MATTERS)
def test_calibration_on_short_inputs_holds_for_long_ones(name, precision):
    (source, length), data = LENGTH_MATTERS[name], [floats(8, 8, seed=seed) + 1 for seed in range(8)]
    converted = yobx.to_onnx(source, [tf.TensorSpec([None, 8])], precision=precision, calibration=data)
    x, engine = floats(length, 8) + 1, run_by_specification if precision == "float16" else run
    assert error(engine(converted.proto, x)[0], tf.function(source)(x)) < converted.precision.max_error


def test_a_mean_over_a_dynamic_axis_keeps_no_layer_in_float32():
    def source(x):
        y = tf.nn.softmax((x @ W) @ tf.transpose(x)) @ x
        return (tf.reduce_sum(y @ W, 0, keepdims=True) / tf.cast(tf.shape(x)[0], tf.float32)) @ W

    assert not yobx.to_onnx(source, [tf.TensorSpec([None, 8])], precision="float16").precision.kept_arithmetic


def with_table(factor):
    table = weights(300, 8) * 10
    table[290] *= factor
    text = "(int64[n] ids) => (float[n, 8] y) {[lookup] a = Gather(table, ids)  y = MatMul(a, w)}"
    return parsed(text, table=table, w=weights(8, 8) * 100)


def test_a_row_that_the_calibration_data_never_reads():
    original, ids = with_table(1e4), np.array([290, 3])
    converted = yobx.optimize(original, precision="float16", calibration=np.arange(32))
    assert error(run_by_specification(converted.proto, ids)[0], run(original, ids)[0]) < 0.01
    with pytest.raises(yobx.ConversionError, match="the weights of lookup are out of its range"):
        yobx.optimize(with_table(1e6), precision="float16")
