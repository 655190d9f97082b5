"""Keras 2 files that were saved on the Theano back end, whose convolutions flip their kernels."""

from __future__ import annotations

from typing import Any

import numpy as np

from yobx._errors import ConversionError

_CONVOLUTIONS = ("Conv1D", "Conv2D", "Conv3D")
#: Theano laid out or padded these in ways of its own.
_OTHER_CONVOLUTIONS = ("Transpose", "Separable", "Depthwise", "ConvLSTM")


def adopt_theano_weights(model: Any) -> None:
    """Flips the kernels of a model that tf-keras has loaded, or raises if that is not enough."""
    for layer in model._flatten_layers():
        kind = type(layer).__name__
        if any(word in kind for word in _OTHER_CONVOLUTIONS) or _pads_unevenly(layer):
            raise ConversionError(
                f"the file was saved on Theano, which computes the {kind} layer {layer.name!r} in another way than"
                " TensorFlow does. Load it with tf_keras, adapt that layer, and pass the model to yobx.to_onnx."
            )
        if any(base.__name__ in _CONVOLUTIONS for base in type(layer).__mro__):
            layer.kernel.assign(np.flip(layer.kernel.numpy(), tuple(range(layer.rank))))


def _pads_unevenly(layer: Any) -> bool:
    """With a stride or an even window, the two back ends put the padding of "same" on different sides."""
    window = getattr(layer, "kernel_size", getattr(layer, "pool_size", ()))
    is_same = getattr(layer, "padding", None) == "same"
    return is_same and (any(size % 2 == 0 for size in window) or any(stride > 1 for stride in layer.strides))
