"""`.keras` and `.h5` files, each loaded by the Keras that wrote it, since Keras 3 computes some layers otherwise."""

from __future__ import annotations

import importlib
import importlib.util
import json
import math
import os
import re
import shutil
import threading
import zipfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from types import ModuleType
from typing import Any
from unittest.mock import patch

import h5py
import tensorflow as tf

from yobx._choice import Choice
from yobx._errors import ConversionError
from yobx._formats import Format, ModelFile, reading
from yobx._text import printable
from yobx.tensorflow.bounds import check_growth
from yobx.tensorflow.files.keras_mending import Mending, finish_adapted_layers
from yobx.tensorflow.files.keras_vetting import ConfigVetting, vet_weights
from yobx.tensorflow.files.reading import Scratch, own_files
from yobx.tensorflow.files.theano import adopt_theano_weights
from yobx.tensorflow.keras_sources import is_keras_class, keras_source
from yobx.tensorflow.sources import Source

_CONFIG, _WEIGHTS = "config.json", "model.weights.h5"
_PARTS = ("metadata.json", _WEIGHTS, "model.weights.npz", "assets")
#: How the versions of Keras report a name that they cannot find.
_NOT_FOUND = re.compile(
    r"(?:Unknown [\w ]+: ?|Could not (?:locate \w+|interpret [\w ]+ identifier:) )'?([\w>]+)'?(?!.*Unknown [\w ]+:)"
)


def keras_file_source(file: ModelFile, choice: Choice) -> Source:
    model, config = _load(file, choice)
    source = replace(keras_source(model), owners=model)
    if source.inputs is not None:
        return source
    return _with_built_shapes(source, config.get("build_config") or {}, model.dtype)


def _load(file: ModelFile, choice: Choice) -> tuple[Any, dict[str, Any]]:
    """The model, and the file's description of it."""
    keras, custom_objects = _keras_for(file), dict(choice.custom_objects or {})
    for name, layer in custom_objects.items():
        if isinstance(layer, type) and is_keras_class(layer) and not issubclass(layer, keras.layers.Layer):
            raise ConversionError(
                f"the file needs {name!r} to be a layer of the package {keras.__name__}, so import that"
            )
    with reading(file.path):
        config, stored = _read(file)
    mending = Mending(keras, file.format is Format.HDF5)
    mending.mend(config)
    custom_objects |= mending.objects
    if choice.trust_code:
        file.named.extend(Path(x) for x in tf.nest.flatten(config) if isinstance(x, str) and os.path.isfile(x))
    else:
        vetting = ConfigVetting(keras, custom_objects)
        vetting.vet(config)
        if vetting.unknown:
            raise _unknown(list(vetting.unknown))
    scratch = Scratch()
    path = _loadable(file, config if mending.has_changed or file.path.is_dir() else None, scratch.path)
    try:
        with _bounded_weights(keras, stored):
            model = keras.models.load_model(str(path), custom_objects, False, not choice.trust_code)
    except Exception as error:
        if found := _NOT_FOUND.search(str(error)):
            raise _unknown([found[1]]) from error
        raise
    if _backend_of(file) == "theano":
        adopt_theano_weights(model)
    if file.needs_keras_2:
        finish_adapted_layers(model, keras)
    return model, config


def _backend_of(file: ModelFile) -> str | None:
    if file.format is not Format.HDF5:
        return None
    with file.path.open("rb") as stream, h5py.File(stream) as contents:
        return str(tf.compat.as_str(contents.attrs.get("backend", "")))


def _keras_for(file: ModelFile) -> ModuleType:
    if file.needs_keras_2 and importlib.util.find_spec("tf_keras") is None:
        raise ConversionError(
            f"{printable(file.path)} was written by Keras 2, so it needs the package tf-keras: install yobx with its"
            " extra [tf-keras]"
        )
    return importlib.import_module("tf_keras" if file.needs_keras_2 else "keras")


def _unknown(names: list[str]) -> ConversionError:
    return ConversionError(
        f"the model uses the custom layers or functions {names}: name the file or module that defines them with"
        " --import, or pass them as custom_objects="
    )


def _read(file: ModelFile) -> tuple[dict[str, Any], int]:
    """The description of the layers, and the size of the vetted weights in bytes."""
    if file.format is Format.HDF5:
        with file.path.open("rb") as stream, h5py.File(stream) as contents:
            vet_weights(contents)
            return json.loads(contents.attrs["model_config"]), file.path.stat().st_size
    root: Any = file.path if file.path.is_dir() else zipfile.Path(file.path)
    if isinstance(root, zipfile.Path):
        stored = sum(entry.file_size for entry in root.root.infolist())
        check_growth(stored - file.path.stat().st_size, "the archive")
    else:
        stored = sum(part.stat().st_size for part in _parts_of_folder(root))
    if (root / _WEIGHTS).exists():
        with (root / _WEIGHTS).open("rb") as stream, h5py.File(stream) as contents:
            vet_weights(contents)
    return json.loads((root / _CONFIG).read_bytes()), stored


def _loadable(file: ModelFile, config: dict[str, Any] | None, folder: Path) -> Path:
    """The model with the suffix that Keras goes by, and with another description if one is given."""
    target = folder / ("model.h5" if file.format is Format.HDF5 else "model.keras")
    if config is None and file.path.suffix == target.suffix:
        return file.path.absolute()  # So that Keras cannot take it for a URL.
    if config is None:
        shutil.copyfile(file.path, target)
    elif file.format is Format.HDF5:
        with h5py.File(shutil.copyfile(file.path, target), "r+") as copy:
            copy.attrs["model_config"] = json.dumps(config)
    else:
        _repack(file.path, config, target)
    return target


def _repack(source: Path, config: dict[str, Any], target: Path) -> None:
    root: Any = source if source.is_dir() else zipfile.Path(source)
    if source.is_dir():
        names = [part.relative_to(source).as_posix() for part in _parts_of_folder(source)]
    else:
        names = [name for name in dict.fromkeys(root.root.namelist()) if name.partition("/")[0] in _PARTS]
    with zipfile.ZipFile(target, "w") as archive:
        archive.writestr(_CONFIG, json.dumps(config))
        for name in names:
            if not name.endswith("/"):
                with (root / name).open("rb") as reader, archive.open(name, "w", force_zip64=True) as writer:
                    shutil.copyfileobj(reader, writer)


def _parts_of_folder(folder: Path) -> list[Path]:
    return [part for name in _PARTS for part in own_files(folder / name, folder / _CONFIG)]


@contextmanager
def _bounded_weights(keras: ModuleType, stored: int) -> Iterator[None]:
    """Keras fills the weights that the description asks for before it looks at the stored ones."""
    add_weight, thread, total = keras.layers.Layer.add_weight, threading.get_ident(), 0

    def counted(layer: Any, *arguments: Any, **options: Any) -> Any:
        nonlocal total
        shapes = [x for x in (*arguments[:2], options.get("shape")) if isinstance(x, tuple | list | tf.TensorShape)]
        if shapes and threading.get_ident() == thread:
            total += math.prod(size or 1 for size in shapes[0])
            check_growth(4 * (total - stored), "the weights")  # A stored number takes a byte at the least.
        return add_weight(layer, *arguments, **options)

    with patch.object(keras.layers.Layer, "add_weight", counted):
        yield


def _with_built_shapes(source: Source, built: Mapping[str, Any], dtype: str) -> Source:
    """A subclassed model declares no inputs, but its file has the shapes that it was built on."""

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
