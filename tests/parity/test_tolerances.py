"""Each output has the tolerance of its own path, and nothing large or saturated hides a fault in it."""

import numpy as np
import pytest
import tensorflow as tf

import yobx
from tests.parity.support import against, assert_tells_apart, spec, written
from tests.support import floats, ints
from yobx.parity.comparison import Tolerance, compare

ROWS, WEIGHTS = [spec(None, 8)], floats(8, 5)


@pytest.mark.parametrize("batch", [None, 1])
@pytest.mark.parametrize(("large", "small"), [(1e5, 1.0), (1.0, 1e-7)])
def test_a_small_column_is_not_drowned(batch, large, small):
    def model(error):
        return lambda x: tf.concat([(x @ WEIGHTS + 30) * large, x @ WEIGHTS[:, :1] * small * error], 1)

    feeds = [floats(batch or 4, 8, seed=seed) for seed in range(3)]
    assert_tells_apart(model(1), model(1.01), [spec(batch, 8)], feeds=feeds)


def test_small_results_of_an_approximated_activation_pass():
    report = yobx.to_onnx(lambda x: tf.nn.silu(x @ WEIGHTS / 4 + [0, 0, -9, -14, -25]), ROWS).verify()
    assert report.ok, report


@pytest.mark.parametrize("dtype", [tf.bfloat16, tf.float16])
def test_one_coarse_output_does_not_loosen_another(dtype):
    def model(scale):
        return lambda x: (x * scale, tf.cast(tf.cast(x, dtype) * 3, tf.float32))

    assert_tells_apart(model(2.0), model(2.002), ROWS)


def test_weights_that_are_stored_in_float16_do_not_loosen_it():
    weights = tf.Variable(WEIGHTS.astype(np.float16))
    assert_tells_apart(*(lambda x, k=k: x @ tf.cast(weights, tf.float32) * k for k in (1, 1.002)), ROWS)


def test_the_file_cannot_loosen_its_own_tolerance():
    assert_tells_apart(lambda x: x, lambda x: tf.cast(tf.cast(x, tf.float32), tf.float64), [spec(9, dtype=tf.float64)])


@pytest.mark.parametrize("squash", [tf.nn.softmax, tf.sigmoid, tf.tanh])
def test_a_fault_behind_a_saturated_output_fails(squash):
    def model(weights):
        return lambda x: tf.reshape(squash(tf.tanh(x) @ weights + [500, -300, -300, -300, -300]), [-1, 1, 5])

    report = assert_tells_apart(model(WEIGHTS), model(WEIGHTS[::-1].copy()), ROWS)
    assert "saturated output_0 in every run, so its logits were compared too" in str(report)


def test_logits_that_a_softmax_cannot_tell_apart_pass():
    bias = np.float32([500, 0, 0, 0, 0, 0, 0, 0])
    assert against(*(lambda x, k=k: tf.nn.softmax(tf.tanh(x) + (bias - k)) for k in (0, 77)), ROWS).ok


@pytest.mark.parametrize(
    ("options", "is_ok"), [({}, False), ({"atol": 1}, True), ({"atol": 0.9}, False), ({"rtol": 0.01}, True)]
)
def test_the_users_tolerances_apply_to_integers(options, is_ok):
    report = against(lambda x: x, lambda x: x + 1, [spec(3, dtype=tf.int32)], feeds=[[[100, -200, 300]]], **options)
    assert (report.ok, report.outputs[0].max_error) == (is_ok, 1)


def test_integers_and_strings_must_be_equal_and_infinities_must_agree():
    def differ(got, want, **options):
        return compare(got, want, Tolerance(**options).allowed(want)).problem is not None

    assert differ(ints(3, dtype=np.int64) + 2**60, ints(3, dtype=np.int64) + 2**60 + 1)
    assert differ(np.uint8([0]), np.uint8([255]), atol=1)
    assert differ(np.int64([-(2**63)]), np.int64([2**63 - 1]), atol=1)
    assert differ(np.array([True]), np.array([False]), atol=1)
    assert differ(np.float32([np.inf, 1]), np.float32([-np.inf, 1]))
    assert not differ(np.float32([np.inf, np.nan]), np.float32([np.inf, np.nan]))
    assert not differ(np.array(["é"], object), np.array(["é".encode()], object))


def test_names_that_match_are_paired_by_name():
    def source(x):
        return {"a": x + 1, "b": x * 2, "c": -x}

    def verified(body):
        ports = "(float[n] x) => (float[n] b, float[n] other, float[n] a) <float one = {1}, float two = {2}>"
        return yobx.verify(source, written(f"{ports} {{ other = Neg(x) {body} }}"), locate=False)

    assert "paired in order: c with other" in str(right := verified("a = Add(x, one) b = Mul(x, two)"))
    assert right.ok
    assert not verified("b = Add(x, one) a = Mul(x, two)").ok


def test_outputs_that_are_numbered_from_one_are_paired_in_order():
    assert yobx.verify(
        lambda x: (x, -x), yobx.to_onnx(lambda x: (x, -x), ROWS, output_names=["output_1", "output_2"]).proto
    )


def test_nothing_but_nan_is_no_pass():
    report = yobx.to_onnx(lambda x: tf.math.log(tf.tanh(x) - 2), ROWS).verify()
    assert not report.ok
    assert "nothing was compared" in str(report)
