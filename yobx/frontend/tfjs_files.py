"""Reads the JSON file of a TensorFlow.js model, and finds the shards that hold its weights."""

from __future__ import annotations

import json
import re
from contextlib import suppress
from pathlib import Path, PureWindowsPath
from typing import Any

from yobx._errors import ConversionError
from yobx._text import printable
from yobx.frontend.keras_pairs import release_of

#: Before its version 1.0, the converter wrote a binary GraphDef without the weights, and the manifest beside it.
BINARY_GRAPH, MANIFEST = "tensorflowjs_model.pb", "weights_manifest.json"
_JSON_OBJECT = re.compile(rb'(\xef\xbb\xbf)?\s*\{\s*"')
_KEYS = re.compile(rb'"(modelTopology|weightsManifest)"')
_HEAD = 1 << 10


def is_tfjs_model(path: Path) -> bool:
    with path.open("rb") as file:
        if path.name == BINARY_GRAPH and path.with_name(MANIFEST).is_file():
            return True
        head = file.read(_HEAD)
        return bool(_JSON_OBJECT.match(head) and _KEYS.search(head + file.read()))


def model_with_shard(path: Path) -> Path | None:
    """Returns the model beside `path` that lists it among its weights. A shard's own bytes can be anything."""
    if path.suffix in ("", ".bin"):
        for other in sorted([*path.parent.glob("*.json"), *path.parent.glob(BINARY_GRAPH)]):
            with suppress(Exception):  # Any other file may be damaged in any way.
                if other.is_file() and is_tfjs_model(other) and path in weight_files(other, read_document(other)):
                    return other
    return None


def read_document(path: Path) -> dict[str, Any]:
    """Returns the contents of a model's file. The `modelTopology` of a binary graph is its bytes."""
    if path.name == BINARY_GRAPH:
        manifest = json.loads(path.with_name(MANIFEST).read_bytes())
        return {"modelTopology": path.read_bytes(), "weightsManifest": manifest}
    return dict(json.loads(path.read_bytes()))


def is_graph(topology: Any) -> bool:
    """Whether a topology is a graph, and not layers. Many files have no entry `format`."""
    return isinstance(topology, bytes) or "node" in topology


def layers_config(topology: dict[str, Any]) -> dict[str, Any]:
    return dict(topology.get("model_config") or topology)


def keras_release(topology: dict[str, Any]) -> str:
    """Returns the version of Keras whose configs a layers model has. TensorFlow.js itself writes those of Keras 2."""
    release = release_of(topology)
    return release if release[:1].isdigit() else "2"


def weight_files(path: Path, document: dict[str, Any]) -> tuple[Path, ...]:
    """Returns the other files that belong to the model."""
    shards = [shard for group in document.get("weightsManifest") or () for shard in shards_of(path, group)]
    return (*shards, path.with_name(MANIFEST)) if path.name == BINARY_GRAPH else tuple(shards)


def shards_of(path: Path, group: dict[str, Any]) -> list[Path]:
    """Returns the files of one group of the manifest. It raises if a name leads out of the model's folder."""
    for name in group["paths"]:
        on_any_system = PureWindowsPath(name)
        if on_any_system.anchor or ".." in on_any_system.parts or "://" in name:
            raise ConversionError(
                f"{printable(path)} takes its weights from {name!r}, and a model may read only the files in its own"
                ' folder: put that file there, and give only its name under "paths"'
            )
    return [path.parent / name for name in group["paths"]]
