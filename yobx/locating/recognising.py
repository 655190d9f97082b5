"""Finds the source's value that an array of a foreign graph equals, in whatever order of axes."""

from __future__ import annotations

from bisect import bisect_left
from collections import defaultdict
from collections.abc import Iterator
from functools import partial
from itertools import islice, permutations

import numpy as np

from yobx.builder.dtypes import STRING, as_bytes, as_dtype, is_float
from yobx.locating.survey import View
from yobx.parity.comparison import Tolerance, deviation
from yobx.parity.tape import Tape, Value

#: How many values on each side of an array's fingerprint are looked at, and how many of their elements at first.
_NEIGHBOURS, _GLIMPSE = 24, 32
_MOST_LAYOUTS = 24


class Stock:
    """The source's values that follow from its inputs, and that nothing has been found to equal yet."""

    def __init__(self, source: Tape, tolerance: Tolerance) -> None:
        self._tolerance = tolerance
        self._shelves: dict[int, list[tuple[float, int, Value]]] = defaultdict(list)
        for number, value in enumerate(value for step in source.steps for value in step.outputs):
            if value.varies and value.is_array and value.data.size:
                self._shelves[value.data.size].append((_fingerprint(value.data), number, value))
        for shelf in self._shelves.values():
            shelf.sort()

    def find(self, array: np.ndarray, may_rearrange: bool = True) -> tuple[Value, View] | None:
        """The nearest value that agrees with it; of equal ones, the earliest."""
        found = []
        for _, number, value in self._near(array):
            for view in views(value.data, array) if may_rearrange or value.data.shape == array.shape else ():
                if self._agrees_in_part(array, view(value.data)):
                    error, agrees = deviation(array, view(value.data), self._tolerance)
                    if agrees:
                        found.append((error, number, value, view))
                        break
                if not may_rearrange:
                    break
        return min(found)[2:] if found else None

    def take(self, array: np.ndarray) -> list[Value]:
        """Removes the values that equal it, but for axes of size 1."""
        same = [entry for entry in self._near(array) if _same_elements(entry[2].data, array)]
        shelf = self._shelves[array.size]
        for entry in same:
            del shelf[bisect_left(shelf, entry[:2])]
        return [value for _, _, value in same]

    def _near(self, array: np.ndarray) -> list[tuple[float, int, Value]]:
        if not (shelf := self._shelves.get(array.size)):
            return []
        key = _fingerprint(array)
        margin = 4 * self._tolerance.share(array.dtype) * (key or 1) if is_float(array.dtype) else 0
        middle = bisect_left(shelf, (key,))
        return [x for x in shelf[max(middle - _NEIGHBOURS, 0) : middle + _NEIGHBOURS] if abs(x[0] - key) <= margin]

    def _agrees_in_part(self, got: np.ndarray, want: np.ndarray) -> bool:
        """Rules out most layouts without a pass over the whole."""
        if got.size < 64 * _GLIMPSE or not is_float(got.dtype):
            return True
        places = np.random.default_rng(0).integers(got.size, size=_GLIMPSE)
        ours, theirs = (np.nan_to_num(x.flat[places].astype(np.float32)).astype(np.float64) for x in (got, want))
        return bool(np.abs(ours - theirs).max() <= 0.3 * np.abs(theirs).max() + 1e-3)


def views(theirs: np.ndarray, ours: np.ndarray) -> Iterator[View]:
    """The ways in which `ours` may hold `theirs`: in the same order, or with its axes in another."""
    dtype = as_dtype(ours.dtype)
    if theirs.size != ours.size or any(test(theirs.dtype) != test(dtype) for test in (is_float, STRING.__eq__)):
        return
    before, after = theirs.squeeze().shape, ours.squeeze().shape
    yield partial(_arranged, None, ours.shape, dtype)
    if sorted(before) == sorted(after) and len(before) <= 7:
        orders = islice(permutations(range(len(before))), 1, None)
        fitting = (order for order in orders if tuple(before[axis] for axis in order) == after)
        yield from (partial(_arranged, order, ours.shape, dtype) for order in islice(fitting, _MOST_LAYOUTS))


def _arranged(order: tuple[int, ...] | None, shape: tuple[int, ...], dtype: np.dtype, array: np.ndarray) -> np.ndarray:
    return (array if order is None else array.squeeze().transpose(order)).reshape(shape).astype(dtype, copy=False)


def _same_elements(one: np.ndarray, other: np.ndarray) -> bool:
    return one.dtype == other.dtype and np.array_equal(one.squeeze(), other.squeeze(), equal_nan=one.dtype.kind == "f")


def _fingerprint(array: np.ndarray) -> float:
    """The same in every layout, and nearly so for arrays that agree. Masked logits do not drown it."""
    if as_dtype(array.dtype) == STRING:
        return float(sum(map(len, as_bytes(array).flat)))
    with np.errstate(all="ignore"):
        return float(np.fmin(np.abs(array.astype(np.float32, copy=False)), 1e6).mean(dtype=np.float64))
