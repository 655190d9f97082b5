"""The functions of `jax.nn` become ONNX's operators, and functions that only look like them do not."""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import nn

from tests.stablehlo.support import check
from tests.support import floats, op_counts

SPECIAL = np.float32([[np.nan, 1, 2], [np.inf, 0, -1], [-np.inf, 7, -3], [-np.inf] * 3, [np.inf] * 3, [90, -90, 0]])
FEEDS = floats(4, 5, low=-8, high=8), SPECIAL, floats(0, 2)
OPERATORS = [
    (nn.softmax, "Softmax"),
    (nn.log_softmax, "LogSoftmax"),
    (nn.gelu, "Gelu"),
    (partial(nn.gelu, approximate=False), "Gelu"),
    (nn.relu6, "Clip"),
    (nn.hard_tanh, "Clip"),
    (nn.hard_sigmoid, "HardSigmoid"),
    (nn.hard_swish, "HardSwish"),
    (nn.leaky_relu, "LeakyRelu"),
    (partial(nn.elu, alpha=0.5), "Elu"),
    (nn.selu, "Selu"),
    (nn.softplus, "Softplus"),
]


@pytest.mark.parametrize("dtype", ["float32", pytest.param("float16", marks=pytest.mark.slow)])
def test_operators_keep_nan_and_infinity(dtype):
    def apply_all(*copies):
        return [function(x) for (function, _), x in zip(OPERATORS, copies, strict=True)]

    feeds = ((x.astype(dtype),) * len(OPERATORS) for x in FEEDS)
    tolerance = 1e-5 if dtype == "float32" else 1e-2
    counts = op_counts(check(apply_all, *feeds, rtol=tolerance, atol=tolerance).proto)
    assert all(counts[kind] == sum(kind == other for _, other in OPERATORS) for _, kind in OPERATORS), counts


def test_lookalikes():
    def function(x):
        powers = jnp.exp(x - x.max(0, keepdims=True))
        return (
            powers / powers.sum(1, keepdims=True),
            x.sum(0) / x.shape[1],
            x.var(1, ddof=1),
            jnp.minimum(jnp.maximum(x, 2), 1),
            jnp.where(x >= 1, x, 0.1 * x),
            jnp.where(x > 0, x, jnp.expm1(2 * x)),
            0.5 * x * jax.lax.erfc(x * np.float32(0.5**0.5)),
        )

    counts = op_counts(check(function, floats(4, 5), SPECIAL, floats(3, 1), atol=1e-5).proto)
    assert not counts.keys() & {"Softmax", "Clip", "LeakyRelu", "Elu", "Gelu"}


def test_mean_and_variance_of_a_strided_image():
    def function(x):
        x = jax.lax.conv(x, floats(2, 2, 3, 3), (2, 2), "SAME")
        return x.var((2, 3))

    counts = op_counts(check(function, floats(1, 2, 5, 8), floats(2, 2, 4, 7), atol=1e-4).proto)
    assert (counts["ReduceMean"], counts["ReduceSum"], counts["Where"]) == (2, 0, 0)


@pytest.mark.slow
def test_mean_of_nothing_is_nan():
    check(lambda x: (x.mean(1), x.var(1, keepdims=True), nn.softmax(x)), floats(2, 3), floats(3, 0))


@pytest.mark.slow
@pytest.mark.parametrize("shape", [(10, 18), (7, 12), (2, 3)])
def test_nearest_resize(shape):
    converted = check(lambda x: jax.image.resize(x, (1, *shape, 2), "nearest"), floats(1, 5, 6, 2))
    assert op_counts(converted.proto)["Resize"] == (shape == (10, 18))
