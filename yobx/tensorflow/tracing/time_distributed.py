"""Makes Keras 3's `TimeDistributed` trace to what it computes eagerly.

If the time axis is dynamic, Keras 3.16 traces as many steps as the batch has rows. On JAX it fails, and on PyTorch it
fixes the length.
"""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import keras
import tensorflow as tf

from yobx.tensorflow.internals import all_layers
from yobx.tensorflow.tracing.layer_methods import replacing_method

_KERAS_CALL = keras.layers.TimeDistributed.call


@contextmanager
def over_all_time_steps(model: Any) -> Iterator[None]:
    layers = [layer for layer in all_layers(model) if getattr(layer.call, "__func__", None) is _KERAS_CALL]
    with replacing_method(layers, "call", _call):
        yield


def _call(layer: Any, inputs: Any, training: bool | None = None, mask: Any = None) -> Any:
    if isinstance(inputs.shape[1], int):
        return _KERAS_CALL(layer, inputs, training, mask)

    def one_step(time: tf.Tensor) -> tf.Tensor:
        x, flags = (None if y is None else tf.expand_dims(tf.gather(y, time, axis=1), 1) for y in (inputs, mask))
        return tf.squeeze(_KERAS_CALL(layer, x, training, flags), 1)

    def of_rows(rows: list[Any]) -> Any:
        x, *flags = (row[:, None] for row in rows)
        return _KERAS_CALL(layer, x, training, *flags)[:, 0]

    if tf.is_tensor(inputs):
        steps = tf.vectorized_map(one_step, tf.range(tf.shape(inputs)[1]))
    else:
        steps = keras.ops.vectorized_map(
            of_rows, [keras.ops.swapaxes(y, 0, 1) for y in (inputs, mask) if y is not None]
        )
    return keras.ops.swapaxes(steps, 0, 1)
