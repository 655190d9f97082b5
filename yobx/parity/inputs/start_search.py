"""Finds sizes and a range of values that the source accepts, from which all other samples are varied."""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import chain, product

import numpy as np

from yobx.builder.dtypes import is_float
from yobx.builder.facts import static_size
from yobx.frontend.runs import Sample
from yobx.frontend.tape import Step
from yobx.parity.inputs.dependencies import Dependencies
from yobx.parity.inputs.random_values import LAST_RESORTS, RANGES, ValueRange
from yobx.parity.inputs.source_runner import Attempt, SourceRunner, Variation
from yobx.parity.inputs.work import Sizes

#: The sizes to try first, in order: small ones, then those that survive a deep network's strides, then tiny ones.
_FIRST_SIZES = (7, 8, 12, 16, 32, 64, 96, 128, 224, 256, 512, 1024, 4096, 16000, 3, 4, 2, 5, 6, 9, 10, 1)
#: No sizes are tried at which one op might write more elements than this, and than this multiple of the input's.
_MAX_ELEMENTS_OF_OP, _MAX_EXPANSION = 2**24, 128
#: The first run is recorded, which is slow for a batch of rows with more elements than this, such as photos.
_LARGE_ROW = 100_000
_MAX_REPAIRS = 300
_REFINEMENTS = 6
#: `_try_settings` handles up to this many inputs, each of up to this many floats.
_MAX_SETTINGS = 4
_SETTINGS, _SIZE_FOR_SETTINGS = (0.5, 16.0, 0.0), 32


@dataclass(frozen=True)
class Start:
    """The first sample that the source accepts, with the sizes and the range that it was drawn at."""

    sizes: Sizes
    value_range: ValueRange
    sample: Sample
    run: Dependencies | None


@dataclass(frozen=True)
class _Rejection:
    """Sizes at which an op rejected its operands, and the sizes of those operands."""

    sizes: Sizes
    step_number: int
    #: The operands' sizes that follow from the sizes of the inputs.
    have: list[int]
    #: The numbers that the op may require one of those sizes to equal.
    want: list[int]


