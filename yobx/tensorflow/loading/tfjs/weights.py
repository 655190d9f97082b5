"""Reads the weights of a TensorFlow.js model from its shards.

The manifest lists groups. A group's weights lie one after another in its shards, which are cut at any byte.
"""

from __future__ import annotations

import io
import math
from collections import Counter
from pathlib import Path
from typing import Any

import numpy as np

from yobx._errors import ArgumentError, ConversionError
from yobx._text import printable
from yobx.frontend.resource_limits import check_growth
from yobx.frontend.tfjs_files import shards_of
from yobx.tensorflow.loading.file_access import own_files

#: One weight in the manifest: its `name`, `shape` and `dtype`, and perhaps its `quantization`.
_Entry = dict[str, Any]
_STORED_DTYPES = ("float32", "float16", "int32", "uint8", "uint16", "bool", "complex64")
#: Each string follows its length, which takes this many bytes.
_LENGTH_BYTES = 4


def read_weights(path: Path, document: dict[str, Any]) -> dict[str, np.ndarray]:
    """Returns the weights of the model at `path` by name, without the state of its optimiser."""
    groups = [(shards_of(path, group), group["weights"]) for group in document.get("weightsManifest") or ()]
    groups = [(shards, entries) for shards, entries in groups if entries]
    listed = [shard for shards, _ in groups for shard in shards]
    sizes = {shard: _size_of_shard(shard, path) for shard in dict.fromkeys(listed)}
    check_growth(sum(sizes[shard] for shard in listed) - sum(sizes.values()), "the shards that are listed twice")
    weights: dict[str, np.ndarray] = {}
    for shards, entries in groups:
        stream, size = io.BytesIO(b"".join(map(Path.read_bytes, shards))), sum(sizes[shard] for shard in shards)
        try:
            arrays = [_read_weight(stream, size, entry) for entry in entries]
        except EOFError:
            raise _wrong_size(path, {shard: sizes[shard] for shard in shards}, "fewer") from None
        if stream.tell() < size:
            raise _wrong_size(path, {shard: sizes[shard] for shard in shards}, "more")
        weights |= {x["name"]: array for x, array in zip(entries, arrays, strict=True) if x.get("group") != "optimizer"}
    return weights


def _size_of_shard(shard: Path, path: Path) -> int:
    if own_files(shard, path) != [shard]:
        raise ArgumentError(
            f"the model's weights are missing: {printable(path)} needs {printable(shard)}, so copy or download all of"
            " its files"
        )
    return shard.stat().st_size


def _wrong_size(path: Path, sizes: dict[Path, int], comparison: str) -> ArgumentError:
    """Returns the error for a group's shards. All but the last have the same size, so it names those that stand out."""
    counts = Counter(sizes.values())
    suspects = [shard for shard, size in sizes.items() if counts[size] == 1] or list(sizes)[-1:]
    names = " or ".join(f"{printable(shard)} ({sizes[shard]:,} bytes)" for shard in suspects) or "its manifest"
    return ArgumentError(
        f"the shards hold {comparison} bytes than the weights that {printable(path)} lists: {names} is cut short or"
        " damaged, or belongs to another model, so save or download the model again"
    )


def _read_weight(stream: io.BytesIO, size: int, entry: _Entry) -> np.ndarray:
    """Reads the next weight from a stream of `size` bytes. It raises `EOFError` if too few are left."""

    def take(count: int) -> bytes:
        if count > size - stream.tell():
            raise EOFError
        return stream.read(count)

    shape, quantization = entry["shape"], entry.get("quantization")
    if not all(isinstance(length, int) and length >= 0 for length in shape):
        raise ValueError(f"the weight {entry['name']!r} has the shape {shape}")
    if entry["dtype"] == "string":
        strings = [take(int.from_bytes(take(_LENGTH_BYTES), "little")) for _ in range(math.prod(shape))]
        return np.array(strings, object).reshape(shape)
    stored_dtype = _dtype(entry, (quantization or entry)["dtype"])
    array = np.frombuffer(take(math.prod(shape) * stored_dtype.itemsize), stored_dtype)
    if stored_dtype.kind == "b":
        array = array.view(np.uint8) != 0
    return (_dequantized(array, entry) if quantization else array).reshape(shape)


def _dequantized(array: np.ndarray, entry: _Entry) -> np.ndarray:
    dtype = _dtype(entry, entry["dtype"])
    if array.dtype.kind == "f":
        return array.astype(dtype)
    values = array * np.float64(entry["quantization"]["scale"]) + entry["quantization"]["min"]
    return np.asarray(values if dtype.kind == "f" else np.floor(values + 0.5), dtype)  # JavaScript rounds halves up.


def _dtype(entry: _Entry, name: str) -> np.dtype:
    if name not in _STORED_DTYPES:
        raise ConversionError(f"the weight {entry['name']!r} is stored as {name!r}, which TensorFlow.js does not have")
    return np.dtype(name).newbyteorder("<")
