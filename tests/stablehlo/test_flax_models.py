"""Whole Flax models with dynamic sizes, and the operators that come back from their arithmetic."""

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from flax import nnx

from tests.stablehlo.support import check
from tests.support import floats, ints, nested_op_counts, op_counts

#: JAX compiles anew for each of the sizes that `verify` picks, which takes too long for the quick tests.
WITH_EVERY_SAMPLE = pytest.mark.parametrize("is_thorough", [False, pytest.param(True, marks=pytest.mark.slow)])


def filled(variables):
    """Replaces each shape with an array. Flax's own initialisers take seconds to compile."""
    rng = np.random.default_rng(0)
    return jax.tree.map(lambda x: rng.uniform(-0.5 if x.ndim > 1 else 0.3, 0.6, x.shape).astype(x.dtype), variables)


def random_variables(model, x):
    return filled(jax.eval_shape(lambda: model.init(jax.random.key(0), x)))


class Cnn(nn.Module):
    @nn.compact
    def __call__(self, x):
        x = nn.relu6(nn.BatchNorm(use_running_average=True)(nn.Conv(4, (3, 3), strides=2)(x)))
        x = nn.max_pool(x, (3, 3), (2, 2), "SAME")
        x = nn.hard_swish(nn.GroupNorm(2)(nn.Conv(8, (3, 3), strides=2, feature_group_count=2)(x)))
        x = nn.ConvTranspose(4, (3, 3), (2, 2))(nn.avg_pool(x, (2, 2), padding="SAME"))
        x = jax.image.resize(x, (x.shape[0], 2 * x.shape[1], 3 * x.shape[2], 4), "nearest")
        return nn.log_softmax(nn.Dense(3)(x.mean((1, 2))))


@WITH_EVERY_SAMPLE
def test_cnn(is_thorough):
    images = floats(2, 21, 32, 3), floats(1, 40, 27, 3)
    model = Cnn()
    model = model.bind(random_variables(model, images[0]))
    converted = check(model, *images, atol=1e-4)
    counts = op_counts(converted.proto)
    once = ("Clip", "MaxPool", "HardSwish", "AveragePool", "ConvTranspose", "Resize", "ReduceMean", "LogSoftmax")
    assert [counts[kind] for kind in once] == [1] * len(once)
    assert (counts["Conv"], counts["Transpose"]) == (2, 1)
    assert nested_op_counts(converted.proto)["LayerNormalization"] == 1  # onnxruntime's form of a group norm.
    assert not counts.keys() & {"Pad", "Expand", "Sqrt", "Exp"}
    assert converted.verify(None if is_thorough else [[images[1]]]).ok


class Decoder(nnx.Module):
    def __init__(self, rngs):
        self.embedding, self.head = nnx.Embed(20, 8, rngs=rngs), nnx.Linear(8, 20, rngs=rngs)
        self.attention = nnx.MultiHeadAttention(2, 8, decode=False, rngs=rngs)
        self.first_norm, self.second_norm = nnx.LayerNorm(8, rngs=rngs), nnx.RMSNorm(8, rngs=rngs)
        self.up, self.down = nnx.Linear(8, 16, rngs=rngs), nnx.Linear(16, 8, rngs=rngs)

    def __call__(self, ids):
        x = self.embedding(ids)
        x = x + self.attention(self.first_norm(x), mask=nnx.make_causal_mask(ids))
        return self.head(x + self.down(nnx.gelu(self.up(self.second_norm(x)), approximate=False)))


@pytest.fixture(scope="module")
def decoder():
    structure, variables = nnx.split(nnx.eval_shape(lambda: Decoder(nnx.Rngs(0))))
    return nnx.merge(structure, jax.tree.map(jnp.asarray, filled(variables)))


IDS = ints(2, 7, low=0, high=20), ints(3, 1, low=0, high=20)


@WITH_EVERY_SAMPLE
def test_transformer_with_a_causal_mask(decoder, is_thorough):
    converted = check(decoder, *IDS, atol=1e-5)
    counts = op_counts(converted.proto)
    wanted = {"LayerNormalization": 1, "Softmax": 1, "Gelu": 1, "MatMul": 9, "Transpose": 4, "Expand": 0, "Concat": 0}
    assert {kind: counts[kind] for kind in wanted} == wanted
    assert converted.verify(None if is_thorough else [[IDS[0]]]).ok


@pytest.mark.slow
def test_transformer_at_opset_23(decoder):
    counts = nested_op_counts(check(decoder, *IDS, atol=1e-5, opset=23).proto)
    assert (counts["Attention"], counts["RMSNormalization"]) == (1, 1)


@pytest.mark.slow
@pytest.mark.parametrize("is_masked", [False, True])
@pytest.mark.parametrize("kind", ["linen", "jax"])
def test_other_attentions_at_opset_23(kind, is_masked):
    def attend(q, k, v, mask):
        function = nn.dot_product_attention if kind == "linen" else jax.nn.dot_product_attention
        return function(q, k, v, mask=mask if is_masked else None)

    def feed(batch, queries, keys):
        mask = floats(batch, 1, queries, keys) > 0
        mask[:, :, 0] = False
        return floats(batch, queries, 2, 4), floats(batch, keys, 2, 4), floats(batch, keys, 2, 4, seed=1), mask

    assert nested_op_counts(check(attend, feed(2, 3, 5), feed(1, 6, 4), atol=1e-5, opset=23).proto)["Attention"] == 1


@pytest.mark.slow
def test_unet_whose_sizes_are_multiples():
    class Unet(nn.Module):
        @nn.compact
        def __call__(self, x):
            skip = nn.silu(nn.GroupNorm(2, use_fast_variance=False)(nn.Conv(8, (3, 3))(x)))
            x = nn.ConvTranspose(8, (2, 2), (2, 2))(nn.max_pool(skip, (4, 4), (4, 4)))
            return nn.Conv(4, (3, 3))(jnp.concatenate([x.repeat(2, 1).repeat(2, 2), skip], -1))

    images = floats(2, 8, 12, 3), floats(1, 16, 4, 3)
    model = Unet().bind(random_variables(Unet(), images[0]))
    converted = check(model, *images, atol=1e-4)
    counts = nested_op_counts(converted.proto)
    assert [counts[kind] for kind in ("LayerNormalization", "Sigmoid", "Resize")] == [1, 1, 1]
    assert converted.verify([[x] for x in images], locate=True).ok
    assert converted.verify().ok
