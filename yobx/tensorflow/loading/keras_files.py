"""Loads a `.keras` file, an `.h5` file or an architecture in JSON, with the major version of Keras that wrote it.

Keras 3 computes some layers differently from Keras 2. The config is brought up to date, then audited, and only then
does Keras see it.
"""

from __future__ import annotations

import importlib
import importlib.util
import json
import math
import os
import shutil
import threading
import zipfile
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from copy import deepcopy
from dataclasses import replace
from pathlib import Path
from types import ModuleType
from typing import Any
from unittest.mock import patch

import tensorflow as tf

from yobx._errors import ConversionError, UndeclaredInputs
from yobx._text import printable
from yobx.frontend.formats import Format, ModelFile, reading
from yobx.frontend.keras_pairs import read_architecture
from yobx.frontend.load_options import LoadOptions
from yobx.frontend.resource_limits import check_growth
from yobx.tensorflow.loading.file_access import ScratchFolder, own_files
from yobx.tensorflow.loading.keras_1 import upgrade_keras_1
from yobx.tensorflow.loading.keras_archives import CONFIG, WEIGHTS, has_old_paths, opened, parts_of_folder, repack
from yobx.tensorflow.loading.keras_audit import ConfigAudit, check_weights
from yobx.tensorflow.loading.keras_behaviors import restore_behavior
from yobx.tensorflow.loading.keras_calls import drop_training_arguments, repair_call_numbers
from yobx.tensorflow.loading.keras_configs import Item, Release, check_nesting, decoded
from yobx.tensorflow.loading.keras_failures import explained_failures, refusing_skipped_layers, unknown_objects_error
from yobx.tensorflow.loading.keras_lambdas import check_bytecode, check_global_names, use_stand_ins
from yobx.tensorflow.loading.keras_repairs import ConfigRepair, finish_adapted_layers
from yobx.tensorflow.loading.keras_upgrades import complete_hdf5_config, upgrade_config
from yobx.tensorflow.loading.keras_weights import has_tensorflow_names, load_weights, recorded_backend
from yobx.tensorflow.loading.theano import adapt_theano_layers
from yobx.tensorflow.tracing.keras_sources import keras_source
from yobx.tensorflow.tracing.sources import Source, is_keras_class

#: Loads a file's weights into a model that has been built. It may write into the folder.
WeightsLoader = Callable[[Any, ModelFile, Path], None]


def keras_file_source(file: ModelFile, options: LoadOptions) -> Source:
    if file.weights is not None and options.weights is None:  # The user did not choose them, so a link may mislead.
        own_files(file.weights, file.path)
    with reading(file.path):
        config, stored_bytes = _read_config(file)
    return config_source(file, options, config, stored_bytes, load_weights)


def config_source(
    file: ModelFile, options: LoadOptions, stored_config: Item, stored_bytes: int, fill: WeightsLoader
) -> Source:
    """Builds the model that a file's config describes. `fill` gives it its weights, unless it is a `.keras` file."""
    model, config = _load(file, options, stored_config, stored_bytes, fill)
    source = keras_source(model)
    if source.inputs is not None:
        return source
    return _with_built_shapes(source, config.get("build_config") or {}, model.dtype)


def _load(
    file: ModelFile, options: LoadOptions, stored_config: Item, stored_bytes: int, fill: WeightsLoader
) -> tuple[Any, Item]:
    """Returns the Keras model and the config that it was built from."""
    keras, release = keras_for(file), Release(str(file.keras_version))
    custom_objects = dict(options.custom_objects or {})
    for name, layer in custom_objects.items():
        if isinstance(layer, type) and is_keras_class(layer) and not issubclass(layer, keras.layers.Layer):
            raise ConversionError(
                f"the file needs {name!r} to be a layer of the package {keras.__name__}, so import that"
            )
    check_nesting(stored_config)
    with explained_failures(file, keras):
        config = deepcopy(stored_config)
        custom_objects |= _bring_up_to_date(config, file, keras, custom_objects)
        _vet(config, file, keras, custom_objects, options.trust_code)
        scratch = ScratchFolder()
        with _bounded_weights(keras, stored_bytes), refusing_skipped_layers(file):
            if file.format is Format.KERAS:
                path = _loadable_archive(file.path, config, config == stored_config, scratch.path)
                model = keras.models.load_model(path, custom_objects, compile=False, safe_mode=not options.trust_code)
            else:
                model = _build(config, keras, custom_objects, options.trust_code)
                if isinstance(model, keras.Sequential) and not model.built:
                    model.build(_given_input_shape(options))
                fill(model, file, scratch.path)
        if _is_from_theano(file, release, config):
            adapt_theano_layers(model)
        if file.needs_keras_2:
            finish_adapted_layers(model, keras)
        restore_behavior(model, release)
    return model, config


