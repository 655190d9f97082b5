"""Flax models of ordinary size. Each function returns a module, its input's dtype, and the shapes to try it at."""

from __future__ import annotations

import itertools

import jax.numpy as jnp
from flax import nnx


class Residual(nnx.Module):
    def __init__(self, before: int, after: int, rngs: nnx.Rngs) -> None:
        self.first = nnx.Conv(before, after, (3, 3), strides=2, use_bias=False, rngs=rngs)
        self.second = nnx.Conv(after, after, (3, 3), use_bias=False, rngs=rngs)
        self.norms = nnx.List([nnx.BatchNorm(after, use_running_average=True, rngs=rngs) for _ in range(2)])

    def __call__(self, x):
        x = nnx.relu(self.norms[0](self.first(x)))
        return nnx.relu(x + self.norms[1](self.second(x)))


class Block(nnx.Module):
    def __init__(self, width: int, rngs: nnx.Rngs) -> None:
        self.attention = nnx.MultiHeadAttention(4, width, decode=False, rngs=rngs)
        self.up, self.down = nnx.Linear(width, 4 * width, rngs=rngs), nnx.Linear(4 * width, width, rngs=rngs)
        self.norms = nnx.List([nnx.LayerNorm(width, rngs=rngs) for _ in range(2)])

    def __call__(self, x, mask):
        x = x + self.attention(self.norms[0](x), mask=mask)
        return x + self.down(nnx.gelu(self.up(self.norms[1](x))))


class Decoder(nnx.Module):
    def __init__(self, width: int, depth: int, rngs: nnx.Rngs) -> None:
        self.embedding = nnx.Embed(4000, width, rngs=rngs)
        self.blocks = nnx.List([Block(width, rngs) for _ in range(depth)])
        self.head = nnx.Linear(width, 4000, rngs=rngs)

    def __call__(self, ids):
        x, mask = self.embedding(ids), nnx.make_causal_mask(ids)
        for block in self.blocks:
            x = block(x, mask)
        return self.head(x)


def mlp():
    rngs = nnx.Rngs(0)
    layers = nnx.Linear(784, 256, rngs=rngs), nnx.relu, nnx.Linear(256, 10, rngs=rngs), nnx.softmax
    return nnx.Sequential(*layers), "float32", [(1, 784), (5, 784)]


def cnn():
    rngs, widths = nnx.Rngs(0), (3, 32, 64, 128, 256)
    blocks = (Residual(before, after, rngs) for before, after in itertools.pairwise(widths))
    module = nnx.Sequential(*blocks, lambda x: jnp.mean(x, (1, 2)), nnx.Linear(256, 100, rngs=rngs))
    return module, "float32", [(1, 128, 128, 3), (3, 128, 128, 3)]


def transformer():
    return Decoder(256, 4, nnx.Rngs(0)), "int32", [(1, 64), (3, 64)]


MODELS = {model.__name__: model for model in (mlp, cnn, transformer)}
