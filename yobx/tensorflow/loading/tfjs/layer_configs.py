"""Rewrites the config of a layers model as the Keras 2 config of what TensorFlow.js builds from it.

TensorFlow.js takes keys in either spelling, `batch_input_shape` or `batchInputShape`, and ignores those that it does
not know. So a layer keeps only the settings that TensorFlow.js reads. Initialisers and the like have no effect here.
"""

from __future__ import annotations

import re
from collections.abc import Container
from typing import Any

from yobx.tensorflow.loading.keras_configs import Item

_CONVOLUTION = "kernel_size strides padding data_format activation use_bias"
_POOL = "pool_size strides padding"
_SEQUENCE = "return_sequences return_state go_backwards stateful"
_CELL = "units activation use_bias"
_GATED_CELL = f"{_CELL} recurrent_activation"
_CONVOLUTIONAL_CELL = f"{_CONVOLUTION} filters dilation_rate recurrent_activation"
#: The layers of TensorFlow.js, each with the settings that count in inference. Its Resizing fails within a model.
_SETTINGS = {
    "Sequential": "layers build_input_shape",
    "Model Functional": "layers input_layers output_layers",
    "InputLayer Add Average Maximum Minimum Multiply GlobalAveragePooling1D GlobalMaxPooling1D": "",
    "Dense SimpleRNNCell": _CELL,
    "Activation": "activation",
    "Embedding": "input_dim output_dim mask_zero input_length",
    "Conv1D Conv2D Conv3D": f"{_CONVOLUTION} filters dilation_rate",
    "Conv2DTranspose Conv3DTranspose": f"{_CONVOLUTION} filters",
    "DepthwiseConv2D": f"{_CONVOLUTION} depth_multiplier",
    "SeparableConv2D": f"{_CONVOLUTION} filters dilation_rate depth_multiplier",
    "AveragePooling1D MaxPooling1D": _POOL,
    "AveragePooling2D AveragePooling3D MaxPooling2D MaxPooling3D": f"{_POOL} data_format",
    "Flatten GlobalAveragePooling2D GlobalMaxPooling2D": "data_format",
    "BatchNormalization LayerNormalization": "axis epsilon center scale",
    "AlphaDropout Dropout GaussianDropout SpatialDropout1D": "rate",
    "GaussianNoise": "stddev",
    "SimpleRNN": f"{_CELL} {_SEQUENCE}",
    "GRU LSTM": f"{_GATED_CELL} {_SEQUENCE}",
    "GRUCell LSTMCell": _GATED_CELL,
    "ConvLSTM2D": f"{_CONVOLUTIONAL_CELL} {_SEQUENCE}",
    "RNN": f"cell {_SEQUENCE}",
    "StackedRNNCells": "cells",
    "Bidirectional": "layer merge_mode",
    "TimeDistributed": "layer",
    "Masking": "mask_value",
    "ELU LeakyReLU": "alpha",
    "PReLU": "shared_axes",
    "ReLU": "max_value",
    "ThresholdedReLU": "theta",
    "Concatenate Softmax": "axis",
    "Dot": "axes normalize",
    "Permute": "dims",
    "RepeatVector": "n",
    "Reshape": "target_shape",
    "Cropping2D": "cropping data_format",
    "UpSampling2D": "size data_format interpolation",
    "ZeroPadding2D": "padding data_format",
    "CategoryEncoding": "num_tokens output_mode",
    "CenterCrop": "height width",
    "Rescaling": "scale offset",
}
_LAYERS = {kind: settings.split() for kinds, settings in _SETTINGS.items() for kind in kinds.split()}
_CLASS_NAMES = {kind.lower(): kind for kind in _LAYERS}
_ACTIVATIONS = """
    elu gelu gelu_new hard_sigmoid linear log_softmax mish relu relu6 selu sigmoid softmax softplus softsign swish tanh
    """.split()  # noqa: SIM905
#: The settings that Keras heeds and TensorFlow.js may not, each with the values at which that makes no difference.
_NEUTRAL: dict[str, tuple[Any, ...]] = {
    "data_format": ("channels_last",),
    "dilation_rate": (1, [1], [1, 1], [1, 1, 1]),
    "keepdims": (False,),
    "negative_slope": (0,),
    "output_padding": (),
    "threshold": (0,),
    "time_major": (False,),
}


class OnlyForKeras(Exception):
    """The config has something of Keras's that TensorFlow.js cannot load."""


