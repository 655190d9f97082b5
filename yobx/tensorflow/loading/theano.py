"""Adapts the models that were saved on the Theano back end, which flips kernels and pads in its own way."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any
from unittest.mock import patch

import numpy as np
import tensorflow as tf

from yobx._errors import ConversionError
from yobx.tensorflow.internals import all_layers

_CONVOLUTIONS = {"Conv1D", "Conv2D", "Conv3D"}
#: Keras flipped the kernels of these beforehand, so that they computed as on TensorFlow.
_DEPTHWISE = {"SeparableConv", "DepthwiseConv"}
_POOLS = {"Pooling1D", "Pooling2D", "Pooling3D"}


def adapt_theano_layers(model: Any) -> None:
    """Makes a model that tf-keras has loaded compute as it did on Theano, or raises."""
    for layer in all_layers(model):
        kinds = {base.__name__ for base in type(layer).__mro__}
        is_same = getattr(layer, "padding", None) == "same"
        if _has_no_equivalent(layer, kinds, is_same):
            raise ConversionError(
                f"the file was saved on Theano, which computes the {type(layer).__name__} layer {layer.name!r} in"
                " another way than TensorFlow does. Load it with tf_keras, adapt that layer, and pass the model to"
                " yobx.to_onnx."
            )
        if kinds & _CONVOLUTIONS:
            _flip(layer.kernel)
        elif "ConvLSTMCell" in kinds:
            _flip(layer.kernel)
            _flip(layer.recurrent_kernel)
        if is_same and kinds & (_CONVOLUTIONS | _DEPTHWISE) and not _is_transposed(kinds):
            layer.call = partial(_convolve, layer, layer.call)
        elif is_same and kinds & _POOLS:
            layer.call = partial(_pool, layer, layer.call)


def _is_transposed(kinds: set[str]) -> bool:
    return any("Transpose" in kind for kind in kinds)


def _has_no_equivalent(layer: Any, kinds: set[str], is_same: bool) -> bool:
    if "ConvLSTMCell" in kinds or _is_transposed(kinds):
        is_even = any(size % 2 == 0 for size in getattr(layer, "kernel_size", ()))
        # The recurrent convolution of a ConvLSTM always has "same" padding.
        return (is_same and (is_even or max(layer.strides) > 1)) or (is_even and "ConvLSTMCell" in kinds)
    return "UpSampling2D" in kinds and layer.interpolation == "bilinear"


def _flip(kernel: tf.Variable) -> None:
    kernel.assign(np.flip(kernel.numpy(), tuple(range(kernel.shape.rank - 2))))


def _convolve(layer: Any, call: Callable[[tf.Tensor], tf.Tensor], x: tf.Tensor) -> tf.Tensor:
    windows = [(size - 1) * rate + 1 for size, rate in zip(layer.kernel_size, layer.dilation_rate, strict=True)]
    with patch.object(layer, "padding", "valid"):
        return call(_padded(layer, x, windows, [window // 2 for window in windows]))


def _pool(layer: Any, call: Callable[[tf.Tensor], tf.Tensor], x: tf.Tensor) -> tf.Tensor:
    before = [size - 2 if size > 2 and size % 2 else size - 1 for size in layer.pool_size]
    pad = partial(_padded, layer, windows=layer.pool_size, before=before)
    with patch.object(layer, "padding", "valid"):
        if "Max" in type(layer).__name__:
            return call(pad(x, value=x.dtype.min))
        return call(pad(x)) / call(pad(tf.ones_like(x)))  # The padding does not count in an average.


def _padded(layer: Any, x: tf.Tensor, windows: Sequence[int], before: Sequence[int], value: float = 0) -> tf.Tensor:
    """Pads each spatial axis by `before` at its start, and at its end so that a window fits at each position."""
    spatial = [(start, window - 1 - start) for window, start in zip(windows, before, strict=True)]
    others = [(0, 0), *spatial] if layer.data_format == "channels_first" else [*spatial, (0, 0)]
    return tf.pad(x, [(0, 0), *others], constant_values=value)
