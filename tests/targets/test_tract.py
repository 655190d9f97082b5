"""The `tract` target. Each function holds forms that tract gets wrong, or fails on, as `portable` writes them."""

import keras
import numpy as np
import pytest
import tensorflow as tf

import yobx
from tests.support import floats, ints
from tests.targets.support import check_function, check_keras_model, fitted, needs
from tests.tensorflow.oracle import chain
from tests.tensorflow.test_layers import MODELS

needs_tract = needs("tract")


@needs_tract
def test_arithmetic():
    def function(x):
        wide, whole = tf.cast(x, tf.int64) * 2**20 + 1, (x * x + 1) * 49
        floats = tf.nn.log_softmax(x * 99), tf.nn.softplus(x * 99), tf.floor(whole / 49), tf.math.is_inf(1 / x)
        integers = wide * wide, tf.reduce_sum(wide * 2**20, 1), wide @ tf.transpose(wide), wide[:, :1] % (wide[0] + 6)
        return *floats, *integers, tf.equal(x > 0, x > 2), tf.shape(x, tf.int64), tf.roll(x, -2, 1)

    check_function("tract", function, [ints(2, 5).astype(np.float32)], [ints(3, 7).astype(np.float32)])


@needs_tract
def test_sizes_that_depend_on_the_data_and_steps():
    def function(x, n):
        joined = tf.concat([x[:, :2], tf.tile(x[:1, 2:4], [tf.shape(x)[0], 1])], 1) @ floats(4, 3)
        pads = (
            tf.pad(x, [[0, n], [1, 0]]),
            tf.pad(x, [[0, 1], [1, 0]], constant_values=x[0, 0]),
            tf.pad(x > 0, [[1, 0]] * 2),
        )
        kept = tf.image.non_max_suppression(x[:, :4], x[:, 4], n)
        backwards = (
            x[::-1, ::2],
            tf.range(tf.shape(x)[1], 0, -2),
            tf.reverse_sequence(x, tf.fill(tf.shape(x)[:1], 3), 1),
        )
        choices = [tf.cond(x[0, i] > 0, lambda: x * 2, lambda: tf.exp(x)) for i in range(3)]
        return joined, *pads, *choices, kept, x[:, n:], tf.fill([n + 1], x[0, 0]), *backwards

    check_function("tract", function, [floats(2, 5), np.int32(2)], [floats(3, 7), np.int32(0)])


@needs_tract
def test_a_masked_lstm_with_another_activation_becomes_a_scan():
    model = chain((None, 3), keras.layers.Masking(), keras.layers.LSTM(4, activation="relu"))
    feeds = floats(2, 5, 3), floats(3, 1, 3)
    for feed in feeds:
        feed[0, 2:] = 0
    check_function("tract", lambda x: model(x), *([feed] for feed in feeds))


@needs_tract
@pytest.mark.slow
@pytest.mark.parametrize(
    "make",
    [
        lambda: keras.layers.LSTM(4, return_sequences=True, return_state=True),
        lambda: keras.layers.Bidirectional(keras.layers.GRU(4, recurrent_activation="hard_sigmoid")),
        lambda: keras.layers.ConvLSTM1D(2, 2, return_sequences=True),
    ],
    ids=["states", "gates", "convolutional"],
)
def test_layers_that_run_as_scans(make):
    layer = make()
    features = (4, 3) if isinstance(layer, keras.layers.ConvLSTM1D) else (3,)
    feeds = floats(2, 5, *features), floats(3, 2, *features)
    layer(feeds[0])
    check_function("tract", lambda x: layer(x), *([feed] for feed in feeds))


@needs_tract
@pytest.mark.slow
@pytest.mark.parametrize("name", MODELS)
def test_keras_layers(name):
    check_keras_model("tract", MODELS[name]())


REFUSED = {
    "no Unique": lambda x: tf.unique(x)[0],
    "no loop whose length": lambda x: tf.while_loop(lambda y: tf.reduce_sum(y) < 9, lambda y: [y * 2], [x]),
    "may give different shapes": lambda x: tf.cond(x[0] > 0, lambda: x, lambda: x[1:]),
    "no Reshape whose sizes": lambda x: tf.reshape(x, [tf.cast(x[0], tf.int32), -1]),
}


@pytest.mark.parametrize("reason", REFUSED)
def test_refusals(reason):
    with pytest.raises(yobx.UnsupportedOpsError, match=reason):
        yobx.to_onnx(REFUSED[reason], [tf.TensorSpec([None])], target="tract")


REFUSED_NODES = {
    "whole scales": 'Resize <mode = "linear", coordinate_transformation_mode = "align_corners"> (x, , scales)',
    "cubic Resize": 'Resize <mode = "cubic", coordinate_transformation_mode = "pytorch_half_pixel"> (x, , scales)',
    "cubic GridSample": 'GridSample <mode = "cubic", padding_mode = "border"> (x, x)',
    "auto_pad": 'ConvTranspose <auto_pad = "SAME_UPPER", strides = [2, 2]> (x, x)',
}


@pytest.mark.parametrize("reason", REFUSED_NODES)
def test_refused_attributes(reason):
    model = f"""<ir_version: 9, opset_import: ["": 20]> g (float[1, 1, 3, 2] x) => (float[n, c, h, w] y)
        <float[4] scales = {{1, 1, 1.5, 1.5}}> {{ y = {REFUSED_NODES[reason]} }}"""
    with pytest.raises(yobx.UnsupportedOpsError, match=reason):
        fitted(model, "tract")
