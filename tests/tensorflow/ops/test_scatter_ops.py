import keras
import numpy as np
import pytest
import tensorflow as tf

import yobx
from tests.support import SPECIAL, floats, ints
from tests.tensorflow.oracle import Case, every_way, unary

CUBES = floats(3, 4, 2), floats(4, 3, 3)
PLACES = np.array([[0, 1], [2, 2], [0, 1], [1, 0]])
WORDS = np.array([["oak", "elm"], ["", "Zürich"]], object), np.array([["fir"]], object), np.zeros((0, 2), object)


def table(keys, values, default):
    return tf.lookup.StaticHashTable(tf.lookup.KeyValueTensorInitializer(keys, values), default)


def scattering(function, dtype=np.float32, **options):
    feeds = [[(x * 4).astype(dtype), (floats(4, x.shape[2]) * 4).astype(dtype)] for x in CUBES]
    return Case(lambda x, updates: function(x, PLACES, updates), feeds, **options)


def partition_and_stitch(x):
    groups = tf.cast(x[:, 0] > 0, tf.int32) * 2
    parts = tf.dynamic_partition(x, groups, 3)
    return *parts, tf.dynamic_stitch(tf.dynamic_partition(tf.range(tf.shape(x)[0]), groups, 3), parts)


def update_slice(x):
    subscripts = {"begin": [1, 0, -1], "end": [0, 0, 0], "strides": [1, -2, 1]}
    masks = {"begin_mask": 2, "end_mask": 3, "shrink_axis_mask": 4}
    return tf.raw_ops.TensorStridedSliceUpdate(input=x, value=x[1:, ::2, 0], **subscripts, **masks)


NAMES = table(["oak", "Zürich", ""], tf.constant([1.5, np.inf, -2]), -1.0)
NUMBERS = table(tf.constant([7, -3, 0], tf.int32), ["seven", "minus three", "zero"], "?")
VECTORS = tf.lookup.experimental.MutableHashTable(tf.string, tf.float32, [0.5, -0.5])
VECTORS.insert(["elm", "fir"], floats(2, 2))
NOTHING = tf.lookup.experimental.MutableHashTable(tf.string, tf.int64, 4)


def words(*shape):
    return np.array([f"word {n} of those too long to be held inline" for n in range(np.prod(shape))], object).reshape(
        shape
    )


def move_strings(x):
    gathers = [x[0], x[:, -1], tf.gather(x, [[1], [0]], axis=1), tf.gather_nd(x, [[0, 1]]), *tf.unstack(x[:2], 2)]
    others = [
        tf.transpose(x),
        tf.tile(x, [2, 1, 2]),
        x[::-1, 1:],
        tf.broadcast_to(x[:1], tf.shape(x)),
        tf.concat([x, x], 1),
    ]
    loops = [tf.map_fn(lambda row: row[::-1], x), tf.foldl(lambda _, row: row, x)]
    return (
        *gathers,
        *others,
        *loops,
        tf.tensor_scatter_nd_update(x, [[1]], x[:1]),
        tf.where([[True], [False]], x[0, :2], x[1, :2]),
    )


CASES = {
    "strings": unary(move_strings, words(2, 3, 2), words(3, 2, 1)),
    "gather_nd": unary(
        lambda x: [tf.gather_nd(x, at) for at in (PLACES, PLACES[0], PLACES[:0], PLACES[:, None, :1])], *CUBES
    ),
    "update": scattering(tf.tensor_scatter_nd_update),
    "add": scattering(tf.tensor_scatter_nd_add),
    "add_half": scattering(tf.tensor_scatter_nd_add, np.float16, rtol=1e-2, atol=1e-2, needs_guards=True),
    "sub": scattering(tf.tensor_scatter_nd_sub, np.int32),
    "min": scattering(tf.tensor_scatter_nd_min),
    "max": scattering(tf.tensor_scatter_nd_max, np.int64),
    "max_of_special_values": unary(
        lambda x: tf.tensor_scatter_nd_max(x, tf.range(15)[:, None], tf.roll(x, 1, 0)), SPECIAL, SPECIAL[::-1]
    ),
    "scatter_nd": scattering(lambda x, at, updates: tf.scatter_nd(at, updates, tf.shape(x, tf.int64))),
    "where": unary(lambda x: (tf.where(x > 0), tf.where(x[0] * 0)), *CUBES, -CUBES[0]),
    "where_special": unary(tf.where, SPECIAL, SPECIAL[:0]),
    "top_k": unary(
        lambda x: [*tf.math.top_k(x, 2), *tf.math.top_k(tf.cast(x, "int8"), tf.shape(x)[2])], *CUBES, CUBES[0][:0]
    ),
    "top_k_of_infinities": unary(lambda x: tuple(tf.math.top_k(x, 4)), SPECIAL[1:], np.float32([-np.inf] * 5)),
    "update_nothing": unary(lambda x: tf.tensor_scatter_nd_update(x, PLACES[:0], x[0, :0]), *CUBES),
    "update_slice": unary(update_slice, *CUBES),
    "update_block": Case(
        lambda x, corner: keras.ops.slice_update(x, corner, -x[:2, :1]),
        [[CUBES[0], np.array([1, 2, 0], np.int32)], [CUBES[1], np.array([9, -1, 1], np.int32)]],
    ),
    "partition_and_stitch": unary(partition_and_stitch, floats(7, 2), floats(1, 3), floats(0, 2)),
    "stitch_repeats": unary(lambda x: tf.dynamic_stitch([[1, 0], 1], [x[:2], x[2]]), ints(3, 2), ints(4, 1)),
    "reverse_sequence": unary(lambda x: tf.reverse_sequence(x[:, :3], [0, 3, 2], 0, 1), *CUBES),
    "string_table": unary(lambda x: (NAMES.lookup(x), NAMES.size(), NOTHING.lookup(x)), *WORDS),
    "vector_table": unary(lambda x: tf.ensure_shape(VECTORS.lookup(x), [None, None, 2]), *WORDS),
    "integer_table": unary(lambda x: (NUMBERS.lookup(x), NUMBERS.lookup(x[0])), np.int32([7, 1, -3]), np.int32([0])),
}

test_scatters_and_tables = every_way(CASES)


def test_a_table_that_changes_is_refused():
    def function(x):
        VECTORS.insert(["new"], x)
        return VECTORS.lookup(["new"])

    with pytest.raises(yobx.UnsupportedOpsError, match="changes a table"):
        yobx.to_onnx(function, [tf.TensorSpec([1, 2])])
    assert VECTORS.size() == 2


@pytest.mark.parametrize(
    ("make", "reason"),
    [
        (lambda: tf.lookup.experimental.DenseHashTable(tf.string, tf.int64, -1, "<empty>", "<gone>"), "DenseHashTable"),
        (lambda: table([b"\xff"], [1], -1), "UTF-8"),
    ],
)
def test_other_tables_are_refused(make, reason):
    lookup = make().lookup
    with pytest.raises(yobx.UnsupportedOpsError, match=reason):
        yobx.to_onnx(lambda x: lookup(x), [tf.TensorSpec([None], tf.string)])
