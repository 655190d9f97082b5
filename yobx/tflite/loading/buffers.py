"""Decodes the bytes of a constant tensor: packed integers, strings, and the sparse format."""

from __future__ import annotations

import math
from itertools import pairwise
from typing import Any

import numpy as np

from yobx.tflite.graph import Tensor
from yobx.tflite.schema import PACKED_BITS, tables


def dense_bytes(tensor: Tensor) -> int:
    return math.prod(tensor.shape) * tensor.dtype.itemsize


def decode(tensor: Tensor, data: np.ndarray, sparsity: Any) -> np.ndarray:
    """Returns the tensor's contents from its bytes. It raises `ValueError` if the two do not fit together."""
    if sparsity is not None:
        return _densified(tensor, data, sparsity)
    shape = (*tensor.shape, *[2] * tensor.is_complex)
    return _elements(tensor, data, math.prod(shape)).reshape(shape)


def _elements(tensor: Tensor, data: np.ndarray, count: int) -> np.ndarray:
    if tensor.type == "STRING":
        return _strings(data, count)
    bits = PACKED_BITS.get(tensor.type, 8 * tensor.dtype.itemsize)
    if data.size < (needed := -(-count * bits // 8)):
        raise ValueError(f"the tensor {tensor.name!r} needs {needed:,} bytes, and has {data.size:,}")
    data = data[:needed]
    if bits < 8:
        # Each element moves to the top of its byte and back down, which extends its sign.
        raised = data[:, None] << np.arange(8 - bits, -1, -bits, dtype=np.uint8)
        return (raised.view(tensor.dtype) >> (8 - bits)).reshape(-1)[:count]
    return data != 0 if tensor.type == "BOOL" else np.require(data.view(tensor.dtype), requirements="A")


def _strings(data: np.ndarray, count: int) -> np.ndarray:
    """The bytes hold the number of strings, the offset of each and of their end, and then their text."""
    stored, *offsets = np.frombuffer(data, "<i4", count + 2).tolist()
    if stored != count or offsets != sorted(offsets) or offsets[0] < 0 or offsets[-1] > data.size:
        raise ValueError("a string lies outside its buffer")
    text = data.tobytes()
    return np.array([text[start:end] for start, end in pairwise(offsets)], object)


def _densified(tensor: Tensor, data: np.ndarray, sparsity: Any) -> np.ndarray:
    """Expands the format of TACO, in which each level of a tree is dense or compressed, as rows are in CSR.

    The levels are the tensor's axes and then those of its blocks, in `traversalOrder`.
    """
    rank, order, levels = len(tensor.shape), list(sparsity.traversalOrder), sparsity.dimMetadata
    blocked = [] if sparsity.blockMap is None else list(sparsity.blockMap)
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
    places = np.zeros(1, np.int64)
    for axis, level in zip(order, levels, strict=True):
        places = _children(places, level, sizes[axis], strides[axis], limit=8 * data.size + sum(sizes) ** 2)
    dense = np.zeros(math.prod(tensor.shape), tensor.dtype)
    dense[places] = _elements(tensor, data, places.size)
    return dense.reshape(tensor.shape)


def _children(parents: np.ndarray, level: Any, size: int, stride: int, limit: int) -> np.ndarray:
    """Returns the flat position of each node in the tree's next level, of which there may be up to `limit`."""
    if level.format == tables.DimensionType.DENSE:
        if level.denseSize != size or parents.size * size > limit:
            raise ValueError("a sparse tensor has fewer values than its indices describe")
        return (parents[:, None] + stride * np.arange(size)).reshape(-1)
    segments, indices = (np.asarray(() if x.values is None else x.values, np.int64) for x in _index_vectors(level))
    counts = np.diff(segments[: parents.size + 1])
    is_ordered = counts.size == parents.size and not segments[0] and (counts >= 0).all()
    if not is_ordered or counts.sum() > indices.size or ((indices < 0) | (indices >= size)).any():
        raise ValueError("an index of a sparse tensor is out of range")
    return np.repeat(parents, counts) + stride * indices[: counts.sum()]


def _index_vectors(level: Any) -> tuple[Any, Any]:
    if level.arraySegments is None or level.arrayIndices is None:
        raise ValueError("a compressed axis of a sparse tensor has no indices")
    return level.arraySegments, level.arrayIndices
