"""Varies the values of the inputs: their range and magnitude, and whatever the survey shows that the model tests."""

from __future__ import annotations

import math
from collections.abc import Hashable, Iterator, Mapping
from functools import partial
from itertools import islice

import numpy as np

from yobx.builder.dtypes import BOOL, FLOAT16, STRING, is_float
from yobx.frontend.capabilities import traits
from yobx.frontend.runs import Sample
from yobx.frontend.tape import Tape
from yobx.parity.inputs import edits
from yobx.parity.inputs.explorer import Explorer
from yobx.parity.inputs.input_profile import InputProfile
from yobx.parity.inputs.random_values import PIXELS, RANGES, are_whole_ids, as_dtype_of, at_column
from yobx.parity.inputs.source_runner import Attempt, Edit, Variation
from yobx.parity.inputs.work import Sizes, has_grown, parts_of

#: A cheap model gets up to this many rows in each run, within this work.
_ROWS, _WIDE_WORK = 48, 5e6
#: The most work for one run through a table's ids, and the most such runs.
_SWEEP_WORK, _MAX_SWEEPS = 6e7, 32
_MAX_POOL = 2**20
#: A small input is drawn again until it has had this many values, in up to this many runs.
_ENOUGH_VALUES, _MAX_REPEATS = 48, 12
#: The factors by which inputs grow and shrink. The last of each is used only to reach a threshold.
_LARGER, _SMALLER = (5, 40, 1000, 1e5), (1 / 30, 1e-3, 1e-7)
#: Where a value sets a size, no threshold beyond this is aimed at.
_SAFE_THRESHOLD = 256


