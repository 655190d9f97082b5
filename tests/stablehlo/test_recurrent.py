"""Scans that become an LSTM, GRU or RNN, and those that must not."""

import flax.linen as linen
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from flax import nnx
from jax import lax
from jax.nn import sigmoid

from tests.stablehlo.support import check
from tests.support import floats, nested_op_counts

slow = pytest.mark.slow
BATCHES = floats(2, 6, 3), floats(3, 9, 3), floats(1, 1, 3), floats(0, 2, 3)
WITH_LENGTHS = tuple(zip(BATCHES, map(np.int32, ([6, 2], [0, 9, 4], [1], [])), strict=True))
W, U, B = floats(3, 16) / 2, floats(4, 16) / 2, floats(16)
CELLS = {"LSTMCell": "LSTM", "OptimizedLSTMCell": "LSTM", "GRUCell": "GRU", "SimpleCell": "RNN"}


def operators_of(function, *feeds):
    counts = nested_op_counts(check(function, *feeds, atol=1e-5).proto)
    return {kind: counts[kind] for kind in ("Loop", "LSTM", "GRU", "RNN") if counts[kind]}


def lstm(state, x):
    i, f, g, o = jnp.split(x @ W + state[0] @ U + B, 4, -1)
    c = sigmoid(f + 1) * state[1] + sigmoid(i) * jnp.tanh(g)
    h = sigmoid(o) * jnp.tanh(c)
    return (h, c), h


def gru(h, x):
    """Its update gate weighs the candidate, where ONNX's weighs the old state."""
    z, r = jnp.split(sigmoid(jnp.concatenate([x, h], -1) @ np.concatenate([W, U])[:, :8] + B[:8]), 2, -1)
    h = (1 - z) * h + z * jnp.tanh(x @ W[:, 8:12] + (r * h) @ U[:, 8:12])
    return h, h


def gru_on_vectors(h, x):
    a, b = jnp.split(W.T[:12] @ x + B[:12], 3), jnp.split(U.T[:12] @ h, 3)
    candidate = jnp.tanh(a[2] + sigmoid(a[0] + b[0]) * (b[2] + B[12:]))
    h = candidate + sigmoid(a[1] + b[1]) * (h - candidate)
    return h, h


def over_batch(cell, x, reverse=False):
    zeros = jnp.zeros((x.shape[0], 4))
    return lax.scan(cell, (zeros, zeros) if cell is lstm else zeros, x.swapaxes(0, 1), reverse=reverse)


def test_a_scan_that_runs_backwards():
    assert operators_of(lambda x: over_batch(lstm, x, reverse=True), *BATCHES) == {"LSTM": 1}


@slow
def test_a_masked_scan():
    def function(x, lengths):
        def step(h, row):
            is_padding, new = (row[1] >= lengths)[:, None], gru(h, row[0])[0]
            return jnp.where(is_padding, h, new), jnp.where(is_padding, 0, new)

        h, outputs = lax.scan(step, jnp.ones((x.shape[0], 4)), (x.swapaxes(0, 1), jnp.arange(x.shape[1])))
        return h, outputs, outputs[-1]

    assert operators_of(function, *WITH_LENGTHS) == {"GRU": 1}


def projected(x):
    return over_batch(lambda h, row: (jnp.tanh(row + h @ U[:, :4].T),) * 2, (x @ W[:, :4] + B[:4])[:, ::-1])


FORMS = {
    "forwards": (lambda x: over_batch(lstm, x), "LSTM"),
    "exchanged gate": (lambda x: over_batch(gru, x, reverse=True), "GRU"),
    "last row": (lambda x: over_batch(gru, x, reverse=True)[1][-1], "GRU"),
    "vmap": (jax.vmap(lambda x: lax.scan(gru_on_vectors, jnp.ones(4), x)), "GRU"),
    "columns without a batch": (lambda x: lax.scan(gru_on_vectors, jnp.ones(4), x.sum(0)), "GRU"),
    "rows without a batch": (lambda x: lax.scan(lstm, (jnp.ones(4),) * 2, x.sum(0), reverse=True), "LSTM"),
    "projection before the loop": (projected, "RNN"),
    "no projection": (
        lambda x: over_batch(lambda h, row: (jnp.tanh(row + h @ U[:, :4]),) * 2, x[..., (0, 1, 2, 0)]),
        "Loop",
    ),
    "every cell state": (
        lambda x: lax.scan(lambda s, row: (lstm(s, row)[0],) * 2, (jnp.ones(4),) * 2, x.sum(0)),
        "Loop",
    ),
    "input from the state": (lambda x: over_batch(lambda h, row: gru(h, row * h[:, :3]), x), "Loop"),
}


@slow
@pytest.mark.parametrize("name", FORMS)
def test_forms(name):
    function, kind = FORMS[name]
    assert operators_of(function, *BATCHES) == {kind: 1}
    assert operators_of(function, BATCHES[1]) == {kind: 1}


def applied(module, **options):
    weights = jax.tree.map(lambda w: w + floats(*w.shape) / 5, module.init(jax.random.key(0), BATCHES[0]))
    return lambda x, lengths=None: module.apply(weights, x, seq_lengths=lengths, **options)


@slow
@pytest.mark.parametrize("cell", CELLS)
def test_flax_cells(cell):
    layer = linen.RNN(getattr(linen, cell)(4), reverse=True, keep_order=True)
    assert operators_of(applied(layer, return_carry=True), *BATCHES) == {CELLS[cell]: 1}
    module = nnx.RNN(getattr(nnx, cell)(3, 4, rngs=nnx.Rngs(0)))
    assert operators_of(lambda x: nnx.clone(module)(x, return_carry=True), *BATCHES) == {CELLS[cell]: 1}


@slow
@pytest.mark.parametrize("returns_carry", [False, True])
def test_both_directions_with_lengths(returns_carry):
    """The cell state at each row's length takes a second LSTM, since Flax's outputs go on past that length."""
    layer = linen.Bidirectional(linen.RNN(linen.LSTMCell(4)), linen.RNN(linen.GRUCell(4)))
    counts = operators_of(applied(layer, return_carry=returns_carry), *WITH_LENGTHS)
    assert counts == {"LSTM": 1 + returns_carry, "GRU": 1}


def test_a_scan_and_its_reverse_are_one_node():
    def function(x):
        start, steps = jnp.zeros((x.shape[0], 4)), x.swapaxes(0, 1)
        return lax.scan(gru, start, steps), lax.scan(gru, start + 1, steps, reverse=True)

    assert operators_of(function, *BATCHES) == {"GRU": 1}
