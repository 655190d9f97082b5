"""Inputs on which onnxruntime's kernels, or a careless rewrite, lose digits that TensorFlow keeps."""

import keras
import numpy as np
import pytest
import tensorflow as tf
from keras import layers

import yobx
from tests.support import assert_same, floats, op_counts, run
from yobx.passes.fusion import weights

f32 = np.float32


def answer(function, *feed, is_dynamic=True, **options):
    specs = [tf.TensorSpec([None] * x.ndim if is_dynamic else x.shape, x.dtype) for x in feed]
    return run(yobx.to_onnx(function, specs, **options).proto, *feed)


def two_levels(*shape):
    """Equal terms round the same way in each addition, so their errors add up."""
    return np.where(np.arange(np.prod(shape)) < np.prod(shape) // 3, f32(10.3), f32(235.7)).reshape(shape)


SUMS = {
    "sum": tf.reduce_sum,
    "mean of columns": lambda x: tf.reduce_mean(tf.reshape(x, [-1, 4]), 0),
    "mean of an image": lambda x: tf.reduce_mean(x, [1, -2], keepdims=True),
    "axes at run time": lambda x: tf.reduce_sum(x, tf.range(tf.shape(x)[0], 3), keepdims=True),
    "norm": tf.norm,
    "variance": tf.math.reduce_variance,
    "logsumexp": lambda x: tf.reduce_logsumexp(x / 100),
    "l2_loss": tf.nn.l2_loss,
    "einsum": lambda x: tf.einsum("nhwc->c", x),
    "softmax": lambda x: tf.nn.softmax(tf.reshape(x / 256, [1, -1])) * 1e6,
    "log_softmax": lambda x: tf.nn.log_softmax(tf.reshape(x / 256, [1, -1])),
}


@pytest.mark.parametrize("is_dynamic", [True, False])
@pytest.mark.parametrize("name", SUMS)
def test_a_long_sum_does_not_drift(name, is_dynamic):
    x = two_levels(1, 509, 512, 4)
    want = SUMS[name](x.astype(np.float64)).numpy().astype(f32)
    assert_same(answer(SUMS[name], x, is_dynamic=is_dynamic), [want], rtol=2e-6, atol=0)


@pytest.mark.parametrize("opset", [13, 20])
def test_a_white_image_standardises_to_zero(opset):
    x = np.full((1, 512, 512, 3), 255, f32)
    assert not answer(tf.image.per_image_standardization, x, opset=opset)[0].any()


@pytest.mark.parametrize("side", [8, 300])
def test_group_normalisation_of_a_flat_image_is_zero(side):
    model = keras.Sequential([keras.Input((None, None, 4)), layers.GroupNormalization(2)])
    x = np.full((1, side, side, 4), 235, f32)
    assert_same(run(yobx.to_onnx(model).proto, x), [np.zeros_like(x)])


def test_tanh_stays_within_one_and_keeps_its_order():
    x = np.linspace(5, 20, 100001, dtype=f32)
    log_density, y = answer(lambda x: (tf.math.log(1 - tf.tanh(x) ** 2 + 1e-7), tf.tanh(-x)), x)
    assert np.isfinite(log_density).all() and (np.diff(y) <= 0).all()
    assert_same([y], [tf.tanh(-x)], rtol=3e-7, atol=0)


@pytest.mark.parametrize("kind", [layers.LSTM, layers.GRU, layers.SimpleRNN])
def test_a_saturated_recurrent_layer_stays_within_one(kind):
    model = keras.Sequential([keras.Input((None, 1)), kind(1, use_bias=False, return_sequences=True)])
    kernel, recurrent = model.get_weights()
    model.set_weights([np.array([[-1, 1, 1]]) if kind is layers.GRU else np.ones_like(kernel), 0 * recurrent])
    x = np.tile(np.linspace(7, 20, 2001, dtype=f32)[:, None, None], (1, 12, 1))
    (y,) = run(yobx.to_onnx(model).proto, x)
    assert y.max() == 1
    assert_same([y], [model(x)])


SMALL_SIGMOIDS = {
    "output": lambda a, b: tf.sigmoid(a),
    "product": lambda a, b: tf.math.log(tf.sigmoid(a) * tf.sigmoid(b)),
    "sum": lambda a, b: tf.math.log(tf.sigmoid(a) + tf.sigmoid(b)),
    "ranking": lambda a, b: tf.math.top_k(tf.sigmoid(a) * tf.sigmoid(b), 4).indices,
    "argmax": lambda a, b: tf.argmax(tf.sigmoid(a - 10)),
    "weighted ranking": lambda a, b: tf.argsort(tf.linalg.matvec(tf.sigmoid(tf.stack([a, b], 1)), [0.3, 0.7])),
    "shares": lambda a, b: tf.math.l2_normalize(tf.sigmoid(a), epsilon=1e-30),
    "branch": lambda a, b: tf.math.log(tf.cond(a[0] < 0, lambda: tf.sigmoid(a), lambda: b)),
    "float64": lambda a, b: tf.sigmoid(tf.cast(a, tf.float64) * 2),
}


@pytest.mark.parametrize("name", SMALL_SIGMOIDS)
def test_a_small_sigmoid_keeps_its_digits(name):
    a, b = f32([-25, -19, -30, -13, -16.5]), f32([-20, -21, -19.5, -30, -22])
    assert_same(answer(SMALL_SIGMOIDS[name], a, b), [SMALL_SIGMOIDS[name](a, b)], rtol=2e-6, atol=0)


EYE = np.eye(3, dtype=f32)
MEAN, GAIN = f32([1e6, 2e5, 3e4]), f32([10, 0.3, 7])


def convolved(x):
    return tf.nn.conv2d(x, EYE[None, None], 1, "SAME")


LARGE_OFFSETS = {
    "dense": lambda x: (x @ EYE - MEAN) * GAIN,
    "dense, scaled down": lambda x: (x @ EYE - MEAN) * (GAIN * 1e-9),
    "two offsets": lambda x: x @ EYE - MEAN + GAIN,
    "convolution": lambda x: (convolved(x) - MEAN) * GAIN,
    "convolution with a bias": lambda x: tf.nn.bias_add(convolved(x), -MEAN) * GAIN,
    "rounding by a large sum": lambda x: convolved(x - MEAN) + f32(3 << 22) - f32(3 << 22),
    "batch normalisation": lambda x: tf.compat.v1.nn.fused_batch_norm(
        convolved(x), GAIN, 0 * GAIN, MEAN, GAIN, is_training=False
    )[0],
}


@pytest.mark.parametrize("name", LARGE_OFFSETS)
def test_a_large_offset_is_subtracted_before_any_scaling(name):
    x, function = MEAN + floats(2, 4, 5, 3), LARGE_OFFSETS[name]
    assert_same(answer(function, x, is_dynamic=False), [function(tf.constant(x))], rtol=1e-5, atol=0)


@pytest.mark.parametrize(("weight", "scale"), [(1e30, 1e10), (1e-35, 1e-11)])
def test_weights_are_not_scaled_out_of_range(weight, scale):
    def function(x):
        return x @ (floats(3, 3) * f32(weight)) * (GAIN * f32(scale))

    x = floats(2, 3) / f32(weight)
    assert_same(answer(function, x, is_dynamic=False), [function(tf.constant(x))], rtol=1e-4, atol=0)


def test_each_node_of_a_chain_of_scalings_is_looked_at_once(monkeypatch):
    def function(x):
        for step in range(40):
            x = x * f32(0.999) + f32(step * 0.001 + 0.001)
        return x

    seen, step = [], weights._Chain._step
    monkeypatch.setattr(weights._Chain, "_step", lambda chain, node: seen.append(node) or step(chain, node))
    model = yobx.to_onnx(function, [tf.TensorSpec((None, 3, 2, 2))]).proto
    assert 80 <= len(seen) <= 82 and op_counts(model) == {"Mul": 40, "Add": 40}


def test_a_tanh_that_a_loop_only_stacks_is_exact_and_runs_behind_it():
    def function(x):
        return tf.map_fn(lambda row: tf.tanh(2 * row), x)

    x = np.linspace(3, 6, 4000, dtype=np.float32).reshape(-1, 4)
    proto = yobx.convert_tf_function(function, [tf.TensorSpec([None, 4])]).proto
    assert [node.op_type for node in proto.graph.node].count("Tanh") == 1
    for rows in (x, x[:0]):
        assert_same(run(proto, rows), [np.tanh(2 * rows.astype(float)).astype(np.float32)], rtol=0, atol=0)
