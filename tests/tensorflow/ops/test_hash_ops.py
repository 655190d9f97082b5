import numpy as np
import pytest
import tensorflow as tf

import yobx
from tests.support import ints, texts
from tests.tensorflow.oracle import Case, check, every_way, unary


def crosses(first, second, dense):
    """The zeros of the first two are missing values, so a row may have none."""
    sparse = [tf.sparse.from_dense(x) for x in (first, second)]
    found = [tf.sparse.cross_hashed(columns, 1000) for columns in (sparse, [dense, *sparse], [sparse[0], dense])]
    found.append(tf.sparse.cross_hashed(sparse[1:], hash_key=-5))
    return [[y.indices, y.values, y.dense_shape] for y in found]


def columns(rows, *widths):
    return [ints(rows, width, low=-1, high=2, dtype=np.int64, seed=i) * 3**30 for i, width in enumerate(widths)]


def one_bucket(words):
    return [
        tf.strings.to_hash_bucket(words, 1),
        tf.strings.to_hash_bucket_fast(words, 1),
        tf.strings.to_hash_bucket_strong(words, 1, [3, 4]),
    ]


test_hashes = every_way(
    {
        "sparse_crosses": Case(crosses, [columns(9, 2, 3, 2), columns(1, 1, 2, 1), columns(0, 2, 1, 3)]),
        "one_bucket": unary(one_bucket, texts(["oak", ""]), texts(["elm"], ["ash"])),
    }
)


def test_text_in_several_buckets_is_refused():
    with pytest.raises(yobx.UnsupportedOpsError, match="bytes of a string"):
        check(unary(lambda words: tf.strings.to_hash_bucket_strong(words, 2, [3, 4]), texts("oak")))
