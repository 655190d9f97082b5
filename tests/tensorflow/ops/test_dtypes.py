"""Each op on each dtype for which TensorFlow has a kernel."""

import itertools

import keras
import numpy as np
import pytest
import tensorflow as tf

import yobx
from tests.support import floats, ints
from tests.tensorflow.oracle import Case, chain, check, unary

M, N, R = tf.math, tf.nn, tf.raw_ops
INTEGERS = ("int8", "int16", "int32", "int64", "uint8", "uint16", "uint32", "uint64")
TOLERANCES = {"float16": 4e-3, "bfloat16": 3e-2, "float32": 1e-5, "float64": 1e-13}
UNARY = (
    *(
        tf.abs,
        tf.negative,
        tf.sign,
        tf.square,
        tf.round,
        tf.floor,
        M.ceil,
        M.reciprocal,
        M.rsqrt,
        tf.sqrt,
        tf.exp,
        M.log,
    ),
    *(tf.sin, tf.atan, tf.tanh, tf.sigmoid, M.erf, M.lgamma, M.is_finite, M.is_inf, M.is_nan, tf.bitwise.invert),
    *(N.relu, N.relu6, N.elu, N.leaky_relu, N.softmax, N.log_softmax, N.softplus, N.gelu, N.l2_loss),
    *(tf.zeros_like, tf.ones_like, tf.transpose, tf.where, tf.linalg.diag, tf.linalg.diag_part, tf.sort, M.top_k),
)
BINARY = (
    *(tf.add, tf.subtract, tf.multiply, tf.maximum, tf.minimum, M.floordiv, M.floormod, tf.truncatediv, tf.truncatemod),
    *(tf.equal, tf.less, tf.greater_equal, M.squared_difference, M.divide_no_nan, M.atan2, tf.matmul),
    *(tf.bitwise.bitwise_and, tf.bitwise.bitwise_xor, tf.bitwise.left_shift, tf.bitwise.right_shift),
)
ALONG_AN_AXIS = (
    *(tf.reduce_sum, tf.reduce_prod, tf.reduce_mean, tf.reduce_max, tf.reduce_min, tf.argmax, tf.argmin),
    *(tf.cumsum, M.cumprod, M.count_nonzero, tf.expand_dims),
)
FUNCTIONS = {
    **{f.__name__: lambda x, y, f=f: f(x) for f in UNARY},
    **{f.__name__: f for f in BINARY},
    **{f.__name__: lambda x, y, f=f: f(x, axis=1) for f in ALONG_AN_AXIS},
    "add_n": lambda x, y: tf.add_n([x, y, x]),
    "average_pool": lambda x, y: N.avg_pool(x[..., None], 2, 2, "SAME"),
    "band_part": lambda x, y: tf.linalg.band_part(x, 1, 0),
    "bias_add": lambda x, y: N.bias_add(x, y[0, 0]),
    "casts": lambda x, y: [tf.cast(y, dtype) for dtype in (*INTEGERS, "bool", "float16", "float64")],
    "clip": lambda x, y: R.ClipByValue(t=x, clip_value_min=y, clip_value_max=y + y),
    "concat": lambda x, y: (tf.concat([x, y], 1), tf.stack([x, y], -1), tf.split(x, [1, -1], 2), tf.unstack(x, 4, 1)),
    "convolution": lambda x, y: N.conv2d(x[..., None], y[0, :2, :2, None, None], 1, "SAME"),
    "einsum": lambda x, y: tf.einsum("bij,bik->jk", x, y),
    "fill": lambda x, y: (tf.fill(tf.shape(x), y[0, 0, 0]), tf.broadcast_to(x[:1], tf.shape(y))),
    "gather": lambda x, y: (tf.gather(x, [2, 0], axis=1), tf.gather_nd(x, [[0, 1]]), x[::-1, 1:, 2]),
    "max_pool": lambda x, y: N.max_pool(x[..., None], 3, 2, "SAME"),
    "mirror_pad": lambda x, y: [tf.pad(x, [[0, 0], [1, 2], [2, 0]], mode) for mode in ("REFLECT", "SYMMETRIC")],
    "one_hot": lambda x, y: tf.one_hot([0, 2, -1], 3, x[0, 0, 0], y[0, 0, 0]),
    "pad": lambda x, y: tf.pad(x, [[0, 0], [1, 2], [2, 0]], constant_values=y[0, 0, 0]),
    "power": lambda x, y: tf.pow(y, tf.minimum(y, tf.cast(3, y.dtype))),
    "range": lambda x, y: R.Range(start=y[0, 0, 0], limit=y[0, 0, 0] + y[0, 1, 1], delta=tf.ones([], y.dtype)),
    "resize": lambda x, y: [tf.image.resize(x[..., None], (3, 6), method) for method in ("bilinear", "nearest")],
    "reverse_sequence": lambda x, y: tf.reverse_sequence(x[0], [1, 4, 0, 2], 1),
    "roll": lambda x, y: tf.roll(x, 1, 1),
    "scatter": lambda x, y: [f(x, [[0, 1]], y[0, :1]) for f in (tf.tensor_scatter_nd_update, tf.tensor_scatter_nd_add)],
    "search": lambda x, y: tf.searchsorted(tf.cast([[1, 3, 3, 6]], x.dtype), tf.reshape(y, [1, -1])),
    "segments": lambda x, y: [f(x[0], [2, 0, 2, 0], 3) for f in (M.unsorted_segment_sum, M.unsorted_segment_max)],
    "select": lambda x, y: tf.where([True, False, False, True], x, y),
    "space_to_depth": lambda x, y: N.space_to_depth(x[..., None], 2),
    "tile": lambda x, y: tf.tile(x, [2, 1, 2]),
    "unique": lambda x, y: tf.unique(tf.reshape(x, [-1])),
}


