"""Turns a TensorFlow.js layers model into a Keras model.

A model that TensorFlow.js can load gives the answer of TensorFlow.js, whose layers differ from Keras's in places. The
converter also writes files that TensorFlow.js cannot load, such as any from Keras 3. Those give the answer of the Keras
that wrote them.
"""

from __future__ import annotations

from contextlib import suppress
from dataclasses import replace
from functools import partial

from yobx._errors import ConversionError
from yobx._text import printable
from yobx.frontend.formats import ModelFile, reading
from yobx.frontend.load_options import LoadOptions
from yobx.frontend.tfjs_files import layers_config, read_document
from yobx.tensorflow.loading.keras_configs import Item, check_nesting, objects_in
from yobx.tensorflow.loading.keras_files import config_source, keras_for
from yobx.tensorflow.loading.tfjs.layer_behaviors import ACTIVATIONS, PORTED_RELEASE, imitate_tfjs
from yobx.tensorflow.loading.tfjs.layer_configs import LayerConfigs, OnlyForKeras, snake_case_keys
from yobx.tensorflow.loading.tfjs.layer_weights import assign_weights
from yobx.tensorflow.loading.tfjs.weights import read_weights
from yobx.tensorflow.tracing.sources import Source


def layers_model_source(file: ModelFile, options: LoadOptions) -> Source:
    with reading(file.path):
        document = read_document(file.path)
        weights = read_weights(file.path, document)
        stored = layers_config(document["modelTopology"])
        check_nesting(stored)
    build = partial(
        config_source, stored_bytes=sum(x.nbytes for x in weights.values()), fill=partial(assign_weights, weights)
    )
    custom_objects = dict(options.custom_objects or {})
    configs = LayerConfigs({*custom_objects, *keras_for(file).saving.get_custom_objects()})
    with reading(file.path):
        try:
            config = configs.translate(stored)
        except OnlyForKeras:
            config = None
    # TensorFlow.js does not find a weight whose name begins with the model's, as those of a Sequential may.
    if config is None or any(name.startswith(f"{config['config'].get('name')}/") for name in weights):
        return build(file, options, _as_keras_wrote_it(stored, file))
    ported = replace(file, keras_version=PORTED_RELEASE)
    keras = keras_for(ported)
    try:
        source = build(ported, replace(options, custom_objects=ACTIVATIONS | custom_objects), config)
    except ConversionError:  # TensorFlow.js fails too, if the layers do not fit together without a setting.
        with suppress(ConversionError):
            return build(file, options, _as_keras_wrote_it(stored, file))
        raise
    imitate_tfjs(source.layer, keras)
    source.warnings.extend(_ignored_settings(configs.ignored))
    return source


def _as_keras_wrote_it(config: Item, file: ModelFile) -> Item:
    """Undoes the edit by which people try to load a file from Keras 3 in TensorFlow.js."""
    for item, settings in objects_in(config):
        if item["class_name"] == "InputLayer":
            settings = item["config"] = snake_case_keys(settings)
            shapes = [settings.pop(key) for key in ("batch_shape", "batch_input_shape") if key in settings]
            if shapes:
                settings["batch_input_shape" if file.needs_keras_2 else "batch_shape"] = shapes[0]
    return config


def _ignored_settings(ignored: list[tuple[str, str]]) -> list[str]:
    """Returns one warning for each kind of setting, with the first layer that has it."""
    return [
        f"TensorFlow.js ignores the {setting} of layers such as {printable(layer)}, and so does the file. Convert the"
        " Keras model itself to get the answer of Keras."
        for setting, layer in {setting: layer for layer, setting in reversed(ignored)}.items()
    ]
