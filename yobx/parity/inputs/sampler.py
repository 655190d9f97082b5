"""Finds inputs that the source accepts, at several sizes of each dynamic axis."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence

import numpy as np

from yobx._timeouts import AdaptiveTimeout
from yobx.builder.dtypes import is_float
from yobx.frontend.capabilities import current_state, input_structure
from yobx.frontend.protocols import RunnableModel
from yobx.frontend.runs import Sample, SourceError, SourceTimeout
from yobx.frontend.signature import Port
from yobx.parity.inputs.random_values import PIXELS, RANGES, Hints, ValueRange, draw

#: A size for each dynamic axis, by the axis's name.
Sizes = dict[str, int]

#: The sizes to try first, in order: small ones, then those that survive a deep network's strides, then tiny ones.
_FIRST_SIZES = (7, 8, 12, 16, 32, 64, 96, 128, 224, 256, 512, 1024, 4096, 16000, 3, 4, 2, 5, 6, 9, 10, 1)
_MAX_ELEMENTS = 1 << 24
#: How many axes are also varied alone, apart from their group.
_MAX_SINGLE_AXIS_TRIALS = 16
#: How many more times a model with state is called, each time on the state that the previous call left.
_LATER_CALLS = 4


class Sampler:
    """Starts from sizes that the source accepts, and varies axes as independently as it allows."""

    def __init__(
        self,
        source: RunnableModel,
        ports: list[Port],
        hints: list[Hints],
        fits: Callable[[list[tuple[int, ...]]], bool],
        timeout: AdaptiveTimeout,
    ) -> None:
        """`ports` and `hints` have an entry for each input. `fits` says whether the file can run on these shapes."""
        self._source, self._ports, self._hints, self._fits = source, ports, hints, fits
        self._rng = np.random.default_rng(0)
        self._state = current_state(source)
        self._timeout = timeout
        # A loop whose end depends on its data is most likely to end on small positive numbers.
        self._ranges = [RANGES[2], *RANGES[:2], *RANGES[3:]] if timeout.for_source else list(RANGES)
        self._timed_out: set[ValueRange] = set()
        self._value_range = self._ranges[0]
        self._tried: set[tuple[int, ...]] = set()
        #: Axes at the same position of different inputs, which often must agree.
        self._groups: dict[int, list[str]] = defaultdict(list)
        #: The sizes at which each dynamic axis was compared.
        self.sizes_seen: dict[str, set[int]] = {}
        self.first_rejection = ""
        for port in ports:
            for position, size in enumerate(port.shape or ()):
                if isinstance(size, str) and size not in self.sizes_seen:
                    self.sizes_seen[size] = set()
                    self._groups[position].append(size)

    def samples(self) -> Iterator[Sample]:
        """Yields the user's example, a first accepted size with several kinds of values, and then other sizes."""
        yield from self._sample_of_examples()
        start = self._find_start()
        if start is None:
            return
        sizes, sample = start
        yield sample
        yield from self._later_calls(sample)
        yield from self.with_other_values(sample)
        groups = list(self._groups.values())
        ones = list(self._attempt(dict.fromkeys(sizes, 1)))
        yield from ones
        if not ones:
            for group in groups:
                yield from self._attempt(sizes | dict.fromkeys(group, 1))
        for remainder in (1, 0):  # Odd sizes, and then even ones.
            yield from self._vary(sizes, groups, remainder)
        grouped_axes = [axis for group in groups for axis in group[1:]]
        for axis in grouped_axes[:_MAX_SINGLE_AXIS_TRIALS]:
            odd_size = _next_sizes(sizes[axis], 1, set(sizes.values()))[:1]
            yield from self._first_accepted(sizes, [axis], [*odd_size, 1])

    def with_other_values(self, sample: Sample) -> Iterator[Sample]:
        """Yields samples of the same sizes in other ranges, since a network shows a fault best on typical values."""
        has_image = any(is_float(x.dtype) and x.ndim > 3 for x in sample.feed)
        ranges = RANGES[1], RANGES[0]
        for value_range in (PIXELS, *ranges) if has_image else ranges:
            other = self._run([x.shape for x in sample.feed], value_range, sample.state)
            if other is not None and all(np.isfinite(y).all() for y in other.expected if is_float(y.dtype)):
                yield other

    def _later_calls(self, sample: Sample) -> Iterator[Sample]:
        """Yields further calls of a model with state, each on the state that the last left, until one is rejected."""
        for _ in range(_LATER_CALLS if self._state else 0):
            later = self._run([x.shape for x in sample.feed], self._value_range, sample.next_state)
            if later is None:
                return
            sample = later
            yield sample

    def _sample_of_examples(self) -> Iterator[Sample]:
        feed = [example for example in input_structure(self._source).examples if example is not None]
        if feed and len(feed) == len(self._ports) and (sizes := self._example_sizes()) is not None:
            try:
                with self._timeout.timing():
                    sample = Sample(feed, self._state, self._source.run(feed, self._state))
            except SourceError:
                return
            self._record(sizes)
            yield sample

    def _example_sizes(self) -> Sizes | None:
        """Returns the sizes of the dynamic axes in the user's examples, or None if they contradict the signature."""
        sizes: Sizes = {}
        for port, example in zip(self._ports, input_structure(self._source).examples, strict=True):
            for size, actual in zip(port.shape or (), () if example is None else example.shape, strict=False):
                declared = sizes.setdefault(size, actual) if isinstance(size, str) else size
                if declared != actual:
                    return None
        return sizes

    def _starting_sizes(self) -> Iterator[Sizes]:
        """Yields candidates for the first sizes, the most likely first."""
        if known := self._example_sizes():
            yield dict.fromkeys(self.sizes_seen, _FIRST_SIZES[0]) | known
        leading = self._groups.get(0, [])
        for size in _FIRST_SIZES:
            yield {axis: 3 if axis in leading else size for axis in self.sizes_seen}
            if size <= 16 or len(self._groups) == 1:
                yield dict.fromkeys(self.sizes_seen, size)
        static = {size for port in self._ports for size in port.shape or () if isinstance(size, int)}
        yield from (dict.fromkeys(self.sizes_seen, size) for size in sorted(static))
        if len(self._groups) > 1:  # An unknown number of channels, or a batch that must be 1.
            for position, fixed in ((max(self._groups), 3), (max(self._groups), 1), (0, 1)):
                for size in _FIRST_SIZES[:9]:
                    start = {axis: 2 if axis in leading else size for axis in self.sizes_seen}
                    yield start | dict.fromkeys(self._groups.get(position, []), fixed)

    def _find_start(self) -> tuple[Sizes, Sample] | None:
        """Finds sizes and a range of values that give meaningful outputs, or else any that the source accepts."""
        fallbacks: list[tuple[Sizes, ValueRange, Sample]] = []
        for sizes in {tuple(start.values()): start for start in self._starting_sizes()}.values():
            if (shapes := self._shapes(sizes)) is None:
                continue
            for value_range in self._ranges:
                sample = self._run(shapes, value_range)
                if sample is not None and sample.is_meaningful:
                    return self._adopt(sizes, value_range, sample)
                if sample is not None:
                    fallbacks.append((sizes, value_range, sample))
            if len(fallbacks) >= 4 * len(RANGES):
                break
        return self._adopt(*fallbacks[0]) if fallbacks else None

    def _adopt(self, sizes: Sizes, value_range: ValueRange, sample: Sample) -> tuple[Sizes, Sample]:
        self._value_range = value_range
        self._record(sizes)
        return dict(sizes), sample

    def _vary(self, sizes: Sizes, groups: list[list[str]], remainder: int) -> Iterator[Sample]:
        """Moves each group to a size that no other group has, and stores each accepted size in `sizes`.

        It prefers sizes that leave this `remainder` when divided by 2.
        """
        stuck = []
        for group in groups:
            before = sizes[group[0]]
            yield from self._first_accepted(sizes, group, _next_sizes(before, remainder, set(sizes.values())))
            if sizes[group[0]] == before:
                stuck.append(group)
        # Axes that cannot move alone may move together, like those of a square matrix.
        for tied in (stuck, stuck[:-1], stuck[1:]):
            axes = [axis for group in tied for axis in group]
            if len(tied) > 1 and any(len(self.sizes_seen[axis] - {1}) < 3 - remainder for axis in axes):
                yield from self._first_accepted(sizes, axes, _next_sizes(sizes[axes[-1]], remainder, set()))

    def _first_accepted(self, sizes: Sizes, axes: list[str], candidates: Sequence[int]) -> Iterator[Sample]:
        """Yields a sample at the first candidate that the source accepts for all `axes`, and updates `sizes`."""
        for size in candidates:
            for sample in self._attempt(sizes | dict.fromkeys(axes, size)):
                sizes.update(dict.fromkeys(axes, size))
                yield sample
                return

    def _attempt(self, sizes: Sizes) -> Iterator[Sample]:
        """Yields a sample at these sizes, if they are new and the source accepts them."""
        key = tuple(sizes[axis] for axis in self.sizes_seen)
        if key in self._tried:
            return
        self._tried.add(key)
        shapes = self._shapes(sizes)
        sample = None if shapes is None else self._run(shapes, self._value_range)
        if sample is not None:
            self._record(sizes)
            yield sample

    def _shapes(self, sizes: Sizes) -> list[tuple[int, ...]] | None:
        """Returns each input's shape at these sizes, or None if the shapes are too large or do not fit the file."""
        shapes = [tuple(s if isinstance(s, int) else sizes[s or ""] for s in port.shape or ()) for port in self._ports]
        is_huge = max(sizes.values(), default=0) > 8 and max(map(math.prod, shapes)) > _MAX_ELEMENTS
        return shapes if not is_huge and self._fits(shapes) else None

    def _run(
        self, shapes: list[tuple[int, ...]], value_range: ValueRange, state: list[np.ndarray] | None = None
    ) -> Sample | None:
        """Runs the source on random inputs. Returns None if it rejects them."""
        if value_range in self._timed_out:
            return None
        inputs = zip(self._ports, shapes, self._hints, strict=True)
        drawn = [draw(self._rng, port.dtype, shape, hints, value_range) for port, shape, hints in inputs]
        feed = input_structure(self._source).make_valid(drawn, self._rng)
        if feed is None:
            return None
        state = state or self._state
        try:
            with self._timeout.timing():
                return Sample(feed, state, self._source.run(feed, state, self._timeout.for_source))
        except SourceError as error:
            self.first_rejection = self.first_rejection or str(error)
            if isinstance(error, SourceTimeout):
                self._timed_out.add(value_range)
            return None

    def _record(self, sizes: Sizes) -> None:
        if len(sizes) == len(self.sizes_seen):
            self._tried.add(tuple(sizes[axis] for axis in self.sizes_seen))
        for axis, size in sizes.items():
            self.sizes_seen[axis].add(size)


def _next_sizes(size: int, remainder: int, taken: set[int]) -> list[int]:
    """Returns the sizes to try after `size`: near ones with this `remainder` modulo 2, then larger, then smaller."""
    near = [other for other in range(size + 1, size + 9) if other % 2 == remainder]
    far = [size + 8, size + 16, size + 32, 2 * size, 3 * size, size - 1, size - 2, size // 2]
    if size <= 4:
        near.insert(0, 2 + remainder)
    return [other for other in dict.fromkeys([*near, *far]) if other > 1 and other != size and other not in taken]
