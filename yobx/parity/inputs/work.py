"""Measures the work that a run takes, and predicts it at other sizes.

The unit is one element that an op writes. Counting, unlike timing, gives a model the same inputs on every machine.
"""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import TypeAlias

import numpy as np

from yobx.builder.dtypes import STRING
from yobx.frontend.op_behavior import Behavior
from yobx.frontend.runs import Sample
from yobx.frontend.tape import Tape

#: A size for each dynamic axis, by the axis's name.
Sizes: TypeAlias = dict[str, int]
#: The parts of a run's work, by the op's path and the kind of work. Each part grows at its own rate.
Parts: TypeAlias = dict[tuple[str, str], float]

_PER_STEP = 5000
_PER_STRING = 200
_PER_MULTIPLICATION = 0.02
#: ONNX has no factorisations, so a file eliminates row by row, with several nodes on the whole matrix.
_PER_ELIMINATION = 8
#: Inputs are drawn and outputs compared in NumPy, which is slower than a kernel.
_PER_COMPARED_ELEMENT = 20


def _elements(arrays: Iterable[np.ndarray]) -> float:
    return sum(x.size * (_PER_STRING if x.dtype == STRING else 1) for x in arrays)


def parts_of(sample: Sample, tape: Tape | None) -> Parts:
    """Returns the work of a run. Without a tape, only its inputs and outputs are known."""
    parts: Parts = defaultdict(float)
    parts["", "inputs"] = _PER_COMPARED_ELEMENT * _elements(sample.feed)
    parts["", "outputs"] = _PER_COMPARED_ELEMENT * _elements(sample.expected)
    for step in tape.steps if tape else ():
        path = step.origin.path
        written = _elements(y.data for y in step.outputs if y.varies and y.is_array)
        parts[path, "steps"] += _PER_STEP
        parts[path, "elements"] += written
        factors = [x.data.size for x in step.inputs if x.holds_floats]
        if Behavior.SUMS in step.behavior and len(factors) > 1:  # The formula is exact for a matrix product.
            parts[path, "products"] += _PER_MULTIPLICATION * math.sqrt(math.prod(sorted(factors)[-2:]) * written)
        if Behavior.FACTORISES in step.behavior and factors and step.inputs[0].data.ndim:
            parts[path, "products"] += _PER_ELIMINATION * factors[0] * step.inputs[0].data.shape[-1]
    return parts


def has_grown(parts: Parts, before: Parts) -> bool:
    """Whether some op does far more work than `before`. At equal sizes, that means that a value sets a size."""
    return any(work > 2 * before[key] for key, work in parts.items() if before.get(key))


class WorkModel:
    """Predicts each part of the work as a power of the sizes, from a run at the `start` and one for each direction."""

    def __init__(self, start: Sizes, parts: Parts) -> None:
        self._start, self.parts = start, parts
        self._at_start = np.array(list(parts.values()))
        self._exponents: dict[tuple[str, ...], np.ndarray] = {}

    def measure(self, axes: Sequence[str], size: int, parts: Parts) -> None:
        """Learns from a run in which the `axes` had this size, and all others were as at the start."""
        there = np.array([parts.get(key, 0.0) for key in self.parts])
        growth = np.log(np.maximum(there, 1e-9) / np.maximum(self._at_start, 1e-9))
        self._exponents[tuple(axes)] = np.clip(growth / math.log(size / self._start[axes[0]]), 0, 2 * len(axes) + 2)

    def at(self, sizes: Sizes) -> float:
        ratios = {axis: sizes[axis] / max(size, 1) for axis, size in self._start.items()}
        work = self._at_start
        for axes, exponents in self._exponents.items():
            work = work * max(ratios.pop(axis, 1.0) for axis in axes) ** exponents
        unmeasured = math.prod(ratio**2 if ratio > 1 else ratio for ratio in ratios.values())
        return float(work.sum()) * unmeasured
