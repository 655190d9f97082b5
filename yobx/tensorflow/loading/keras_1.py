"""Rewrites the plain feed-forward layers of Keras 1 as those of Keras 2, and refuses a model that has any other."""

from __future__ import annotations

import json

from yobx._errors import ConversionError
from yobx._text import printable, shell_line
from yobx.frontend.formats import ModelFile
from yobx.tensorflow.loading.keras_configs import Item, dicts_in
from yobx.tensorflow.loading.keras_weights import has_tensorflow_names

_ORDER = {"dim_ordering": "data_format"}
_WINDOW = {"border_mode": "padding", **_ORDER}
_FILTERS = {"nb_filter": "filters", "bias": "use_bias", **_WINDOW}
_POOL_1D = {"pool_length": "pool_size", "stride": "strides", **_WINDOW}
#: The layers that Keras 2 computes as Keras 1 did, each with the new names of its settings.
_LAYERS: dict[str, dict[str, str]] = {
    **{kind: {} for kind in ("Activation", "Flatten", "InputLayer", "Permute", "Reshape")},
    **{f"Global{kind}Pooling{rank}D": _ORDER for kind in ("Max", "Average") for rank in (1, 2)},
    **dict.fromkeys(("MaxPooling1D", "AveragePooling1D"), _POOL_1D),
    **dict.fromkeys(("MaxPooling2D", "AveragePooling2D"), _WINDOW),
    "Convolution1D": {"filter_length": "kernel_size", "subsample_length": "strides", **_FILTERS},
    "Convolution2D": {"subsample": "strides", **_FILTERS},
    "Dense": {"output_dim": "units", "bias": "use_bias"},
    "Dropout": {"p": "rate"},
}
_UNUSED = {"init", "input_dim", "input_length", "activity_regularizer"} | {
    f"{weight}_{role}" for weight in "Wb" for role in ("regularizer", "constraint")
}
_DATA_FORMATS = {"tf": "channels_last", "th": "channels_first"}


def upgrade_keras_1(config: Item, file: ModelFile) -> None:
    layers = [x for x in dicts_in(config) if x.get("class_name", "Model") not in ("Model", "Sequential")]
    if others := sorted({str(layer["class_name"]) for layer in layers if not _is_plain(layer)}):
        raise _keras_1_error(file, others)
    for layer in layers:
        names = _LAYERS[layer["class_name"]] | {"input_dtype": "dtype"}
        settings = {names.get(name, name): value for name, value in layer["config"].items() if name not in _UNUSED}
        if "data_format" in settings:
            settings["data_format"] = _DATA_FORMATS[settings["data_format"]]
        if "nb_row" in settings:
            settings["kernel_size"] = [settings.pop("nb_row"), settings.pop("nb_col")]
        layer |= {"class_name": layer["class_name"].replace("Convolution", "Conv"), "config": settings}


def _is_plain(layer: Item) -> bool:
    """Whether yobx knows the layer, and finds its settings under the names that Keras 1 gave them."""
    names = _LAYERS.get(layer["class_name"])
    return names is not None and names.keys() - {"dim_ordering"} <= layer["config"].keys()


def _keras_1_error(file: ModelFile, layers: list[str]) -> ConversionError:
    path, weights = (json.dumps(str(x), ensure_ascii=False) for x in (file.path, file.weights))
    load = f"m = keras.models.load_model({path}, compile=False)"
    if file.weights is not None:
        load = f"m = keras.models.model_from_json(open({path}).read()); m.load_weights({weights})"
    packages, choice = 'tensorflow==1.15.5 "protobuf<3.21"', ""
    if not has_tensorflow_names(file):  # Keras would not flip the kernels for TensorFlow.
        packages, choice = "theano==1.0.5", 'import os; os.environ["KERAS_BACKEND"] = "theano"; '
    command = shell_line(["python", "-c", f'{choice}import keras; {load}; m.save("upgraded.h5")'])
    return ConversionError(
        f"{printable(file.path)} was saved by Keras 1, of which yobx reads only plain dense and convolutional models,"
        f" and not the layers {printable(layers)}. Save it again with Keras 2.1, in an environment with Python 3.7, and"
        " convert upgraded.h5:\n"
        f'  pip install keras==2.1.6 "h5py<3" "numpy<1.19" {packages}\n'
        f"  {command}"
    )
