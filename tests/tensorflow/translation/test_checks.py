"""What TensorFlow rejects by a check fails in the file, and what it accepts needs no warning."""

import numpy as np
import pytest
import tensorflow as tf

from tests.support import fails, floats, nested_op_counts, run
from tests.tensorflow.oracle import WAYS, Case, check, unary

GOOD = floats(2, 3, low=1, high=2), floats(4, 3, low=1, high=2)


def asserted(x):
    tf.debugging.assert_positive(x)
    return x * 2


def in_an_unused_loop(x):
    for row in x:
        tf.Assert(tf.reduce_min(row) > 0, [row])
    return x * 2


CHECKED = {
    "assertion": asserted,
    "numerics": lambda x: tf.debugging.check_numerics(tf.math.log(x), "logarithm"),
    "unused numerics": lambda x: [tf.debugging.check_numerics(1 / (x + 1), "quotient"), x * 2][1],
    "call": lambda x: tf.function(asserted)(x) + 1,
    "loop": lambda x: tf.map_fn(asserted, x),
    "unused loop": tf.function(in_an_unused_loop),
    "branch": lambda x: tf.cond(tf.shape(x)[0] > 1, lambda: asserted(x), lambda: x),
    "constant in a branch": lambda x: tf.cond(x[-1, 0] > 0, lambda: x, lambda: [tf.Assert(False, [1]), x][1]),
}


@pytest.mark.parametrize("name", CHECKED)
def test_a_check_fails_in_the_file_too(name):
    case, bad = unary(CHECKED[name], *GOOD), np.float32([[1, 2, 3], [-1, 2, 3]])
    for way in WAYS.values():
        way(case)
    converted = check(case)
    assert not converted.warnings and converted.verify(locate=True).ok
    with pytest.raises(tf.errors.InvalidArgumentError):
        tf.function(case.function, [tf.TensorSpec([None, 3])])(bad)
    assert fails(converted.proto, bad)


def test_a_failure_names_the_assertion_which_needs_no_branch():
    proto = check(unary(asserted, *GOOD)).proto
    assert not nested_op_counts(proto)["If"]
    with pytest.raises(Exception, match="the assertion assert_positive"):
        run(proto, -GOOD[0])


def test_a_branch_that_is_not_taken_checks_nothing():
    check(unary(CHECKED["branch"], -GOOD[0][:1], GOOD[1]))


@pytest.mark.parametrize("keepdims", [False, True])
def test_an_integer_product_over_axes_that_come_at_run_time(keepdims):
    x = np.int64([[3**20, 3**19, 5], [7, 2**40 + 1, 2**20 + 1]])
    feeds = [[x, np.int32([1])], [x, np.int32([-2])], [x[:1, :2], np.int32([-1])]]
    assert not check(Case(lambda x, axes: tf.reduce_prod(x, axes, keepdims), feeds)).warnings


def test_a_convolution_whose_groups_depend_on_its_input():
    kernel = floats(3, 2, 2, 6)
    images = [floats(2, 5, 6, channels) for channels in (2, 4, 6)]
    assert not check(unary(lambda x: tf.nn.conv2d(x, kernel, 2, "SAME"), *images, atol=1e-5)).warnings


def test_the_bits_of_a_nan_cannot_be_read():
    proto = check(unary(lambda x: tf.bitcast(x, tf.int32), floats(3), np.float32([np.inf]))).proto
    assert fails(proto, np.float32([np.nan]))


@pytest.mark.parametrize("dtype", [np.float16, np.float32, np.float64])
def test_where_keeps_the_sign_of_a_zero(dtype):
    def function(c, x):
        chosen = tf.where(c, x, -x), tf.where(c, x, 1), tf.where(c, dtype(-0.0), x)
        return *chosen, *(1 / y[::-1] for y in chosen)

    feed = [np.array([True, True, False, False, True]), np.array([-0.0, 0, -0.0, 0, -np.inf], dtype)]
    case = Case(function, [feed, [x[:1] for x in feed]])
    for got, want in zip(run(check(case).proto, *feed), case.answers[0], strict=True):
        assert np.array_equal(np.signbit(got), np.signbit(want))