class StartSearch:
    """Tries likely sizes in turn. If the source rejects them all, it solves for the sizes that a late op needs."""

    def __init__(self, runner: SourceRunner) -> None:
        self._runner = runner
        # A loop whose end depends on its data is most likely to end on small positive numbers.
        self._ranges = [RANGES[2], *RANGES[:2], *RANGES[3:]] if runner.timeout.for_source else list(RANGES)
        #: The first start that the source accepts, although its outputs show nothing.
        self._fallback: Start | None = None
        self._fallbacks = 0
        self._rejections: dict[tuple[int, ...], _Rejection | None] = {}
        #: For each recorded run, the elements in its largest input and in its largest value.
        self._peaks: list[tuple[int, int]] = []

    def find(self) -> Start | None:
        """Returns a start with meaningful outputs, or else any that the source accepts."""
        for number, sizes in enumerate(self._likely_sizes()):
            if start := self._try(sizes) or (None if number else self._try_settings()):
                return start
            if self._fallbacks >= 4 * len(RANGES):
                break
        if (fallback := self._fallback) is not None:
            for value_range in LAST_RESORTS:
                sample, run = self._runner.attempt(fallback.sizes, Variation(value_range), records=True)
                if sample is not None and sample.is_meaningful:
                    return Start(fallback.sizes, value_range, sample, run)
            return fallback
        return self._repair() or self._fallback

    def _likely_sizes(self) -> Iterator[Sizes]:
        runner = self._runner
        axes, groups = runner.axes, runner.groups
        if known := example_sizes(runner):
            yield dict.fromkeys(axes, _FIRST_SIZES[0]) | known
        leading = groups.get(0, [])
        has_large_rows = any((static_size((port.shape or ())[1:]) or 0) > _LARGE_ROW for port in runner.ports)
        rows = 2 if has_large_rows else 3
        for size in _FIRST_SIZES:
            yield {axis: rows if axis in leading else size for axis in axes}
            if size <= 16 or len(groups) == 1:
                yield dict.fromkeys(axes, size)
        static = {size for port in runner.ports for size in port.shape or () if isinstance(size, int)}
        yield from (dict.fromkeys(axes, size) for size in sorted(static))
        if len(groups) > 1:  # An unknown number of channels, or a batch that must be 1.
            for position, fixed in ((max(groups), 3), (max(groups), 1), (0, 1)):
                for size in _FIRST_SIZES[:9]:
                    start = {axis: 2 if axis in leading else size for axis in axes}
                    yield start | dict.fromkeys(groups.get(position, []), fixed)

    def _try(self, sizes: Sizes) -> Start | None:
        """Tries each range of values at these sizes, unless they were tried or may take too much memory."""
        key = tuple(sizes[axis] for axis in self._runner.axes)
        elements = max(map(math.prod, self._runner.shapes(sizes)), default=1) or 1
        if key in self._rejections or self._may_be_too_large(elements):
            return None
        self._rejections[key] = None
        for value_range in self._ranges:
            is_first = value_range is self._ranges[0]
            attempt = self._runner.attempt(sizes, Variation(value_range), records=is_first)
            if not is_first and attempt.sample and (attempt.sample.is_meaningful or self._fallback is None):
                attempt = self._runner.attempt(sizes, Variation(value_range), records=True)
            self._note(key, sizes, elements, attempt)
            if attempt.sample is not None:
                start = Start(sizes, value_range, attempt.sample, attempt.run)
                if attempt.sample.is_meaningful:
                    return start
                self._fallback = self._fallback or start
                # An empty output may only mean that the input is too short, as for one frame of audio.
                self._fallbacks += any(y.size for y in attempt.sample.expected)
        return None

    def _try_settings(self) -> Start | None:
        """Tries combinations of values for the inputs that steer a loop, such as a factor, a size and a threshold.

        Each has a range of its own, so values from one range rarely suit them all.
        """
        runner = self._runner
        positions = [
            position
            for position, port in enumerate(runner.ports)
            if is_float(port.dtype) and (static_size(port.shape) or math.inf) <= _MAX_SETTINGS
        ]
        if not runner.timeout.for_source or not 0 < len(positions) <= _MAX_SETTINGS:
            return None
        sizes = dict.fromkeys(runner.axes, _SIZE_FOR_SETTINGS)
        for values in product(_SETTINGS, repeat=len(positions)):
            runner.settings = dict(zip(positions, values, strict=True))
            if (sample := runner.attempt(sizes, Variation(RANGES[0])).sample) is not None and sample.is_meaningful:
                sample, run = runner.attempt(sizes, Variation(RANGES[0]), records=True)
                if sample is not None:
                    return Start(sizes, RANGES[0], sample, run)
        runner.settings = {}
        return None

    def _may_be_too_large(self, elements: int) -> bool:
        """Extrapolates from the two largest recorded runs. After only one, it assumes quadratic growth."""
        peaks = sorted(dict(self._peaks).items())[-2:]
        if not peaks or elements <= peaks[-1][0]:
            return False
        (small, small_peak), (large, peak) = peaks[0], peaks[-1]
        exponent = max(1.0, math.log(peak / small_peak) / math.log(large / small)) if large > small else 2
        return bool(peak * (elements / large) ** exponent > max(_MAX_ELEMENTS_OF_OP, _MAX_EXPANSION * elements))

    def _note(self, key: tuple[int, ...], sizes: Sizes, elements: int, attempt: Attempt) -> None:
        if (tape := attempt.tape) is not None:
            values = (y for step in tape.steps for y in step.outputs if y.varies and y.is_array)
            self._peaks.append((elements, max([1, *(y.data.size for y in values)])))
            if tape.rejected is not None:
                self._rejections[key] = _Rejection(sizes, tape.rejected.number, *_sizes_at(tape.rejected))

    def _repair(self) -> Start | None:
        """Goes on from the sizes that got furthest, for a model in which a late op fixes them, as Dense does."""
        limit = len(self._rejections) + _MAX_REPAIRS
        repaired: set[int] = set()
        while True:
            rejections = (entry for entry in self._rejections.values() if entry and entry.step_number not in repaired)
            furthest = max(rejections, key=lambda entry: entry.step_number, default=None)
            if furthest is None or furthest.step_number < max(repaired, default=0):
                return None
            repaired.add(furthest.step_number)
            for axes, position, want in product(self._directions(), range(len(furthest.have)), furthest.want):
                if len(self._rejections) > limit:
                    return None
                if start := self._approach(furthest, axes, position, want):
                    return start
                if any(entry and entry.step_number > furthest.step_number for entry in self._rejections.values()):
                    break

    def _directions(self) -> list[list[str]]:
        """Returns the sets of axes to move together: the last, all but the batch, the spatial ones, and each alone."""
        groups = self._runner.groups
        inner = [groups[position] for position in sorted(groups) if position]
        sets = [[*chain(*part)] for part in (inner[-1:], inner, inner[:-1], inner[1:])] + [*groups.values()]
        sets += ([axis] for axis in self._runner.axes)
        return [list(axes) for axes in dict.fromkeys(map(tuple, sets)) if axes]

    def _approach(self, rejection: _Rejection, axes: list[str], position: int, want: int) -> Start | None:
        """Scales the `axes` until the size at `position` among those that the op has is `want`."""
        positions = sum(not set(group).isdisjoint(axes) for group in self._runner.groups.values())
        for _ in range(_REFINEMENTS):
            have, size = rejection.have[position], rejection.sizes[axes[0]]
            if have in (0, want):
                return None
            scaled = round(size * (want / have) ** (1 / positions))
            sizes = rejection.sizes | dict.fromkeys(
                axes, max(1, scaled + (scaled == size) * (1 if want > have else -1))
            )
            if start := self._try(sizes):
                return start
            later = self._rejections.get(tuple(sizes[axis] for axis in self._runner.axes))
            if later is None or later.step_number != rejection.step_number or len(later.have) != len(rejection.have):
                return None
            if later.have[position] == have and scaled != size:
                return None
            rejection = later
        return None


def _sizes_at(step: Step) -> tuple[list[int], list[int]]:
    """Returns the `have` and the `want` of a `_Rejection`."""
    arrays = [x for x in step.inputs if x.is_array]
    have = [n for x in arrays if x.varies for n in (*x.data.shape[::-1], math.prod(x.data.shape[1:]))]
    want = [n for x in sorted(arrays, key=lambda x: x.varies) for n in x.data.shape]
    for shape in (np.abs(x.data).ravel().tolist() for x in arrays if x.data.dtype.kind == "i" and x.data.size <= 8):
        want += [math.prod(shape[1:]), math.prod(shape), *shape]
    return have, [n for n in dict.fromkeys(want) if n > 0]


def example_sizes(runner: SourceRunner) -> Sizes | None:
    """Returns the sizes of the dynamic axes in the user's examples, or None if they contradict the signature."""
    sizes: Sizes = {}
    for port, profile in zip(runner.ports, runner.survey.profiles, strict=True):
        example_shape = () if profile.example is None else profile.example.shape
        for size, actual in zip(port.shape or (), example_shape, strict=False):
            declared = sizes.setdefault(size, actual) if isinstance(size, str) else size
            if declared != actual:
                return None
    return sizes
