"""What a benchmark converts, with weights and inputs that are the same every time."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import keras
import numpy as np
import tensorflow as tf

_rng = np.random.default_rng(0)


@dataclass
class Subject:
    #: A Keras model, or a function of tensors.
    source: Any
    #: Input lists of different sizes. The first is the typical one.
    feeds: list[list[np.ndarray]]
    #: For a function, the shape of each input.
    shapes: list[list[int | None]] | None = None

    @property
    def signature(self) -> list[tf.TensorSpec]:
        shapes = self.shapes or [x.shape for x in self.source.inputs]
        pairs = enumerate(zip(shapes, self.feeds[0], strict=True))
        return [tf.TensorSpec(shape, x.dtype, f"input_{i}") for i, (shape, x) in pairs]

    def call(self, *inputs: tf.Tensor) -> Any:
        if self.shapes:
            return self.source(*inputs)
        return self.source(list(inputs) if len(inputs) > 1 else inputs[0], training=False)

    def expected(self) -> list[list[np.ndarray]]:
        function = tf.function(self.call, input_signature=self.signature)
        return [[y.numpy() for y in tf.nest.flatten(function(*feed))] for feed in self.feeds]


def seeded(factory: Callable[[], Subject]) -> Subject:
    global _rng
    _rng = np.random.default_rng(0)
    keras.utils.set_random_seed(0)
    return factory()


def integers(shape: tuple[int, ...], low: int, high: int, dtype: type = np.int32) -> np.ndarray:
    return _rng.integers(low, high, shape).astype(dtype)


def uniform(shape: tuple[int, ...], low: float = -1.0, high: float = 1.0) -> np.ndarray:
    return _rng.uniform(low, high, shape).astype(np.float32)


def as_if_trained(model: keras.Model, images: np.ndarray | None = None) -> keras.Model:
    """With default weights a deep network's activations die out, and then any conversion matches it."""
    for weight in model.weights:
        if weight.name in ("bias", "beta"):
            weight.assign(uniform(weight.shape, -0.1, 0.1))
        elif weight.name == "gamma" or "layer_scale" in weight.path:
            weight.assign(uniform(weight.shape, 0.4, 0.8))
    norms = [layer for layer in model.layers if isinstance(layer, keras.layers.BatchNormalization)]
    for norm in norms:
        norm.momentum = 0.0  # One batch then sets the statistics.
    if norms:
        model(images, training=True)
    return model