def _feeds(dtype):
    """The second input is positive."""
    if dtype in TOLERANCES:
        pairs = [(floats(n, 4, 4), floats(n, 4, 4, low=1, high=4, seed=1)) for n in (1, 3)]
    else:
        pairs = [(ints(n, 4, 4, low=0 if dtype[0] in "ub" else -9), ints(n, 4, 4, low=1, high=7)) for n in (1, 3)]
    return [
        [(x > 3 if dtype == "bool" else x).astype(tf.as_dtype(dtype).as_numpy_dtype) for x in pair] for pair in pairs
    ]


def _runs_in_tensorflow(function, feed):
    try:
        function(*map(tf.constant, feed))
    except (TypeError, ValueError, tf.errors.OpError):
        return False
    return True


def _with_float32_border(function, dtype):
    """NumPy cannot hand bfloat16 to onnxruntime."""

    def run(*inputs):
        results = tf.nest.flatten(function(*(tf.cast(x, dtype) for x in inputs)))
        return [tf.cast(y, tf.float32) if y.dtype == dtype else y for y in results]

    return run


@pytest.mark.parametrize("opset", [13, 20])
@pytest.mark.parametrize("dtype", ["bool", *INTEGERS, *TOLERANCES])
def test_each_kernel_of_tensorflow(dtype, opset):
    feeds, tolerance = _feeds(dtype), TOLERANCES.get(dtype, 1e-5)
    functions = {name: function for name, function in FUNCTIONS.items() if _runs_in_tensorflow(function, feeds[0])}
    assert len(functions) >= 15
    if dtype == "float64":  # TensorFlow interpolates in float32.
        functions["resize"] = lambda x, y: tf.image.resize(x[..., None], (3, 6), "nearest")
    if dtype == "bfloat16":
        feeds = [[x.astype(np.float32) for x in feed] for feed in feeds]
        functions = {name: _with_float32_border(function, tf.bfloat16) for name, function in functions.items()}
    check(Case(lambda x, y: [f(x, y) for f in functions.values()], feeds, tolerance, tolerance), opset=opset)


@pytest.mark.parametrize(
    "policy",
    ["mixed_float16", "float64", *(pytest.param(x, marks=pytest.mark.slow) for x in ("mixed_bfloat16", "float16"))],
)
def test_precision_policies(policy):
    layers, options = keras.layers, {"dtype": policy}
    model = chain(
        (None, None, 3),
        layers.Conv2D(4, 3, padding="same", activation="gelu", **options),
        layers.BatchNormalization(**options),
        layers.MaxPool2D(**options),
        layers.Reshape((-1, 4), **options),
        layers.LayerNormalization(**options),
        layers.GRU(3, **options),
        layers.Dense(3, **options),
        layers.Softmax(dtype="float32"),
    )
    report = yobx.to_onnx(model).verify()
    assert report.ok, report


@pytest.mark.parametrize("source", ["float32", "float64"])
def test_a_chain_of_casts_rounds_at_each_step(source):
    pairs = list(itertools.product([*TOLERANCES, "int32"], ["bool", "uint8", "int16", "int32", "float16", "float32"]))

    def chains(x):
        return [tf.cast(tf.cast(tf.roll(x, shift, 0), one), other) for shift, (one, other) in enumerate(pairs)]

    check(unary(chains, np.r_[np.arange(1, 99) - 1e-9, np.arange(1, 99) - 1e-3].astype(source), rtol=0, atol=0))


@pytest.mark.parametrize("opset", [13, 20])
def test_float64_keeps_its_digits_where_onnxruntime_has_no_kernel(opset):
    kernel = floats(3, 2, 2, 4, dtype=np.float64)

    def function(x):
        features = N.conv2d(x, kernel, 2, "SAME")
        return [
            *(f(x) for f in (tf.acos, tf.asin, tf.tan, tf.sinh, tf.cosh, tf.asinh, tf.acosh, tf.atanh, N.selu)),
            N.depthwise_conv2d(x, kernel, [1] * 4, "VALID", dilations=[1, 2]),
            N.conv2d_transpose(features, kernel, tf.shape(x), 2, "SAME"),
            N.avg_pool(x, 3, 2, "SAME"),
            tf.where(x * 1e-200),
        ]

    images = [floats(*shape, dtype=np.float64) for shape in [(2, 7, 6, 2), (1, 4, 9, 2), (0, 5, 5, 2)]]
    assert not check(unary(function, *images, rtol=1e-13, atol=1e-14), opset=opset).warnings


@pytest.mark.parametrize("skipped", [[], ["casts"]])
def test_a_body_reads_a_value_that_was_cast_there_and_back(skipped):
    def function(x):
        y = tf.cast(tf.cast(x, tf.float64) * 1.0, tf.float32)
        return tf.while_loop(lambda i, z: i < tf.size(x), lambda i, z: (i + 1, tf.tanh(z) + y), (0, x))[1]

    check(unary(function, floats(2), floats(3)), skip_passes=skipped)
