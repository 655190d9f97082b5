"""ONNX's scan outputs and sequences, as arrays."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
import onnx

from yobx.builder.inference import read_type


def stacked(rows: Sequence[np.ndarray], declared: onnx.TypeProto) -> np.ndarray:
    """A scan output. After no iteration it has 0 for each size that the body does not declare."""
    dtype, shape = read_type(declared)
    return np.stack(rows) if rows else np.empty([0, *(n if isinstance(n, int) else 0 for n in shape or ())], dtype)


def as_one_array(result: Any) -> np.ndarray:
    """A sequence as the numbers in it, each tensor's after its sizes."""
    if isinstance(result, dict):
        return np.array([result[key] for key in sorted(result)], np.float32)
    if not isinstance(result, list):
        return np.asarray([] if result is None else result)
    arrays = [*map(as_one_array, result)]
    return np.concatenate(
        [part for x in arrays for part in (np.array(x.shape).astype(x.dtype), x.ravel())] or [np.empty(0)]
    )
