"""The `openvino` target. Each function holds forms that OpenVINO gets wrong, or fails on, as `portable` writes them."""

import keras
import numpy as np
import pytest
import tensorflow as tf
import torch

import yobx
from tests.support import floats, ints, op_counts, run_passes
from tests.targets.support import assert_right_in, check_function, check_keras_model, fitted, needs
from tests.tensorflow.oracle import chain
from tests.tensorflow.test_layers import MODELS
from yobx.builder import GraphBuilder
from yobx.lowering.checks import require
from yobx.parity.engines.engine import RunError
from yobx.targets import TARGETS

needs_openvino = needs("openvino")


@needs_openvino
def test_ties_and_pads():
    touching = np.float32([[0, 0, 1, 2], [0, 0, 1, 1], [5, 5, 6, 6]])

    def function(x):
        kept = tf.image.non_max_suppression(touching, x[0, :3], 3, iou_threshold=0.5)
        whole = (x * x + 1) * 49
        padded = tf.pad(x, [[1, 0], [0, 2]], constant_values=x[0, 1])
        return (
            *tf.math.top_k(tf.sign(x), 4),
            tf.argsort(tf.sign(x), stable=True),
            kept,
            tf.floor(whole / whole[:1]),
            padded,
        )

    check_function("openvino", function, [ints(2, 9).astype(np.float32)], [ints(3, 40).astype(np.float32)])


