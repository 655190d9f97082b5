"""Models that are large in one way each: in nodes, in weights, and in iterations."""

from __future__ import annotations

import sys

import keras
import tensorflow as tf
from keras import layers

from benchmarks.subjects import Subject, uniform


def convolution_blocks(count: int) -> Subject:
    x = image = keras.Input((None, None, 8), name="image")
    for _ in range(count):
        x = layers.ReLU()(layers.BatchNormalization()(layers.Conv2D(8, 3, padding="same")(x)))
    limit = sys.getrecursionlimit()
    sys.setrecursionlimit(limit + 10 * count)  # Keras maps a new model recursively.
    model = keras.Model(image, x)
    sys.setrecursionlimit(limit)
    return Subject(model, [[uniform((1, 16, 16, 8))], [uniform((2, 9, 12, 8))]])


def heavy() -> Subject:
    """2.5 GiB in ten weights of 256 MiB. Each is scaled on its way to the file, by the normalisation that follows."""
    x = features = keras.Input((8192,), name="features")
    for _ in range(10):
        x = layers.ReLU()(layers.BatchNormalization()(layers.Dense(8192, kernel_initializer="he_uniform")(x)))
    return Subject(keras.Model(features, x), [[uniform((batch, 8192))] for batch in (1, 2)])


def appending() -> Subject:
    """A loop that appends one row to a TensorArray for each row of its input."""

    def append(x: tf.Tensor) -> tf.Tensor:
        rows = tf.TensorArray(tf.float32, 0, dynamic_size=True, element_shape=[64])
        for index in tf.range(tf.shape(x)[0]):
            rows = rows.write(index, tf.tanh(tf.gather(x, index)))
        return rows.stack()

    return Subject(append, [[uniform((count, 64))] for count in (1_000, 16_000)], [[None, 64]])
