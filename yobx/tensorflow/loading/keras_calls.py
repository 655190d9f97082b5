"""Brings the calls of layers that a Keras 3 model has recorded up to date: their numbers, and their `training`."""

from __future__ import annotations

import inspect
from collections import defaultdict
from collections.abc import Iterator
from typing import Any

import keras

from yobx._errors import ConversionError
from yobx.tensorflow.loading.keras_configs import Item, Release, dicts_in, objects_in
from yobx.tensorflow.loading.keras_failures import BUILD_IN_PYTHON


def repair_call_numbers(config: Item, release: Release) -> None:
    """Corrects the number by which a tensor names a call of a layer, or refuses the model if that cannot be done.

    Keras 3.0 and 3.1 also counted a layer's calls outside the model, and Keras 3.2 wrote 0 for every call.
    """
    for _, settings in objects_in(config):
        if {"layers", "output_layers"} <= settings.keys():
            _repair_model(settings, release)


def drop_training_arguments(config: Item, release: Release) -> None:
    """Removes `training=True` from the calls in a file from before Keras 3.16, whose inference overrode it.

    Augmentation layers recorded that argument although nobody gave it.
    """
    for layer, _ in objects_in(config) if release.number < (3, 16) else ():
        for call in layer.get("inbound_nodes") or ():
            if not isinstance(call, dict) or call.get("kwargs", {}).get("training") is not True:
                continue
            if not release.is_recorded and not _trains_by_default(layer["class_name"]):
                raise ConversionError(
                    f"the model calls the layer {layer['name']!r} with training=True, which counts in inference only"
                    " from Keras 3.16. The JSON does not say which Keras wrote it, so add an entry such as"
                    ' "keras_version": "3.15" beside its outermost "class_name"'
                )
            del call["kwargs"]["training"]


def _trains_by_default(kind: str) -> bool:
    """Whether a layer may have recorded `training=True` by itself. Any class of the user's may."""
    call = getattr(getattr(keras.layers, kind, None), "call", None)
    training = inspect.signature(call).parameters.get("training") if call else None
    return training is None or training.default is True


def _repair_model(settings: dict[str, Any], release: Release) -> None:
    tensors = defaultdict(list)
    for item in dicts_in([layer["inbound_nodes"] for layer in settings["layers"]]):
        if history := item.get("keras_history"):
            tensors[history[0]].append(history)
    for layer in settings["layers"]:
        name, count = layer["name"], len(layer["inbound_nodes"])
        if count == 1:
            for history in tensors[name]:
                history[1] = 0
        elif count > 1 and tensors[name] and release.number <= (3, 3):
            first = int("output_layers" in layer["config"])  # Among the outputs, the calls of a model count from 1.
            used = {call - first for owner, call, _ in _outputs(settings["output_layers"]) if owner == name}
            if used.union(call for _, call, _ in tensors[name]) != set(range(count)) or release.number == (3, 2):
                raise ConversionError(
                    f"the model calls the layer {name!r} {count} times, and {release} did not save which result goes"
                    f" where. {BUILD_IN_PYTHON}"
                )


def _outputs(nest: Any) -> Iterator[Any]:
    if isinstance(nest, list) and len(nest) == 3 and isinstance(nest[0], str):
        yield nest
    elif isinstance(nest, list | dict):
        for inner in nest.values() if isinstance(nest, dict) else nest:
            yield from _outputs(inner)