class LayerConfigs:
    """Translates the layers of one model. `custom_objects` names the classes and functions that the user gave."""

    def __init__(self, custom_objects: Container[str]) -> None:
        self._custom_objects = custom_objects
        #: The settings that would have made a difference in Keras, each as a pair of the layer's name and the key.
        self.ignored: list[tuple[str, str]] = []

    def translate(self, layer: Item) -> Item:
        layer = snake_case_keys(layer)
        if layer["class_name"] in self._custom_objects:
            return layer
        kind, stored = _kind_and_settings(layer)
        if kind not in _LAYERS:
            raise OnlyForKeras(kind)
        settings = {key: stored[key] for key in ("name", *_LAYERS[kind]) if stored.get(key) is not None}
        self._check(kind, stored)
        if kind == "InputLayer":
            settings |= _input_settings(kind, stored) or {}
        elif kind == "Sequential":
            settings |= {"name": stored.get("name"), "layers": _with_input_layer(settings["layers"])}
        elif kind == "Reshape":
            settings["target_shape"] = [-1 if size is None else size for size in settings["target_shape"]]
        elif "recurrent_activation" in _LAYERS[kind]:  # In TensorFlow.js a null is no activation, and not the default.
            for key, default in (("activation", "tanh"), ("recurrent_activation", "hard_sigmoid")):
                settings[key] = stored.get(key, default) or "linear"
        elif kind == "Bidirectional":
            settings["merge_mode"] = stored.get("merge_mode", "concat")
        config = {key: self._setting(key, value) for key, value in settings.items()}
        return {"class_name": kind, "config": config} | _place_in_model(layer)

    def _check(self, kind: str, stored: dict[str, Any]) -> None:
        lacks_shape = kind == "InputLayer" and _input_settings(kind, stored) is None
        has_unused_kernel = kind == "SeparableConv2D" and stored.get("kernel_initializer")
        if lacks_shape or has_unused_kernel or stored.get("reset_after") or stored.get("groups") not in (None, 1):
            raise OnlyForKeras(kind)
        for key in sorted(_NEUTRAL.keys() - _LAYERS[kind]):
            neutral = (stored.get("alpha", 0.3),) if (kind, key) == ("LeakyReLU", "negative_slope") else _NEUTRAL[key]
            if stored.get(key) not in (None, *neutral):
                self.ignored.append((str(stored.get("name")), key))

    def _setting(self, key: str, value: Any) -> Any:
        if key in ("layers", "cells", "layer", "cell"):
            return list(map(self.translate, value)) if isinstance(value, list) else self.translate(value)
        if key.endswith("activation"):
            return self._activation(value)
        return _snake_case(value) if key in ("data_format", "output_mode") else value

    def _activation(self, value: Any) -> Any:
        name = snake_case_keys(value)["class_name"] if isinstance(value, dict) else value
        if name in self._custom_objects:
            return name
        if _snake_case(name) not in _ACTIVATIONS:
            raise OnlyForKeras(name)
        return _snake_case(name)


def _place_in_model(layer: Item) -> Item:
    """Returns a layer's name and calls in a functional model. TensorFlow.js ignores arguments such as `training`."""
    if "inbound_nodes" not in layer:
        return {}
    if not all(isinstance(call, list) for call in layer["inbound_nodes"]):
        raise OnlyForKeras("inbound_nodes")
    calls: list[Any] = [[[*tensor[:3], {}] for tensor in call] for call in layer["inbound_nodes"] if call]
    return {"name": layer["name"], "inbound_nodes": calls}


def _input_settings(kind: str, stored: dict[str, Any]) -> dict[str, Any] | None:
    """Returns the shape and the dtype of the input that a layer declares, or None if it declares none."""
    batch, length = stored.get("batch_size"), stored.get("input_length")
    if stored.get("batch_input_shape") is not None:
        shape = stored["batch_input_shape"]
    elif stored.get("input_shape") is not None:
        shape = [batch, *stored["input_shape"]]
    elif kind == "Embedding":
        shape = [batch, *(length if isinstance(length, list) else [length])]
    elif kind == "Dense" and stored.get("input_dim") is not None:
        shape = [batch, stored["input_dim"]]
    else:
        return None
    dtype = stored.get("dtype") or stored.get("input_d_type")
    is_float = not isinstance(dtype, str) or "float" in dtype
    return {"batch_input_shape": shape, "dtype": "float32" if is_float else dtype}


def _with_input_layer(layers: list[Item]) -> list[Item]:
    """Puts an InputLayer before the layers of a Sequential, if the first declares its input in another way."""
    declared = _declared_input(layers[0]) if _kind_and_settings(layers[0])[0] != "InputLayer" else None
    return [{"class_name": "InputLayer", "config": declared}, *layers] if declared else layers


def _declared_input(layer: Item) -> dict[str, Any] | None:
    """Returns the settings of the InputLayer that a layer or a model implies, or None."""
    kind, stored = _kind_and_settings(layer)
    if kind == "Sequential":
        return _declared_input(stored["layers"][0])
    if kind in ("Model", "Functional"):
        return _declared_input(next(x for x in stored["layers"] if _kind_and_settings(x)[0] == "InputLayer"))
    name = stored.get("name", "layer") + ("" if kind == "InputLayer" else "_input")
    return (settings := _input_settings(kind, stored)) and settings | {"name": name}


def _kind_and_settings(layer: Item) -> tuple[str, dict[str, Any]]:
    """Returns a layer's class, as Keras spells it, and its settings. An early Sequential is only a list of layers."""
    layer = snake_case_keys(layer)
    name, config = layer["class_name"], layer["config"]
    settings = {"layers": config} if isinstance(config, list) else snake_case_keys(config)
    return _CLASS_NAMES.get(name.replace("_", "").lower(), str(name)), settings


def snake_case_keys(item: dict[str, Any]) -> dict[str, Any]:
    return {_snake_case(key): value for key, value in item.items()}


def _snake_case(name: str) -> str:
    return re.sub(r"(?<=[a-z0-9])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z])", "_", name).lower()
