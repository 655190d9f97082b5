"""A random model is compared on the same draws, or by its distribution where the draws cannot be fixed."""

import keras
import numpy as np
import pytest
import tensorflow as tf
import torch
import torch.nn.functional as F

import yobx
from tests.parity.support import against, assert_tells_apart, spec, written
from tests.support import floats
from tests.torch.oracle import Module
from yobx.parity.comparison import Tolerance
from yobx.parity.distributions import compare_distributions

ROWS, WEIGHTS = [spec(None, 8, name="x")], floats(8, 5)
KERAS_DROPOUT = keras.layers.Dropout(0.4)


@pytest.mark.parametrize(
    "noisy",
    [
        lambda x: tf.nn.dropout(x, 0.5),
        lambda x: tf.nn.dropout(x, 0.95),
        lambda x: KERAS_DROPOUT(x, training=True),
        lambda x: x + tf.random.normal(tf.shape(x)),
        lambda x: x * tf.random.truncated_normal([8]) + tf.random.uniform([], 2, 3),
        lambda x: tf.random.shuffle(x),
        lambda x: tf.while_loop(lambda y: True, lambda y: [tf.nn.dropout(y, 0.1)], [x], maximum_iterations=3)[0],
    ],
)
def test_a_small_fault_behind_tensorflows_draws_fails(noisy):
    report = assert_tells_apart(lambda x: noisy(x) @ WEIGHTS, lambda x: noisy(x) @ WEIGHTS * 1.002, ROWS)
    assert report.outputs[0].compared_by_value


@pytest.mark.parametrize(
    "noisy",
    [
        lambda x: F.dropout(x, 0.3),
        lambda x: F.dropout1d(x, 0.3),
        lambda x: x + torch.randn_like(x) * torch.rand(4),
        lambda x: torch.normal(x, 2.0) * torch.bernoulli(x.sigmoid()),
        lambda x: F.scaled_dot_product_attention(x, x, x, dropout_p=0.2),
    ],
)
def test_a_small_fault_behind_pytorchs_draws_fails(noisy):
    right, wrong = (Module(lambda self, x, k=k: noisy(x) * k) for k in (1, 1.002))
    assert assert_tells_apart(right, wrong, (torch.rand(2, 3, 4),)).outputs[0].compared_by_value


def test_a_stateless_op_with_a_random_seed_passes():
    def function(x):
        return x + tf.random.stateless_normal([8], tf.random.uniform([2], 0, 1000, tf.int32))

    assert (report := yobx.to_onnx(function, ROWS).verify()).ok, str(report)


def test_two_generators_are_independent():
    one, other = keras.layers.GaussianNoise(1), keras.layers.GaussianNoise(1)
    report = yobx.to_onnx(lambda x: one(x, training=True) - other(x, training=True), ROWS).verify()
    assert report.ok, str(report)


def test_the_chance_of_an_event_is_compared():
    assert_tells_apart(*(lambda x, p=p: tf.where(tf.random.uniform([8]) < p, x, -x) for p in (0.5, 0.7)), ROWS)


def test_a_rate_that_is_an_input():
    right, wrong = (lambda x, keep, k=k: k * tf.nn.dropout(x, 1 - keep) for k in (1, -1))
    assert_tells_apart(lambda x, keep: right(x, keep), lambda x, keep: wrong(x, keep), [*ROWS, spec()])


def test_only_an_output_that_the_sources_draws_reach_may_be_random():
    def noise(x):
        return tf.random.gamma(tf.shape(x), 2.0)

    report = against(lambda x: (x * 2, noise(x)), lambda x: (noise(x), noise(x)), ROWS)
    assert [output.ok for output in report.outputs] == [False, True]


def test_a_file_must_draw_where_the_source_does():
    assert not against(lambda x: tf.nn.dropout(x, 0.5), lambda x: x, ROWS).ok


@pytest.mark.parametrize("source", [lambda x: tf.nn.dropout(x, 0.4), lambda x: KERAS_DROPOUT(x, training=True)])
def test_another_converters_dropout(source):
    def verified(rate):
        constants = f"<float rate = {{{rate}}}, bool on = {{1}}>"
        file = written(f"(float[n, 8] x) => (float[n, 8] y) {constants} {{ y = Dropout(x, rate, on) }}")
        return yobx.verify(source, file, locate=False)

    assert verified(0.4).ok, str(verified(0.4))
    assert not verified(0.41).ok


@pytest.mark.parametrize(
    "sampler",
    [
        lambda k: lambda x: k * tf.random.gamma([4], tf.exp(x)),
        lambda k: lambda x: tf.random.uniform(tf.shape(x), 0, 6 + 3 * k, tf.int32),
    ],
)
def test_other_draws_are_compared_by_their_distribution(sampler):
    report = assert_tells_apart(sampler(1), sampler(-1), ROWS)
    assert not report.outputs[0].compared_by_value
    assert "roughly its distribution" in str(report)


def test_rounding_behind_a_dropout_is_no_other_distribution():
    x, rng = floats(3, 6), np.random.default_rng(0)

    def dropped(values):
        return {0: [values * (rng.random(x.shape) > 0.52) for _ in range(300)]}

    assert not compare_distributions(dropped(np.nextafter(x, 9)), dropped(x), Tolerance())
    assert compare_distributions(dropped(x * 1.1), dropped(x), Tolerance())


def test_pytorchs_other_draws_too():
    right, wrong = (Module(lambda self, x, k=k: torch.poisson((k * x).sigmoid() * 9)) for k in (1, -1))
    assert not assert_tells_apart(right, wrong, (torch.randn(4, 6) * 3,)).outputs[0].compared_by_value


def test_a_module_that_seeds_itself_is_compared_on_fixed_draws():
    def noisy(x):
        torch.manual_seed(0)
        return x + torch.randn_like(x)

    assert_tells_apart(Module(lambda self, x: noisy(x)), Module(lambda self, x: -noisy(x)), (torch.randn(3, 4),))


def test_the_temperature_of_a_sampler_is_compared():
    assert_tells_apart(*(lambda x, t=t: tf.random.categorical(x @ WEIGHTS / t, 3) for t in (1, 0.9)), ROWS)
    right, wrong = (Module(lambda self, x, t=t: torch.multinomial((x / t).softmax(-1), 2, True)) for t in (1, 0.9))
    assert_tells_apart(right, wrong, (torch.randn(40, 6),))
    right, wrong = (Module(lambda self, x, t=t: torch.multinomial((x / t).softmax(-1), 1)) for t in (1, 0.3))
    assert_tells_apart(right, wrong, (torch.randn(40, 6),))


def test_which_elements_share_a_draw_is_compared():
    assert_tells_apart(lambda x: x + tf.random.normal(tf.shape(x)), lambda x: x + tf.random.normal([]), ROWS)
    right, wrong = (Module(lambda self, x, drop=drop: drop(x, 0.5)) for drop in (F.dropout2d, F.dropout))
    assert_tells_apart(right, wrong, (torch.randn(2, 3, 4, 4),))

    def twice(is_shared):
        def function(x):
            noise = tf.random.normal([8])
            return x + noise, x - (noise if is_shared else tf.random.normal([8]))

        return function

    assert_tells_apart(twice(False), twice(True), ROWS)


def test_a_random_shape_is_compared():
    assert_tells_apart(
        *(lambda x, p=p: tf.boolean_mask(x, tf.random.uniform([8]) < p, axis=1) for p in (0.3, 0.8)), ROWS
    )