def _bring_up_to_date(config: Item, file: ModelFile, keras: ModuleType, given: Mapping[str, Any]) -> dict[str, Any]:
    """Changes the config so that the installed Keras builds the saved model. Returns the objects that it needs."""
    release, custom_objects = Release(str(file.keras_version)), {**keras.saving.get_custom_objects(), **given}
    if release.number < (2, 0):
        upgrade_keras_1(config, file)
    upgrade_config(config, release, keras, custom_objects)
    use_stand_ins(config, custom_objects)
    repair = ConfigRepair(keras, file.format is not Format.KERAS or release.number < (2, 13), custom_objects)
    repair.apply(config)
    if not file.needs_keras_2:
        repair_call_numbers(config, release)
        drop_training_arguments(config, release)
        if file.format is not Format.KERAS:
            complete_hdf5_config(config)
    return repair.objects


def _vet(config: Item, file: ModelFile, keras: ModuleType, custom_objects: Mapping[str, Any], is_trusted: bool) -> None:
    if is_trusted:
        check_bytecode(config)
        if not file.needs_keras_2:
            check_global_names(config)
        file.named.extend(Path(x) for x in tf.nest.flatten(config) if isinstance(x, str) and os.path.isfile(x))
        return
    audit = ConfigAudit(keras, custom_objects)
    audit.check(config)
    if audit.unknown:
        raise unknown_objects_error(list(audit.unknown))


def _build(config: Item, keras: ModuleType, custom_objects: Mapping[str, Any], is_trusted: bool) -> Any:
    """Returns the model that a config describes, with fresh weights."""
    kind = config["class_name"]
    built_in = {"Sequential": keras.Sequential, "Functional": keras.Model, "Model": keras.Model}
    if kind in built_in and kind not in custom_objects:
        custom_objects, kind = {**custom_objects, "keras>model": built_in[kind]}, "keras>model"
        config = config | {"class_name": kind, "registered_name": kind}
    return keras.saving.deserialize_keras_object(decoded(config), custom_objects, safe_mode=not is_trusted)


def _given_input_shape(options: LoadOptions) -> tuple[int | None, ...]:
    """Returns the shape to build a Sequential on, if its file has none. Such a model has no weights until then."""
    given = tf.nest.flatten(options.inputs) if options.inputs is not None else options.fallback_inputs
    if not given or (shape := getattr(given[0], "shape", None)) is None:
        raise UndeclaredInputs(
            "the file does not record the shape of the model's input. Give it with inputs=, such as"
            " [tf.TensorSpec([None, 28, 28])], or by example with --feeds"
        )
    return None, *(size if isinstance(size, int) else None for size in shape[1:])


def _is_from_theano(file: ModelFile, release: Release, config: Item) -> bool:
    if file.format in (Format.KERAS, Format.TFJS_LAYERS):
        return False
    backend = recorded_backend(file) or config.get("backend")
    return backend == "theano" if backend else release.number < (2, 0) and not has_tensorflow_names(file)


def keras_for(file: ModelFile) -> ModuleType:
    if file.needs_keras_2 and importlib.util.find_spec("tf_keras") is None:
        origin = "has the layers of" if file.format is Format.TFJS_LAYERS else "was written by"
        raise ConversionError(
            f"{printable(file.path)} {origin} Keras 2, so it needs the package tf-keras: install yobx with its"
            " extra [tf-keras], or, beside tensorflow-cpu, run `pip install --no-deps"
            f" tf-keras~={tf.__version__.rpartition('.')[0]}.0`"
        )
    return importlib.import_module("tf_keras" if file.needs_keras_2 else "keras")


