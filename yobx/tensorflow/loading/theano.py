"""Adapts Keras 2 files that were saved on the Theano back end, whose convolutions flip their kernels."""

from __future__ import annotations

from typing import Any

import numpy as np

from yobx._errors import ConversionError
from yobx.tensorflow.internals import all_layers

_CONVOLUTIONS = ("Conv1D", "Conv2D", "Conv3D")
#: Words in the class names of the convolutions that Theano lays out or pads differently from TensorFlow.
_OTHER_CONVOLUTIONS = ("Transpose", "Separable", "Depthwise", "ConvLSTM")


def convert_theano_weights(model: Any) -> None:
    """Flips the kernels of a model that tf-keras has loaded, or raises if that is not enough."""
    for layer in all_layers(model):
        kind = type(layer).__name__
        if any(word in kind for word in _OTHER_CONVOLUTIONS) or _pads_unevenly(layer):
            raise ConversionError(
                f"the file was saved on Theano, which computes the {kind} layer {layer.name!r} in another way than"
                " TensorFlow does. Load it with tf_keras, adapt that layer, and pass the model to yobx.to_onnx."
            )
        if any(base.__name__ in _CONVOLUTIONS for base in type(layer).__mro__):
            layer.kernel.assign(np.flip(layer.kernel.numpy(), tuple(range(layer.rank))))


def _pads_unevenly(layer: Any) -> bool:
    """Whether the layer has "same" padding with a stride or an even window, where the two back ends differ."""
    window = getattr(layer, "kernel_size", getattr(layer, "pool_size", ()))
    is_same = getattr(layer, "padding", None) == "same"
    return is_same and (any(size % 2 == 0 for size in window) or any(stride > 1 for stride in layer.strides))
