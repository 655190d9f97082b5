"""A tie or rounding passes with a note, and a fault beside or behind it still fails."""

import keras
import numpy as np
import pytest
import tensorflow as tf
import torch
from keras import layers

import yobx
from tests.diagnosis.support import wrong_in
from tests.parity.support import against, spec
from tests.support import floats
from tests.tensorflow.oracle import chain
from tests.torch.oracle import Module
from yobx.parity.port_pairs import Pairing

ROWS, FEEDS = [spec(None, 6)], [[floats(300, 6)]]


def nearly_one(x):
    return tf.sigmoid(x) * (1 + tf.exp(-x))


def chaos(x):
    for _ in range(40):
        x = tf.sin(tf.tanh(x) * 6)
    return x


JUMPS = {
    "cast": lambda x: tf.cast(nearly_one(x) * 200, tf.uint8),
    "floor": lambda x: tf.floor(nearly_one(x)) @ floats(6, 2),
    "argmax": lambda x: tf.argmax(nearly_one(x), 1),
    "sort": lambda x: tf.gather(x, tf.argsort(nearly_one(x)), batch_dims=1),
    "top_k": lambda x: tf.math.top_k(nearly_one(x), 2).indices,
    "count": lambda x: tf.boolean_mask(x, nearly_one(x) >= 1),
    "branch": lambda x: tf.map_fn(lambda v: tf.cond(v[0] >= 1, lambda: v, lambda: -v), nearly_one(x[:40])),
}


@pytest.mark.parametrize("name", JUMPS)
def test_a_tie_passes_with_a_note(name):
    report = yobx.to_onnx(JUMPS[name], ROWS).verify(FEEDS)
    assert report.ok, str(report)
    assert "through a tie" in str(report)
    assert report.divergence is None


@pytest.mark.parametrize("name", JUMPS)
def test_a_fault_before_or_behind_a_tie_fails(name):
    function = JUMPS[name]
    assert not against(function, lambda x: function(x) + 1, ROWS, feeds=FEEDS).ok
    assert not yobx.to_onnx(function, ROWS, extra_converters=wrong_in("", "Exp")).verify(FEEDS, locate=False).ok


def test_a_small_fault_behind_a_tie_fails():
    assert not against(JUMPS["floor"], lambda x: JUMPS["floor"](x) * 1.001, ROWS, feeds=FEEDS).ok


def test_a_tie_passes_only_if_the_values_before_it_are_within_the_users_tolerance():
    converted = yobx.to_onnx(JUMPS["argmax"], ROWS)
    assert converted.verify(FEEDS, rtol=1e-4, atol=0).ok
    assert not converted.verify(FEEDS, rtol=0, atol=0).ok


def test_another_rounding_rule_is_no_tie():
    assert not against(
        lambda x: tf.round(x * 8), lambda x: tf.floor(x * 8 + 0.5), ROWS, feeds=[np.ones((2, 6)) / 16]
    ).ok


def test_another_rounding_before_a_cast_is_no_tie():
    right, wrong = (lambda x, f=f: tf.cast(f(tf.sigmoid(x) * 255), tf.uint8) for f in (tf.round, tf.floor))
    assert not against(lambda x: right(x), lambda x: wrong(x), ROWS).ok


def test_an_image_of_bytes_passes():
    network = chain((64, 64, 3), layers.Conv2D(8, 3, activation="relu"), layers.Conv2D(3, 3, activation="sigmoid"))
    model = keras.Model(network.inputs, keras.ops.cast(keras.ops.round(network.outputs[0] * 255), "uint8"))
    assert "through a tie" in str(report := yobx.to_onnx(model).verify())
    assert report.ok


def test_a_phase_at_pi_passes():
    def phase(x):
        return tf.math.angle(tf.signal.stft(x, 32, 16))

    report = yobx.to_onnx(phase, [spec(None, 96)]).verify(locate=True)
    assert (report.ok, report.divergence.cause, report.divergence.op_type) == (True, "tie", "Angle")
    assert not against(phase, lambda x: -phase(x), [spec(None, 96)]).ok
    spectrum = Module(lambda self, x: torch.fft.rfft(x).angle())
    assert yobx.to_onnx(spectrum, (torch.randn(8, 100),)).verify().ok


def test_equal_values_in_another_order_pass():
    module = Module(lambda self, x: x.gather(1, x.relu().topk(30).indices))
    assert "through a tie" in str(report := yobx.to_onnx(module, (torch.randn(4, 40),)).verify())
    assert report.ok


@pytest.mark.parametrize("dtype", [tf.int32, tf.float32])
def test_the_first_true_is_no_tie(dtype):
    def first(x):
        return tf.argmax(tf.cast(x > 0, dtype), 1)

    assert not against(first, lambda x: 5 - first(x[:, ::-1]), ROWS).ok


