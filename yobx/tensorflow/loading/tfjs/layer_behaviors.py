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
    if has_masks:
        _check_masks(layers, keras)
    for layer in layers:
        kind = type(layer).__name__
        if kind == "GlobalAveragePooling1D":
            layer.call = partial(without_masks, layer.call)
        elif kind == "Dot" and layer.normalize:
            layer.call, layer.normalize = partial(_normalized_dot, layer, layer.call), False
        elif kind == "CenterCrop":
            raise ConversionError(
                f"TensorFlow.js samples other pixels than Keras does in the CenterCrop layer {layer.name!r}, and yobx"
                f" does not imitate that: {_INSTEAD}"
            )
        elif has_masks and isinstance(layer, keras.layers.RNN):
            layer.call = partial(_masked_steps, layer, layer.call)


def _check_masks(layers: list[Any], keras: Any) -> None:
    """Refuses a model in which TensorFlow.js would give a recurrent layer another mask than Keras does."""
    called = [layer for layer in layers if layer.inbound_nodes]
    masks = {layer: [layer.get_input_mask_at(i) for i in range(len(layer.inbound_nodes))] for layer in called}
    merged = [mask for layer in called if type(layer).__name__ in _MERGES for mask in tf.nest.flatten(masks[layer])]
    for layer in (x for x in called if isinstance(x, keras.layers.RNN | keras.layers.Bidirectional)):
        if any(mask is not None for mask in merged) or any(tf.nest.flatten(x)[0] is None for x in masks[layer]):
            raise ConversionError(
                f"TensorFlow.js may give the layer {layer.name!r} the wrong mask, since it keeps a mask after Keras has"
                f" dropped it, and merges masks in another way: {_INSTEAD}"
            )


def _normalized_dot(layer: Any, call: Callable[..., Any], inputs: list[tf.Tensor]) -> tf.Tensor:
    axes = [layer.axes] * 2 if isinstance(layer.axes, int) else layer.axes
    return call([tf.math.l2_normalize(x, axis, _EPSILON) for x, axis in zip(inputs, axes, strict=True)])


def _masked_steps(layer: Any, call: Callable[..., Any], inputs: Any, mask: Any = None, **options: Any) -> Any:
    """Runs a recurrent layer in a model that has masks.

    Until the first step that is not masked, TensorFlow.js gives the initial state, where Keras gives zeros.
    """
    steps = tf.nest.flatten(mask)[0]
    given = tf.nest.flatten(inputs)[1:] or options.get("initial_state") or (layer.stateful and layer.states)
    if steps is None or not given:
        return call(inputs, mask=mask, **options)
    initial = tf.identity(tf.nest.flatten(given)[0])
    results = call(inputs, mask=mask, **options)
    output, *states = tf.nest.flatten(results)
    seen = tf.cumsum(tf.cast(steps[:, ::-1] if layer.go_backwards else steps, tf.int32), axis=1)
    seen, initial = (seen, initial[:, None]) if layer.return_sequences else (seen[:, -1], initial)
    has_started = seen[(..., *[None] * (output.shape.rank - seen.shape.rank))] > 0
    return tf.nest.pack_sequence_as(results, [tf.where(has_started, output, initial), *states])
