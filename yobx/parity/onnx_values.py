"""Turns ONNX's scan outputs, sequences and maps into plain arrays."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
import onnx

from yobx.builder.shape_inference import read_type


def stack_scan_output(rows: Sequence[np.ndarray], declared: onnx.TypeProto) -> np.ndarray:
    """Stacks one row per iteration. Without rows, each size that the body's `declared` type leaves open is 0."""
    dtype, shape = read_type(declared)
    return np.stack(rows) if rows else np.empty([0, *(n if isinstance(n, int) else 0 for n in shape or ())], dtype)


def as_one_array(result: Any) -> np.ndarray:
    """Turns an output of any ONNX type into one array that can be compared.

    A sequence becomes a vector with each tensor's shape followed by its elements. A map becomes its values, sorted by
    key, and an empty optional becomes an empty array.
    """
    if isinstance(result, dict):
        return np.array([result[key] for key in sorted(result)], np.float32)
    if not isinstance(result, list):
        return np.asarray([] if result is None else result)
    arrays = [*map(as_one_array, result)]
    parts = [part for x in arrays for part in (np.array(x.shape).astype(x.dtype), x.ravel())]
    return np.concatenate(parts) if parts else np.empty(0)
