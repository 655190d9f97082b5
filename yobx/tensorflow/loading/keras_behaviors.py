"""Makes the layers of a loaded model compute as they did in the release that saved it, or refuses them."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

import keras
import tensorflow as tf

from yobx._errors import ConversionError
from yobx._text import printable
from yobx.tensorflow.internals import all_layers
from yobx.tensorflow.loading.keras_configs import Release
from yobx.tensorflow.loading.keras_failures import BUILD_IN_PYTHON

#: The release from which a layer heeds the mask of its input, or passes it on. TensorFlow 2.3 and 2.4 both say 2.4.
_MASKS_SINCE = {"GroupNormalization": (2, 14), "MultiHeadAttention": (2, 10), "ReLU": (2, 5), "Softmax": (2, 4)}
#: The layers that passed a mask on even before they heeded it.
_ALWAYS_PASSED_MASKS = ("GroupNormalization", "Softmax")
_MERGES = ("Add", "Average", "Concatenate", "Maximum", "Minimum", "Multiply", "Subtract")
_INSTALLED_KERAS_3 = Release(keras.__version__).number


def restore_behavior(model: Any, release: Release) -> None:
    for layer in all_layers(model):
        if hasattr(layer, "get_vocabulary"):
            _require_vocabulary(layer)
        if not type(layer).__module__.startswith(("keras.", "tf_keras.")):
            continue
        kind = type(layer).__name__
        if release.number < _MASKS_SINCE.get(kind, ()) and not release.is_standalone:
            layer.call = partial(without_masks, layer.call)
            layer.supports_masking = kind in _ALWAYS_PASSED_MASKS
        elif kind == "Bidirectional" and (release.is_standalone or release.number < (2, 2)):
            # At a masked step it repeated the last output, where it now gives zeros.
            layer.forward_layer.zero_output_for_mask = layer.backward_layer.zero_output_for_mask = False
        elif kind == "UpSampling2D" and layer.interpolation == "bilinear" and release.is_standalone:
            layer.call = partial(_upsample_from_top_left, layer)
        elif kind in _MERGES and (3, 0) <= release.number < (3, 4):  # A mask ended at such a layer.
            layer.call, layer.compute_mask = partial(without_masks, layer.call), lambda *_, **__: None
        elif kind == "Discretization" and (3, 0) <= release.number < (3, 12) and release.is_recorded:
            layer.call = partial(_with_int64_bins, layer.call)
        elif kind == "RandomCrop" and (release.number < (2, 7) or (3, 0) <= release.number < _INSTALLED_KERAS_3):
            raise ConversionError(
                f"the RandomCrop layer {layer.name!r} of {printable(release)} may cut images in another way than"
                f" today's does in inference, so put a CenterCrop or a Resizing layer in its place. {BUILD_IN_PYTHON}"
            )


def _require_vocabulary(layer: Any) -> None:
    try:
        is_empty = hasattr(layer, "adapt") and not layer.get_vocabulary(include_special_tokens=False)
    except TypeError:  # It is no lookup layer of Keras.
        return
    if is_empty:
        raise ConversionError(
            f"the file does not hold the vocabulary of the layer {layer.name!r}: adapt the layer, and save the whole"
            ' model with model.save("model.keras")'
        )


def without_masks(call: Callable[..., Any], *arguments: Any, mask: Any = None, **options: Any) -> Any:
    """Calls a layer on copies of its tensors, since Keras attaches a mask to the tensor itself."""
    copies, options = tf.nest.map_structure(_unmasked, (arguments, options))
    return call(*copies, **options)


def _unmasked(x: Any) -> Any:
    if tf.is_tensor(x):
        return tf.identity(x)
    return keras.ops.copy(x) if keras.ops.is_tensor(x) else x


def _with_int64_bins(call: Callable[[Any], Any], inputs: Any) -> Any:
    bins = call(inputs)
    return keras.ops.cast(bins, "int64") if keras.backend.standardize_dtype(bins.dtype) == "int32" else bins


def _upsample_from_top_left(layer: Any, images: tf.Tensor) -> tf.Tensor:
    """Aligns the first pixels of the two images, and not their edges."""
    is_channels_first = layer.data_format == "channels_first"
    pixels = tf.transpose(images, [0, 2, 3, 1]) if is_channels_first else images
    is_static = pixels.shape[1:3].is_fully_defined()
    height, width = pixels.shape[1:3] if is_static else tf.unstack(tf.shape(pixels)[1:3])
    larger = tf.compat.v1.image.resize_bilinear(pixels, [height * layer.size[0], width * layer.size[1]])
    return tf.transpose(larger, [0, 3, 1, 2]) if is_channels_first else larger
