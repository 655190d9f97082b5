"""Varies the dynamic axes: to the smallest size, odd and even ones, those around each limit, and a long one."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from functools import partial

from yobx.frontend.runs import Sample
from yobx.parity.inputs import edits
from yobx.parity.inputs.explorer import BUDGET, Explorer
from yobx.parity.inputs.size_limits import SizeLimit, margins_of, size_limits
from yobx.parity.inputs.source_runner import Attempt, Variation
from yobx.parity.inputs.work import Sizes

#: How many axes are also varied alone, apart from their group.
_MAX_SINGLE_AXIS_TRIALS = 16
_MAX_LIMITS = 8
#: The long sizes to try, in order. An odd one comes before one that a network's strides divide.
_LONG_SIZES = (4099, 4096, 1031, 1024, 521, 512, 263, 256, 131, 128, 67, 64, 37, 32)
#: The most work for a long run, and for a run at a limit.
_LONG_WORK, _LIMIT_WORK = 6e7, 1e9


class SizeVariations:
    """Makes the samples whose sizes differ from the start's. A *direction* is a set of axes that move together."""

    def __init__(self, explorer: Explorer) -> None:
        self._explorer, self._start = explorer, explorer.start
        self._groups = list(explorer.runner.groups.values())
        self._tried = {self._key(self._start.sizes)}
        #: The sets of axes that were seen to move together, each with its limits.
        self._directions: list[tuple[list[str], list[SizeLimit]]] = []

    def near_start(self) -> Iterator[Sample]:
        """Yields the samples that every check needs, and measures how the work grows."""
        yield from self._measure_directions()
        sizes = dict(self._start.sizes)
        ones = list(self._attempt(dict.fromkeys(sizes, 1)))
        yield from ones
        if not ones:
            for group in self._groups:
                yield from self._attempt(sizes | dict.fromkeys(group, 1))
        for axes, _ in self._directions if not self._explorer.is_heavy else ():
            yield from self._smallest(axes)
        for remainder in (1, 0):  # Odd sizes, and then even ones.
            yield from self._vary(sizes, remainder)
        grouped_axes = [axis for group in self._groups for axis in group[1:]]
        for axis in grouped_axes[:_MAX_SINGLE_AXIS_TRIALS]:
            odd_size = _next_sizes(sizes[axis], 1, set(sizes.values()))[:1]
            yield from self._first_accepted(sizes, [axis], [*odd_size, 1])

    def far_from_start(self) -> Iterator[Sample]:
        """Yields samples around the limits of each direction, and one at a long size."""
        explorer, leading = self._explorer, self._explorer.runner.groups.get(0, [])
        one_row = self._start.sizes | dict.fromkeys(leading, 1)
        takes_one_row = any(all(sizes.get(axis) == 1 for axis in leading) for sizes in explorer.accepted)
        for axes, limits in self._directions:
            base = one_row if takes_one_row else self._start.sizes
            for limit in limits[:: len(limits) // (_MAX_LIMITS + 1) + 1]:
                yield from self._around(limit, base, axes)
            work = max(_LONG_WORK, min(4 * explorer.work.at(self._start.sizes), _LIMIT_WORK / 2))
            for size in (size for size in _LONG_SIZES if size > max(explorer.sizes_seen(axes[0]))):
                long = self._run(base | dict.fromkeys(axes, size), work, is_extreme=True)
                if long.sample is not None and not explorer.leaves_domain(long.sample):
                    yield from explorer.accept(base | dict.fromkeys(axes, size), long)
                    break

    def _around(self, limit: SizeLimit, base: Sizes, axes: list[str]) -> Iterator[Sample]:
        explorer = self._explorer
        beyond = base | dict.fromkeys(axes, limit.sizes_around[0])
        if explorer.work.at(beyond) > _LIMIT_WORK or explorer.spent > 3 * BUDGET:
            op = f"{limit.origin.op_type} at {limit.origin.path}"
            explorer.notes.append(f"axis {axes[0]} was not taken past {limit.size}, where {op} may act: give feeds")
            return
        for size in limit.sizes_around:
            sizes = base | dict.fromkeys(axes, size)
            yield from explorer.accept(sizes, self._run(sizes, _LIMIT_WORK))

    def _measure_directions(self) -> Iterator[Sample]:
        stuck = []
        for group in self._groups:
            moved = list(self._measure(group))
            yield from moved
            stuck += [] if moved else [group]
        for tied in _tied_axes(stuck):
            if moved := list(self._measure(tied)):
                yield from moved
                return

    def _measure(self, axes: list[str]) -> Iterator[Sample]:
        """Records a run at another size of the `axes`, which shows how the work and the inner sizes follow them."""
        explorer, start = self._explorer, self._start
        size = start.sizes[axes[0]]
        larger, smaller = [2 * size, size + 1, size + 8], [size // 2, size - 1]
        if size == 1 and not explorer.is_heavy and axes != explorer.runner.groups.get(0):
            larger.insert(0, 8)  # From 1 to 2, the work of a decoding step does not show that it grows as a square.
        margins = margins_of(start.run) if start.run else {}
        # Recording a heavy model takes long, and is of little use for a batch that no op compares with anything.
        is_plain_batch = explorer.is_heavy and not margins and axes == explorer.runner.groups.get(0)
        for other in (*smaller, *larger) if explorer.is_heavy else (*larger, *smaller):
            sizes = start.sizes | dict.fromkeys(axes, other)
            attempt = self._run(sizes, records=not is_plain_batch) if size and other > 0 else Attempt()
            if attempt.sample is not None:
                if not is_plain_batch:
                    explorer.measure(axes, sizes, attempt.sample, attempt.tape)
                self._directions.append((axes, size_limits(size, margins, other, attempt.run) if attempt.run else []))
                yield from explorer.accept(sizes, attempt)
                return

    def _smallest(self, axes: list[str]) -> Iterator[Sample]:
        """Finds by bisection the smallest size above 1 that the source accepts, where a window may only just fit."""
        rejected, accepted, found = 1, self._start.sizes[axes[0]], Attempt()
        while accepted - rejected > 1:
            size = 2 if rejected == 1 else (rejected + accepted) // 2
            attempt = self._run(self._start.sizes | dict.fromkeys(axes, size))
            rejected, accepted, found = (rejected, size, attempt) if attempt.sample else (size, accepted, found)
        return self._explorer.accept(self._start.sizes | dict.fromkeys(axes, accepted), found)

    def _vary(self, sizes: Sizes, remainder: int) -> Iterator[Sample]:
        """Moves each group to a size that no other group has, and stores each accepted size in `sizes`.

        It prefers sizes that leave this `remainder` when divided by 2.
        """
        explorer, stuck = self._explorer, []
        for group in self._groups:
            before = sizes[group[0]]
            has_parity = any(size > 1 and size % 2 == remainder for size in explorer.sizes_seen(group[0]))
            if not (explorer.is_heavy and has_parity):
                yield from self._first_accepted(sizes, group, _next_sizes(before, remainder, set(sizes.values())))
                stuck += [group] if sizes[group[0]] == before else []
        for axes in _tied_axes(stuck):
            if any(not {size % 2 for size in explorer.sizes_seen(axis) - {1}} >= {0, 1} for axis in axes):
                yield from self._first_accepted(sizes, axes, _next_sizes(sizes[axes[-1]], remainder, set()))

    def _first_accepted(self, sizes: Sizes, axes: list[str], candidates: Sequence[int]) -> Iterator[Sample]:
        """Yields a sample at the first candidate that the source accepts for all `axes`, and updates `sizes`."""
        for size in candidates:
            for sample in self._attempt(sizes | dict.fromkeys(axes, size)):
                sizes.update(dict.fromkeys(axes, size))
                yield sample
                return

    def _attempt(self, sizes: Sizes) -> Iterator[Sample]:
        return self._explorer.accept(sizes, self._run(sizes))

    def _run(self, sizes: Sizes, work: float | None = None, records: bool = False, is_extreme: bool = False) -> Attempt:
        """Runs the source at these sizes, if they are new and take no more than this `work`."""
        explorer = self._explorer
        work = work or max(_LIMIT_WORK, 5 * explorer.work.at(self._start.sizes))
        if self._key(sizes) in self._tried or explorer.work.at(sizes) > work:
            return Attempt()
        self._tried.add(self._key(sizes))
        # In a long run, an input that holds lengths must reach the end, or the rest would be masked.
        lengths = [i for i, profile in enumerate(explorer.runner.survey.profiles) if profile.is_length and is_extreme]
        full = dict.fromkeys(lengths, partial(edits.filled, max(sizes.values(), default=1) - 1))
        return explorer.attempt(
            sizes,
            Variation(self._start.value_range, full, is_extreme),
            records or explorer.runner.coverage.lacks_branches,
        )

    def _key(self, sizes: Sizes) -> tuple[int, ...]:
        return tuple(sizes[axis] for axis in self._explorer.runner.axes)


def _tied_axes(stuck: list[list[str]]) -> list[list[str]]:
    """Returns sets of axes that may move together though their groups cannot alone, like those of a square matrix."""
    return [[axis for group in tied for axis in group] for tied in (stuck, stuck[:-1], stuck[1:]) if len(tied) > 1]


def _next_sizes(size: int, remainder: int, taken: set[int]) -> list[int]:
    """Returns the sizes to try after `size`: near ones with this `remainder` modulo 2, then larger, then smaller."""
    near = [other for other in range(size + 1, size + 9) if other % 2 == remainder]
    far = [size + 8, size + 16, size + 32, 2 * size, 3 * size, size - 1, size - 2, size // 2]
    if size <= 4:
        near.insert(0, 2 + remainder)
    return [other for other in dict.fromkeys([*near, *far]) if other > 1 and other != size and other not in taken]
