"""Rewrites the config of an older release as today's Keras, or today's tf-keras, spells the same model."""

from __future__ import annotations

import inspect
import re
from collections.abc import Mapping
from types import ModuleType
from typing import Any

from yobx.tensorflow.loading.keras_configs import Item, Release, dicts_in, objects_in
from yobx.tensorflow.loading.keras_symbols import find

_MODELS = ("Sequential", "Functional", "Model")
#: The classes that have another name today, each with the settings that make the new class compute the same.
_RENAMED: dict[str, tuple[str, dict[str, Any]]] = {
    "BatchNormalizationV1": ("BatchNormalization", {}),
    "BatchNormalizationV2": ("BatchNormalization", {}),
    "UnifiedGRU": ("GRU", {}),
    "UnifiedLSTM": ("LSTM", {}),
    # These run only on a GPU. Keras converts their weights as it loads them.
    "CuDNNGRU": ("GRU", {"recurrent_activation": "sigmoid", "reset_after": True}),
    "CuDNNLSTM": ("LSTM", {"recurrent_activation": "sigmoid"}),
}
#: The layers that took over from Merge, which lasted until Keras 2.1.
_MERGE_MODES = {"sum": "Add", "mul": "Multiply", "ave": "Average", "max": "Maximum", "concat": "Concatenate"}
#: What Keras 2 did before it had these settings.
_IMPLIED_IN_KERAS_2: dict[str, dict[str, Any]] = {
    "Flatten": {"data_format": "channels_last"},
    "GRU": {"reset_after": False},
    "GRUCell": {"reset_after": False},
    "MultiHeadAttention": dict.fromkeys(("query_shape", "key_shape", "value_shape")),
}
#: The settings that Keras no longer takes, and that had no effect on inference.
_REMOVED = {"RandomRotation": ("value_range",)}
#: The settings that count only in training. Each kind has its classes in the module `keras.KINDs`.
_TRAINING_SETTING = re.compile(r"\w+_(initializer|regularizer|constraint)")
#: The characters that TensorFlow allows in a layer's name. Other back ends allowed any.
_NOT_IN_NAMES = re.compile(r"^[^A-Za-z0-9.]|[^\w./>-]", re.ASCII)


def upgrade_config(config: Item, release: Release, keras: ModuleType, custom_objects: Mapping[str, Any]) -> None:
    """Changes the config in place. The settings of the user's own classes keep their meaning."""
    is_keras_2 = keras.__name__ == "tf_keras"
    for item in dicts_in(config):
        _update_module(item, keras)
        if item.get("class_name") == "Sequential" and isinstance(item.get("config"), list):
            item["config"] = {"name": "sequential", "layers": item["config"]}
    for item, settings in objects_in(config):
        if item["class_name"] in custom_objects or item.get("registered_name") in custom_objects:
            continue
        if is_keras_2:
            _upgrade_keras_2_layer(item, release)
        elif settings.get("rms_scaling") and release.number < (3, 4):
            settings["center"] = False  # The layer had no offset then, and ignores the one that it has now.
        if hasattr(keras.layers, item["class_name"]):
            _drop_unusable_settings(item["class_name"], settings, keras)
    if is_keras_2:
        _make_names_valid(config)
    else:
        _unwrap_single_outputs(config)


def _upgrade_keras_2_layer(item: Item, release: Release) -> None:
    kind, settings = item["class_name"], item["config"]
    if kind == "Merge" and "inbound_nodes" in item and str(settings.get("mode")) in _MERGE_MODES:
        axis = {"axis": settings["concat_axis"]} if settings["mode"] == "concat" else {}
        item |= {"class_name": _MERGE_MODES[settings["mode"]], "config": {"name": settings["name"], **axis}}
    elif kind == "Softmax" and release.number < (2, 4) and settings.get("axis") == -1:
        del settings["axis"]  # Today's layer applies a mask, and fails on that of a sequence.
        item["class_name"], settings["activation"] = "Activation", "softmax"
    else:
        item["class_name"], implied = _RENAMED.get(kind, (kind, {}))
        for name, value in (_IMPLIED_IN_KERAS_2.get(item["class_name"], {}) | implied).items():
            settings.setdefault(name, value)
    if "module" not in item:
        _unwrap_arrays(settings)


