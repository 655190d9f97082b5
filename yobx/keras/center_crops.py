"""Refuses a `CenterCrop` of images whose size is dynamic.

Keras resizes an image that is smaller than the crop, but tests for that only where it knows the size. A trace would
crop every image.
"""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

import keras

from yobx._errors import ConversionError
from yobx.tensorflow.internals import all_layers


@contextmanager
def refusing_dynamic_crops(model: keras.Layer) -> Iterator[None]:
    layers = [layer for layer in all_layers(model) if isinstance(layer, keras.layers.CenterCrop)]
    for layer in layers:
        vars(layer)["transform_images"] = partial(_crop, layer)
    try:
        yield
    finally:
        for layer in layers:
            vars(layer).pop("transform_images", None)


def _crop(layer: Any, images: Any, *arguments: Any, **options: Any) -> Any:
    sizes = images.shape[-2:] if layer.data_format == "channels_first" else images.shape[-3:-1]
    if not all(isinstance(size, int) for size in sizes):
        raise ConversionError(
            f"the CenterCrop layer {layer.name!r} resizes small images, which a trace of any image size leaves out: fix"
            " the size, or put a Resizing layer before it"
        )
    return type(layer).transform_images(layer, images, *arguments, **options)
