import inspect

import numpy as np
import pytest
import tensorflow as tf
from hypothesis import assume, given
from hypothesis import strategies as st

import yobx
from tests.support import SPECIAL, assert_same, floats, ints, op_counts, run
from tests.tensorflow.oracle import Case, check, every_way, unary
from yobx.tensorflow.ops import shape_ops

X = floats(2, 3, 5), floats(4, 1, 5), floats(0, 2, 5)
i32, i64 = np.int32, np.int64
NUMBERS = [np.bool_, np.int8, np.uint8, np.int16, np.uint16, i32, np.uint32, i64, np.uint64, np.float16, np.float64]


def squeezed(x):
    y = tf.squeeze(x)
    return tf.shape(y), tf.rank(y), tf.reshape(y[..., :1], [-1]), tf.reshape(tf.expand_dims(y, -1), [-1])


test_cases = every_way(
    {
        "reshape_minus_one": unary(lambda x: tf.reshape(x, [-1, 5]), *X),
        "reshape_flatten_rows": unary(lambda x: tf.reshape(x, [tf.shape(x)[0], -1]), *X),
        "reshape_swapped_sizes": unary(lambda x: tf.reshape(x, [5, tf.shape(x)[1], tf.shape(x)[0]]), *X),
        "reshape_literal_zero": unary(lambda x: tf.reshape(x, [3, 0, 7]), floats(2, 0), floats(0, 5)),
        "reshape_zero_and_minus_one": unary(lambda x: tf.reshape(x, [0, -1]), floats(0, 2, 3), floats(0, 4, 3)),
        "reshape_minus_one_beside_an_empty_axis": unary(
            lambda x: [tf.shape(tf.reshape(x, [k * tf.shape(x)[0], -1])) for k in (1, 2)],
            *(floats(*shape) for shape in ((2, 3, 4), (0, 1, 4), (0, 0, 4), (2, 0, 4))),
        ),
        "reshape_to_scalar": unary(lambda x: tf.reshape(x, []), floats(1, 1)),
        "reshape_fed": Case(
            tf.reshape,
            [[floats(2, 6), i64([3, -1])], [floats(4, 0), i64([0, 9])], [floats(0, 3), i64([-1, 6])]],
            takes_unknown_sizes=False,
        ),
        "squeeze_axes": unary(lambda x: tf.squeeze(x, [-1, 0]), floats(1, 3, 1), floats(1, 1, 1), floats(1, 0, 1)),
        "squeeze_all": unary(squeezed, floats(1, 1, 3), floats(2, 1, 3), floats(0, 1, 3)),
        "shape": unary(
            lambda x: (tf.shape(x), tf.shape(x, tf.int64), tf.size(x), tf.rank(x), tf.shape_n([x, x[..., 0]])), *X
        ),
        "shape_of_scalar": unary(tf.shape, floats()),
        "pack": unary(lambda x: [tf.stack([x, -x, x], axis) for axis in (0, 2, -1, -4)], *X),
        "pack_dtypes": unary(
            lambda x: [tf.stack([tf.cast(x, t), tf.cast(x + 1, t)]) for t in NUMBERS], ints(3, low=0), ints(0)
        ),
        "pack_strings": unary(lambda x: tf.stack([x, x], 1), np.array(["a", "é"], object), np.array([""], object)),
        "expand_dims": unary(lambda x: [tf.expand_dims(x, axis) for axis in (0, 3, -1, -4, [1])], *X),
        "expand_dims_fed": Case(tf.expand_dims, [[X[0], i32(1)], [X[1], i32(-1)], [X[2], i32(-4)]]),
        "expand_dims_computed": unary(lambda x: tf.expand_dims(x, tf.rank(x) - 1), *X),
        "transpose": unary(lambda x: (tf.transpose(x), tf.transpose(x, [1, 2, 0]), tf.transpose(x, [0, -1, 1])), *X),
        "transpose_computed": unary(lambda x: tf.transpose(x, tf.range(tf.rank(x))[::-1]), *X),
        "transpose_fed": Case(tf.transpose, [[X[0], i32([2, 0, 1])], [X[1], i32([1, 0, 2])], [X[2], i32([2, 1, 0])]]),
        "cast_truncates": unary(
            lambda x: [tf.cast(x, t) for t in (tf.int8, tf.int32, tf.int64, tf.bool)], floats(9) * 20, SPECIAL[3:]
        ),
        "cast_special": unary(lambda x: [tf.cast(x, t) for t in (tf.bool, tf.float16, tf.float64)], SPECIAL, floats(2)),
        "cast_wraps": unary(
            lambda x: [tf.cast(x, t) for t in NUMBERS], i64([-1, 300, 2**15, -200]), ints(2, dtype=i64)
        ),
        "cast_and_back_rounds": unary(
            lambda x: [tf.cast(tf.cast(x, t), tf.float32) for t in (tf.float16, tf.bfloat16, tf.int32, tf.bool)],
            floats(7) * 100,
            floats(2),
            rtol=0,
            atol=0,
        ),
        "slices": unary(lambda x: (x[..., ::-1], x[..., None, 1:2], x[None, ..., -1, None], x[:, -1, None, ::-2]), *X),
        "slice_before_the_start": unary(lambda x: (x[-9::-1], x[-9:], x[9::-1], x[:-9:-2], x[3 : 2**31 - 1 : -1]), *X),
        "slice_by_sizes": unary(
            lambda x: (x[: tf.shape(x)[1]], x[:, :, tf.shape(x)[0] - 1], x[-tf.shape(x)[1] :: -1]), *X
        ),
        "slice_fed": Case(
            lambda x, a, b, c: (x[..., a:b:c], x[..., ::c], x[..., a::c], x[..., :b:c]),
            [
                [x, *i32(abc)]
                for x in X[:2]
                for abc in ([0, 4, 2], [-9, 2, -1], [4, -9, -2], [3, 2**31 - 1, -1], [9, 1, 1])
            ],
        ),
    }
)

