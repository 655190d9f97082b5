import numpy as np
import tensorflow as tf

from tests.support import SPECIAL, floats, ints, texts
from tests.tensorflow.oracle import Case, every_way, unary

R = tf.raw_ops
HUGE = np.uint64([2**63 + 1, 5, 2**64 - 1, 5, 2**63])


def both_sides(rows, values):
    return tf.searchsorted(rows, values), tf.searchsorted(rows, values, "right", tf.int64)


test_searching = every_way(
    {
        "searchsorted": Case(
            both_sides, [[np.sort(ints(n, k)), ints(n, 9, seed=1)] for n, k in ((2, 30), (1, 1), (3, 0), (0, 4))]
        ),
        "searchsorted_not_finite": Case(both_sides, [[np.float32([-np.inf, 0, 0, 1, np.inf]), SPECIAL]]),
        "bucketize": unary(
            lambda x: [R.Bucketize(input=x, boundaries=b) for b in ([-1, 0, 0, 0.5], [])], SPECIAL, floats(0)
        ),
        "bucketize_integers": unary(
            lambda x: R.Bucketize(input=x, boundaries=[-1.5, 0, 3]), ints(4, 5, dtype=np.int64)
        ),
        "unique": unary(tf.unique_with_counts, ints(20), ints(1), ints(0)),
        "unique_floats": unary(lambda x: tf.unique(x, tf.int64), np.r_[SPECIAL, SPECIAL[::-1]], floats(0)),
        "unique_strings": unary(tf.unique_with_counts, texts("b", "", "é", "b", "")),
        "unique_slices": unary(
            lambda x: [R.UniqueWithCountsV2(x=x, axis=[axis]) for axis in (0, -1)],
            *(ints(n, 2, 9, low=0, high=2) for n in (1, 3)),
        ),
        "uint64_order": unary(
            lambda x: (tf.unique(x), tf.math.top_k(x, 3), tf.reduce_max(x), tf.reduce_min(x), tf.argmax(x)), HUGE
        ),
        "sort": unary(
            lambda x: (tf.sort(x), tf.sort(x, 0, "DESCENDING"), tf.argsort(x, stable=True)),
            ints(3, 9),
            ints(2, 1),
            ints(0, 3),
        ),
        "difference": Case(
            lambda x, y: R.ListDiff(x=x, y=y), [[ints(n), ints(k, seed=1)] for n, k in ((9, 7), (3, 0), (0, 2))]
        ),
        "nth_element": unary(
            lambda x: [R.NthElement(input=x, n=1, reverse=flag) for flag in (True, False)], floats(2, 5), floats(3, 2)
        ),
        "in_top_k": Case(
            lambda targets, scores: tf.math.in_top_k(targets, scores, 2),
            [
                [np.int32([0, 1, 2, 3, -1]), np.float32([[1, 1, 1], [3, 1, 2], [np.nan, 0, 5], [1, 2, 3], [1, 2, 3]])],
                [ints(9, low=0, high=4), floats(9, 4)],
            ],
        ),
        "permutations": unary(
            lambda x: (tf.math.invert_permutation(x), tf.unravel_index(x, [2, 3]), tf.unravel_index(x[0], [3, 2])),
            np.int32([3, 0, 4, 1, 2]),
            np.int32([0]),
        ),
        "isotonic": unary(
            lambda x: [tf.nn.isotonic_regression(x, flag) for flag in (True, False)],
            floats(3, 9),
            np.float32([[1, 1, 3, 2, 2]]),
        ),
    }
)
