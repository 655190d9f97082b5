"""Pairs the results of ops that two right kernels compute differently, which no search by contents would find."""

from __future__ import annotations

from collections import defaultdict, deque
from collections.abc import Collection
from itertools import islice

import numpy as np

from yobx.builder.dtypes import is_integer
from yobx.diagnosis.alignment import View
from yobx.diagnosis.open_results import is_tie
from yobx.diagnosis.value_index import possible_views
from yobx.frontend.op_behavior import Behavior
from yobx.frontend.tape import Step, Tape, Value

#: How many of the source's values are tried for one of the graph's.
_MAX_TRIED = 8
#: Two interpolations are of the same image if they differ by less than this share of its largest value.
_NEAR = 0.01
#: Two quantised arrays are of the same values if no more than this share of their levels differ, or only one does.
_FEW = 0.01


class InexactMatches:
    """The source's indices that may break ties, and its interpolated and quantised values, by their kind and size."""

    def __init__(self, source: Tape, paired: Collection[Value]) -> None:
        """The caller adds to `paired` the source's values that need no match any more."""
        self._paired = paired
        self._waiting: dict[tuple[Behavior, int], deque[Value]] = defaultdict(deque)
        for value in (y for op in source.steps for y in op.outputs):
            if kind := _kind(value):
                self._waiting[kind, value.data.size].append(value)

    def find(self, in_graph: Value) -> tuple[Value, View] | None:
        if not (kind := _kind(in_graph)):
            return None
        waiting = self._waiting[kind, in_graph.data.size]
        while waiting and waiting[0] in self._paired:
            waiting.popleft()
        for own in islice((y for y in waiting if y not in self._paired), _MAX_TRIED):
            assert own.step is not None
            for view in possible_views(own.data, in_graph.data):
                got, want = in_graph.data, view(own.data)
                if is_tie(own.step, got, want) if kind is Behavior.TIES else _MATCHES[kind](got, want):
                    return own, view
        return None


def _kind(value: Value) -> Behavior | None:
    step = value.step
    if step is None or not value.is_array or not value.data.size or not step.inputs or not step.inputs[0].is_array:
        return None
    if value.holds_floats and _is_quantized(step):
        return Behavior.QUANTIZES
    return step.behavior & (Behavior.TIES if is_integer(value.data.dtype) else Behavior.INTERPOLATES)


def _is_quantized(step: Step) -> bool:
    """Whether the step quantises floats and restores them, or restores what the step before it has quantised."""
    levels = step.inputs[0]
    is_restoring = not levels.holds_floats and levels.step is not None and Behavior.QUANTIZES in levels.step.behavior
    return Behavior.QUANTIZES in step.behavior or step.origin.op_type == "DequantizeLinear" or is_restoring


def _differs_by_ties(got: np.ndarray, want: np.ndarray) -> bool:
    """Whether few levels differ, or a minority by one level, as where the steps are in a simple ratio."""
    differing = int(np.count_nonzero(got != want))
    if differing >= want.size / 2:
        return False
    if differing <= max(1, _FEW * want.size):
        return True
    step = np.diff(np.unique(want)).min(initial=np.inf)
    return bool(np.allclose(np.abs(got - want)[got != want], step, rtol=_NEAR, atol=0))


def _is_near(got: np.ndarray, want: np.ndarray) -> bool:
    return bool(np.abs(got - want).max() <= _NEAR * np.abs(want).max())


_MATCHES = {Behavior.INTERPOLATES: _is_near, Behavior.QUANTIZES: _differs_by_ties}
