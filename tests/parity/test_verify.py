"""`verify` passes right conversions and fails wrong ones, on generated and on given inputs."""

import keras
import numpy as np
import onnx
import pytest
import tensorflow as tf
from keras import layers

import yobx
from tests.parity.support import against
from tests.support import floats
from tests.tensorflow.oracle import chain, randomised

MATRIX = tf.TensorSpec([None, None], name="x")


@pytest.fixture(scope="module")
def deep():
    x = image = keras.Input((None, None, 3))
    x = layers.Conv2D(8, 3, padding="same")(x)
    for _ in range(30):
        x = x + layers.Conv2D(8, 3, padding="same", activation="tanh")(layers.LayerNormalization()(x)) * 0.3
    return randomised(keras.Model(image, layers.Dense(10, "softmax")(layers.GlobalAveragePooling2D()(x))))


def test_a_right_conversion_of_a_deep_network_passes(deep):
    report = yobx.to_onnx(deep).verify()
    assert report.ok, report
    for sizes in report.sizes.values():
        assert {1} < set(sizes)
        assert {size % 2 for size in sizes if size > 1} == {0, 1}


@pytest.mark.parametrize("position", [15, *(pytest.param(x, marks=pytest.mark.slow) for x in (0, -1))])
def test_one_dropped_bias_fails(deep, position):
    bias = [weight for weight in deep.weights if weight.name == "bias"][position]
    kept = bias.numpy()
    bias.assign(0 * kept)
    proto = yobx.to_onnx(deep).proto
    bias.assign(kept)
    report = yobx.verify(deep, proto)
    assert not report.ok
    assert "values differ" in str(report)


@pytest.mark.parametrize("scale", [1e-12, 1.0, 1e12])
def test_tolerances_follow_the_scale(scale):
    assert against(lambda x: tf.sin(x) * scale, lambda x: tf.sin(x) * scale, [MATRIX]).ok
    assert not against(lambda x: tf.sin(x) * scale, lambda x: tf.sin(x) * scale * 1.002, [MATRIX]).ok


def test_masked_logits_do_not_widen_the_tolerance():
    assert not against(lambda x: tf.where(x > 1, x, -1e9), lambda x: tf.where(x > 1, x + 0.01, -1e9), [MATRIX]).ok


def test_the_users_tolerances_apply():
    assert against(lambda x: x, lambda x: x + 0.01, [MATRIX], rtol=0, atol=0.02).ok
    assert not against(lambda x: x, lambda x: x + 1e-6, [MATRIX], rtol=0, atol=1e-8).ok


def test_rounding_that_the_source_amplifies_is_told_from_a_fault():
    weight = tf.Variable(floats(64, 4, low=0.5))
    spec = tf.TensorSpec([None, 64])

    def cancelling(x, error=0.0):
        return (x + 300) @ weight - 300 * tf.reduce_sum(weight, 0) + error

    report = against(cancelling, lambda x: x @ weight, [spec])
    assert report.ok, report
    assert "rounding" in str(report)
    assert not against(cancelling, lambda x: cancelling(x, 0.5), [spec]).ok


def test_a_step_in_the_source_does_not_pass_for_rounding():
    half = tf.Variable(0.5)
    spec = tf.TensorSpec([None, 20], tf.int32)

    def source(n):
        return tf.floor(tf.cast(2 * n, tf.float32) * half)

    report = against(source, lambda n: source(n) - 1, [spec])
    assert not report.ok, report


def test_a_saturated_sigmoid_passes():
    assert yobx.to_onnx(lambda x: tf.sigmoid(x - 15), [MATRIX]).verify().ok


@pytest.mark.parametrize(
    ("wrong", "message"),
    [
        (lambda x: (x, tf.cast(x, tf.float64)), "dtype float64, expected float32"),
        (lambda x: (x, tf.transpose(x)), "shape"),
        (lambda x: (x, tf.where(x > 1.5, np.nan, x)), "it is nan"),
        (lambda x: (x, x + tf.cast(tf.shape(x)[0] == 1, tf.float32)), "on x[1, 1]"),
        (lambda x: (x, x + tf.cast(tf.shape(x)[1] % 2 == 0, tf.float32)), "values differ"),
    ],
)
def test_each_output_is_reported_on_its_own(wrong, message):
    report = against(lambda x: (x, x), wrong, [MATRIX])
    assert [output.ok for output in report.outputs] == [True, False]
    assert message in str(report)
    assert not report


def test_independent_axes_get_different_sizes():
    specs = [tf.TensorSpec([None], name=name) for name in "ab"]
    assert not against(lambda a, b: tf.shape(b), lambda a, b: tf.shape(a), specs).ok