def _read_config(file: ModelFile) -> tuple[Any, int]:
    """Checks the file's weights. Returns its config, and the number of bytes that it stores once it is unpacked."""
    if file.format is not Format.KERAS:
        weights = file.weights or file.path
        with opened(weights) as contents:
            check_weights(contents)
            config = read_architecture(file.path) if file.weights else json.loads(contents.attrs["model_config"])
        return config, weights.stat().st_size
    root: Any = file.path if file.path.is_dir() else zipfile.Path(file.path)
    if isinstance(root, zipfile.Path):
        stored_bytes = sum(entry.file_size for entry in root.root.infolist())
        check_growth(stored_bytes - file.path.stat().st_size, "the archive")
    else:
        stored_bytes = sum(part.stat().st_size for part in parts_of_folder(root))
    if (root / WEIGHTS).exists():
        with opened(root / WEIGHTS) as contents:
            check_weights(contents)
    config = json.loads((root / CONFIG).read_bytes())
    config.pop("compile_config", None)  # Keras skips this one, so the file needs no copy without it.
    return config, stored_bytes


def _loadable_archive(path: Path, config: Item, is_own_config: bool, folder: Path) -> str:
    """Returns the path of a `.keras` file that has `config` and that Keras can load: `path`, or a copy in `folder`."""
    copy = folder / "model.keras"
    if path.is_dir() or not is_own_config or _has_old_paths(zipfile.Path(path)):
        repack(path, config, copy)
    elif path.suffix == copy.suffix:
        return str(path.absolute())  # Keras could take a relative path for a URL.
    else:
        shutil.copyfile(path, copy)  # Keras tells the format by the suffix.
    return str(copy)


def _has_old_paths(archive: Any) -> bool:
    if not (archive / WEIGHTS).exists():
        return False
    with opened(archive / WEIGHTS) as contents:
        return has_old_paths(contents) or any("\\" in name for name in archive.root.namelist())


@contextmanager
def _bounded_weights(keras: ModuleType, stored_bytes: int) -> Iterator[None]:
    """Limits the total size of the weights that layers create in the block.

    Keras allocates the weights that the config asks for before it looks at the stored ones.
    """
    add_weight = keras.layers.Layer.add_weight
    thread = threading.get_ident()
    total = 0

    def counted(layer: Any, *arguments: Any, **options: Any) -> Any:
        nonlocal total
        shapes = [x for x in (*arguments[:2], options.get("shape")) if isinstance(x, tuple | list | tf.TensorShape)]
        if shapes and threading.get_ident() == thread:
            total += math.prod(size or 1 for size in shapes[0])
            check_growth(4 * (total - stored_bytes), "the weights")  # A stored number takes at least one byte.
        return add_weight(layer, *arguments, **options)

    with patch.object(keras.layers.Layer, "add_weight", counted):
        yield


def _with_built_shapes(source: Source, built: Mapping[str, Any], dtype: str) -> Source:
    """Guesses the inputs of a subclassed model, which declares none, from the shapes that it was built on."""

    def specs(shape: Any) -> Any:
        if isinstance(shape, Mapping):
            is_tuple = shape.get("class_name") == "__tuple__"
            return specs(shape["config"]["value"]) if is_tuple else {key: specs(x) for key, x in shape.items()}
        if any(isinstance(size, list | Mapping) for size in shape):
            return list(map(specs, shape))
        return tf.TensorSpec([None, *shape[1:]][: len(shape)], dtype)

    shapes = [built["input_shape"]] if "input_shape" in built else list(built.get("shapes_dict", {}).values())
    if not shapes or None in shapes:
        return source
    inputs = list(map(specs, shapes))
    return replace(source, guess=replace(source, inputs=inputs, enforces_sizes=False, assumes_floats=True))