def _update_module(item: dict[str, Any], keras: ModuleType) -> None:
    """Names a class of Keras by where it is today: `keras.engine`, for one, became `keras.src.engine`."""
    package, _, inner = str(item.get("module")).partition(".")
    name = item.get("config") if item.get("class_name") == "function" else item.get("class_name")
    if package not in ("keras", "keras_core") or not isinstance(name, str):
        return
    for module in (f"keras.{inner}".rstrip("."), f"keras.src.{inner}"):
        if (found := find(keras, module, name)) is not None:
            item["module"] = module
            if module == "keras.initializers" and isinstance(found, type):  # Keras does not look up its aliases.
                item["class_name"] = found.__name__
            return


def _unwrap_arrays(settings: dict[str, Any]) -> None:
    """Turns wrapped arrays into lists. Keras 2.12 wraps them in layers whose reader does not expect that."""
    for name, value in settings.items():
        if isinstance(value, dict) and value.get("class_name") == "__numpy__":
            settings[name] = value["config"]["value"]


def _drop_unusable_settings(kind: str, settings: dict[str, Any], keras: ModuleType) -> None:
    """Drops what a built-in layer would fail on, and inference does not need, such as the user's own initialiser."""
    for name, value in list(settings.items()):
        role = _TRAINING_SETTING.fullmatch(name)
        if name in _REMOVED.get(kind, ()) or (role and not _is_built_in(value, getattr(keras, f"{role[1]}s"))):
            del settings[name]


def _is_built_in(item: Any, module: ModuleType) -> bool:
    """Whether a setting is empty, or else names a class of this module, and only arguments that the class takes."""
    if not isinstance(item, dict) or not isinstance(item.get("config"), dict):
        return item is None
    found = getattr(module, str(item.get("class_name")), None)
    if not isinstance(found, type) or not str(item.get("module", "keras.")).startswith(("keras.", "tf_keras.")):
        return False
    return item["config"].keys() <= inspect.signature(found).parameters.keys()


def _make_names_valid(config: Item) -> None:
    names = {settings["name"] for _, settings in objects_in(config) if isinstance(settings.get("name"), str)}
    valid: dict[str, str] = {}
    for name in sorted(filter(_NOT_IN_NAMES.search, names)):
        valid[name] = _NOT_IN_NAMES.sub("_", name).lstrip("_") or "layer"
        while valid[name] in names:
            valid[name] += "_"
        names.add(valid[name])

    def renamed(value: Any) -> Any:
        if isinstance(value, list):
            return list(map(renamed, value))
        return valid.get(value, value) if isinstance(value, str) else value

    for item in dicts_in(config) if valid else ():
        for key in item.keys() & {"name", "inbound_nodes", "input_layers", "output_layers"}:
            item[key] = renamed(item[key])


def _unwrap_single_outputs(config: Item) -> None:
    """Unwraps the list in which Keras 3 once wrote a single output. In a Sequential it now becomes an extra axis."""
    for _, settings in objects_in(config["config"]):
        outputs = settings.get("output_layers")
        if isinstance(outputs, list) and len(outputs) == 1 and isinstance(outputs[0], list):
            settings["output_layers"] = outputs[0]


def complete_hdf5_config(config: Item) -> None:
    """Adds what a `.keras` file has and an HDF5 file of Keras 3 lacks: each layer's module, and the shapes to build on.

    Keras's own reader for such configs drops a list of axes, and takes settings such as "dot" for functions.
    """
    layers = [layer for _, settings in objects_in(config) for layer in _layers_of(settings)]
    for layer in layers:
        if "module" not in layer:
            kind = layer["class_name"]
            module = "keras.src.models" if kind in _MODELS else "keras.layers"
            layer |= {"module": module, "registered_name": kind}
    for item, settings in objects_in(config):
        if item["class_name"] == "Sequential" and "build_config" not in item and settings["layers"]:
            shape = settings["layers"][0]["config"].get("batch_shape") or settings.get("build_input_shape")
            item |= {"build_config": {"input_shape": shape}} if shape else {}


def _layers_of(settings: dict[str, Any]) -> list[Item]:
    layers = settings.get("layers")
    return [x for x in layers if isinstance(x, dict) and "class_name" in x] if isinstance(layers, list) else []
