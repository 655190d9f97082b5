import numpy as np
import tensorflow as tf

from tests.support import floats, ints
from tests.tensorflow.oracle import Case, every_way, unary

NUMERIC = [tf.reduce_sum, tf.reduce_mean, tf.reduce_max, tf.reduce_min, tf.reduce_prod]
SHAPES = (2, 3, 4), (1, 5, 2), (2, 0, 3), (0, 2, 2)
ODD = np.float32([[np.nan, 1, 2], [1, np.nan, 2], [1, 2, np.inf], [-np.inf] * 3, [3, 4, 5]])


def over_axes(functions, choices=(None, 1, -1, [0, -1], [])):
    return lambda x: [f(x, axis, keep) for f in functions for axis in choices for keep in (False, True)]


test_cases = every_way(
    {
        "floats": unary(over_axes(NUMERIC), *(floats(*shape) for shape in SHAPES)),
        "nan_and_infinity": unary(over_axes(NUMERIC, (0, 1, None)), ODD, ODD[2:]),
        "int32": unary(over_axes(NUMERIC, (None, 1, [0, -1])), *(ints(*shape) for shape in SHAPES)),
        "uint8": unary(
            over_axes(NUMERIC[:4], (1,)), *(ints(*shape, low=0, high=256, dtype=np.uint8) for shape in SHAPES)
        ),
        "large_int64": unary(
            over_axes(NUMERIC, (1,)),
            np.int64([[2**62 + 1, 3, -(2**40)]]),
            np.int64([[3**19, 3**20]]),
            overflows=True,
            takes_unknown_ranks=False,
        ),
        "int32_wraps": unary(tf.reduce_sum, np.int32([2**31 - 1, 5]), np.int32([-(2**31), -1, -1]), overflows=True),
        "bool": unary(over_axes([tf.reduce_any, tf.reduce_all]), *(ints(*shape) > 0 for shape in SHAPES)),
        "fed_axes": Case(
            lambda x, axes: [f(x, axes, keepdims=True) for f in NUMERIC],
            [[floats(2, 3, 4), np.int32([-1])], [floats(1, 2, 3), np.int32([0, 1])], [floats(2, 2, 2), np.int32([])]],
            opset=18,
        ),
        "fed_axes_are_dropped": Case(
            lambda x, axes: [f(x, axes) for f in NUMERIC],
            [[floats(2, 3, 4), np.int32([-1, 0])], [floats(1, 2, 3), np.int32([0, 1])]],
            opset=18,
            takes_unknown_sizes=False,
        ),
        "arg_extremes": unary(
            lambda x: (tf.argmax(x, -1), tf.argmin(x, 1, tf.int32), tf.argmax(tf.round(x), 1), tf.argmax(x > 0, 1)),
            ODD,
            floats(4, 7),
            floats(0, 2),
        ),
        "fed_axis": Case(
            lambda x, axis: (tf.argmax(x, axis), tf.cumsum(x, axis), tf.math.cumprod(x, axis)),
            [[floats(2, 3, 4), np.int32(axis)] for axis in (0, 1, -1)],
        ),
        "euclidean_norm": unary(over_axes([tf.math.reduce_euclidean_norm], (1, None)), *(floats(*s) for s in SHAPES)),
        "accumulations": unary(
            lambda x: [
                f(x, -2, exclusive, reverse)
                for f in (tf.math.cumprod, tf.math.cumulative_logsumexp)
                for exclusive in (False, True)
                for reverse in (False, True)
            ],
            *(floats(*shape) * 20 for shape in SHAPES),
            ODD.T[None],
        ),
        "cumsum": unary(
            lambda x: [
                tf.cumsum(x, -2, exclusive, reverse) for exclusive in (False, True) for reverse in (False, True)
            ],
            *(floats(*shape) for shape in SHAPES),
        ),
    }
)
