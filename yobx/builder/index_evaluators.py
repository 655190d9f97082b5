"""The evaluators of operators that pick, place or order elements by index. See `evaluators` for the rules."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from yobx.builder.facts import Unknown

Array = np.ndarray
_Index = tuple[Array, ...]

_COMBINE = {"add": np.add, "mul": np.multiply, "max": np.maximum, "min": np.minimum}


def without_nan(x: Array) -> Array:
    """Returns `x`, or raises `Unknown` if it has a NaN, which runtimes do not order alike."""
    if (x != x).any():
        raise Unknown
    return x


def _checked(x: Array, index: Sequence[Array]) -> _Index:
    """Returns an index into the leading axes of `x` without negative numbers, or raises `Unknown`."""
    pairs = list(zip(index, x.shape, strict=False))
    if any(((part < -size) | (part >= size)).any() for part, size in pairs):
        raise Unknown  # An index out of range is an error, but the node may be in a branch that never runs.
    return tuple(np.where(part < 0, part + size, part) for part, size in pairs)


def _element_index(x: Array, indices: Array, axis: int) -> _Index:
    index: list[Any] = list(np.indices(indices.shape))
    index[axis] = indices
    return _checked(x, index)


def _nd_index(x: Array, indices: Array, batch_dims: int = 0) -> _Index:
    if not indices.shape[-1]:
        raise Unknown
    return _checked(x, [*np.indices(indices.shape[:-1])[:batch_dims], *np.moveaxis(indices, -1, 0)])


def _scatter(x: Array, index: _Index, updates: Array, reduction: str) -> Array:
    result = x.copy()
    if reduction == "none":
        places = np.ravel_multi_index(index, x.shape[: len(index)])
        if np.unique(places).size < np.size(places):
            raise Unknown  # The order of the writes is undefined.
        result[index] = updates
    else:
        _COMBINE[reduction].at(without_nan(result), index, without_nan(updates))
    return result


def _pad(x: Array, pads: Array, value: Array | None = None, axes: Array | None = None, mode: str = "constant") -> Array:
    widths = np.zeros((x.ndim, 2), np.int64)
    widths[slice(None) if axes is None else axes] = pads.reshape(2, -1).T
    if not x.ndim or (widths < 0).any() or (mode != "constant" and (widths.max(1) >= x.shape).any()):
        raise Unknown
    options = {"constant_values": 0 if value is None else value.reshape(())} if mode == "constant" else {}
    return np.pad(x, widths, mode, **options)  # type: ignore[call-overload]


def _position(find: Callable[..., Array]) -> Callable[..., Array]:
    def run(x: Array, axis: int = 0, keepdims: int = 1, select_last_index: int = 0) -> Array:
        if select_last_index or not x.size:
            raise Unknown
        return find(without_nan(x), axis, keepdims=bool(keepdims))

    return run


def _split(x: Array, lengths: Array | None = None, axis: int = 0, num_outputs: int = 0) -> list[Array]:
    if lengths is not None:
        return np.split(x, np.cumsum(lengths)[:-1], axis)
    if not num_outputs or x.shape[axis] % num_outputs:
        raise Unknown
    return np.split(x, num_outputs, axis)


def _top_k(x: Array, k: Array, axis: int = -1, largest: int = 1, sorted: int = 1) -> list[Array]:
    if not sorted or not 0 <= k.item() <= x.shape[axis]:
        raise Unknown
    # Ranks can be negated whatever the dtype, and a stable sort keeps equal elements in the order of their indices.
    ranks = np.unique(without_nan(x), return_inverse=True)[1].reshape(x.shape)
    order = np.argsort(-ranks if largest else ranks, axis, kind="stable").take(np.arange(k.item()), axis)
    return [np.take_along_axis(x, order, axis), order]


def _non_zero(x: Array) -> list[Array]:
    if not x.ndim:
        raise Unknown
    return [np.stack(np.nonzero(x))]


INDEX_EVALUATORS: dict[str, Callable[..., Any]] = {
    "ArgMax": _position(np.argmax),
    "ArgMin": _position(np.argmin),
    "GatherElements": lambda x, indices, axis=0: x[_element_index(x, indices, axis)],
    "GatherND": lambda x, indices, batch_dims=0: x[_nd_index(x, indices, batch_dims)],
    "Pad": _pad,
    "ScatterElements": lambda x, indices, updates, axis=0, reduction="none": _scatter(
        x, _element_index(x, indices, axis), updates, reduction
    ),
    "ScatterND": lambda x, indices, updates, reduction="none": _scatter(x, _nd_index(x, indices), updates, reduction),
}

#: These return a list of all results. The builder folds only a single result of static shape, so passes fold these.
LIST_EVALUATORS: dict[str, Callable[..., list[Array]]] = {"NonZero": _non_zero, "Split": _split, "TopK": _top_k}