class ValueVariations:
    def __init__(self, explorer: Explorer) -> None:
        self._explorer, self._runner, self._start = explorer, explorer.runner, explorer.start
        self._profiles = self._runner.survey.profiles
        self._sizes = explorer.with_batch(_ROWS, _WIDE_WORK)
        self._overflows = _overflowing_ops(self._start.run.tape) if self._start.run else set()
        #: Whether the inputs' values set sizes or counts of iterations, so that large ones could exhaust the machine.
        self._values_set_sizes = self._start.run is None
        self._aimed_at: set[Hashable] = set()

    def samples(self) -> Iterator[Sample]:
        yield from self._ranges()
        yield from self._magnitudes()
        # A run may enter a new branch, and so show more to aim at.
        while aimed := [sample for position in range(len(self._profiles)) for sample in self._aim(position)]:
            yield from aimed

    def _ranges(self) -> Iterator[Sample]:
        """Yields samples in the usual ranges, since a network shows a fault best on values like its own data."""
        own = self._start.value_range
        if self._sizes != self._start.sizes and not self._explorer.is_heavy:
            wide = list(self._run(Variation(own), is_finite=False))
            self._sizes = self._sizes if wide else self._start.sizes
            yield from wide
        has_image = any(is_float(x.dtype) and x.ndim > 3 for x in self._start.sample.feed)
        for value_range in (*[PIXELS] * has_image, RANGES[1], RANGES[0]):
            if value_range is not own or value_range is RANGES[0]:
                yield from self._run(Variation(value_range))
        smallest = min(map(math.prod, self._runner.shapes(self._sizes)), default=_ENOUGH_VALUES)
        for _ in self._repeats(_ENOUGH_VALUES // max(smallest, 1)):
            yield from self._run(Variation(own), is_finite=False)

    def _magnitudes(self) -> Iterator[Sample]:
        """Yields samples with ever larger and ever smaller numbers, which reach clips and epsilons deep in a model."""
        ports = self._runner.ports
        numbers = [
            position
            for position, (port, profile) in enumerate(zip(ports, self._profiles, strict=True))
            if port.dtype not in (BOOL, STRING) and not profile.is_mask and None not in profile.id_ranges
        ]
        floats = [position for position in numbers if is_float(ports[position].dtype)]
        # float16 overflows and underflows soon, and runtimes that compute it in float32 do neither.
        steps = 1 if FLOAT16 in traits(self._runner.source).float_dtypes else None
        before = None
        for factors, positions in ((_LARGER, numbers), (_SMALLER, floats)):
            for factor in factors[:steps] if positions else ():
                has_gaps = self._runner.coverage.has_gaps
                is_wanted = self._explorer.has_budget and (has_gaps or factor != factors[-1])
                if (factor > 1 and self._values_set_sizes) or not (is_wanted or (has_gaps and factor == _LARGER[0])):
                    break
                if before is None and (usual := self._attempt(Variation(self._start.value_range), True)).sample:
                    before = parts_of(usual.sample, usual.tape)
                changes = {i: partial(edits.scaled, factor, self._profiles[i].id_ranges) for i in positions}
                attempt = self._attempt(Variation(self._start.value_range, changes, is_extreme=True), True)
                if attempt.sample is None:
                    self._values_set_sizes |= factor > 1 and self._runner.timeout.for_source is not None
                    break
                if factor > 1 and (before is None or has_grown(parts_of(attempt.sample, attempt.tape), before)):
                    self._values_set_sizes = True
                yield from self._accept(self._sizes, attempt)

    def _aim(self, position: int) -> Iterator[Sample]:
        """Yields samples for what the input's profile has that no earlier sample was aimed at."""
        profile, dtype = self._profiles[position], self._runner.ports[position].dtype
        shape, ids = self._runner.shapes(self._sizes)[position], profile.id_ranges

        def is_new(*aim: Hashable) -> bool:
            count = len(self._aimed_at)
            self._aimed_at.add((position, *aim))
            return len(self._aimed_at) > count

        def run(edit: Edit, is_extreme: bool = False, sizes: Sizes | None = None) -> Iterator[Sample]:
            return self._run(Variation(self._start.value_range, {position: edit}, is_extreme), sizes)

        if dtype == BOOL and is_new("flags"):
            for share in (0, 1) if math.prod(shape) == 1 else (0.4,):
                yield from run(partial(edits.flags, share), is_extreme=math.prod(shape) > 1)
        if (ids or profile.keys) and profile.need is None and is_new("pools", len(profile.keys), *ids.items()):
            yield from self._sweep(position)
        marks = sorted(profile.marks | ({0.0} if ids.get(None, (1,))[0] == 0 or profile.is_mask else set()))
        for mark in islice((mark for mark in marks if is_new("mark", mark)), 3) if dtype != STRING else ():
            for is_at_end in (True, False):
                yield from run(partial(edits.padded, mark, is_at_end))
            yield from run(partial(edits.blank_rows, mark), is_extreme=True)
        for value in (value for value in profile.not_finite if is_new("not finite", str(value))):
            yield from run(partial(edits.sprinkled, value))
        if profile.is_dividend and (ids or not self._values_set_sizes) and is_new("wide"):
            yield from run(edits.wide_integers, is_extreme=True)
        levels = [x for x in sorted(profile.thresholds | profile.marks) if self._is_safe(x) and is_new("level", x)]
        if levels:
            for _ in range(1 + len([*self._repeats(_ENOUGH_VALUES * len(levels) // max(math.prod(shape), 1))])):
                yield from run(partial(edits.around, levels, ids), max(map(abs, levels)) > _SAFE_THRESHOLD)
        for level in [x for x in levels if x in profile.overall][:4]:
            for side in (0.5, -0.5, 0.02, -0.02):
                yield from run(partial(edits.all_near, level, side), abs(level) > _SAFE_THRESHOLD, self._start.sizes)
        if ids and profile.need is None and not self._values_set_sizes and is_new("outside", *ids.items()):
            # A model that clips its ids, or counts negative ones from the end, accepts more than its table's.
            for ends in zip(*ids.values(), strict=True):
                yield from run(partial(edits.around, [*ends, *filter(self._is_safe, profile.thresholds)], {}), True)

    def _sweep(self, position: int) -> Iterator[Sample]:
        """Yields samples that hold, between them, each id or key of the input's tables."""
        explorer, profile = self._explorer, self._profiles[position]
        if not (pools := _pools(profile, self._runner.ports[position].dtype)):
            return

        def share_per_run(sizes: Sizes) -> float:
            places = np.broadcast_to(0, self._runner.shapes(sizes)[position])
            return min(places[at_column(column)].size / len(pool) for column, pool in pools.items())

        rows = self._sizes[self._runner.groups[0][0]] if 0 in self._runner.groups else 1
        if not (share := share_per_run(self._sizes)):
            return
        sizes = explorer.with_batch(math.ceil(rows / share), _SWEEP_WORK)
        sizes = sizes if share < min(1, share_per_run(sizes)) else self._sizes
        reached = 0.0
        for run in range(_MAX_SWEEPS):
            variation = Variation(self._start.value_range, {position: partial(edits.next_of, pools, run)})
            if reached >= 1 or (run and not explorer.has_budget):
                break
            samples = list(self._run(variation, sizes, is_finite=False))
            yield from samples
            reached += share_per_run(sizes) * len(samples)
        if reached < 1:
            count = max(map(len, pools.values()))
            explorer.notes.append(f"{profile.name} took about {round(reached * count):,} of its {count:,} ids or keys")

    def _is_safe(self, level: float) -> bool:
        return abs(level) <= _SAFE_THRESHOLD or not self._values_set_sizes

    def _repeats(self, wanted: int) -> Iterator[int]:
        return (count for count in range(min(wanted, _MAX_REPEATS)) if self._explorer.has_budget)

    def _run(self, variation: Variation, sizes: Sizes | None = None, is_finite: bool = True) -> Iterator[Sample]:
        """Yields the variation's sample, if the source accepts it. With `is_finite`, it must have no NaN either."""
        has_gaps = self._runner.coverage.has_gaps
        records = variation.is_extreme or (
            has_gaps and self._explorer.has_budget and sizes in (None, self._sizes, self._start.sizes)
        )
        attempt = self._attempt(variation, records, sizes)
        return (self._accept if is_finite else self._explorer.accept)(sizes or self._sizes, attempt)

    def _attempt(self, variation: Variation, records: bool, sizes: Sizes | None = None) -> Attempt:
        return self._explorer.attempt(sizes or self._sizes, variation, records)

    def _accept(self, sizes: Sizes, attempt: Attempt) -> Iterator[Sample]:
        """Leaves out a sample with infinities or NaNs that the start did not have, as values outside a domain give."""
        if (sample := attempt.sample) is None:
            return
        pairs = zip(sample.expected, self._start.sample.expected, strict=False)
        if any(_is_finite(usual) and not _is_finite(y) for y, usual in pairs):
            return
        if not (sample.is_extreme and attempt.tape and _overflowing_ops(attempt.tape) - self._overflows):
            yield from self._explorer.accept(sizes, attempt)


def _is_finite(x: np.ndarray) -> bool:
    return not is_float(x.dtype) or bool(np.isfinite(x).all())


def _overflowing_ops(tape: Tape) -> set[str]:
    return {s.origin.path for s in tape.steps for y in s.outputs if y.varies and y.is_array and not _is_finite(y.data)}


def _pools(profile: InputProfile, dtype: np.dtype) -> Mapping[int | None, np.ndarray]:
    """Returns the keys, or the ids of each column, with the last and the first in front and the others shuffled."""
    pools: dict[int | None, np.ndarray] = {}
    if (keys := profile.vocabulary) is not None:
        pools[None] = keys
    for column, (low, high) in profile.id_ranges.items():
        if are_whole_ids(low, high, dtype) and (count := math.floor(high) - math.ceil(low) + 1) > 0:
            pools[column] = as_dtype_of(np.linspace(math.ceil(low), math.floor(high), min(count, _MAX_POOL)), dtype)
    rng = np.random.default_rng(0)
    return {
        column: np.concatenate([pool[-1:], pool[:-1][:1], rng.permutation(pool[1:-1])])
        for column, pool in pools.items()
    }