def test_axes_that_must_agree_are_varied_together():
    report = yobx.to_onnx(lambda a, b: tf.concat([a @ a, b], 0), [tf.TensorSpec([None, None])] * 2).verify()
    assert report.ok, report
    assert all(len(sizes) > 2 for sizes in report.sizes.values()), report


def test_an_axis_that_cannot_vary_is_reported():
    report = yobx.to_onnx(lambda x: x @ floats(5, 2), [MATRIX]).verify()
    assert report.ok, report
    assert "could not vary axis x_dim1" in str(report)


def test_audio_is_long_enough_for_a_convolution_over_its_frames():
    def function(audio):
        spectrogram = tf.abs(tf.signal.stft(audio, 40, 16))[..., None]
        return tf.reduce_mean(tf.nn.conv2d(spectrogram, floats(3, 3, 1, 2), 1, "SAME"), [1, 2])

    report = yobx.to_onnx(function, [tf.TensorSpec([None, None], name="audio")]).verify()
    assert report.ok, report
    assert min(report.sizes["audio_dim1"]) >= 40


@pytest.mark.parametrize("dtype", ["int32", "float32"])
@pytest.mark.parametrize("rows", [3, 5000])
def test_ids_stay_within_the_vocabulary_and_reach_its_end(dtype, rows):
    model = chain((None,), layers.Embedding(rows, 4), dtype=dtype)
    converted = yobx.to_onnx(model)
    assert converted.verify().ok
    table = model.weights[0].numpy()
    model.weights[0].assign(table + (np.arange(rows) >= rows // 2)[:, None])
    assert not converted.verify().ok


def test_values_move_into_a_functions_domain():
    def source(x):
        return tf.reduce_sum(tf.math.log(x - 1), 0)

    assert not against(source, lambda x: 2 * source(x), [tf.TensorSpec([50, None])]).ok


def test_constant_outputs_get_a_note():
    assert "shows little" in str(yobx.to_onnx(lambda x: 0 * x, [MATRIX]).verify())


def test_nothing_compared_is_no_pass():
    converted = yobx.to_onnx(tf.reshape, [tf.TensorSpec([1009]), tf.TensorSpec([2], tf.int32)])
    assert not converted.verify([]).ok
    assert "the source rejects feed 0" in str(converted.verify([[floats(1009), [3, 2]]]))
    assert converted.verify([[floats(1009), [-1, 1]]]).ok
    impossible = yobx.to_onnx(lambda n: tf.gather(floats(5), n * n + 99), [tf.TensorSpec([1], tf.int32)]).verify()
    assert not impossible.ok
    assert "found no inputs" in str(impossible)


def test_another_converters_file(tmp_path):
    def source(zeta, alpha):
        return zeta - alpha

    def write(body, inputs="float[1, 3] alpha, float[1, 3] zeta"):
        text = f'<ir_version: 8, opset_import: ["": 15]> g ({inputs}) => (float[1, 3] Identity) {{ Identity = {body} }}'
        onnx.save(onnx.parser.parse_model(text), tmp_path / "other.onnx")
        return tmp_path / "other.onnx"

    specs = [tf.TensorSpec([None, 3])] * 2
    report = yobx.verify(source, write("Sub(zeta, alpha)"), specs)
    assert report.ok, report
    assert "the file fixes it at 1" in str(report)
    assert yobx.verify(source, write("Sub(a, b)", "float[1, 3] a, float[1, 3] b")).ok
    assert not yobx.verify(source, write("Sub(alpha, zeta)"), specs).ok
    assert "cannot load" in str(yobx.verify(source, write("Erfc(zeta)"), specs))
    assert "has 1 inputs" in str(yobx.verify(source, write("Neg(zeta)", "float[1, 3] zeta"), specs))
    with pytest.raises(yobx.ConversionError, match="does not exist"):
        yobx.verify(source, tmp_path / "missing.onnx", specs)


def test_generated_inputs_on_which_a_loop_never_ends_are_given_up():
    def count_down(n):
        while n != 0:  # This never ends for a negative number.
            n -= 1
        return n + 1

    report = yobx.to_onnx(lambda n: tf.map_fn(count_down, n) * n, [tf.TensorSpec([None], tf.int64)]).verify()
    assert report.ok, report
    assert len(report.sizes["batch"]) > 1


def test_a_file_whose_loop_never_ends_fails(monkeypatch):
    def count_down(step):
        return lambda n: tf.while_loop(lambda n: n != 0, lambda n: [n - step], [n])

    monkeypatch.setattr("yobx._timeouts.FIRST_SECONDS", 0.0)
    proto = yobx.to_onnx(count_down(2), [tf.TensorSpec([], tf.int64)]).proto
    report = yobx.verify(count_down(1), proto, feeds=[[3]])
    assert "still running" in str(report)
    (loop,) = (node for node in proto.graph.node if node.op_type == "Loop")
    assert f"the Loop {loop.name!r} does not end" in str(report)
