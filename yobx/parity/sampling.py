"""Finds inputs that the source accepts, at several sizes of each dynamic axis."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence

import numpy as np

from yobx._timing import Patience
from yobx.builder.dtypes import is_float
from yobx.parity.reference import Port, Reference, Sample, SourceError, SourceTimeout
from yobx.parity.values import PIXELS, STYLES, Hints, Style, draw

Sizes = dict[str, int]

#: Where the search for an accepted size starts: small ones first, then those that deep networks divide down.
_FIRST_SIZES = (7, 8, 12, 16, 32, 64, 96, 128, 224, 256, 512, 1024, 4096, 16000, 3, 4, 2, 5, 6, 9, 10, 1)
_MAX_ELEMENTS = 1 << 24
_MAX_SINGLE_AXIS_TRIALS = 16
_LATER_CALLS = 4


class Sampler:
    """Starts from sizes that the source accepts, and varies axes as independently as it allows."""

    def __init__(
        self,
        reference: Reference,
        ports: list[Port],
        hints: list[Hints],
        fits: Callable[[list[tuple[int, ...]]], bool],
        patience: Patience,
    ) -> None:
        self._reference, self._ports, self._hints, self._fits = reference, ports, hints, fits
        self._rng = np.random.default_rng(0)
        self._state, self._patience = reference.current_state(), patience
        # A loop that its data ends most likely does so on small positive numbers.
        self._styles = [STYLES[2], *STYLES[:2], *STYLES[3:]] if patience.for_source else list(STYLES)
        self._endless: set[Style] = set()
        self._style = self._styles[0]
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
        yield from self._example()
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
        for group in [] if ones else groups:
            yield from self._attempt(sizes | dict.fromkeys(group, 1))
        for parity in (1, 0):
            yield from self._vary(sizes, groups, parity)
        for axis in [axis for group in groups if len(group) > 1 for axis in group[1:]][:_MAX_SINGLE_AXIS_TRIALS]:
            yield from self._first_accepted(sizes, [axis], [*_neighbours(sizes[axis], 1, set(sizes.values()))[:1], 1])

    def with_other_values(self, sample: Sample) -> Iterator[Sample]:
        """Samples of the same sizes. A network shows a fault best on values like those that it was trained on."""
        has_image = any(is_float(x.dtype) and x.ndim > 3 for x in sample.feed)
        for style in (PIXELS, *STYLES[1::-1]) if has_image else STYLES[1::-1]:
            other = self._run([x.shape for x in sample.feed], style, sample.state)
            if other is not None and all(np.isfinite(y).all() for y in other.expected if is_float(y.dtype)):
                yield other

    def _later_calls(self, sample: Sample) -> Iterator[Sample]:
        """The calls that follow, each on the state that the one before left, for as long as the source accepts them."""
        for _ in range(_LATER_CALLS if self._state else 0):
            later = self._run([x.shape for x in sample.feed], self._style, sample.next_state)
            if later is None:
                return
            yield (sample := later)

    def _example(self) -> Iterator[Sample]:
        feed = [example for example in self._reference.examples if example is not None]
        if feed and len(feed) == len(self._ports) and (sizes := self._example_sizes()) is not None:
            try:
                with self._patience.watching():
                    sample = Sample(feed, self._state, self._reference.run(feed, self._state))
            except SourceError:
                return
            self._record(sizes)
            yield sample

    def _example_sizes(self) -> Sizes | None:
        """The examples' sizes; None if they contradict the signature."""
        sizes: Sizes = {}
        for port, example in zip(self._ports, self._reference.examples, strict=True):
            for size, actual in zip(port.shape or (), () if example is None else example.shape, strict=False):
                if (sizes.setdefault(size, actual) if isinstance(size, str) else size) != actual:
                    return None
        return sizes

    def _starts(self) -> Iterator[Sizes]:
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
        dull: list[tuple[Sizes, Style, Sample]] = []
        for sizes in {tuple(start.values()): start for start in self._starts()}.values():
            shapes = self._shapes(sizes)
            for style in self._styles if shapes is not None else ():
                sample = self._run(shapes or [], style)
                if sample is not None and sample.is_telling:
                    return self._adopt(sizes, style, sample)
                if sample is not None:
                    dull.append((sizes, style, sample))
            if len(dull) >= 4 * len(STYLES):
                break
        return self._adopt(*dull[0]) if dull else None

    def _adopt(self, sizes: Sizes, style: Style, sample: Sample) -> tuple[Sizes, Sample]:
        self._style = style
        self._record(sizes)
        return dict(sizes), sample

    def _vary(self, sizes: Sizes, groups: list[list[str]], parity: int) -> Iterator[Sample]:
        """Moves each group to a new size that no other has, keeping each step that is accepted in `sizes`."""
        stuck = []
        for group in groups:
            before = sizes[group[0]]
            yield from self._first_accepted(sizes, group, _neighbours(before, parity, set(sizes.values())))
            if sizes[group[0]] == before:
                stuck.append(group)
        # Axes that cannot move alone may move together, like those of a square matrix.
        for tied in (stuck, stuck[:-1], stuck[1:]):
            axes = [axis for group in tied for axis in group]
            if len(tied) > 1 and any(len(self.sizes_seen[axis] - {1}) < 3 - parity for axis in axes):
                yield from self._first_accepted(sizes, axes, _neighbours(sizes[axes[-1]], parity, set()))

    def _first_accepted(self, sizes: Sizes, axes: list[str], candidates: Sequence[int]) -> Iterator[Sample]:
        for size in candidates:
            for sample in self._attempt(sizes | dict.fromkeys(axes, size)):
                sizes.update(dict.fromkeys(axes, size))
                yield sample
                return

    def _attempt(self, sizes: Sizes) -> Iterator[Sample]:
        """The sample at these sizes, if they are new and the source accepts them."""
        key = tuple(sizes[axis] for axis in self.sizes_seen)
        if key in self._tried:
            return
        self._tried.add(key)
        shapes = self._shapes(sizes)
        sample = None if shapes is None else self._run(shapes, self._style)
        if sample is not None:
            self._record(sizes)
            yield sample

    def _shapes(self, sizes: Sizes) -> list[tuple[int, ...]] | None:
        shapes = [tuple(s if isinstance(s, int) else sizes[s or ""] for s in port.shape or ()) for port in self._ports]
        is_huge = max(sizes.values(), default=0) > 8 and max(map(math.prod, shapes)) > _MAX_ELEMENTS
        return shapes if not is_huge and self._fits(shapes) else None

    def _run(self, shapes: list[tuple[int, ...]], style: Style, state: list[np.ndarray] | None = None) -> Sample | None:
        if style in self._endless:
            return None
        inputs = zip(self._ports, shapes, self._hints, strict=True)
        drawn = [draw(self._rng, port.dtype, shape, hints, style) for port, shape, hints in inputs]
        feed = self._reference.make_valid(drawn, self._rng)
        if feed is None:
            return None
        state = state or self._state
        try:
            with self._patience.watching():
                return Sample(feed, state, self._reference.run(feed, state, self._patience.for_source))
        except SourceError as error:
            self.first_rejection = self.first_rejection or str(error)
            if isinstance(error, SourceTimeout):
                self._endless.add(style)
            return None

    def _record(self, sizes: Sizes) -> None:
        if len(sizes) == len(self.sizes_seen):
            self._tried.add(tuple(sizes[axis] for axis in self.sizes_seen))
        for axis, size in sizes.items():
            self.sizes_seen[axis].add(size)


def _neighbours(size: int, parity: int, taken: set[int]) -> list[int]:
    """Sizes to try after `size`: near ones of the given parity, then multiples, then smaller ones."""
    near = [other for other in range(size + 1, size + 9) if other % 2 == parity]
    far = [size + 8, size + 16, size + 32, 2 * size, 3 * size, size - 1, size - 2, size // 2]
    if size <= 4:
        near.insert(0, 2 + parity)
    return [other for other in dict.fromkeys([*near, *far]) if other > 1 and other != size and other not in taken]
