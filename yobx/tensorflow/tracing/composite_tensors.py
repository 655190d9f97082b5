"""Maps a model's complex, ragged and sparse inputs and outputs to the plain tensors of the ONNX model."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from itertools import islice
from typing import Any

import numpy as np
import tensorflow as tf

from yobx.builder.dtypes import as_pairs

COMPOSITES = (tf.RaggedTensor, tf.RaggedTensorSpec, tf.SparseTensor, tf.SparseTensorSpec)


def spec_of(composite: Any) -> Any:
    return composite if isinstance(composite, tf.TypeSpec) else tf.type_spec_from_value(composite)


def part_names(name: str, leaf: Any) -> list[str]:
    """Returns a name for each component of `leaf`, in the order of `tf.nest.flatten(leaf, expand_composites=True)`."""
    if not isinstance(leaf, COMPOSITES):
        return [name]
    if isinstance(spec := spec_of(leaf), tf.SparseTensorSpec):
        return [f"{name}_indices", f"{name}_values", f"{name}_dense_shape"]
    levels = [f"_{level}" if level else "" for level in range(spec.ragged_rank)]
    return [f"{name}_values", *(f"{name}_row_splits{level}" for level in levels)]


def as_plain(item: Any) -> list[Any]:
    """Returns the arrays that the ONNX model takes for one item of a feed."""
    if isinstance(item, COMPOSITES):
        return [as_pairs(part.numpy()) for part in tf.nest.flatten(item, expand_composites=True)]
    return [as_pairs(np.asarray(item)) if np.iscomplexobj(item) else item]


def as_tensor(array: np.ndarray, dtype: tf.DType) -> tf.Tensor:
    """Converts an array of the ONNX model to a tensor. For a complex dtype, its last axis holds the two parts."""
    return tf.complex(array[..., 0], array[..., 1]) if dtype.is_complex else tf.constant(array, dtype)


def with_valid_composites(
    specs: Sequence[Any], feed: list[np.ndarray], rng: np.random.Generator
) -> list[np.ndarray] | None:
    """Returns a random feed with valid splits and coordinates in each composite, or None if its sizes allow none.

    TensorFlow does not check splits and coordinates everywhere, and may read out of bounds.
    """
    remaining = iter(feed)
    grouped = [(spec, list(islice(remaining, len(part_names("", spec))))) for spec in specs]
    # Sparse features usually share their batch with the dense ones, and with each other.
    batches = [len(parts[0]) for spec, parts in grouped if not isinstance(spec, COMPOSITES) and parts[0].ndim]
    batches += [len(parts[1]) + 1 for spec, parts in grouped if isinstance(spec, tf.SparseTensorSpec)]
    result: list[np.ndarray] = []
    for spec, parts in grouped:
        if isinstance(spec, COMPOSITES):
            make_valid = partial(_valid_sparse, batches[0]) if isinstance(spec, tf.SparseTensorSpec) else _valid_ragged
            fitted = make_valid(spec, parts, rng)
            if fitted is None:
                return None
            parts = fitted
        result += parts
    return result + feed[len(result) :]


def _valid_ragged(spec: Any, parts: list[np.ndarray], rng: np.random.Generator) -> list[np.ndarray] | None:
    values, *levels = parts
    totals = [*(len(splits) - 1 for splits in levels[1:]), len(values)]
    result = [values]
    for axis, (splits, total) in enumerate(zip(levels, totals, strict=True), 1):
        rows, width = len(splits) - 1, spec.shape[axis]
        if (width is not None and rows * width != total) or (total and not rows):
            return None
        count = max(rows - 1, 0)
        inner = np.sort(rng.integers(0, total + 1, count)) if width is None else np.arange(1, rows) * width
        result.append(np.array([0, *inner, total][: rows + 1], splits.dtype))
    return result


def _valid_sparse(batch: int, spec: Any, parts: list[np.ndarray], rng: np.random.Generator) -> list[np.ndarray] | None:
    indices, values, _ = parts
    shape = [(len(values) + 1 if axis else batch) if n is None else n for axis, n in enumerate(spec.shape)]
    if len(indices) != len(values) or len(values) > np.prod(shape, dtype=np.int64):
        return None
    places = np.sort(rng.choice(np.prod(shape, dtype=np.int64), len(values), replace=False))
    return [np.stack(np.unravel_index(places, shape), 1), values, np.array(shape, np.int64)]
