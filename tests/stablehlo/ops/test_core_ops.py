"""Elementwise ops, shapes, slices and control flow."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

from tests.stablehlo.support import check
from tests.support import floats, ints, nested_op_counts, op_counts

SPECIAL = np.float32([np.nan, np.inf, -np.inf, 0, -1.5, 2.5, 0.3, -0.7, 3e9, -3e9, 80])
EDGES = np.int32([0, 1, -1, 7, -7, 2, -2, 2**31 - 1, -(2**31)])
SEQUENCES = floats(2, 5, 3), floats(3, 1, 3), floats(1, 8, 3), floats(0, 2, 3)


def all_pairs(x):
    return tuple(grid.ravel() for grid in np.meshgrid(x, x))


def test_unary_functions():
    def function(x):
        rounded = lax.round(x), jnp.round(x), jnp.floor(x), jnp.sign(x), jnp.isfinite(x)
        casts = [x.astype(dtype) for dtype in (np.int32, np.uint32, np.int8, bool)]
        smooth = jnp.expm1(x), jnp.log1p(x), lax.rsqrt(x), jnp.cbrt(x), lax.erf(x), lax.erfc(x), jnp.tanh(x)
        return rounded, casts, smooth, jax.nn.relu(x), jax.nn.softplus(x), jax.nn.sigmoid(x)

    check(function, SPECIAL, floats(40))


def test_binary_functions():
    names = "add subtract divide maximum minimum fmod arctan2 logaddexp less not_equal"
    check(lambda x, y: [getattr(jnp, name)(x, y) for name in names.split()], all_pairs(SPECIAL))


@pytest.mark.parametrize("dtype", [np.int32, np.uint32])
def test_integer_division_by_anything(dtype):
    check(lambda x, y: (lax.div(x, y), lax.rem(x, y), x // y, x % y, x // 3, x % 3, -x), all_pairs(EDGES.astype(dtype)))


def test_broadcasts_and_sizes_leave_no_nodes():
    bias = floats(3)
    converted = check(lambda x: jnp.where(x > 0, x * 2 + bias, x.sum(-1, keepdims=True)), *SEQUENCES)
    assert not op_counts(converted.proto).keys() & {"Expand", "Shape", "Reshape", "Cast"}


def test_shapes():
    def function(x):
        batch, length, _ = x.shape
        mask = jnp.tril(jnp.ones((length, length), bool))
        moved = x.reshape(batch * length, 3), x.transpose(2, 0, 1)[:, None], jnp.tile(x, (1, 2, 1)), x[:, ::-1]
        return (
            mask,
            moved,
            jnp.broadcast_to(x[:, :, None], (2, batch, length, 4, 3)),
            jnp.asarray((length + 1) // 2 % 3),
        )

    check(function, *SEQUENCES)


def test_slices_and_pads():
    def function(x, i):
        length = x.shape[1]
        window = lax.dynamic_slice(x, (0, 0, i), (x.shape[0], 1, 2)), lax.dynamic_update_slice(x, -x[:, :1], (0, i, 0))
        pads = lax.pad(x, 7.0, [(0, 0, 0), (1, -1, 2), (-1, 2, 0)]), jnp.pad(x, ((0, 0), (length, -length % 4), (0, 0)))
        return x[:, -1], x[:, 1:], x[:, :-1], x[:, : length // 2], lax.slice_in_dim(x, 0, length, 2, 1), window, pads

    check(function, *((x, np.int32(i)) for x, i in zip(SEQUENCES[:3], (2, -1, 100), strict=True)))


def test_complex_tensors_are_pairs():
    z = (floats(2, 3) + 1j * floats(2, 3, seed=1)).astype(np.complex64)
    check(lambda z: jnp.concatenate([z, -z[:, :1]], 1).T + np.complex64(1j), z, z[:1])


@pytest.mark.parametrize("reverse", [False, True])
def test_a_scan_is_a_loop_with_scan_outputs(reverse):
    def function(x):
        return lax.scan(lambda h, row: (h * 0.5 + row, h * row), jnp.zeros(x.shape[1:]), x, reverse=reverse)

    counts = nested_op_counts(check(function, *SEQUENCES).proto)
    assert counts["Loop"] == 1
    assert not counts.keys() & {"ScatterND", "ScatterElements", "Min", "Max"}


def test_loops():
    def function(x, n):
        halved = lax.while_loop(lambda s: s[0].sum() > 1, lambda s: (s[0] / 2, s[1] + 1), (abs(x), 0))
        mixed = lax.fori_loop(2, n, lambda i, h: (h + i * 1103515245) // 7, 1)
        past_the_end = lax.fori_loop(0, 6, lambda i, y: lax.dynamic_update_index_in_dim(y, x[i] * i, i, 0), x)
        return halved, mixed, past_the_end

    check(function, (floats(3), np.int32(9)), (floats(8) / 99, np.int32(-1)))


def test_branches():
    def function(x, i):
        chosen = lax.switch(i, [jnp.sin, lambda x: x, lambda x: jnp.ones_like(x)], x)
        return chosen, lax.cond(i > 0, lambda: (x + 1, 1), lambda: (x * 2, x.shape[0]))

    check(function, *((floats(3 + i % 2), np.int32(i)) for i in (-1, 0, 1, 2, 5)))


def test_dot_products():
    def function(x, k):
        return x @ floats(3, 4), jnp.einsum("bti,bsi->bts", x, x), jnp.einsum("bti,bti->t", x, x), k @ k.T

    check(function, *((x, ints(2, 3)) for x in SEQUENCES), atol=1e-5)


def test_a_sigmoid_is_one_operator():
    converted = check(lambda x: jax.nn.sigmoid(x) * x, floats(2, 3), floats(4, 3), target="portable")
    assert op_counts(converted.proto) == {"Sigmoid": 1, "Mul": 1}
