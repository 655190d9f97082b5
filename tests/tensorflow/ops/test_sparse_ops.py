import numpy as np
import tensorflow as tf

from tests.support import floats, ints, texts
from tests.tensorflow.oracle import Case, every_way, unary

S, R = tf.sparse, tf.raw_ops


def holey(*shape, seed=0):
    x = floats(*shape, seed=seed)
    x[1:2] = 0
    return x * (floats(*shape, seed=seed + 1) > 0)


def on_sparse(function, **options):
    return unary(
        lambda x: function(S.from_dense(x), x), holey(4, 6), holey(3, 2), np.zeros((2, 2), np.float32), **options
    )


def on_ragged(function):
    def run(values, lengths):
        return function(tf.RaggedTensor.from_row_lengths(values, lengths, validate=False))

    return Case(run, [[floats(sum(lengths), 2), np.int64(lengths)] for lengths in ([2, 0, 3, 1], [0, 0], [1, 4, 0])])


def sets(a, b):
    functions = tf.sets.union, tf.sets.intersection, tf.sets.difference, lambda a, b: tf.sets.difference(a, b, False)
    return (
        [f(a, b) for f in functions],
        tf.sets.union(a, S.from_dense(b)),
        tf.sets.intersection(S.from_dense(a), S.from_dense(b)),
        tf.sets.size(S.from_dense(a)),
    )


def nested(x):
    twice = tf.RaggedTensor.from_row_splits(x, tf.stack([0, 1, 1, x.nrows()]), validate=False)
    return twice.to_tensor(), twice.to_tensor(5.0, shape=[2, 1, 3, 2]), twice.to_sparse(), tf.gather(twice, [2, 0, 2])


test_sparse = every_way(
    {
        "to_dense": on_sparse(
            lambda s, x: (
                S.to_dense(s, 7.0),
                S.transpose(s),
                S.reshape(s, [-1, 1, 2]),
                R.SparseToDense(sparse_indices=[0, 2], output_shape=[4], sparse_values=x[0, 0], default_value=1.0),
            )
        ),
        "strings": unary(lambda x: S.to_dense(S.from_dense(x), "?"), texts(["a", ""], ["", "é"]), opset=13),
        "fill_empty_rows": on_sparse(
            lambda s, x: R.SparseFillEmptyRows(
                indices=s.indices[::-1], values=s.values, dense_shape=s.dense_shape, default_value=9.0
            )
        ),
        "products": on_sparse(
            lambda s, x: (
                S.sparse_dense_matmul(s, x + 1, adjoint_b=True),
                S.sparse_dense_matmul(s, x + 1, adjoint_a=True),
                s * x[0],
                s / (x[:, :1] + 5),
            )
        ),
        "sums": on_sparse(
            lambda s, x: (S.add(s, x), S.add(s, t := S.from_dense(x[::-1]), 1.0), S.maximum(s, t), S.minimum(s, t))
        ),
        "joins_and_cuts": on_sparse(
            lambda s, x: (S.concat(-1, [s, s]), S.concat(0, [s, s]), S.slice(s, [1, 1], [9, 3]), S.split(s, 2, 0))
        ),
        "reductions": on_sparse(
            lambda s, x: [
                f(s, axis, keepdims, flag)
                for f in (S.reduce_sum, S.reduce_max)
                for axis, keepdims, flag in (
                    (-1, False, False),
                    (0, True, True),
                    ([0, 1], True, False),
                    (1, False, True),
                )
            ]
        ),
        "softmax": on_sparse(lambda s, x: S.softmax(s)),
        "sets": Case(sets, [[ints(n, 2, 5, low=0, high=5), ints(n, 2, 3, low=0, high=5)] for n in (3, 1)]),
    }
)

test_ragged = every_way(
    {
        "range": Case(
            lambda a, b: (
                tf.ragged.range(a),
                tf.ragged.range(a, b, 2),
                tf.ragged.range(a, b, -3),
                tf.ragged.range(tf.cast(a, tf.float32), 2.2, 0.75),
            ),
            [[ints(n), ints(n, seed=1)] for n in (7, 0)],
        ),
        "to_dense": on_ragged(
            lambda x: (
                x.to_tensor(),
                x.to_tensor([7.0, 8.0], shape=[5, 2, 2]),
                x.to_tensor(shape=[1, None, None]),
                x.to_sparse(),
            )
        ),
        "from_row_ids": Case(
            lambda x, rows: tf.RaggedTensor.from_value_rowids(x, rows, 4, validate=False).to_tensor("-"),
            [[texts(*"abcde"[: len(rows)]), np.int64(rows)] for rows in ([0, 2, 2, 2, 3], [1])],
        ),
        "gather": on_ragged(lambda x: (tf.gather(x, [1, 0, 0]), tf.gather(x, [[1], [0]]), x[:, :2], x[1])),
        "arithmetic": on_ragged(
            lambda x: (tf.reduce_sum(x, 1), tf.reduce_max(x, 1), tf.reduce_mean(x, 1), tf.concat([x, x * 2], 1))
        ),
        "map": on_ragged(
            lambda x: (
                tf.map_fn(lambda row: row[::-1] * row, x),
                tf.map_fn(tf.reduce_sum, x, fn_output_signature=tf.float32),
            )
        ),
        "map_to_ragged": unary(
            lambda x: tf.map_fn(tf.range, x, fn_output_signature=tf.RaggedTensorSpec([None], tf.int32)),
            np.int32([3, 0, 2]),
            np.int32([1]),
        ),
        "nested": on_ragged(nested),
    }
)
