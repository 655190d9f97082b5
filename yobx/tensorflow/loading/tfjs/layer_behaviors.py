"""Makes the layers of Keras 2 compute as those of TensorFlow.js do, where a setting cannot, or refuses them."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

import tensorflow as tf

from yobx._errors import ConversionError
from yobx.tensorflow.internals import all_layers
from yobx.tensorflow.loading.keras_behaviors import without_masks

#: The layers of TensorFlow.js are a port of this release. They kept its bilinear UpSampling2D, and the output of its
#: Bidirectional at a masked step, which `restore_behavior` brings back.
PORTED_RELEASE = "2.2"
#: The activations of TensorFlow.js that tf-keras does not know by name.
ACTIVATIONS: dict[str, Callable[[tf.Tensor], tf.Tensor]] = {
    "gelu_new": lambda x: tf.nn.gelu(x, approximate=True),
    "log_softmax": tf.nn.log_softmax,
    "relu6": tf.nn.relu6,
}
_MERGES = ("Add", "Average", "Maximum", "Minimum", "Multiply")
_EPSILON = 1e-7
_INSTEAD = "convert the Keras model that the file came from"


def imitate_tfjs(model: Any, keras: Any) -> None:
    layers = [layer for layer in all_layers(model) if type(layer).__module__.startswith("tf_keras.")]
    has_masks = any(isinstance(x, keras.layers.Masking) or getattr(x, "mask_zero", False) for x in layers)
    for layer in layers:
        kind = type(layer).__name__
        if kind == "GlobalAveragePooling1D":
            layer.call = partial(without_masks, layer.call)
        elif kind == "Resizing":
            layer.call = partial(_resize, layer)
        elif kind == "Dot" and layer.normalize:
            layer.call, layer.normalize = partial(_normalized_dot, layer, layer.call), False
        elif kind == "CenterCrop":
            raise ConversionError(
                f"TensorFlow.js samples other pixels than Keras does in the CenterCrop layer {layer.name!r}, and yobx"
                f" does not imitate that: {_INSTEAD}"
            )
        elif has_masks and isinstance(layer, keras.layers.RNN):
            layer.call = partial(_masked_steps, layer, layer.call)
        elif has_masks and kind in _MERGES:  # The mask that TensorFlow.js makes here has an axis too many.
            layer.compute_mask = lambda *_, **__: None


def _resize(layer: Any, images: tf.Tensor) -> tf.Tensor:
    """Aligns the corner pixels, or with `crop_to_aspect_ratio` only the first ones. It never crops."""
    size, aligns_corners = [layer.height, layer.width], not layer.crop_to_aspect_ratio
    return tf.compat.v1.image.resize(images, size, layer.interpolation, align_corners=aligns_corners)


def _normalized_dot(layer: Any, call: Callable[..., Any], inputs: list[tf.Tensor]) -> tf.Tensor:
    axes = [layer.axes] * 2 if isinstance(layer.axes, int) else layer.axes
    return call([tf.math.l2_normalize(x, axis, _EPSILON) for x, axis in zip(inputs, axes, strict=True)])


def _masked_steps(layer: Any, call: Callable[..., Any], inputs: Any, mask: Any = None, **options: Any) -> Any:
    """Runs a recurrent layer in a model that has masks.

    Until the first step that is not masked, TensorFlow.js gives the initial state, where Keras gives zeros.
    """
    if (steps := tf.nest.flatten(mask)[0]) is None:
        raise ConversionError(
            f"the model has a mask that does not reach the layer {layer.name!r} in Keras. TensorFlow.js gives that"
            f" layer the last mask that it has seen, whichever tensor it was for, so the two differ: {_INSTEAD}"
        )
    given = tf.nest.flatten(inputs)[1:] or options.get("initial_state") or (layer.stateful and layer.states)
    if not given:
        return call(inputs, mask=mask, **options)
    initial = tf.identity(tf.nest.flatten(given)[0])
    results = call(inputs, mask=mask, **options)
    output, *states = tf.nest.flatten(results)
    seen = tf.cumsum(tf.cast(steps[:, ::-1] if layer.go_backwards else steps, tf.int32), axis=1)
    seen, initial = (seen, initial[:, None]) if layer.return_sequences else (seen[:, -1], initial)
    has_started = seen[(..., *[None] * (output.shape.rank - seen.shape.rank))] > 0
    return tf.nest.pack_sequence_as(results, [tf.where(has_started, output, initial), *states])
