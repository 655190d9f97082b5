import numpy as np
import tensorflow as tf

from tests.support import SPECIAL, floats, ints
from tests.tensorflow.oracle import Case, every_way, unary

B = tf.bitwise
INTEGERS = [np.dtype(f"{kind}{size}") for kind in "iu" for size in (1, 2, 4, 8)]
NUMBERS = np.r_[SPECIAL[1:], 1e-37, 3e38, 65504, 0.25 - 2**-26, floats(20)].astype(np.float32)
NOT_NAN = NUMBERS[~np.isnan(NUMBERS)]


def patterns(count, dtype, seed=0):
    return np.r_[
        np.frombuffer(np.random.default_rng(seed).bytes(count * dtype.itemsize), dtype), np.iinfo(dtype).min
    ].astype(dtype)


def bitwise(x, y):
    logic = B.bitwise_and(x, y), B.bitwise_or(x, y), B.bitwise_xor(x, y), B.invert(x)
    amounts = [tf.cast(tf.range(tf.size(x)) * 5 - 3, x.dtype), y]
    shifts = [shift(x, amount) for shift in (B.left_shift, B.right_shift) for amount in amounts]
    return logic, shifts, tf.raw_ops.PopulationCount(x=x)


def exact(function, *inputs):
    return unary(function, *inputs, rtol=0, atol=0)


test_bits = every_way(
    {
        **{t.name: Case(bitwise, [[patterns(n, t), patterns(n, t, 1)] for n in (15, 2)]) for t in INTEGERS},
        "float_to_bits": exact(
            lambda x: [tf.bitcast(x, t) for t in (tf.int32, tf.uint8, tf.int16)], NOT_NAN, NUMBERS[:0]
        ),
        "other_floats_to_bits": exact(
            lambda x: [
                tf.bitcast(tf.cast(x, a), b)
                for a, b in ((tf.float64, tf.int64), (tf.float16, tf.uint16), (tf.bfloat16, tf.int8))
            ],
            NOT_NAN,
        ),
        "bits_to_float": exact(lambda x: tf.bitcast(x, tf.float32), NUMBERS.view(np.int32), np.int32([-1, 0x7FC00000])),
        "bytes_to_wider": exact(
            lambda x: [tf.bitcast(x, tf.int64), tf.bitcast(x, tf.float64), tf.bitcast(x[:, :2], tf.float16)],
            *(ints(n, 8, low=0, high=256, dtype=np.uint8) for n in (30, 0)),
        ),
        "next_after": Case(
            tf.math.nextafter, [[x[x != 0], np.roll(x[x != 0], 3)] for x in (NUMBERS, SPECIAL)], rtol=0, atol=0
        ),
    }
)
