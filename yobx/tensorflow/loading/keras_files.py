"""Loads `.keras` and `.h5` files with the major version of Keras that wrote them.

Keras 3 computes some layers differently from Keras 2.
"""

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

from yobx._errors import ConversionError
from yobx._text import printable
from yobx.frontend.formats import Format, ModelFile, reading
from yobx.frontend.load_options import LoadOptions
from yobx.tensorflow.loading.file_access import ScratchFolder, own_files
from yobx.tensorflow.loading.keras_audit import ConfigAudit, check_weights
from yobx.tensorflow.loading.keras_repairs import ConfigRepair, finish_adapted_layers
from yobx.tensorflow.loading.theano import convert_theano_weights
from yobx.tensorflow.safety.resource_limits import check_growth
from yobx.tensorflow.tracing.keras_sources import is_keras_class, keras_source
from yobx.tensorflow.tracing.sources import Source

_CONFIG, _WEIGHTS = "config.json", "model.weights.h5"
_PARTS = ("metadata.json", _WEIGHTS, "model.weights.npz", "assets")
#: How the versions of Keras report a name that they cannot find.
_NOT_FOUND = re.compile(
    r"(?:Unknown [\w ]+: ?|Could not (?:locate \w+|interpret [\w ]+ identifier:) )'?([\w>]+)'?(?!.*Unknown [\w ]+:)"
)


def keras_file_source(file: ModelFile, options: LoadOptions) -> Source:
    model, config = _load(file, options)
    source = replace(keras_source(model), owners=model)
    if source.inputs is not None:
        return source
    return _with_built_shapes(source, config.get("build_config") or {}, model.dtype)


def _load(file: ModelFile, options: LoadOptions) -> tuple[Any, dict[str, Any]]:
    """Returns the Keras model and the file's config."""
    keras = _keras_for(file)
    custom_objects = dict(options.custom_objects or {})
    for name, layer in custom_objects.items():
        if isinstance(layer, type) and is_keras_class(layer) and not issubclass(layer, keras.layers.Layer):
            raise ConversionError(
                f"the file needs {name!r} to be a layer of the package {keras.__name__}, so import that"
            )
    with reading(file.path):
        config, stored_bytes = _read_config(file)
    repair = ConfigRepair(keras, file.format is Format.HDF5)
    repair.apply(config)
    custom_objects |= repair.objects
    if options.trust_code:
        file.named.extend(Path(x) for x in tf.nest.flatten(config) if isinstance(x, str) and os.path.isfile(x))
    else:
        audit = ConfigAudit(keras, custom_objects)
        audit.check(config)
        if audit.unknown:
            raise _unknown_objects_error(list(audit.unknown))
    scratch = ScratchFolder()
    path = _loadable_path(file, config if repair.has_changed or file.path.is_dir() else None, scratch.path)
    try:
        with _bounded_weights(keras, stored_bytes):
            model = keras.models.load_model(str(path), custom_objects, compile=False, safe_mode=not options.trust_code)
    except Exception as error:
        if found := _NOT_FOUND.search(str(error)):
            raise _unknown_objects_error([found[1]]) from error
        raise
    if _backend_of(file) == "theano":
        convert_theano_weights(model)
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


def _unknown_objects_error(names: list[str]) -> ConversionError:
    return ConversionError(
        f"the model uses the custom layers or functions {names}: name the file or module that defines them with"
        " --import, or pass them as custom_objects="
    )


def _read_config(file: ModelFile) -> tuple[dict[str, Any], int]:
    """Checks the file's weights. Returns its config, and the number of bytes that it stores once it is unpacked."""
    if file.format is Format.HDF5:
        with file.path.open("rb") as stream, h5py.File(stream) as contents:
            check_weights(contents)
            return json.loads(contents.attrs["model_config"]), file.path.stat().st_size
    root: Any = file.path if file.path.is_dir() else zipfile.Path(file.path)
    if isinstance(root, zipfile.Path):
        stored_bytes = sum(entry.file_size for entry in root.root.infolist())
        check_growth(stored_bytes - file.path.stat().st_size, "the archive")
    else:
        stored_bytes = sum(part.stat().st_size for part in _parts_of_folder(root))
    if (root / _WEIGHTS).exists():
        with (root / _WEIGHTS).open("rb") as stream, h5py.File(stream) as contents:
            check_weights(contents)
    return json.loads((root / _CONFIG).read_bytes()), stored_bytes


def _loadable_path(file: ModelFile, config: dict[str, Any] | None, folder: Path) -> Path:
    """Returns a path that Keras can load, which is the file itself or a copy in `folder`.

    A copy is needed if the file lacks the suffix by which Keras tells the format, or if `config` replaces its config.
    """
    target = folder / ("model.h5" if file.format is Format.HDF5 else "model.keras")
    if config is None and file.path.suffix == target.suffix:
        return file.path.absolute()  # Keras could take a relative path for a URL.
    if config is None:
        shutil.copyfile(file.path, target)
    elif file.format is Format.HDF5:
        with h5py.File(shutil.copyfile(file.path, target), "r+") as copy:
            copy.attrs["model_config"] = json.dumps(config)
    else:
        _repack(file.path, config, target)
    return target


def _repack(source: Path, config: dict[str, Any], target: Path) -> None:
    """Writes a `.keras` archive that has `config`, and the other parts of the archive or folder `source`."""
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
