"""The keys and values that a file stores beside its graph."""

from __future__ import annotations

import json
from collections.abc import Mapping
from functools import partial
from typing import Any

import numpy as np
import onnx

from yobx._errors import ArgumentError

#: The start of each key that yobx itself reads.
OWN_PREFIX = "yobx."
#: A file whose target gives up exactness stores that target's name under this key.
TARGET_KEY = "yobx.target"
#: A file of a lower precision than its source stores, as JSON, that precision and the error that it may have.
PRECISION_KEY = "yobx.precision"
#: A file with quantised inputs or outputs stores, as JSON, the scale and the zero point of each by its name.
QUANTIZATION_KEY = "quantization"


def as_metadata(given: Mapping[str, Any] | None) -> dict[str, str]:
    """Checks the user's metadata. ONNX stores only text, so any other value becomes JSON."""
    if not isinstance(given, Mapping | None):
        raise ArgumentError(f"metadata must be a dict, not a {type(given).__name__}")
    entries, as_json = {}, partial(json.dumps, ensure_ascii=False, default=_as_python)
    for key, value in (given or {}).items():
        if not isinstance(key, str) or not key or key in (TARGET_KEY, PRECISION_KEY):
            reserved = f"{TARGET_KEY!r} and {PRECISION_KEY!r}"
            raise ArgumentError(f"{key!r} cannot be a key of the metadata: a key is any text but {reserved}")
        try:
            entries[key] = value if isinstance(value, str) else as_json(value)
            (key + entries[key]).encode()
        except (TypeError, ValueError) as error:
            raise ArgumentError(f"the metadata {key!r} is neither valid text nor data for JSON: {error}") from error
    return entries


def _as_python(value: Any) -> Any:
    if not isinstance(value, np.ndarray | np.generic):
        raise TypeError(f"it holds a {type(value).__name__}")
    return value.tolist()


def metadata_of(model: onnx.ModelProto) -> dict[str, str]:
    return {entry.key: entry.value for entry in model.metadata_props}


def add_metadata(model: onnx.ModelProto, entries: Mapping[str, str]) -> None:
    """Adds the entries. One whose key the model has already replaces the old one."""
    onnx.helper.set_model_props(model, metadata_of(model) | dict(entries))
