"""Generated sizes lie on both sides of the model's limits, within a bounded amount of work."""

import pytest
import tensorflow as tf
import torch
from keras import layers

import yobx
from tests.parity.support import assert_tells_apart, spec
from tests.support import floats
from tests.tensorflow.oracle import chain
from tests.torch.oracle import Module

STEPS = [spec(None, None, 2, name="x")]


def length(x):
    return tf.shape(x)[1]


@pytest.mark.parametrize(
    "model",
    [
        lambda n: lambda x: tf.reduce_sum(x[:, :n], 1),
        lambda n: lambda x: tf.reduce_sum(x[..., -n:, :], 1),
        lambda n: lambda x: tf.cond(length(x) > n, lambda: x, lambda: -x),
        lambda n: lambda x: x * tf.cast(length(x) == n, tf.float32),
        lambda n: lambda x: x * tf.cast(tf.range(length(x)) < n, tf.float32)[:, None],
        lambda n: lambda x: tf.reduce_sum(x[:, ::4][:, :n], 1),
    ],
)
@pytest.mark.parametrize("limit", [20, 5000])
def test_sizes_go_around_a_limit(model, limit):
    assert_tells_apart(model(limit), model(limit + 1), STEPS)


def test_pytorchs_slices_are_limits_too():
    right, wrong = (Module(lambda self, x, n=n: x.flip(1).cumsum(1)[:, :n].sum(1)) for n in (5000, 5001))
    assert_tells_apart(right, wrong, (torch.rand(2, 6),), dynamic_shapes=({1: "time"},))


def test_the_last_row_of_a_table_of_positions_is_reached():
    table = floats(300, 2)
    wrong = table.copy()
    wrong[-1] = 0
    right, wrong = (lambda x, t=t: x + tf.constant(t)[: length(x)] for t in (table, wrong))
    assert max(assert_tells_apart(lambda x: right(x), lambda x: wrong(x), STEPS).sizes["x_dim1"]) == 300


def test_one_size_is_long():
    assert_tells_apart(lambda x: tf.reduce_sum(x, 1), lambda x: tf.reduce_sum(x[:, :2048], 1), STEPS)


def test_the_work_bounds_the_long_size():
    def cubic(x):
        return tf.reduce_max(x[:, None, None] * x[:, None] + x)

    report = yobx.to_onnx(cubic, [spec(None, name="x")]).verify()
    assert 64 <= max(report.sizes["batch"]) < 400


def test_a_limit_that_takes_too_much_work_is_reported():
    def quartic(x):
        return tf.reduce_max(x[:, None, None, None] * x[:, None, None] + x[:, None] * x) + x[:900]

    assert "axis batch was not taken past 900" in str(yobx.to_onnx(quartic, [spec(None)]).verify())


def test_the_search_for_a_start_does_not_exhaust_the_memory():
    def never(x):
        return tf.reshape(x[:, None, None] * x[:, None] * x, [2])

    assert "found no inputs" in str(yobx.to_onnx(never, [spec(None)]).verify())


@pytest.mark.parametrize(
    ("function", "inputs"),
    [
        (lambda x: x @ floats(37, 2), [spec(None, None)]),
        (lambda x: tf.reshape(x, [-1, 23, 23]), [spec(None, None)]),
        (lambda x: tf.nn.conv2d(x, floats(3, 3, 13, 2), 1, "SAME") + floats(19, 1, 2), [spec(None, None, None, None)]),
        (
            lambda x: (
                tf.reshape(tf.nn.conv2d(x, floats(3, 3, 1, 2), 2, "VALID"), [tf.shape(x)[0], -1]) @ floats(338, 2)
            ),
            [spec(None, None, None, 1)],
        ),
        (lambda a, b: tf.concat([a @ floats(11, 2), b @ floats(17, 2)], 1), [spec(None, None)] * 2),
    ],
)
def test_sizes_that_a_later_op_fixes_are_found(function, inputs):
    assert_tells_apart(function, lambda *xs: -function(*xs), inputs)


def test_sizes_are_large_enough_for_every_window():
    model = chain((None, None, 3), *(layers.Conv2D(2, 5, 2) for _ in range(4)), layers.GlobalAveragePooling2D())
    report = yobx.to_onnx(model).verify()
    assert report.ok, report
    assert min(report.sizes[next(axis for axis in report.sizes if axis.endswith("dim1"))]) >= 61


def test_audio_is_long_enough_for_a_frame():
    report = assert_tells_apart(*(lambda x, k=k: k * abs(tf.signal.stft(x, 400, 160)) for k in (1, 2)), [spec(1, None)])
    assert report.outputs[0].scale > 1
