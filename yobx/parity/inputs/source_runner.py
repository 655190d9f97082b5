"""Draws a feed at given sizes, runs the source on it, and learns from the run."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple, TypeAlias

import numpy as np

from yobx._errors import ConversionError
from yobx._timeouts import AdaptiveTimeout, interrupting_after
from yobx.frontend.capabilities import current_state, input_structure, record, traits
from yobx.frontend.op_behavior import Behavior
from yobx.frontend.protocols import RunnableModel
from yobx.frontend.runs import Sample, SourceError, SourceTimeout
from yobx.frontend.signature import Port
from yobx.frontend.tape import OpRejected, Tape
from yobx.parity.inputs.coverage import Coverage
from yobx.parity.inputs.dependencies import Dependencies
from yobx.parity.inputs.input_profile import InputProfile
from yobx.parity.inputs.random_values import ValueRange, draw, meeting_need
from yobx.parity.inputs.survey import Survey
from yobx.parity.inputs.work import Sizes

_MAX_ELEMENTS = 1 << 24

#: Changes the array that was drawn for an input.
Edit: TypeAlias = Callable[[np.ndarray, np.random.Generator], np.ndarray]


@dataclass(frozen=True)
class Variation:
    """How the values of a feed are made: drawn from a range, and then edited, by the input's position."""

    value_range: ValueRange
    edits: Mapping[int, Edit] = field(default_factory=dict)
    is_extreme: bool = False


class Attempt(NamedTuple):
    """The outcome of running the source on one feed."""

    #: None if the source rejected the feed.
    sample: Sample | None = None
    #: The run op by op, as far as it got, if it was recorded.
    run: Dependencies | None = None

    @property
    def tape(self) -> Tape | None:
        return self.run.tape if self.run else None

    def discard_tape(self) -> None:
        """Frees the recording, so that the next one can take its memory."""
        if self.run:
            self.run.discard()


class SourceRunner:
    """Runs the source on random feeds. It owns the survey and the coverage, which recorded runs add to."""

    def __init__(self, source: RunnableModel, ports: Sequence[Port], timeout: AdaptiveTimeout) -> None:
        """`ports` are the source's inputs, with the shapes that may be tried."""
        self.source, self.ports, self.timeout = source, ports, timeout
        self._structure, self._state = input_structure(source), current_state(source)
        self._rng = np.random.default_rng(0)
        self._timed_out: set[ValueRange] = set()
        self.survey, self.coverage = Survey(ports, self._structure.examples), Coverage()
        for port, profile in zip(ports, self.survey.profiles, strict=True):
            profile.holds_levels = port.dtype in (np.int8, np.int16) and traits(source).quantizes
        self.first_rejection = ""
        #: Maps an input's position to a value near which all its elements are drawn. `StartSearch` fills this in.
        self.settings: dict[int, float] = {}
        self.axes = list(dict.fromkeys(size for port in ports for size in port.shape or () if isinstance(size, str)))
        #: The axes by their position. Those at the same position of different inputs often must agree.
        self.groups: dict[int, list[str]] = {}
        for axis in self.axes:
            position = next(port.shape.index(axis) for port in ports if port.shape and axis in port.shape)
            self.groups.setdefault(position, []).append(axis)

    def shapes(self, sizes: Sizes) -> list[tuple[int, ...]]:
        return [tuple(n if isinstance(n, int) else sizes[n or ""] for n in port.shape or ()) for port in self.ports]

    def attempt(
        self, sizes: Sizes, variation: Variation, *, records: bool = False, state: list[np.ndarray] | None = None
    ) -> Attempt:
        """Runs the source on a random feed, and draws again for as long as a run shows why its feed was not valid."""
        shapes, survey = self.shapes(sizes), self.survey
        is_huge = max(sizes.values(), default=0) > 8 and max(map(math.prod, shapes)) > _MAX_ELEMENTS
        profiles = survey.profiles
        while not is_huge and variation.value_range not in self._timed_out:
            if (feed := self._draw(shapes, variation, profiles)) is None:
                break
            try:
                sample = self.run(feed, state, variation.is_extreme)
            except SourceTimeout:
                self._timed_out.update(() if variation.edits else [variation.value_range])
                break
            known = survey.count_of_constraints
            may_be_the_ids = sample is None and not variation.edits and known > 0
            run = self._record(sample or Sample(feed, state or self._state, [])) if records or may_be_the_ids else None
            if run is None:
                return Attempt(sample)
            survey.learn(run, feed, lambda position: self._is_free(position, feed))
            if survey.count_of_constraints > known:
                continue
            if may_be_the_ids and profiles is survey.profiles:
                profiles = survey.at_rejected_sizes(run, feed)
                if [p.id_ranges for p in profiles] != [p.id_ranges for p in survey.profiles]:
                    continue
            return Attempt(sample if _windows_fit(run.tape) else None, run)
        return Attempt()

    def run(
        self, feed: list[np.ndarray], state: list[np.ndarray] | None = None, is_extreme: bool = False
    ) -> Sample | None:
        """Returns None if the source rejects the feed, and raises `SourceTimeout` if it does not finish."""
        state = state or self._state
        try:
            with self.timeout.timing():
                return Sample(feed, state, self.source.run(feed, state, self.timeout.for_source), is_extreme)
        except SourceError as error:
            self.first_rejection = self.first_rejection or str(error)
            if isinstance(error, SourceTimeout):
                raise
            return None

    def _draw(
        self, shapes: list[tuple[int, ...]], variation: Variation, profiles: list[InputProfile]
    ) -> list[np.ndarray] | None:
        feed = []
        for position, (port, shape, profile) in enumerate(zip(self.ports, shapes, profiles, strict=True)):
            x = draw(self._rng, port.dtype, shape, profile, variation.value_range)
            if position in self.settings:
                x = np.asarray(self.settings[position] * self._rng.uniform(0.9, 1.1, shape), port.dtype)
            if position in variation.edits:
                x = variation.edits[position](x, self._rng)
            feed.append(np.asarray(meeting_need(x, profile, self._rng)))
        return self._structure.make_valid(feed, self._rng)

    def _record(self, sample: Sample) -> Dependencies | None:
        """Returns None if the source cannot be recorded. A recording only gives hints, so that is no error."""
        try:
            with interrupting_after(self.timeout.for_file):
                return Dependencies(record(self.source, sample))
        except OpRejected as error:
            return Dependencies(error.tape)
        except (ConversionError, SourceError, TimeoutError):
            return None

    def _is_free(self, position: int, feed: list[np.ndarray]) -> bool:
        """Whether the input may hold any values. Kernels may read out of bounds on others, such as row splits."""
        uniform = [np.full_like(x, 3) if index == position else x for index, x in enumerate(feed)]
        valid = self._structure.make_valid(list(uniform), np.random.default_rng(0))
        return valid is not None and np.array_equal(valid[position], uniform[position])


def _windows_fit(tape: Tape) -> bool:
    """TensorFlow rejects an image that is smaller than a window if it knows the size. If not, it returns garbage."""
    results = (step.outputs[0] for step in tape.steps if Behavior.SLIDES in step.behavior and step.outputs)
    return not any(y.is_array and 0 in y.data.shape[1:] for y in results)
