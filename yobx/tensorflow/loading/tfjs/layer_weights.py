"""Gives each weight of a Keras model the stored weight of its name, all of them or none.

A stored name is the layer's, and then the weight's role, as in `dense/kernel`. Depending on what wrote the file, the
names of models come before the layer's, and those of wrapped layers and cells come after it:
`sequential/bidirectional/forward_lstm/lstm_cell/kernel`.
"""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import h5py
import numpy as np

from yobx.frontend.formats import ModelFile
from yobx.frontend.resource_limits import check_depth
from yobx.tensorflow.internals import all_layers
from yobx.tensorflow.loading.keras_failures import misfit_error
from yobx.tensorflow.loading.keras_weights import load_weights

#: A path in the weights of a `.keras` file, which the converter copies as it is.
_ARCHIVE_PATH = re.compile(r"(.*/)?vars/\d+")
_NUMBER = re.compile(r"_\d+$")


def assign_weights(stored: Mapping[str, np.ndarray], model: Any, file: ModelFile, folder: Path) -> None:
    if stored and all(map(_ARCHIVE_PATH.fullmatch, stored)):
        path = folder / "stored.weights.h5"
        with h5py.File(path, "w") as tree:
            tree.update(stored)
        load_weights(model, replace(file, weights=path), folder)
        return
    failures = []
    for drops_numbers in (False, True):  # TensorFlow 1 numbers a scope that the graph already has.
        try:
            pairs = list(_pair_weights(model, stored, drops_numbers))
            break
        except ValueError as error:
            failures.append(error)
    else:
        raise misfit_error(file, failures[0])
    for weight, array in pairs:
        weight.assign(array.astype(getattr(weight.dtype, "name", weight.dtype)))
    for layer in all_layers(model):
        if hasattr(layer, "finalize_state"):  # Normalization computes its constants from its weights.
            layer.finalize_state()


def _pair_weights(model: Any, stored: Mapping[str, np.ndarray], drops_numbers: bool) -> Iterator[tuple[Any, Any]]:
    """Yields each weight of the model with its array. It raises `ValueError` unless both sides are used up."""
    layers, owners = {}, defaultdict(set)
    for path, layer in _layers_with_weights(model, ()):
        layers[id(layer)] = layer
        for start in range(len(path)):
            owners[_plain("/".join(path[start:]))].add(id(layer))
    by_layer = defaultdict(list)
    for name in stored:
        scopes = [x for scope in _scopes(name) for x in (_NUMBER.sub("", scope), scope)[:: 1 if drops_numbers else -1]]
        found = (owners.get(_plain(scope), ()) for scope in scopes)
        if (owner := next((x for candidates in found if len(candidates) == 1 for x in candidates), None)) is None:
            raise ValueError(f"no layer has the weight {name!r}")
        by_layer[owner].append(name)
    for identity, layer in layers.items():
        unused = sorted(by_layer[identity], key=lambda name: name.count("backward_"))
        for weight in layer.weights:
            role = _role(weight.name)
            if (match := next((name for name in unused if _role(name) == role), None)) is None:
                raise ValueError(f"there is no {role!r} for the layer {layer.name!r}")
            if stored[match].shape != tuple(weight.shape):
                raise ValueError(f"{match!r} has the shape {stored[match].shape}, and not {tuple(weight.shape)}")
            unused.remove(match)
            yield weight, stored[match]
        if unused:
            raise ValueError(f"the layer {layer.name!r} has no weight {unused[0]!r}")


def _layers_with_weights(layer: Any, outer: tuple[str, ...]) -> Iterator[tuple[tuple[str, ...], Any]]:
    """Yields the layers in a model at any depth, or in the model that a wrapper holds, with the names on their way."""
    model, path = getattr(layer, "layer", layer), (*outer, layer.name)
    if hasattr(model, "layers"):
        for inner in model.layers:
            yield from _layers_with_weights(inner, path if model is layer else (*path, model.name))
    elif layer.weights:
        yield path, layer


def _scopes(name: str) -> Iterator[str]:
    """Yields what may be the name of a weight's layer, which can itself have slashes: innermost and longest first."""
    steps = name.split("/")[:-1]
    check_depth(len(steps), "the names of its weights")
    for stop in range(len(steps), 0, -1):
        yield from ("/".join(steps[start:stop]) for start in range(stop))


def _plain(name: str) -> str:
    """Returns a name without the characters that `upgrade_config` replaces."""
    return re.sub(r"[^\w./>-]", "_", name, flags=re.ASCII).lstrip("_")


def _role(name: str) -> str:
    """Returns the last part of a weight's name. A depthwise convolution's `kernel` has a longer name in Keras 2."""
    role = _NUMBER.sub("", name.rpartition("/")[2].partition(":")[0])
    return "kernel" if role == "depthwise_kernel" else role
