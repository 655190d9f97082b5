"""Lookups in a hash table whose keys are known at conversion time."""

from __future__ import annotations

import numpy as np

from yobx.builder.axes import as_int64, reshape, vector
from yobx.builder.protocol import GraphBuilderExtendedProtocol as Builder


def look_up(g: Builder, keys: np.ndarray, values: str, queries: str, default: str) -> str:
    """Returns the row of `values` for each of `queries`, or `default`. The `keys` are distinct strings or integers."""
    value_shape = list(g.get_shape(values) or ())[1:]
    if not len(keys):
        return g.op.Expand(default, vector(g, [g.op.Shape(queries), *value_shape]))
    keys_attribute = {"keys_strings" if keys.dtype.kind == "O" else "keys_int64s": keys.tolist()}
    flat = g.op.Reshape(queries if keys.dtype.kind == "O" else as_int64(g, queries), [-1])

    def encode(numbers: np.ndarray, missing: int) -> str:
        found = g.op.LabelEncoder(
            flat, values_int64s=numbers, default_int64=missing, domain="ai.onnx.ml", **keys_attribute
        )
        g.annotate(found, dtype=np.int64, shape=[None])
        return reshape(g, found, g.op.Shape(queries))

    ids, default_id = g.get_constant(values), g.get_constant(default)
    if ids is not None and ids.dtype == np.int64 and ids.ndim == 1 and default_id is not None and not default_id.ndim:
        return encode(ids, default_id.item())  # LabelEncoder can hold a vocabulary's ids, so no Gather is needed.
    rows = encode(np.arange(len(keys)), -1)
    is_missing = g.op.Unsqueeze(g.op.Less(rows, 0), [-1]) if value_shape else g.op.Less(rows, 0)
    return g.op.Where(is_missing, default, g.op.Gather(values, rows))
