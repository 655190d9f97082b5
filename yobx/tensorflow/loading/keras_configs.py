"""The release of Keras that wrote a file, and the objects and values in a file's config."""

from __future__ import annotations

import json
import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import tensorflow as tf

from yobx.frontend.resource_limits import check_depth

#: A serialised object: a dict with the keys `class_name` and `config`.
Item = dict[str, Any]
#: How many levels of JSON one level of nested layers takes.
_LEVELS_PER_LAYER = 4
_TYPE_SPECS = {f"tf.{kind.__name__}": kind for kind in (tf.TensorSpec, tf.RaggedTensorSpec, tf.SparseTensorSpec)}


@dataclass(frozen=True)
class Release:
    #: The version as the file gives it, such as "2.2.4-tf". An architecture may tell only "2", "3.3 or earlier" or "3".
    text: str

    @property
    def number(self) -> tuple[int, ...]:
        """Returns the major and minor version. The previews of Keras 3 had the versions 0.x."""
        if found := re.match(r"(\d+)\.(\d+)", self.text):
            return (3, 0) if found[1] == "0" else (int(found[1]), int(found[2]))
        return {"1": (1, 2), "3": (3, 4)}.get(self.text, (2, 15))

    @property
    def is_recorded(self) -> bool:
        """Whether the file gives its version, or at least its settings show the release."""
        return "." in self.text

    @property
    def is_standalone(self) -> bool:
        """Whether it is the Keras for several back ends, which ended at 2.3, and not the one within TensorFlow."""
        return self.number < (2, 4) and not self.text.endswith("-tf")

    def __str__(self) -> str:
        return f"Keras {self.text}"


def dicts_in(config: Any, depth: int = 0) -> Iterator[dict[str, Any]]:
    """Yields each dict in a config, outer ones first. The caller may change the dict that it was just given."""
    check_depth(depth // _LEVELS_PER_LAYER, "layers")
    if isinstance(config, dict):
        yield config
        config = list(config.values())
    for inner in config if isinstance(config, list) else ():
        yield from dicts_in(inner, depth + 1)


def check_nesting(config: Any) -> None:
    """Raises if a config nests too deep for the code that copies or translates it recursively."""
    list(dicts_in(config))


def objects_in(config: Any) -> Iterator[tuple[Item, dict[str, Any]]]:
    """Yields each layer or other instance of a class in a config, with its settings."""
    for item in dicts_in(config):
        if isinstance(item.get("class_name"), str) and isinstance(item.get("config"), dict):
            yield item, item["config"]


def decoded(config: Any) -> Any:
    """Returns a copy of a config with the values that Keras 2 encodes in an HDF5 file or in JSON, such as tuples."""
    return json.loads(json.dumps(config), object_hook=_decode)


def _decode(item: dict[str, Any]) -> Any:
    match item:
        case {"class_name": "__tuple__", "items": items}:
            return tuple(items)
        case {"class_name": "TensorShape", "items": sizes}:
            return tf.TensorShape(sizes)
        case {"class_name": "__bytes__", "value": text}:
            return text.encode()
        case {"class_name": "__ellipsis__"} if "config" not in item:
            return ...
        case {"class_name": "TypeSpec", "type_spec": name, "serialized": arguments} if name in _TYPE_SPECS:
            return _TYPE_SPECS[name](*arguments)
    return item