_bound = st.integers(-7, 7) | st.sampled_from([2**31 - 1, -(2**31)])
_subscript = st.tuples(_bound, _bound, st.sampled_from([1, 1, -1, 2, -2, 3, -5]))
_mask = st.integers(0, 31) | st.just(0)


@given(
    shape=st.lists(st.integers(0, 4), max_size=4),
    subscripts=st.lists(_subscript, min_size=1, max_size=5),
    masks=st.tuples(_mask, _mask, st.sampled_from([0, 0, 1, 2, 4, 8]), _mask, _mask),
    fed=st.booleans(),
    dynamic=st.booleans(),
)
def test_strided_slice_matches_tensorflow(shape, subscripts, masks, fed, dynamic):
    x, bounds = floats(*shape), list(i32(subscripts).T)
    masks = [mask % 2 ** len(subscripts) for mask in masks]
    for i in range(len(subscripts)):
        if masks[4] >> i & 1:  # An index must be in range and go forwards.
            bounds[0][i], bounds[2][i] = bounds[0][i] % 3 - 1, 1
    try:
        want = tf.strided_slice(x, *bounds, *masks).numpy()
    except tf.errors.InvalidArgumentError:
        assume(False)
    feed = [x, *bounds] if fed else [x]
    specs = [
        tf.TensorSpec([None] * x.ndim if dynamic else x.shape),
        *map(tf.TensorSpec.from_tensor, map(tf.constant, feed[1:])),
    ]

    def sliced(x, *given):
        return tf.ensure_shape(tf.strided_slice(x, *(given or bounds), *masks), [None] * want.ndim)

    assert_same(run(yobx.convert_tf_function(tf.function(sliced, autograph=False), specs).proto, *feed), [want])


@pytest.mark.parametrize(
    "name", ["reshape", "squeeze", "shape", "strided_slice", "pack", "expand_dims", "transpose", "cast"]
)
def test_converters_have_the_documented_signature(name):
    assert list(inspect.signature(getattr(shape_ops, f"convert_{name}")).parameters) == ["g", "sts", "outputs", "op"]


def test_static_shape_arithmetic_leaves_one_node():
    converted = check(
        unary(
            lambda x: tf.reshape(x, [tf.shape(x)[0], tf.shape(x)[1] * tf.shape(x)[2]]), floats(2, 3, 4), floats(0, 3, 4)
        )
    )
    assert op_counts(converted.proto) == {"Reshape": 1}


def test_a_cast_that_cuts_bits_off_is_refused():
    with pytest.raises(yobx.ConversionError, match="Truncate"):
        check(unary(lambda x: tf.raw_ops.Cast(x=x, DstT=tf.bfloat16, Truncate=True), floats(3)))
