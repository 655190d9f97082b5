"""Loads an HDF5 file of weights into a model, all of them or none.

Such a file has one of two layouts: a list of weights for each layer's name, or the tree of paths of a `.keras` file.
"""

from __future__ import annotations

import re
import shutil
from collections import defaultdict
from itertools import count, takewhile
from pathlib import Path
from typing import Any

import h5py
import numpy as np
import tensorflow as tf

from yobx._errors import ConversionError
from yobx.frontend.formats import ModelFile
from yobx.tensorflow.internals import all_layers
from yobx.tensorflow.loading.keras_archives import copy_to_new_paths, has_old_paths, opened
from yobx.tensorflow.loading.keras_failures import misfit_error

_TRAINING_STATE = re.compile(r"(^|[/\\])_?(optimizer|\w*metrics\w*|loss_tracker)[/\\]")


def load_weights(model: Any, file: ModelFile, folder: Path) -> None:
    """Loads the weights of an HDF5 file or of an architecture. `folder` takes a copy of them, if Keras needs one."""
    path = (file.weights or file.path).absolute()  # Keras could take a relative path for a URL.
    try:
        with opened(path) as contents:
            has_lists = _names(_layer_groups(contents), "layer_names") or "model_weights" in contents
            loadable = (_loadable_lists if has_lists else _loadable_tree)(model, contents, path, folder)
        model.load_weights(str(loadable))
    except ConversionError:
        raise
    except Exception as error:
        raise misfit_error(file, error) from error


def recorded_backend(file: ModelFile) -> str | None:
    """Returns the back end whose kernels the weights are, or None if they do not record it."""
    with opened(file.weights or file.path) as contents:
        backend = contents.attrs.get("backend", _layer_groups(contents).attrs.get("backend"))
        return None if backend is None else str(tf.compat.as_str(backend))


def has_tensorflow_names(file: ModelFile) -> bool:
    """Whether the names of the weights end as those of TensorFlow's tensors do."""
    with opened(file.weights or file.path) as contents:
        return _layer_groups(contents).visit(lambda path: path.endswith(":0") or None) is not None


def _layer_groups(contents: h5py.File) -> h5py.Group:
    return contents if "layer_names" in contents.attrs else contents.get("model_weights", contents)


def _names(group: h5py.Group, attribute: str) -> list[str]:
    """Returns a list of names. Keras splits a long one over several numbered attributes."""
    chunks = takewhile(group.attrs.__contains__, (f"{attribute}{index}" for index in count()))
    parts = [attribute] if attribute in group.attrs else chunks
    return [tf.compat.as_str(name) for part in parts for name in group.attrs[part]]


def _loadable_tree(model: Any, contents: h5py.File, path: Path, folder: Path) -> Path:
    """Checks that the model has a place for all weights, since Keras skips the others without a word."""
    shapes: list[tuple[int, ...]] = []
    contents.visititems(
        lambda name, x: None if _TRAINING_STATE.search(name) else shapes.append(getattr(x, "shape", ()))
    )
    stored, needed = (sum(map(bool, x)) for x in (shapes, (len(weight.shape) for weight in model.weights)))
    if stored > needed:
        raise ValueError(f"the file has {stored} arrays, and the model only {needed}")
    copy = folder / "model.weights.h5"
    if has_old_paths(contents):
        copy_to_new_paths(contents, copy)
        return copy
    return path if path.name.endswith(".weights.h5") else Path(shutil.copyfile(path, copy))


def _loadable_lists(model: Any, contents: h5py.File, path: Path, folder: Path) -> Path:
    """Returns a file whose lists are in the model's order. Keras goes by that alone, and it varies by release."""
    groups = _layer_groups(contents)
    stored = {
        name: weights for name in _names(groups, "layer_names") if (weights := _names(groups[name], "weight_names"))
    }
    layers = [layer for layer in model.layers if layer.weights]
    names = [layer.name for layer in layers] if {layer.name for layer in layers} == stored.keys() else list(stored)
    if len(names) != len(layers):
        raise ValueError(f"the file has the weights of {len(names)} layers, and the model needs {len(layers)}")
    ordered = {name: _in_order_of(layer, stored[name]) for name, layer in zip(names, layers, strict=True)}
    is_ordered = list(ordered.items()) == list(stored.items())
    if is_ordered and path.suffix == ".h5" and not path.name.endswith("weights.h5"):  # Keras goes by the file's name.
        return path
    copy = Path(shutil.copyfile(path, folder / "lists.h5"))
    if not is_ordered:
        with h5py.File(copy, "r+") as changed:
            groups = _layer_groups(changed)
            groups.attrs["layer_names"] = np.array(names, h5py.string_dtype())
            for name, weights in ordered.items():
                if weights != stored[name]:
                    groups[name].attrs["weight_names"] = np.array(weights, h5py.string_dtype())
    return copy


def _in_order_of(layer: Any, stored: list[str]) -> list[str]:
    """Sorts the weights of an inner model. Keras lists trainable ones first, but may not save which they were."""
    wanted = _weights_of(layer)
    if len(wanted) != len(stored) or not any(hasattr(inner, "layers") for inner in all_layers(layer)):
        return stored
    parts = {part.name: part for part in _plain_layers(layer) if part.weights}
    for suffix in ("", r"_\d+"):  # TensorFlow numbers a name that the graph already has.
        by_part = defaultdict(list)
        for name in stored:
            scopes = (re.sub(f"{suffix}$", "", scope) for scope in _scopes(name))
            by_part[next((scope for scope in scopes if scope in parts), None)].append(name)
        if all(len(by_part[name]) == len(part.weights) for name, part in parts.items()):
            pairs = (zip(map(id, _weights_of(part)), by_part[name], strict=True) for name, part in parts.items())
            names = {identity: name for pair in pairs for identity, name in pair}
            if len(names) == len(wanted):
                return [names[id(weight)] for weight in wanted]
    roles, wanted_roles = list(map(_role, stored)), [_role(weight.name) for weight in wanted]
    if roles != wanted_roles and sorted(roles) == sorted(wanted_roles):
        raise ValueError(f"those of {layer.name!r} are in another order, as when its layers were frozen in between")
    return stored


def _weights_of(layer: Any) -> list[Any]:
    return [*layer.trainable_weights, *layer.non_trainable_weights]


def _plain_layers(layer: Any) -> list[Any]:
    """Returns the layers within a model at any depth, or within the model that a wrapper holds."""
    model = getattr(layer, "layer", layer)
    return [plain for inner in model.layers for plain in _plain_layers(inner)] if hasattr(model, "layers") else [layer]


def _scopes(name: str) -> list[str]:
    """Returns what may be the name of a weight's layer, which can itself have slashes."""
    steps = name.split("/")[:-1]
    return ["/".join(steps[start:stop]) for start in range(len(steps)) for stop in range(len(steps), start, -1)]


def _role(name: str) -> str:
    return name.rpartition("/")[2].partition(":")[0]
