"""Runs the source at sizes and values that differ from the start, within a budget of work."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from yobx.builder.dtypes import is_float
from yobx.frontend.op_behavior import Behavior
from yobx.frontend.runs import Sample
from yobx.frontend.tape import Tape
from yobx.parity.inputs.source_runner import Attempt, SourceRunner, Variation
from yobx.parity.inputs.start_search import Start
from yobx.parity.inputs.work import Parts, Sizes, WorkModel, parts_of

#: Once the runs have done this much work, only those are made that every check needs.
BUDGET = 1e9
#: A model whose first run takes more work than this is varied towards smaller sizes.
_HEAVY = 3e7
#: Recording an op takes about as long as this much work.
_PER_RECORDED_STEP = 50_000
#: Beyond this, the order of a sum can decide whether float32 overflows.
_NEAR_OVERFLOW = np.float32(1e35)


class Explorer:
    """What the variations of sizes and of values share: the start, the accepted runs and the work spent."""

    def __init__(self, runner: SourceRunner, start: Start) -> None:
        self.runner, self.start = runner, start
        tape = start.run.tape if start.run else None
        self.work = WorkModel(start.sizes, parts_of(start.sample, tape))
        self.is_heavy = self.work.at(start.sizes) > _HEAVY
        self._has_windows = any(Behavior.SLIDES in step.behavior for step in (tape.steps if tape else ()))
        self.spent = 0.0
        #: The sizes of each sample that `accept` has passed on.
        self.accepted: list[Sizes] = []
        self.notes: list[str] = []
        #: The work of recorded runs on values like the start's, by their sizes.
        self._usual_work = {frozenset(start.sizes.items()): self.work.parts} if tape else {}

    @property
    def has_budget(self) -> bool:
        return self.spent < BUDGET

    def attempt(self, sizes: Sizes, variation: Variation, records: bool = False) -> Attempt:
        # A heavy model's leading axis is taken to be a batch, which saves recording it.
        axes = (
            axis for position, group in self.runner.groups.items() if position or not self.is_heavy for axis in group
        )
        may_not_fit = self._has_windows and any(sizes[axis] < self.start.sizes[axis] for axis in axes)
        return self.runner.attempt(sizes, variation, records=records or may_not_fit)

    def accept(self, sizes: Sizes, attempt: Attempt) -> Iterator[Sample]:
        """Yields the attempt's sample, if it has one, and counts it as a run of the check."""
        if attempt.sample is None:
            return
        self.accepted.append(dict(sizes))
        self.spent += self.work.at(sizes)
        if attempt.run is not None:
            self.spent += _PER_RECORDED_STEP * len(attempt.run.tape.steps)
            self.runner.coverage.add(attempt.run)
        yield attempt.sample

    def measure(self, axes: list[str], sizes: Sizes, sample: Sample, tape: Tape | None) -> None:
        """Learns how the work grows, from a run on values like the start's in which only the `axes` differ."""
        parts = parts_of(sample, tape)
        self.work.measure(axes, sizes[axes[0]], parts)
        if tape is not None:
            self._usual_work[frozenset(sizes.items())] = parts

    def usual_work(self, sizes: Sizes) -> Parts | None:
        """Returns the work of a run at these sizes on values like the start's, or None if the source rejects it."""
        key = frozenset(sizes.items())
        if key not in self._usual_work and (run := self.attempt(sizes, Variation(self.start.value_range), True)).sample:
            self._usual_work[key] = parts_of(run.sample, run.tape)
            run.discard_tape()
        return self._usual_work.get(key)

    def leaves_domain(self, sample: Sample) -> bool:
        """Whether an output has NaN or is near overflow, although it was not at the start."""
        pairs = zip(sample.expected, self.start.sample.expected, strict=False)
        return any(is_in_range(usual) and not is_in_range(y) for y, usual in pairs)

    def sizes_seen(self, axis: str) -> set[int]:
        return {sizes[axis] for sizes in self.accepted if axis in sizes}

    def with_batch(self, most: int, work: float) -> Sizes:
        """Returns the start's sizes with as many rows as fit into this `work`, if the leading axes are free to vary."""
        sizes, leading = self.start.sizes, self.runner.groups.get(0, [])
        no_batch = dict.fromkeys(leading, 0)
        moved = [seen for seen in self.accepted if leading and seen | no_batch == sizes | no_batch]
        if len({seen[leading[0]] for seen in moved}) < 2:
            return sizes
        count = most
        while count > sizes[leading[0]] and self.work.at(sizes | dict.fromkeys(leading, count)) > work:
            count = count * 2 // 3
        if count > sizes[leading[0]]:
            return sizes | dict.fromkeys(leading, count)
        return min(moved, key=self.work.at) if self.is_heavy else sizes


def is_in_range(x: np.ndarray) -> bool:
    if x.dtype == np.float32:  # Most are, and this form copies nothing.
        return bool(x.min(initial=0) > -_NEAR_OVERFLOW and x.max(initial=0) < _NEAR_OVERFLOW)
    return not is_float(x.dtype) or bool((np.abs(x) < _NEAR_OVERFLOW).all())
