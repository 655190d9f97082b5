"""Reads a Keras architecture in JSON, and pairs it with its weights by the names of the files in its folder."""

from __future__ import annotations

import json
import re
from contextlib import suppress
from pathlib import Path
from typing import Any

_HDF5_SUFFIXES = (".h5", ".hdf5", ".hdf", ".hd5")
#: The words in a file's name that say what the file holds, and not which model it belongs to.
_GENERIC_WORDS = {"model", "keras", "weights", "weight", "architecture", "arch", "config", "structure", "json"}
_JSON_WITH_CLASSES = re.compile(rb'(\xef\xbb\xbf|\xff\xfe|\xfe\xff)?\s*[{"].*class_name', re.DOTALL)
#: The ends of names that only some releases write.
_MARKS_OF_RELEASES = {"DTypePolicy": "3", '"input_dtype': "1", '"batch_input_shape': "2"}
_HEAD = 1 << 16


def read_architecture(path: Path) -> dict[str, Any] | None:
    """Returns the model's config, or None if the file is no Keras architecture. It raises if the JSON is damaged."""
    with path.open("rb") as file:
        if not _JSON_WITH_CLASSES.match(file.read(_HEAD).replace(b"\0", b"")):
            return None
    config = json.loads(path.read_bytes())
    if isinstance(config, str):  # json.dump(model.to_json()) encodes it twice.
        config = json.loads(config)
    if not isinstance(config, dict):
        return None
    if "class_name" not in config and isinstance(config.get("layers"), list):  # The result of model.get_config().
        kind = "Functional" if "input_layers" in config else "Sequential"
        return {"module": "keras", "class_name": kind, "config": config}
    return config if {"class_name", "config"} <= config.keys() else None


def release_of(config: dict[str, Any]) -> str:
    """Returns the version of Keras that wrote an architecture, as far as its settings tell if it is not recorded."""
    if "keras_version" in config:
        return str(config["keras_version"])
    text = json.dumps(config)
    return next((release for mark, release in _MARKS_OF_RELEASES.items() if f'{mark}"' in text), "3.3 or earlier")


def architectures_for(weights: Path) -> list[Path]:
    """Returns the architectures beside a weights file that it may belong to."""
    return _owners(weights, _architectures(weights.parent), _weights_files(weights.parent))


def weights_for(architecture: Path) -> list[Path]:
    """Returns the HDF5 files beside an architecture that may be its weights."""
    files = _weights_files(architecture.parent)
    if namesakes := _namesakes(architecture, files):
        return namesakes
    architectures = sorted({architecture, *_architectures(architecture.parent)})
    return [file for file in files if _owners(file, architectures, files) == [architecture]]


def _owners(weights: Path, architectures: list[Path], weights_files: list[Path]) -> list[Path]:
    if namesakes := _namesakes(weights, architectures):
        return namesakes
    unpaired = [path for path in architectures if not (_model_name(path) and _namesakes(path, weights_files))]
    name_two_models = _model_name(weights) and all(map(_model_name, unpaired))
    return [] if name_two_models else unpaired


def _namesakes(path: Path, others: list[Path]) -> list[Path]:
    return [other for other in others if _model_name(other) == _model_name(path)]


def _model_name(path: Path) -> list[str]:
    """Returns the words that tell a model from others: `["vgg"]` for `vgg_weights.h5`, and none for `model.json`."""
    return [word for word in re.findall(r"[^\W_]+", path.stem.lower()) if word not in _GENERIC_WORDS]


def _architectures(folder: Path) -> list[Path]:
    found = []
    for path in _files(folder, (".json",)):
        with suppress(OSError, ValueError, RecursionError):
            found += [path] if read_architecture(path) else []
    return found


def _weights_files(folder: Path) -> list[Path]:
    return _files(folder, _HDF5_SUFFIXES)


def _files(folder: Path, suffixes: tuple[str, ...]) -> list[Path]:
    """Lists the files with these suffixes, but not the `._NAME` that macOS leaves beside each file that it copies."""
    paths = (path for path in folder.iterdir() if path.suffix.lower() in suffixes and not path.name.startswith("._"))
    return sorted(filter(Path.is_file, paths))
