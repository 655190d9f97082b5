"""Finds how a value early in a model follows from one input, by running the ops between them on uniform inputs.

Reshapes, casts, slices, offsets, scales and means all give a straight line, so no list of such ops is needed.
"""

from __future__ import annotations

from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from yobx.frontend.op_behavior import Behavior
from yobx.frontend.operand_roles import Index, Keys, Requirement
from yobx.frontend.tape import Step, Value

#: The negative probes find the other arm of an absolute value.
_PROBES = ((1, 2, 3), (-1, -2, -3))
_MAX_STEPS = 1000


@dataclass(frozen=True)
class Line:
    """If all of the input is `c`, a value is `slope * c + offset`. Where it does not follow `c`, the slope is NaN."""

    slope: np.ndarray
    offset: np.ndarray

    def input_for(self, value: Any) -> np.ndarray:
        """Returns, for each element, the input at which it has this value."""
        with np.errstate(all="ignore"):
            return np.asarray((np.asarray(value, np.float64) - self.offset) / self.slope)


class InputResponse:
    """Runs the ops behind one input on probe values, and fits a `Line` to each value that they compute."""

    def __init__(self, given: Value, steps: Sequence[Step], dependents: Collection[Value]) -> None:
        """`dependents` are the values that depend on the input `given`, and `steps` compute those of interest."""
        self._given, self._dependents = given, dependents
        reached = {given}
        self._steps: list[Step] = []
        for step in steps:
            follows = [x in reached for x in step.inputs if x in dependents]
            if follows and all(follows) and len(self._steps) < _MAX_STEPS and not _scrambles(step, reached):
                self._steps.append(step)
                reached.update(step.outputs)
        self._reached = reached

    def lines(self, value: Value) -> Iterator[Line]:
        """Yields the value's line for positive inputs and that for negative ones, where there is one."""
        for probes, runs in self._runs if value in self._reached else ():
            arrays = [run.get(value) for run in runs]
            if all(isinstance(x, np.ndarray) and x.dtype.kind != "O" and x.shape == value.data.shape for x in arrays):
                first, second, third = (np.asarray(x, np.float64) for x in arrays)
                with np.errstate(all="ignore"):
                    step = second - first
                    is_straight = (step != 0) & (np.abs(third - second - step) <= 0.02 * np.abs(step))
                    if is_straight.any():
                        yield Line(np.where(is_straight, step / probes[0], np.nan), first - step)

    def columns(self, value: Value, line: Line) -> np.ndarray | None:
        """Returns, for each element of the value, the position on the input's last axis that it comes from."""
        found = self._on_column_numbers.get(value)
        if not isinstance(found, np.ndarray) or found.shape != line.slope.shape:
            return None
        return np.round(line.input_for(found)) - 1

    @cached_property
    def _runs(self) -> list[tuple[Sequence[int], list[dict[Value, Any]]]]:
        like = self._given.data
        signs = _PROBES[:1] if like.dtype.kind == "u" else _PROBES
        return [(probes, [self._replay(np.full_like(like, c)) for c in probes]) for probes in signs]

    @cached_property
    def _on_column_numbers(self) -> dict[Value, Any]:
        like = self._given.data
        return self._replay(np.broadcast_to(1 + np.arange(like.shape[-1]), like.shape).astype(like.dtype))

    def _replay(self, array: np.ndarray) -> dict[Value, Any]:
        data = {self._given: array}
        for step in self._steps:
            if all(x in data for x in step.inputs if x in self._dependents):
                with suppress(Exception):  # The framework may reject the probe, with an error of any class.
                    data.update(
                        zip(step.outputs, step.compute([data.get(x, x.data) for x in step.inputs]), strict=False)
                    )
        return data


def _scrambles(step: Step, reached: Collection[Value]) -> bool:
    """Whether no line passes through the step: it weighs, draws or looks up, or a probe would not be valid for it."""
    if step.draws or Behavior.MEASURES in step.behavior:
        return True
    if Behavior.SUMS in step.behavior and sum(x.holds_floats for x in step.inputs) > 1:
        return True
    return any(isinstance(role, Index | Keys | Requirement) and role.operand in reached for role in step.roles())