@needs_openvino
def test_integers_are_exact_and_wrap_around():
    def function(x):
        small = tf.cast(x, tf.uint8)
        return x % 1000, tf.reduce_max(x, 1), tf.reduce_sum(tf.abs(x) // 16, 1), small * small, small // 7

    check_function("openvino", function, *([ints(*shape, low=-(2**31) + 1, high=2**31)] for shape in [(2, 5), (3, 7)]))


@needs_openvino
def test_a_masked_lstm_ends_in_the_state_of_its_last_step():
    x = keras.Input((None, 3))
    model = keras.Model(x, keras.layers.LSTM(4, return_state=True)(keras.layers.Masking()(x)))
    feeds = floats(2, 5, 3), floats(3, 4, 3)
    for feed in feeds:
        feed[0, 2:] = 0
    check_function("openvino", lambda x: model(x), *([feed] for feed in feeds))


@needs_openvino
@pytest.mark.slow
def test_loops_and_rarer_forms():
    layer = chain((None, 3), keras.layers.GRU(4, recurrent_activation="hard_sigmoid"))

    def function(x, count):
        def step(i, y, last):
            return i + 1, tf.tensor_scatter_nd_add(x, [[0]], y[:1]), i

        looped = tf.while_loop(lambda i, *_: i < count, step, [0, x, -7])[1:]
        whole = tf.cast(x[0] * 3000, tf.int32)
        return (
            *looped,
            layer(x),
            tf.matmul(whole, whole, transpose_b=True),
            tf.bitwise.left_shift(tf.cast(whole, tf.uint8), 3),
        )

    check_function("openvino", function, [floats(2, 5, 3), np.int32(3)], [floats(3, 4, 3), np.int32(0)])


@needs_openvino
@pytest.mark.slow
def test_a_gather_from_a_part_of_a_tensor():
    def function(x):
        return x.gather(1, x[:1, :2].abs().long())

    feeds = floats(2, 5), floats(3, 7)
    proto = yobx.to_onnx(
        function, torch.from_numpy(feeds[0]), dynamic_shapes=[{0: "n", 1: "m"}], target="openvino"
    ).proto
    assert_right_in("openvino", proto, [[x] for x in feeds], [[function(torch.from_numpy(x)).numpy()] for x in feeds])


@needs_openvino
def test_no_file_has_a_pool_whose_last_window_may_start_in_the_padding():
    proto = fitted(
        """<ir_version: 9, opset_import: ["": 17]> pool (float[1, 1, n] x) => (float[1, 1, m] y) {
            y = MaxPool <kernel_shape = [2], strides = [3], pads = [1, 1], ceil_mode = 1> (x)
        }""",
        "onnxruntime",
    )
    feeds = floats(1, 1, 5), floats(1, 1, 9)
    answers = [[torch.max_pool1d(torch.from_numpy(x), 2, 3, 1, ceil_mode=True).numpy()] for x in feeds]
    assert op_counts(proto) == {"MaxPool": 1}
    assert_right_in("openvino", proto, [[x] for x in feeds], answers)


@needs_openvino
def test_a_run_time_check_stops_the_run():
    g = GraphBuilder()
    x = g.make_tensor_input("x", np.float32, ["n"])
    g.make_tensor_output(require(g, g.op.Mul(x, 2.0), g.op.Greater(x, 0.0), "x must be positive"), name="y")
    run_passes(g, 18, target=TARGETS["openvino"])
    proto = g.to_onnx()
    valid = np.float32([1, 2])
    with pytest.raises(RunError, match="Scatter"):
        assert_right_in("openvino", proto, [[valid], [-valid]], [[valid * 2], [valid * -2]])


@needs_openvino
def test_a_check_in_an_imported_file_stops_the_run():
    text = """<ir_version: 8, opset_import: ["": 18]>
        g (float[n] x, int32 row) => (float[n] y) <int64[1] axes = {0}> {
            doubled = Add(x, x)
            rows = Unsqueeze(doubled, axes)
            index = Cast<to=7>(row)
            y = Gather(rows, index)
        }"""
    proto, x = fitted(text, "openvino"), np.float32([1, 2])
    assert_right_in("openvino", proto, [[x, np.int32(row)] for row in (0, -1)], [[x * 2]] * 2)
    with pytest.raises(RunError, match="Scatter"):
        assert_right_in("openvino", proto, [[x, np.int32(1)]], [[x * 0]])


@needs_openvino
@pytest.mark.slow
@pytest.mark.parametrize("name", MODELS)
def test_keras_layers(name):
    check_keras_model("openvino", MODELS[name]())


def growing(x):
    def step(i, y):
        return i + 1, tf.concat([y, x], 0)

    invariants = [tf.TensorShape([]), tf.TensorShape([None])]
    return tf.while_loop(lambda i, y: i < tf.size(x), step, [0, tf.zeros([0])], invariants)[1]


REFUSED = {
    "more than 32 bits": lambda x: tf.cast(x, tf.int64) * 2**40,
    "no uint32 values": lambda x: tf.cast(x, tf.uint32),
    "lack its precision": lambda x: tf.exp(tf.cast(x, tf.float64)),
    "rank depends on the data": lambda x: tf.squeeze(x) + 1,
    "starts with an empty value": growing,
}


@pytest.mark.parametrize("reason", REFUSED)
def test_refusals(reason):
    with pytest.raises(yobx.UnsupportedOpsError, match=reason):
        yobx.to_onnx(REFUSED[reason], [tf.TensorSpec([None])], target="openvino")


@pytest.mark.parametrize(
    ("reason", "kernel", "node"),
    [("dynamic sizes", "k", "Conv"), ("wrong size", 3, 'ConvTranspose <auto_pad = "SAME_UPPER", strides = [2]>')],
)
def test_refused_convolutions(reason, kernel, node):
    graph = f"g (float[1, 1, 5] x, float[1, 1, {kernel}] w) => (float[1, 1, n] y) {{ y = {node} (x, w) }}"
    with pytest.raises(yobx.UnsupportedOpsError, match=reason):
        fitted(f'<ir_version: 9, opset_import: ["": 18]> {graph}', "openvino")


def test_float64_inside_a_model_is_warned_of():
    def function(x):
        return tf.cast(tf.cast(x, tf.float64) / 3, tf.float32)

    warnings = yobx.to_onnx(
        function, [tf.TensorSpec([None], tf.int32)], target="openvino", verify_in_runtime=False
    ).warnings
    assert any("as float32" in warning for warning in warnings)
