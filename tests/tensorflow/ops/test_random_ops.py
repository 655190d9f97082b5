import keras
import numpy as np
import pytest
import tensorflow as tf
from scipy import stats

import yobx
from tests.support import NEWEST_OPSET, floats, run, session_for
from tests.tensorflow.oracle import check, unary

R, COUNT = tf.random, 4000
SIZE = tf.TensorSpec([], tf.int32, name="n")
GENERATOR = R.Generator.from_seed(1)


def seed_of(n):
    return tf.stack([n, 7])


DISTRIBUTIONS = {
    "uniform": lambda n: R.uniform([n], -2, 3),
    "uniform_float16": lambda n: R.uniform([n], dtype=tf.float16),
    "integers": lambda n: R.uniform([n], -3, 4, tf.int32),
    "wide_integers": lambda n: R.uniform([n], -(2**62), 2**62, tf.int64),
    "normal": lambda n: R.normal([n], 1.0, 2.0, tf.float64),
    "truncated_normal": lambda n: R.truncated_normal([n]),
    "gamma": lambda n: R.gamma([n], [0.3, 4.0]),
    "poisson": lambda n: R.poisson([n], [0.5, 70.0]),
    "categorical": lambda n: tf.transpose(R.categorical([[0.0, 1.0, -np.inf, 2.0], [5.0, 0.0, 4.0, 0.0]], n)),
    "shuffle": lambda n: R.shuffle(tf.range(2 * n))[:n],
    "generator": lambda n: GENERATOR.normal([n]),
    "dropout": lambda n: tf.nn.dropout(tf.ones([n]), 0.3),
    "candidates": lambda n: R.log_uniform_candidate_sampler(tf.zeros([n, 1], tf.int64), 1, COUNT, False, 50)[0],
}


@pytest.mark.parametrize("opset", [13, 18, 20, 21])
@pytest.mark.parametrize("name", DISTRIBUTIONS)
def test_dtype_shape_and_distribution(name, opset):
    converted = yobx.convert_tf_function(DISTRIBUTIONS[name], [SIZE], opset=opset)
    assert any("is random" in warning for warning in converted.warnings)
    for count in (0, COUNT):
        (got,), want = run(converted.proto, np.int32(count)), DISTRIBUTIONS[name](tf.constant(count)).numpy()
        assert (got.dtype, got.shape) == (want.dtype, want.shape)
    assert np.min(stats.ks_2samp(got.astype(float), want.astype(float), method="asymp").pvalue) > 1e-8


def test_the_newest_opset_has_no_random_kernels_and_the_refusal_names_one_that_does():
    with pytest.raises(yobx.UnsupportedOpsError, match=r"RandomUniform \(1x\).*ask for opset 21"):
        yobx.convert_tf_function(DISTRIBUTIONS["uniform"], [SIZE], opset=NEWEST_OPSET)


def test_two_draws_are_independent_and_each_run_draws_again():
    session = session_for(
        yobx.convert_tf_function(lambda n: (R.normal([n]), R.normal([n]), R.normal([9])), [SIZE]).proto
    )
    first, second = run(session, np.int32(COUNT)), run(session, np.int32(COUNT))
    assert abs(np.corrcoef(first[0], first[1])[0, 1]) < 0.1
    assert not np.array_equal(first[2], second[2])


def test_a_loop_draws_in_each_iteration():
    converted = yobx.convert_tf_function(lambda n: tf.map_fn(lambda _: R.normal([]), tf.zeros([n])), [SIZE])
    assert len(set(run(converted.proto, np.int32(20))[0])) == 20


def test_one_stateless_seed_gives_one_draw():
    def function(n):
        seed = seed_of(n)
        return R.stateless_normal([9], seed), R.stateless_normal([9], seed), R.stateless_normal([9], seed + 1)

    one, same, other = run(yobx.convert_tf_function(function, [SIZE]).proto, np.int32(1))
    assert np.array_equal(one, same)
    assert not np.array_equal(one, other)


def test_a_constant_stateless_seed_gives_tensorflows_values():
    assert not check(unary(lambda x: x + R.stateless_normal([3], [1, 2]), floats(2, 3), floats(1, 3))).warnings


def test_verify_still_finds_a_wrong_output_beside_a_random_one():
    def function(x):
        return tf.tanh(x), R.normal(tf.shape(x))

    wrong = {"Tanh": lambda g, sts, outputs, op: g.op.Sigmoid(sts[op.inputs[0].name])}
    assert not yobx.convert_tf_function(function, [tf.TensorSpec([None, 3])], extra_converters=wrong).verify().ok


def test_dropout_in_training_needs_no_state():
    layer = keras.layers.Dropout(0.5)
    converted = yobx.to_onnx(lambda x: layer(x, training=True), [tf.TensorSpec([None, 50])])
    assert not converted.initial_state
    assert set(run(converted.proto, np.ones((4, 50), np.float32))[0].flat) == {0, 2}
    assert converted.verify().ok
