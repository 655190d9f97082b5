"""Helpers for converters that work with ranks, axes and sizes, whether static or known only at run time."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from yobx._errors import ArgumentError, ConversionError, UnknownRank
from yobx.builder.dtypes import STRING, DType
from yobx.builder.protocol import GraphBuilderExtendedProtocol as Builder

#: The `ends` that make a Slice run to the end of an axis, forwards and backwards respectively.
END = 2**63 - 1
BEFORE_START = -(2**63)


def known_rank(g: Builder, x: str) -> int:
    """Returns the rank of `x`, or raises `UnknownRank`."""
    rank = g.get_rank(x)
    if rank is None:
        raise UnknownRank(x)
    return rank


def known_ints(g: Builder, value: str, what: str) -> list[int]:
    """Returns the flattened elements of a constant. If `value` is not constant, the error calls it `what`."""
    array = g.get_constant(value)
    if array is None:
        raise ConversionError(f"{what} must be known at conversion time")
    return list(array.reshape(-1).tolist())


def positive_axis(g: Builder, x: str, axis: int) -> int:
    """Returns `axis` counted from the front, or unchanged if the rank of `x` is unknown."""
    rank = g.get_rank(x)
    if rank is None:
        return axis
    if not -rank <= axis < rank:
        raise ArgumentError(f"axis {axis} is out of range for rank {rank}")
    return axis % rank


def static_size_of(g: Builder, x: str, axis: int) -> int | None:
    """Returns the size of one axis as a number, or None if it is dynamic."""
    shape = g.get_shape(x)
    size = None if shape is None else shape[positive_axis(g, x, axis)]
    return size if isinstance(size, int) else None


def size_of(g: Builder, x: str, axis: int) -> str:
    """Returns an int64 scalar that holds the size of one axis."""
    size = static_size_of(g, x, axis)
    return g.op.Gather(g.op.Shape(x), axis) if size is None else g.constant(size)


def rank_of(g: Builder, x: str) -> str:
    """Returns an int64 scalar that holds the rank of `x`."""
    return g.op.Size(g.op.Shape(x))


def as_int64(g: Builder, x: str) -> str:
    return g.op.Cast(x, to=np.int64)


def vector(g: Builder, items: Sequence[Any]) -> str:
    """Concatenates `items` into one int64 vector. Each is a number, or the name of an integer scalar or vector."""
    if not any(isinstance(item, str) for item in items):
        return g.constant(items, np.int64)
    parts = [_as_vector(g, item) if isinstance(item, str) else [item] for item in items]
    return parts[0] if len(parts) == 1 and isinstance(parts[0], str) else g.op.Concat(*parts, axis=0)


def _as_vector(g: Builder, x: str) -> str:
    return as_int64(g, x) if g.get_rank(x) == 1 else g.op.Reshape(as_int64(g, x), [-1])


def reshape(g: Builder, x: str, shape: str) -> str:
    """Reshapes `x`. A 0 in `shape` means an empty axis, as it does in NumPy and the frameworks.

    ONNX forbids a shape that holds both a -1 and a 0. The `conformance` pass replaces a -1 whose position is known at
    conversion time. If a -1 may appear only at run time, use `reshape_to_any`.
    """
    known = g.get_constant(shape)
    if known is not None and 0 not in known:
        return g.op.Reshape(x, shape)
    if known is not None and -1 in known:  # ONNX rejects a constant shape that holds both.
        shape = resolve_minus_one(g, x, shape)
    return g.op.Reshape(x, shape, allowzero=1)


def reshape_to_any(g: Builder, x: str, shape: str) -> str:
    """Reshapes `x` like `reshape`, to a shape that the model computes and in which any element may be -1."""
    # The Min folds if each element is a constant or the size of a tensor.
    has_known_signs = g.get_constant(g.op.Min(shape, 0)) is not None
    if has_known_signs or static_size_of(g, shape, 0) == 1:
        return reshape(g, x, shape)
    return reshape(g, x, resolve_minus_one(g, x, shape))


def resolve_minus_one(g: Builder, x: str, shape: str) -> str:
    """Returns `shape` with its -1 replaced by the size that a Reshape of `x` would infer.

    If `shape` also holds a 0, ONNX does not define that size. This function then divides the sizes that are not 0,
    because TensorFlow's Reshape does. onnxruntime does the same with a -1 that is left in place.
    """
    has_zero = g.op.ReduceMax(g.op.Concat([0], as_int64(g, g.op.Equal(shape, 0)), axis=0), keepdims=0)
    total = g.op.ReduceProd(g.op.Max(g.op.Shape(x), has_zero), keepdims=0)
    missing = g.op.Div(total, g.op.ReduceProd(g.op.Max(shape, 1), keepdims=0))
    return g.op.Where(g.op.Less(shape, 0), missing, shape)


def filled(g: Builder, shape: str, value: str) -> str:
    """Returns a tensor of `shape` filled with the scalar `value`. A large one is computed at run time, not stored."""
    return g.op.Expand(value, as_int64(g, shape))


def zeros(g: Builder, shape: str, dtype: DType) -> str:
    """Returns a tensor of zeros, or of empty strings if `dtype` is the string type."""
    return filled(g, shape, g.constant("" if dtype == STRING else 0, dtype))


def transpose_at_run_time(g: Builder, x: str, perm: str) -> str:
    """Transposes by a permutation that is itself a value, by gathering from the flattened tensor."""
    shape = g.op.Shape(x)
    result_shape = g.op.Gather(shape, perm)
    places = g.op.Unsqueeze(g.op.Range(0, g.op.Size(x), 1), [1])
    coordinates = g.op.Mod(g.op.Div(places, strides(g, result_shape)), g.op.Max(result_shape, 1))
    sources = g.op.ReduceSum(g.op.Mul(coordinates, g.op.Gather(strides(g, shape), perm)), [1], keepdims=0)
    return reshape(g, g.op.Gather(g.op.Reshape(x, [-1]), sources), result_shape)


def strides(g: Builder, shape: str) -> str:
    """Returns the row-major strides of a tensor of `shape`, in elements. An empty axis counts as size 1."""
    axes = g.op.Range(0, g.op.Size(shape), 1)
    later = g.op.Greater(axes, g.op.Unsqueeze(axes, [1]))
    return g.op.ReduceProd(g.op.Where(later, g.op.Max(shape, 1), 1), [1], keepdims=0)
