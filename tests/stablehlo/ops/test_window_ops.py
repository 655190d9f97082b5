"""Dot products, convolutions and windows."""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

from tests.stablehlo.support import check
from tests.support import op_counts, run

NHWC = ("NHWC", "HWIO", "NHWC")
slow = partial(pytest.param, marks=pytest.mark.slow)


def numbers(*shape, dtype="float32"):
    x = np.random.default_rng(sum(shape)).normal(size=(2, *shape)) * 3
    if np.dtype(dtype).kind == "c":
        return (x[0] + 1j * x[1]).astype(dtype)
    return x[0] > 1 if dtype == "bool" else np.asarray((abs(x[0]) if dtype[0] == "u" else x[0]).astype(dtype))


def with_specials(x):
    x = x.copy()
    x.flat[::11], x.flat[5::13], x.flat[: x.size // 4] = np.nan, np.inf, -np.inf
    return x


def test_same_padding_of_a_dynamic_image_takes_no_arithmetic():
    def layers(x):
        for kernel, stride in ((3, 2), (5, 2), (1, 2), (2, 1), (4, 3), (3, 2)):
            x = lax.conv_general_dilated(x, numbers(kernel, kernel, 2, 2) / 9, (stride,) * 2, "SAME", None, None, NHWC)
        return lax.reduce_window(x, 0.0, lax.add, (1, 3, 3, 1), (1, 2, 2, 1), "SAME") / 9

    converted = check(layers, numbers(1, 101, 150, 2), numbers(2, 204, 1, 2), atol=1e-4)
    assert set(op_counts(converted.proto)) - {"CastLike"} == {"Transpose", "Conv", "AveragePool"}


CONVOLUTIONS = [
    {"padding": "SAME_LOWER", "window_strides": (2, 3), "feature_group_count": 2},
    {"padding": [(3, -1), (-2, 4)], "lhs_dilation": (2, 3), "window_strides": (1, 2), "feature_group_count": 2},
    slow({"padding": "SAME", "rhs_dilation": (2, 1), "window_strides": (2, 4)}),
    slow({"padding": [(-1, 2), (5, -2)]}),
    slow({"padding": [(2, 2), (1, 2)], "lhs_dilation": (2, 2)}),
    slow({"padding": [(7, 9), (0, 0)], "lhs_dilation": (2, 1), "rhs_dilation": (2, 3)}),
    slow({"padding": "VALID", "batch_group_count": 2}),
]


@pytest.mark.parametrize("dtype", ["float32", *map(slow, ["int32", "int8", "bool", "complex64"])])
@pytest.mark.parametrize("settings", CONVOLUTIONS, ids=str)
def test_convolution(settings, dtype):
    settings = {"window_strides": (1, 1), "dimension_numbers": ("CHNW", "WOHI", "HCWN")} | settings
    weights = numbers(2, 6, 3, 4 // settings.get("feature_group_count", 1), dtype=dtype)
    feeds = numbers(4, 7, 2, 8, dtype=dtype), numbers(4, 10, 2, 5, dtype=dtype)
    if dtype == "complex64" and "SAME" in settings["padding"]:  # JAX cannot export that with a dynamic image.
        feeds = feeds[:1]
    check(lambda x: lax.conv_general_dilated(x, weights, **settings), *feeds, atol=1e-4)


@pytest.mark.slow
@pytest.mark.parametrize("spacing", [1, 2])
@pytest.mark.parametrize("rank", range(5))
def test_convolution_of_any_rank(rank, spacing):
    def convolve(x, weights):
        return lax.conv_general_dilated(x, weights, [1] * rank, [(1, 0)] * rank, [spacing] * rank)

    weights = numbers(3, 2, *[2] * rank)
    check(convolve, *((numbers(n, 2, *[n + 3] * rank), weights) for n in (1, 2, 0)), atol=1e-4)


@pytest.mark.slow
@pytest.mark.parametrize("groups", [1, 2])
def test_gradients_of_a_convolution(groups):
    def loss(x, weights):
        return (lax.conv_general_dilated(x, weights, (2, 1), "SAME", None, None, NHWC, groups) ** 2).sum()

    weights = numbers(3, 2, 2 // groups, 4)
    feeds = (numbers(2, 7, 4, 2), weights), (numbers(3, 7, 4, 2), weights)
    assert check(jax.grad(loss, (0, 1)), *feeds, atol=1e-2).verify(locate=True).ok


@pytest.mark.parametrize(
    ("left", "right", "result"),
    [
        ("bool", "bool", "bool"),
        ("int8", "int8", "int32"),
        slow("uint8", "uint8", "uint8"),
        slow("uint32", "uint32", "uint32"),
        slow("int32", "float32", "float32"),
        slow("float16", "float16", "float32"),
        slow("complex64", "complex64", "complex64"),
        slow("float32", "complex64", "complex64"),
    ],
)
def test_dot_product(left, right, result):
    dot = partial(lax.dot_general, dimension_numbers=(((0,), (2,)), ((1,), (0,))), preferred_element_type=result)
    feeds = ((numbers(n, 2, 3, dtype=left) * np.array(9, left), numbers(2, 4, n, dtype=right)) for n in (5, 2, 0))
    check(dot, *feeds, atol=1e-3)


@pytest.mark.parametrize("padding", ["VALID", slow("SAME"), slow([(0, 0), (1, 2), (0, 1), (0, 0)])], ids=str)
def test_max_pool_keeps_nan_and_may_be_empty(padding):
    def pool(x):
        return lax.reduce_window(x, -jnp.inf, lax.max, (1, 3, 2, 1), (1, 2, 2, 1), padding)

    feeds = numbers(2, 7, 6, 3), with_specials(numbers(1, 8, 9, 3)), with_specials(numbers(3, 2, 4, 3))
    assert "MaxPool" in op_counts(check(pool, *feeds).proto)


@pytest.mark.parametrize("stride", [1, 2])
@pytest.mark.slow
def test_image_smaller_than_a_convolution_gives_no_wrong_result(stride):
    def convolve(x):
        return lax.conv(x, numbers(2, 2, 3, 3), (stride, stride), "VALID")

    converted = check(convolve, numbers(1, 2, 5, 6), numbers(1, 2, 3, 4), atol=1e-4)
    with pytest.raises(Exception, match="Invalid input shape"):
        run(converted.proto, numbers(1, 2, 2, 5))


def test_sums_of_whole_numbers_are_exact():
    cells = abs(numbers(30, 30, dtype="int32")).astype("float32")
    check(lambda x: lax.reduce_window(x, 0.0, lax.add, (7, 7), (1, 1), "SAME"), cells, rtol=0, atol=0)


def test_average_without_the_padding():
    def pool(x):
        total = partial(lax.reduce_window, init_value=0.0, computation=lax.add, padding="SAME")
        total = partial(total, window_dimensions=(1, 3, 3, 1), window_strides=(1, 2, 1, 1))
        return total(x) / total(jnp.ones((1, *x.shape[1:3], 1)))

    converted = check(pool, numbers(2, 7, 6, 3), numbers(1, 8, 2, 3))
    assert set(op_counts(converted.proto)) == {"Transpose", "AveragePool"}


@pytest.mark.parametrize(
    ("body", "start", "dtype"),
    [
        (lambda a, b: 2 * a - b, 3, "int32"),
        slow(lax.add, 100, "float32"),
        slow(lax.add, 1, "complex64"),
        slow(lax.max, 1, "float32"),
        slow(lax.min, 2, "uint8"),
        slow(lax.mul, 1, "int32"),
        slow(lax.bitwise_or, False, "bool"),
    ],
)
def test_window_with_every_setting(body, start, dtype):
    def reduce(x):
        return lax.reduce_window(x, np.array(start, dtype), body, (3, 2), (2, 1), [(4, -1), (0, 2)], (1, 2), (2, 3))

    check(reduce, numbers(7, 4, dtype=dtype), numbers(4, 6, dtype=dtype), atol=1e-4)


@pytest.mark.slow
def test_window_of_two_operands_and_of_a_dynamic_size():
    def reduce(x, y):
        def larger(a, b):
            return [lax.select(a[0] >= b[0], *pair) for pair in zip(a, b, strict=True)]

        return lax.reduce_window([x, y], [-np.float32(np.inf), np.int32(0)], larger, (2, x.shape[1]), (1, 1), "VALID")

    check(reduce, *((numbers(n, n + 2), numbers(n, n + 2, dtype="int32")) for n in (3, 4)))


@pytest.mark.parametrize("reverse", [slow(False), True])
@pytest.mark.parametrize("function", [lax.cumsum, lax.cummax, *map(slow, [lax.cummin, lax.cumprod, lax.cumlogsumexp])])
def test_cumulative(function, reverse):
    feeds = numbers(2, 9), with_specials(numbers(5, 4)), numbers(0, 3), numbers(3, 0)
    converted = check(partial(function, axis=1, reverse=reverse), *feeds, atol=1e-5)
    assert op_counts(converted.proto)["CumSum" if function is lax.cumsum else "Loop"] == 1


@pytest.mark.parametrize("body", [lax.max, lax.min])
@pytest.mark.slow
def test_gradient_of_a_pool(body):
    start = -jnp.inf if body is lax.max else jnp.inf
    gradient = jax.grad(lambda x: jnp.sin(lax.reduce_window(x, start, body, (3, 2), (2, 1), "SAME")).sum())
    check(gradient, numbers(7, 4).round(), with_specials(numbers(6, 5)))
