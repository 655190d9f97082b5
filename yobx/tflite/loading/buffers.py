"""Decodes the bytes of a constant tensor: packed integers, strings, and the sparse format."""

from __future__ import annotations

import math
from itertools import pairwise
from typing import Any

import numpy as np

from yobx.tflite.graph import Tensor
from yobx.tflite.schema import PACKED_BITS, tables


def dense_bytes(tensor: Tensor) -> int:
    return math.prod(tensor.array_shape) * tensor.dtype.itemsize


def decode(tensor: Tensor, data: np.ndarray, sparsity: Any) -> np.ndarray:
    """Returns the tensor's contents from its bytes. It raises `ValueError` if the two do not fit together."""
    if sparsity is not None:
        return _densified(tensor, data, sparsity)
    return _elements(tensor, data, math.prod(tensor.shape)).reshape(tensor.array_shape)


def check_size(tensor: Tensor, data: np.ndarray, count: int) -> int:
    """Returns how many bytes `count` elements take at least, and raises `ValueError` if the data has fewer."""
    bits = PACKED_BITS.get(tensor.type, 8 * tensor.dtype.itemsize * (1 + tensor.is_complex))
    needed = 4 * (count + 2) if tensor.type == "STRING" else -(-count * bits // 8)
    if data.size < needed:
        raise ValueError(f"the tensor {tensor.name!r} needs {needed:,} bytes, and has {data.size:,}")
    return needed


def _elements(tensor: Tensor, data: np.ndarray, count: int) -> np.ndarray:
    if tensor.type == "STRING":
        return _strings(data, count)
    data = data[: check_size(tensor, data, count)]
    if bits := PACKED_BITS.get(tensor.type):
        # Each element moves to the top of its byte and back down, which extends its sign.
        raised = data[:, None] << np.arange(8 - bits, -1, -bits, dtype=np.uint8)
        return (raised.view(tensor.dtype) >> (8 - bits)).reshape(-1)[:count]
    return data != 0 if tensor.type == "BOOL" else np.require(data.view(tensor.dtype), requirements="A")


def _strings(data: np.ndarray, count: int) -> np.ndarray:
    """The bytes hold the number of strings, the offset of each and of their end, and then their text."""
    stored, *offsets = np.frombuffer(data, "<i4", count + 2).tolist()
    if stored != count or offsets != sorted(offsets) or offsets[0] < 0 or offsets[-1] > data.size:
        raise ValueError("a string lies outside its buffer")
    return np.array([data[start:end].tobytes() for start, end in pairwise(offsets)], object)


def _densified(tensor: Tensor, data: np.ndarray, sparsity: Any) -> np.ndarray:
    """Expands the format of TACO, in which each level of a tree is dense or compressed, as rows are in CSR.

    The levels are the tensor's axes and then those of its blocks, in `traversalOrder`.
    """
    if tensor.type == "STRING" or tensor.is_complex or sparsity.traversalOrder is None or not sparsity.dimMetadata:
        raise ValueError(f"the sparse tensor {tensor.name!r} has no valid format")
    rank, order, levels = len(tensor.shape), sparsity.traversalOrder.tolist(), sparsity.dimMetadata
    blocked = [] if sparsity.blockMap is None else sparsity.blockMap.tolist()
    if sorted(order) != list(range(rank + len(blocked))) or len(levels) != len(order):
        raise ValueError(f"the sparse tensor {tensor.name!r} does not describe each of its axes")
    sizes = list(tensor.shape)
    strides = [math.prod(sizes[axis + 1 :]) for axis in range(rank)]
    for number, axis in enumerate(blocked):
        block = levels[order.index(rank + number)].denseSize
        if not 0 <= axis < rank or block < 1 or sizes[axis] % block:
            raise ValueError(f"the blocks of the sparse tensor {tensor.name!r} do not fit its shape")
        sizes.append(block)
        strides.append(strides[axis])
        sizes[axis], strides[axis] = sizes[axis] // block, strides[axis] * block
    # A node of a dense level leads to a value, or to a segment of the next compressed level.
    segments = (_index_vectors(level)[0] for level in levels if level.format != tables.DimensionType.DENSE)
    limit = max(8 * data.size, 0, *map(len, segments))
    places = np.zeros(1, np.int64)
    for axis, level in zip(order, levels, strict=True):
        places = _children(places, level, sizes[axis], strides[axis], limit)
    dense = np.zeros(math.prod(tensor.shape), tensor.dtype)
    dense[places] = _elements(tensor, data, places.size)
    return dense.reshape(tensor.shape)


def _children(parents: np.ndarray, level: Any, size: int, stride: int, limit: int) -> np.ndarray:
    """Returns the flat position of each node in the tree's next level, of which there may be up to `limit`."""
    if level.format == tables.DimensionType.DENSE:
        if level.denseSize != size or parents.size * size > limit:
            raise ValueError("a sparse tensor has fewer values than its indices describe")
        return (parents[:, None] + stride * np.arange(size)).reshape(-1) if parents.size else parents
    segments, indices = _index_vectors(level)
    counts = np.diff(segments[: parents.size + 1])
    is_ordered = counts.size == parents.size and not segments[0] and (counts >= 0).all()
    if not is_ordered or counts.sum() > indices.size or ((indices < 0) | (indices >= size)).any():
        raise ValueError("an index of a sparse tensor is out of range")
    return np.repeat(parents, counts) + stride * indices[: counts.sum()]


def _index_vectors(level: Any) -> list[np.ndarray]:
    if level.arraySegments is None or level.arrayIndices is None:
        raise ValueError("a compressed axis of a sparse tensor has no indices")
    return [
        np.asarray(() if x.values is None else x.values, np.int64) for x in (level.arraySegments, level.arrayIndices)
    ]