def test_a_stable_sort_of_integers_is_no_tie():
    def order(x):
        return (x > 0).int().sort(dim=1, stable=True).indices

    right, wrong = Module(lambda self, x: order(x)), Module(lambda self, x: 7 - order(x.flip(1)))
    assert not against(right, wrong, (torch.randn(3, 8),)).ok


def test_boxes_with_equal_scores_may_come_in_any_order():
    def detector(scale):
        def function(boxes, logits):
            found = tf.image.combined_non_max_suppression(boxes, tf.sigmoid(logits), 5, 10)
            return found.nmsed_boxes * scale, found.nmsed_classes, found.valid_detections

        return function

    inputs = [spec(None, 20, 1, 4), spec(None, 20, 3)]
    assert (report := against(detector(100), detector(100), inputs)).ok, str(report)
    assert not against(detector(100), detector(101), inputs).ok


def test_a_cast_out_of_range_may_give_anything():
    def saturating(x):
        return tf.cast(tf.clip_by_value(x * 200, 0, 255), tf.uint8)

    assert against(lambda x: tf.cast(x * 200, tf.uint8), saturating, ROWS).ok
    assert not against(saturating, lambda x: tf.cast(x * 200, tf.uint8), ROWS).ok


def test_rounding_that_grows_passes_with_a_note():
    report = yobx.to_onnx(chaos, ROWS).verify()
    assert report.ok, str(report)
    assert "through rounding, and no fault" in str(report)


@pytest.mark.parametrize("wrong", [lambda x: chaos(x) * 1.001, lambda x: chaos(x * 1.001)])
def test_a_fault_beside_rounding_that_grows_fails(wrong):
    assert not against(chaos, wrong, ROWS).ok


def test_resizing_a_large_image_passes():
    def pyramid(x, method="bilinear"):
        return [tf.cast(tf.image.resize(x, [n, 9], method), tf.uint8) for n in (31, 47, 53, 59, 61, 67)]

    images, feeds = [spec(1, None, None, 3)], [floats(1, 4099, 7, 3, low=0, high=255)]
    report = against(pyramid, pyramid, images, feeds=feeds)
    assert report.ok, str(report)
    assert any(output.excused for output in report.outputs)
    assert not against(pyramid, lambda x: pyramid(x, "bicubic"), images, feeds=feeds).ok


@pytest.mark.parametrize(
    "function",
    [
        lambda x: tf.sin(tf.cast(tf.range(tf.shape(x)[0]), tf.float32)[:, None] / 10000 ** (tf.range(6.0) / 6)) + x,
        lambda x: tf.acos(tf.minimum(tf.reduce_sum(tf.nn.l2_normalize(x, 1) ** 2, 1), 1)),
        lambda x: tf.reduce_sum(x - tf.reduce_mean(x, 1, True), 1),
    ],
)
def test_a_source_that_is_sensitive_to_its_own_optimiser_passes(function):
    report = yobx.to_onnx(function, ROWS).verify()
    assert report.ok, str(report)


def test_a_wrong_recurrence_does_not_hide_in_chaos():
    def network(scale):
        keras.utils.set_random_seed(0)
        cell = layers.SimpleRNN(
            64, recurrent_initializer=keras.initializers.Orthogonal(3 * scale), return_sequences=True
        )
        return keras.Sequential([keras.Input((None, 4)), cell])

    assert against(network(1), network(1), None).ok
    # By the last of these steps, rounding alone has flipped the sign of some states.
    assert not against(network(1), network(1.01), None, feeds=[floats(1, 60, 4)]).ok


def test_a_small_error_that_later_ops_magnify_is_no_rounding():
    assert not against(lambda x: (x + 0 * x - x) * 1e4 + x, lambda x: (x * 1.00002 - x) * 1e4 + x, ROWS).ok


def padded_height(x):
    return tf.math.ceil(tf.cast(tf.shape(x)[0], tf.float32) / 7)


def test_the_note_names_the_tie_and_not_an_earlier_jump_on_sizes():
    report = yobx.to_onnx(lambda x: tf.argmax(nearly_one(x * padded_height(x) / 43), 1), ROWS).verify(FEEDS)
    assert report.ok, str(report)
    assert "through a tie at ArgMax" in str(report)


@pytest.mark.parametrize("jump", [padded_height, lambda x: tf.floor(tf.reduce_max(x))])
def test_a_jump_at_which_both_sides_agree_excuses_nothing(jump, monkeypatch):
    """The whole file is a little further off than its single nodes, as after a runtime's fusion."""
    converted, run = yobx.to_onnx(lambda x: tf.tanh(x) * jump(x), ROWS), Pairing.run
    monkeypatch.setattr(Pairing, "run", lambda *arguments: [y * np.float32(1 + 6e-7) for y in run(*arguments)])
    report = converted.verify(FEEDS, rtol=5e-7, atol=0)
    assert not report.ok, str(report)
