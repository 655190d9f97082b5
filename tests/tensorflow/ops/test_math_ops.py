import numpy as np
import pytest
import tensorflow as tf

from tests.support import SPECIAL, floats, ints, op_counts
from tests.tensorflow.oracle import Case, check, every_way, unary

m = tf.math
ROUNDING = [
    tf.abs,
    m.ceil,
    tf.floor,
    tf.round,
    m.rint,
    tf.negative,
    tf.sign,
    tf.square,
    m.is_nan,
    m.is_finite,
    m.is_inf,
]
CURVES = [tf.exp, m.log, tf.sqrt, m.rsqrt, m.reciprocal, m.log1p, m.expm1, m.erf, m.erfc, tf.tanh, tf.sigmoid]
ANGLES = [tf.sin, tf.cos, tf.tan, tf.asin, tf.acos, tf.atan, tf.sinh, tf.cosh, tf.asinh, tf.acosh, tf.atanh]
ACTIVATIONS = [tf.nn.relu, tf.nn.relu6, tf.nn.elu, tf.nn.selu, tf.nn.leaky_relu, m.softplus, tf.nn.softsign, tf.nn.silu]
ARITHMETIC = [tf.add, tf.subtract, tf.multiply, tf.maximum, tf.minimum]
COMPARISONS = [tf.less, tf.less_equal, tf.greater, tf.greater_equal, tf.equal, tf.not_equal]
DIVISIONS = [m.floordiv, m.floormod, tf.truncatemod, tf.truncatediv]
VALUES = SPECIAL, floats(40), floats(0)


def each(functions):
    return lambda *xs: [function(*xs) for function in functions]


def pairs(values):
    return [values[:, None], values]


def integer_case(dtype):
    limits = np.iinfo(dtype)
    x = np.array([limits.max, limits.min + 1, 0, 1, 7, limits.max // 3, limits.min // 5], dtype)
    y = np.array([1, 2, 5, limits.max, *([-1, -3] if limits.min else [])], dtype)
    functions = [*ARITHMETIC, *COMPARISONS, m.floordiv, m.floormod, lambda a, b: tf.where(a > b, a, b)]
    return Case(each(functions), [[x[:, None], y], [x[:2, None], y]])


test_cases = every_way(
    {
        "rounding": unary(each(ROUNDING), *VALUES),
        "curves": unary(each(CURVES), *VALUES),
        "angles": unary(each(ANGLES), *VALUES),
        "activations": unary(each(ACTIVATIONS), *VALUES),
        "gelu": unary(lambda x: (tf.nn.gelu(x), tf.nn.gelu(x, approximate=True)), SPECIAL[3:], floats(40)),
        "softmax": unary(
            lambda x: (tf.nn.softmax(x), tf.nn.softmax(x, 0), tf.nn.log_softmax(x * 50)),
            floats(2, 3, 4),
            floats(1, 5, 2),
        ),
        "near_zero": unary(each([m.log1p, m.expm1]), np.float32([1e-10, -1e-7, 3e-5]), floats(9) / 9, atol=0),
        "erfc_tail": unary(m.erfc, np.float32([3, 5, 8, -4]), floats(50, low=0, high=6), atol=0),
        "float64": unary(
            each([m.erfc, m.log1p, m.expm1, tf.exp, tf.tanh]), floats(50, dtype=np.float64) * 4, rtol=1e-12, atol=1e-15
        ),
        "float16": unary(each([tf.exp, tf.nn.relu, m.rsqrt, m.erfc, tf.abs]), floats(9, dtype=np.float16), rtol=2e-3),
        "binary": Case(
            each([*ARITHMETIC, *COMPARISONS, tf.divide, m.squared_difference, m.multiply_no_nan, m.divide_no_nan]),
            [pairs(SPECIAL[:-2]), pairs(floats(3)), pairs(floats(0))],
        ),
        "float_division": Case(each(DIVISIONS), [pairs(SPECIAL[:12]), pairs(floats(7) * 3)]),
        "pow": Case(tf.pow, [pairs(SPECIAL[:12]), pairs(floats(5))]),
        **{
            f"integers_{t.__name__}": integer_case(t)
            for t in (np.int8, np.uint8, np.int16, np.int32, np.uint32, np.int64)
        },
        "integer_pow": Case(
            lambda x, y: (tf.pow(x, y), x**3, x**0),
            [[np.int64([[3], [-7], [0]]), np.int64([39, 0, 2])]] * 2,
            overflows=True,
        ),
        "integer_unary": unary(
            each([tf.abs, tf.sign, tf.negative, tf.square, tf.nn.relu, tf.nn.relu6]),
            np.int64([-(2**40), 2**31 + 1, 0, 3]),
            ints(2, dtype=np.int64),
        ),
        "truncate_mod": Case(tf.truncatemod, [[np.int64([2**60 + 1, -7, 7]), np.int64([3, 3, -3])]]),
        "logic": Case(
            lambda a, b: (a & b, a | b, ~a, a ^ b, a == b, tf.where(a, b, ~b)), [pairs(ints(5) > 0), pairs(ints(2) > 0)]
        ),
        "where_shields_nan": unary(lambda x: tf.where(x > 0, m.log(x), x), *VALUES),
        "select_rows": unary(lambda x: tf.compat.v1.where(x[:, 0] > 0, x, -x), floats(3, 3), floats(5, 2)),
        "add_n_and_clip": unary(
            lambda x: (tf.add_n([x, x, -x]), tf.raw_ops.ClipByValue(t=x, clip_value_min=-1.0, clip_value_max=1.0)),
            SPECIAL[3:],
            floats(4),
        ),
        "strings": unary(lambda x: (x + "!", x == "é"), np.array(["a", "é"], object), np.array([""], object), opset=20),
    }
)


def test_a_small_sigmoid_is_exact_where_that_matters():
    def magnified(x):
        return m.log(tf.sigmoid(x)[::-1] + 1e-12), 1 / tf.sigmoid(x - 1), tf.sqrt(tf.sigmoid(x - 2))

    check(unary(magnified, SPECIAL, floats(50) * 15))
    assert op_counts(check(unary(lambda x: tf.nn.silu(x) @ floats(9, 8), floats(2, 9))).proto)["Sigmoid"] == 1


def test_gelu_is_one_node():
    assert op_counts(check(unary(tf.nn.gelu, floats(9))).proto) == {"Gelu": 1}


@pytest.mark.parametrize(
    "function",
    [
        lambda x: 0.6 * x * m.erfc(-x * 0.5**0.5),
        lambda x: 0.5 * x * m.erfc(-x * 0.7),
        lambda x: 0.5 * x * m.erfc(-(x + 1) * 0.5**0.5),
        lambda x: 0.5 * x * m.erfc(x * 0.5**0.5),
    ],
)
def test_what_is_nearly_gelu_keeps_its_arithmetic(function):
    assert "Gelu" not in op_counts(check(unary(function, floats(9))).proto)
