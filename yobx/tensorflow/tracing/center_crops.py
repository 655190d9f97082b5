"""Makes Keras 3's `CenterCrop` trace to what it computes eagerly, on images whose size is dynamic.

Keras resizes an image that is smaller than the crop, but tests for that only where it knows the size. A trace would
crop every image. On TensorFlow the test becomes a branch, and on the other back ends the layer is refused.
"""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

import keras
import tensorflow as tf

from yobx._errors import ConversionError
from yobx.tensorflow.internals import all_layers
from yobx.tensorflow.tracing.layer_methods import replacing_method


@contextmanager
def resizing_small_images(model: keras.Layer) -> Iterator[None]:
    layers = [layer for layer in all_layers(model) if isinstance(layer, keras.layers.CenterCrop)]
    with replacing_method(layers, "transform_images", _crop):
        yield


def _crop(layer: Any, images: Any, *arguments: Any, **options: Any) -> Any:
    sizes = images.shape[-2:] if layer.data_format == "channels_first" else images.shape[-3:-1]
    crop = partial(type(layer).transform_images, layer, images, *arguments, **options)
    if all(isinstance(size, int) for size in sizes):
        return crop()
    if not tf.is_tensor(images):
        raise ConversionError(
            f"the CenterCrop layer {layer.name!r} resizes small images, which a trace of any image size leaves out: fix"
            " the size, or put a Resizing layer before it"
        )

    def resize() -> tf.Tensor:
        x, size = tf.cast(images, layer.compute_dtype), (layer.height, layer.width)
        resized = keras.preprocessing.image.smart_resize(
            x, size, "bilinear", layer.data_format, backend_module=layer.backend
        )
        return tf.cast(resized, x.dtype)

    shape = tf.shape(images)
    height, width = (shape[-2], shape[-1]) if layer.data_format == "channels_first" else (shape[-3], shape[-2])
    cropped = tf.cond((height >= layer.height) & (width >= layer.width), crop, resize)
    return tf.ensure_shape(cropped, layer.compute_output_shape(tuple(images.shape)))
