"""Small graphs, composed at random, which meet the passes in combinations that no written case does."""

import numpy as np
import pytest
import tensorflow as tf
from hypothesis import given, reject
from hypothesis import strategies as st

from tests.support import NEWEST_OPSET, floats
from tests.tensorflow.oracle import Case, check

N = tf.nn


def _channels(x, count):
    """With a known number of channels, which weights need."""
    return tf.ensure_shape(tf.tile(x, [1, 1, 1, count])[..., :count], [None, None, None, count])


def _along(axis, part):
    return (*[slice(None)] * (axis % 4), part)


def _merged(x, axis):
    sizes = tf.unstack(tf.shape(x))
    axis = axis % 3
    return tf.reshape(x, [*sizes[:axis], -1, 1, *sizes[axis + 2 :]])


def _looped(x, y, axis):
    return tf.while_loop(lambda i, z: i < tf.shape(y)[axis], lambda i, z: (i + 1, tf.tanh(z) + x), (0, x))[1]


def _gradient(x, y, axis):
    with tf.GradientTape() as tape:
        tape.watch(x)
        score = tf.sin(N.avg_pool2d(x, 2, 1, "SAME") * tf.reduce_mean(x, axis, keepdims=True) / 9)
    return tape.gradient(score, x)


#: Each takes two tensors of rank 4 and an axis, and gives one of rank 4 that is not empty. All are continuous.
STEPS = {
    "activation": lambda x, y, axis: [N.relu, tf.tanh, N.gelu, tf.sigmoid][axis](x),
    "average_pool": lambda x, y, axis: N.avg_pool2d(x, 2, 1 + axis % 2, "SAME"),
    "band": lambda x, y, axis: tf.linalg.band_part(x, min(axis, 1), 1),
    "branch": lambda x, y, axis: tf.cond(tf.shape(x)[axis] > 2, lambda: tf.transpose(x), lambda: y * 2),
    "broadcast": lambda x, y, axis: x * tf.reduce_mean(y) + tf.reduce_max(x, axis, keepdims=True),
    "casts": lambda x, y, axis: tf.cast(tf.cast(x, tf.float64) / tf.cast(tf.shape(y)[axis], tf.float64), tf.float32),
    "concat": lambda x, y, axis: tf.concat([x, tf.reduce_sum(x, axis, keepdims=True)], axis),
    "convolution": lambda x, y, axis: N.conv2d(_channels(x, 2), floats(3, 2, 2, 3) / 3, 1 + axis % 2, "SAME"),
    "cumsum": lambda x, y, axis: tf.cumsum(x, axis, reverse=axis < 0),
    "depthwise": lambda x, y, axis: N.depthwise_conv2d(_channels(x, 2), floats(2, 2, 2, 1), [1] * 4, "SAME"),
    "diagonal": lambda x, y, axis: tf.linalg.diag(tf.reduce_sum(x, axis)),
    "dilated": lambda x, y, axis: N.atrous_conv2d(_channels(x, 2), floats(2, 2, 2, 2) / 2, 2, "SAME"),
    "einsum": lambda x, y, axis: tf.einsum("abcd,abed->aceb", x, tf.tanh(x)),
    "fourier": lambda x, y, axis: tf.math.real(tf.signal.ifft(tf.complex(x, -x))),
    "gather": lambda x, y, axis: tf.gather(x, [[0, 0]] % tf.shape(y)[0], axis=axis)[_along(axis, 0)],
    "gradient": _gradient,
    "loop": _looped,
    "map": lambda x, y, axis: tf.map_fn(lambda row: tf.reverse(row, [axis % 3]) - tf.reduce_mean(y), x),
    "matmul": lambda x, y, axis: tf.matmul(tf.tanh(x), x, transpose_a=axis < 0, transpose_b=axis >= 0),
    "max_pool": lambda x, y, axis: N.max_pool2d(x, 3, 2, "SAME"),
    "moments": lambda x, y, axis: N.batch_normalization(x, *N.moments(x, [axis], keepdims=True), None, None, 0.1),
    "pad": lambda x, y, axis: tf.pad(
        x, np.eye(4, dtype=int)[axis][:, None] * [1, 1], ["CONSTANT", "SYMMETRIC"][axis % 2]
    ),
    "patches": lambda x, y, axis: tf.image.extract_patches(x, [1, 2, 1, 1], [1, 2, 1, 1], [1] * 4, "SAME"),
    "reshape": lambda x, y, axis: _merged(x, axis),
    "reshape_like": lambda x, y, axis: tf.reshape(tf.transpose(x), tf.shape(x)),
    "residual": lambda x, y, axis: x + tf.sin(x) * 0.5,
    "resize": lambda x, y, axis: tf.image.resize(x, tf.shape(y)[1:3], ["bilinear", "nearest"][axis % 2]),
    "roll": lambda x, y, axis: tf.roll(x, tf.shape(y)[0], axis),
    "scatter": lambda x, y, axis: tf.tensor_scatter_nd_add(x, [[0, 0], [0, 0]], tf.stack([x[-1, -1], x[0, -1]])),
    "segments": lambda x, y, axis: tf.math.segment_mean(x, tf.range(tf.shape(x)[0]) // 2),
    "select": lambda x, y, axis: tf.where(x > 0, x, tf.sin(x) * tf.reduce_max(y)),
    "slice": lambda x, y, axis: x[_along(axis, slice(None, None, -2))],
    "softmax": lambda x, y, axis: N.softmax(x, axis),
    "sort": lambda x, y, axis: tf.sort(x, axis),
    "squeeze": lambda x, y, axis: tf.expand_dims(tf.reduce_min(x, axis), -1 - axis),
    "stack": lambda x, y, axis: tf.stack([x, -x], axis)[0],
    "stretch": lambda x, y, axis: tf.image.resize(
        x, tf.shape(x)[1:3] + 1, ["bicubic", "area"][axis % 2], antialias=axis < 0
    ),
    "swap": lambda x, y, axis: tf.transpose(x, [0, 3, 1, 2] if axis < 0 else [0, 2, 3, 1]),
    "transposed_convolution": lambda x, y, axis: N.conv2d_transpose(
        _channels(x, 2), floats(3, 2, 2, 2) / 2, tf.concat([tf.shape(x)[:3] * [1, 2, 1], [2]], 0), [2, 1], "SAME"
    ),
    "transpose": lambda x, y, axis: tf.transpose(x, np.roll([0, 2, 1, 3], axis)),
}
EARLIER = st.integers(1, 3)


@given(
    st.lists(st.tuples(st.sampled_from(list(STEPS)), EARLIER, EARLIER, st.integers(-4, 3)), min_size=2, max_size=7),
    st.lists(st.tuples(st.integers(1, 4), st.integers(0, 2)), min_size=4, max_size=4),
    st.sampled_from([13, 18, 20, NEWEST_OPSET]),
)
def test_a_random_graph_gives_tensorflows_answer(steps, axes, opset):
    @tf.autograph.experimental.do_not_convert
    def function(x):
        values = [x] * 3
        for name, first, second, axis in steps:
            values.append(tf.ensure_shape(STEPS[name](values[-first], values[-second], axis), [None] * 4))
        return values[-3:]

    feeds = [[floats(*(size + run * growth for size, growth in axes))] for run in (0, 1)]
    check(Case(function, feeds, rtol=1e-3, atol=1e-3), opset=opset)


#: TensorFlow's Python code needs the rank for the steps that are left out, or they fill a TensorArray.
AT_ANY_RANK = [name for name in STEPS if name not in ("gradient", "loop", "map", "reshape", "resize", "stretch")]


@pytest.mark.slow
@given(
    st.lists(st.tuples(st.sampled_from(AT_ANY_RANK), EARLIER, EARLIER, st.integers(-4, 3)), min_size=2, max_size=5),
    st.lists(st.integers(2, 4), min_size=4, max_size=4),
)
def test_a_random_graph_whose_ranks_are_unknown(steps, sizes):
    @tf.autograph.experimental.do_not_convert
    def function(x):
        values = [tf.squeeze(x)] * 3
        for name, first, second, axis in steps:
            values.append(STEPS[name](values[-first], values[-second], axis))
        return values[-3:]

    case = Case(function, [[floats(*(size + run for size in sizes))] for run in (0, 1)], rtol=1e-3, atol=1e-3)
    try:
        case.answers  # noqa: B018
    except (ValueError, TypeError):  # TensorFlow cannot trace it.
        reject()
    check(case)
