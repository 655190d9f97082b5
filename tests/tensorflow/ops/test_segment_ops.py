import numpy as np
import tensorflow as tf

from tests.support import floats, ints
from tests.tensorflow.oracle import Case, every_way, unary

M, R = tf.math, tf.raw_ops
SORTED = [np.int32(ids) for ids in ([1, 1, 1, 3, 4, 4], [0, 0], [])]
NOT_FINITE = np.float32([np.nan, 1, 2, np.nan, -np.inf, -np.inf, np.inf, np.inf])


def in_order(x, ids):
    return [f(x, ids) for f in (M.segment_sum, M.segment_prod, M.segment_min, M.segment_max, M.segment_mean)]


def unsorted(x, ids, count):
    return [getattr(M, f"unsorted_segment_{kind}")(x, ids, count) for kind in ("sum", "prod", "min", "max")]


def second_versions(x, ids):
    functions = R.SegmentSumV2, R.SegmentProdV2, R.SegmentMaxV2, R.SegmentMinV2
    return [f(data=x, segment_ids=ids, num_segments=6) for f in functions]


def picked(x, picks, ids):
    functions = tf.sparse.segment_sum, tf.sparse.segment_mean, tf.sparse.segment_sqrt_n
    return [f(x, picks, ids, num_segments=count) for f in functions for count in (None, 6)]


def counts(x, weights):
    return (
        M.bincount(x[0]),
        M.bincount(x, weights, maxlength=4),
        M.bincount(x, minlength=9, axis=-1, binary_output=True),
        M.bincount(x, weights, axis=-1),
        M.bincount(tf.sparse.from_dense(x), axis=-1),
        M.bincount(tf.sparse.from_dense(x[0]), axis=-1),
        M.bincount(tf.RaggedTensor.from_tensor(x, padding=0), axis=-1),
    )


test_segments = every_way(
    {
        "sorted": Case(in_order, [[floats(len(ids), 2), ids] for ids in SORTED]),
        "sorted_integers": Case(in_order, [[ints(len(ids)), ids] for ids in SORTED]),
        "sorted_not_finite": Case(
            in_order, [[NOT_FINITE, np.int64([0, 0, 1, 1, 2, 2, 3, 3])]], needs_new_tensorflow=True
        ),
        "second_versions": Case(
            tf.function(second_versions, jit_compile=True),  # Only XLA has kernels for them.
            [[floats(len(ids), 2), ids] for ids in SORTED[:2]],
        ),
        **{
            f"unsorted_{dtype.__name__}": Case(
                unsorted,
                [
                    [floats(n, 3, 2, dtype=dtype), ints(n, 3, low=-1, high=k), np.int32(k)]
                    for n, k in ((4, 3), (1, 6), (0, 2))
                ],
                rtol=2e-3 if dtype == np.float16 else 1e-5,
                atol=2e-3 if dtype == np.float16 else 1e-6,
            )
            for dtype in (np.float32, np.float16, np.int64)
        },
        "unsorted_not_finite": Case(
            unsorted, [[NOT_FINITE, np.int64([0, 0, 1, 1, 2, 2, 3, 3]), np.int64(5)]], needs_new_tensorflow=True
        ),
        "picked": Case(picked, [[floats(4, 2), ints(len(ids), low=0, high=4), ids] for ids in SORTED]),
        "bincount": Case(counts, [[ints(n, k, low=0, high=6), floats(n, k)] for n, k in ((2, 7), (3, 2))]),
        "histogram_edges": unary(
            lambda x: tf.histogram_fixed_width(x, [-1.0, 1.0], 50),
            *(np.float32(np.arange(-n, n) / 25) for n in (25, 9)),
        ),
        "histogram": unary(
            lambda x: tf.histogram_fixed_width(x, [-1.0, 1.5], 5), floats(40), np.float32([-1, 0, 0.5, 1.5, np.inf])
        ),
    }
)
