import numpy as np
import tensorflow as tf

from tests.support import SPECIAL, floats, ints
from tests.tensorflow.oracle import Case, every_way, unary

X = floats(2, 4, 6), floats(3, 6, 4), floats(0, 4, 4)
TABLE = tf.Variable(floats(7, 3))
i32 = np.int32


def space_and_back(x):
    paddings, crops = tf.required_space_to_batch_paddings(tf.shape(x)[1:3], [2, 3])
    y = tf.space_to_batch_nd(x, [2, 3], paddings)
    return y, tf.batch_to_space(y * 2, [2, 3], crops)


test_cases = every_way(
    {
        "concat": unary(
            lambda x: [tf.concat([x, -x, x], axis) for axis in (0, -1)] + [tf.concat([x, x[:, :0]], 1)], *X
        ),
        "split": unary(lambda x: (tf.split(x, 2, -1), tf.split(x, [1, -1, 0, 2], 1), tf.split(x, [-1], 1)), *X),
        "split_fed": Case(lambda x, s: tf.split(x, s, 1, num=2), [[X[0], i32([3, -1])], [X[1], i32([0, 6])]]),
        "fed_axis": Case(
            lambda x, axis: (
                [tf.ensure_shape(y, [None] * 3) for y in (tf.concat([x, -x], axis), *tf.split(x, 2, axis))],
                tf.ensure_shape(tf.gather(x, [1, 0, 1], axis=axis), [None] * 3),
                tf.reverse(x, axis[None]),
                tf.roll(x, 1, axis),
            ),
            [[X[0], i32(axis)] for axis in (0, 1, -1)],
        ),
        "parallel_stack": unary(lambda x: tf.parallel_stack([x, -x]), X[0], takes_unknown_sizes=False),
        "linspace": Case(
            lambda a, n: (tf.linspace(a, 3.0, n), tf.raw_ops.LinSpace(start=a, stop=-1.0, num=n)),
            [[np.float32(0.3), i32(n)] for n in (1, 2, 7)],
        ),
        "unstack": unary(lambda x: tf.unstack(x, 3, -1), floats(2, 3), floats(0, 3)),
        "slice": unary(lambda x: tf.slice(x, [0, 1, 2], [-1, 2, 0]), *X),
        "slice_fed": Case(tf.slice, [[X[0], i32([1, 0, 2]), i32([1, -1, 3])], [X[1], i32([3, 6, 0]), i32([-1, 0, 1])]]),
        "tile": unary(lambda x: (tf.tile(x, [2, 1, 3]), tf.tile(x, [1, 0, 1]), tf.tile(x > 0, tf.shape(x))), *X),
        "broadcast_to": unary(lambda x: tf.broadcast_to(x[:, :1], tf.concat([[2], tf.shape(x)], 0)), *X),
        "broadcast_to_nothing": unary(lambda x: -tf.broadcast_to(-x, [3, 0]), floats(3, 1), floats(1, 1)),
        "fill": unary(
            lambda x: (tf.fill(tf.shape(x), np.inf), tf.zeros([70, 80]), tf.ones(tf.shape(x)[1:], tf.int64)), *X
        ),
        "like": unary(lambda x: (tf.raw_ops.ZerosLike(x=x), tf.raw_ops.OnesLike(x=x)), SPECIAL, floats(0)),
        "gather": Case(
            lambda x, i: (
                tf.gather(x, i, axis=1),
                tf.gather(x, i, axis=-1),
                tf.gather(x, 3, axis=2),
                tf.gather(TABLE, i),
            ),
            [[X[0], ints(2, 3, low=0, high=4)], [X[1], ints(0, 2)], [X[2], ints(1, 1, low=0, high=4)]],
        ),
        "gather_in_batches": Case(
            lambda x, i: [tf.gather(x, i, batch_dims=b, axis=a) for b, a in ((1, 1), (1, 2), (2, 2), (-1, -1))],
            [[x, ints(*x.shape[:2], n, low=0, high=4)] for x, n in zip(X, (3, 1, 2), strict=True)],
        ),
        "pad": unary(
            lambda x: [tf.pad(x, [[0, 0], [1, 3], [2, 0]], mode, 1.5) for mode in ("CONSTANT", "REFLECT", "SYMMETRIC")],
            *X[:2],
        ),
        "pad_fed": Case(
            lambda x, p: [tf.pad(x, p, mode) for mode in ("CONSTANT", "REFLECT", "SYMMETRIC")],
            [[ints(2, 3), i32([[1, 0], [2, 2]])], [ints(4, 2), i32([[0, 3], [0, 0]])]],
            takes_unknown_sizes=False,
        ),
        "reverse": unary(lambda x: (tf.reverse(x, [0, -1]), tf.reverse(x, [])), *X),
        "roll": unary(lambda x: (tf.roll(x, -2, 1), tf.roll(x, [7, -1, 2], [-1, 0, -1])), *X),
        "range": Case(tf.range, [list(i32(abc)) for abc in ([0, 7, 2], [5, -3, -3], [2, 2, 1])]),
        "float_range": Case(tf.range, [list(np.float32(abc)) for abc in ([0, 1, 0.1], [0, 0.9, 0.3], [5, 1, -0.7])]),
        "one_hot": unary(
            lambda i: (tf.one_hot(i, 4), tf.one_hot(i, 3, 5, -1, axis=0), tf.one_hot(i, 2, True, False, axis=1)),
            ints(2, 5, low=-2, high=6),
            ints(0, 1),
        ),
        "band_part": unary(
            lambda x: [tf.linalg.band_part(x, a, b) for a, b in ((-1, 0), (0, -1), (1, 2), (-1, -1))], *X
        ),
        "band_part_fed": Case(tf.linalg.band_part, [[X[0], i32(1), i32(-1)], [X[1], i32(-1), i32(2)]]),
        "space_to_batch": unary(space_and_back, floats(2, 5, 7, 3), floats(1, 4, 3, 3)),
    }
)
