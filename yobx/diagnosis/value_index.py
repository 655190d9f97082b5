"""Finds the source value that equals an array of an ONNX graph, whatever the order of its axes."""

from __future__ import annotations

from bisect import bisect_left
from collections import defaultdict
from collections.abc import Iterator
from functools import partial
from itertools import islice, permutations
from typing import NamedTuple

import numpy as np

from yobx.builder.dtypes import STRING, as_bytes, as_dtype, is_float
from yobx.diagnosis.alignment import View
from yobx.frontend.tape import Tape, Value
from yobx.parity.comparison import Tolerance, relative_error

#: How many values are compared on each side of an array's fingerprint.
_NEIGHBOURS = 24
#: How many elements of a large array are compared before the whole is.
_SPOT_CHECKS = 32
_MAX_TRANSPOSITIONS = 24


class _Entry(NamedTuple):
    fingerprint: float
    #: The order in which the source computes its values.
    number: int
    value: Value


class ValueIndex:
    """The source's input-dependent arrays that are not paired yet, grouped by size and sorted by fingerprint."""

    def __init__(self, source: Tape, tolerance: Tolerance) -> None:
        self._tolerance = tolerance
        self._by_size: dict[int, list[_Entry]] = defaultdict(list)
        for number, value in enumerate(value for step in source.steps for value in step.outputs):
            if value.varies and value.is_array and value.data.size:
                self._by_size[value.data.size].append(_Entry(_fingerprint(value.data), number, value))
        for entries in self._by_size.values():
            entries.sort()

    def find(self, array: np.ndarray, may_rearrange: bool = True) -> tuple[Value, View] | None:
        """Returns the value that agrees best with the array, and its view. Of equally good values, the earliest wins.

        Without `may_rearrange`, the value must have the array's shape and order of elements.
        """
        found = []
        for _, number, value in self._near(array):
            if not may_rearrange and value.data.shape != array.shape:
                continue
            for view in islice(possible_views(value.data, array), None if may_rearrange else 1):
                if _passes_spot_check(array, view(value.data)):
                    error, agrees = relative_error(array, view(value.data), self._tolerance)
                    if agrees:
                        found.append((error, number, value, view))
                        break
        if not found:
            return None
        _, _, value, view = min(found)
        return value, view

    def remove_equal(self, array: np.ndarray) -> list[Value]:
        """Removes and returns the values that equal the array exactly, apart from axes of size 1."""
        equal = [entry for entry in self._near(array) if _same_elements(entry.value.data, array)]
        entries = self._by_size[array.size]
        for entry in equal:
            del entries[bisect_left(entries, (entry.fingerprint, entry.number))]
        return [entry.value for entry in equal]

    def _near(self, array: np.ndarray) -> list[_Entry]:
        """Returns the entries of the array's size whose fingerprints are close to the array's."""
        if not (entries := self._by_size.get(array.size)):
            return []
        fingerprint = _fingerprint(array)
        margin = 4 * self._tolerance.default_rtol(array.dtype) * (fingerprint or 1) if is_float(array.dtype) else 0
        middle = bisect_left(entries, (fingerprint,))
        neighbours = entries[max(middle - _NEIGHBOURS, 0) : middle + _NEIGHBOURS]
        return [entry for entry in neighbours if abs(entry.fingerprint - fingerprint) <= margin]


def _passes_spot_check(got: np.ndarray, want: np.ndarray) -> bool:
    """Whether a few elements roughly agree. This rules out most wrong layouts without reading the whole array."""
    if got.size < 64 * _SPOT_CHECKS or not is_float(got.dtype):
        return True
    indices = np.random.default_rng(0).integers(got.size, size=_SPOT_CHECKS)
    got, want = (np.nan_to_num(x.flat[indices].astype(np.float32)).astype(np.float64) for x in (got, want))
    return bool(np.abs(got - want).max() <= 0.3 * np.abs(want).max() + 1e-3)


def possible_views(of_source: np.ndarray, of_graph: np.ndarray) -> Iterator[View]:
    """Yields the views that give `of_source` the shape and dtype of `of_graph`: a reshape, then the transpositions."""
    dtype = as_dtype(of_graph.dtype)
    is_same_kind = is_float(of_source.dtype) == is_float(dtype) and (of_source.dtype == STRING) == (dtype == STRING)
    if of_source.size != of_graph.size or not is_same_kind:
        return
    before, after = of_source.squeeze().shape, of_graph.squeeze().shape
    yield View(partial(_arranged, None, of_graph.shape), dtype)
    if sorted(before) == sorted(after) and len(before) <= 7:
        orders = islice(permutations(range(len(before))), 1, None)
        fitting = (order for order in orders if tuple(before[axis] for axis in order) == after)
        yield from (
            View(partial(_arranged, order, of_graph.shape), dtype) for order in islice(fitting, _MAX_TRANSPOSITIONS)
        )


def _arranged(order: tuple[int, ...] | None, shape: tuple[int, ...], array: np.ndarray) -> np.ndarray:
    return (array if order is None else array.squeeze().transpose(order)).reshape(shape)


def _same_elements(one: np.ndarray, other: np.ndarray) -> bool:
    return one.dtype == other.dtype and np.array_equal(one.squeeze(), other.squeeze(), equal_nan=one.dtype.kind == "f")


def _fingerprint(array: np.ndarray) -> float:
    """Returns a number that is the same in every layout, and nearly the same for arrays that agree.

    It is the mean magnitude, with each element capped so that masked logits such as -1e9 do not dominate.
    """
    if as_dtype(array.dtype) == STRING:
        return float(sum(map(len, as_bytes(array).flat)))
    with np.errstate(all="ignore"):
        return float(np.fmin(np.abs(array.astype(np.float32, copy=False)), 1e6).mean(dtype=np.float64))
