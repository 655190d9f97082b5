"""Varies the values of the inputs: their range and magnitude, and whatever the survey shows that the model tests."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Hashable, Iterator
from functools import partial

import numpy as np

from yobx.builder.dtypes import BOOL, FLOAT16, STRING, is_float
from yobx.frontend.capabilities import traits
from yobx.frontend.runs import Sample
from yobx.frontend.tape import Tape
from yobx.parity.inputs import edits
from yobx.parity.inputs.aims import ENOUGH_VALUES, MAX_REPEATS, Aim, aims_at, pools_of
from yobx.parity.inputs.explorer import Explorer, is_in_range
from yobx.parity.inputs.random_values import PIXELS, RANGES, at_column
from yobx.parity.inputs.source_runner import Attempt, Variation
from yobx.parity.inputs.work import Sizes, has_grown, parts_of

#: A cheap model gets up to this many rows in each run, within this work.
_ROWS, _WIDE_WORK = 48, 5e6
#: The most work for one run through a table's ids, and the most such runs.
_SWEEP_WORK, _MAX_SWEEPS = 6e7, 32
#: The factors by which inputs grow and shrink. The last of each is used only to reach a threshold.
_LARGER, _SMALLER = (5, 40, 1000, 1e5), (1 / 30, 1e-3, 1e-7)
#: Up to this many inputs are aimed at in runs of their own.
_SEPARATE_INPUTS = 4
_MAX_ROUNDS = 4


class ValueVariations:
    """Makes the samples whose values differ from the start's."""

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
        for _ in range(_MAX_ROUNDS):
            known = len(self._aimed_at)
            yield from self._sweep()
            yield from self._aim()
            if len(self._aimed_at) == known:
                return

    def _ranges(self) -> Iterator[Sample]:
        """Yields samples in the usual ranges, since a network shows a fault best on values like its own data."""
        own = self._start.value_range
        if self._sizes != self._start.sizes and not self._explorer.is_heavy:
            wide = list(self._run(Variation(own), must_be_finite=False))
            self._sizes = self._sizes if wide else self._start.sizes
            yield from wide
        has_image = any(is_float(x.dtype) and x.ndim > 3 for x in self._start.sample.feed)
        for value_range in (*[PIXELS] * has_image, RANGES[1], RANGES[0]):
            if value_range is not own or value_range is RANGES[0]:
                yield from self._run(Variation(value_range))
        smallest = min(map(math.prod, self._runner.shapes(self._sizes)), default=ENOUGH_VALUES)
        for _ in range(min(ENOUGH_VALUES // max(smallest, 1), MAX_REPEATS) if self._runner.ports else 0):
            if self._explorer.has_budget:
                yield from self._run(Variation(own), must_be_finite=False)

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
        for factors, positions in ((_LARGER, numbers), (_SMALLER, floats)):
            for factor in factors[:steps] if positions else ():
                has_gaps = self._runner.coverage.has_gaps
                is_wanted = self._explorer.has_budget and (has_gaps or factor != factors[-1])
                if (factor > 1 and self._values_set_sizes) or not (is_wanted or (has_gaps and factor == _LARGER[0])):
                    break
                before = self._explorer.usual_work(self._sizes)
                changes = {i: partial(edits.scaled, factor, self._profiles[i].id_ranges) for i in positions}
                attempt = self._attempt(Variation(self._start.value_range, changes, is_extreme=True), True)
                if attempt.sample is None:
                    self._values_set_sizes |= factor > 1 and self._runner.timeout.for_source is not None
                    break
                if factor > 1 and (before is None or has_grown(parts_of(attempt.sample, attempt.tape), before)):
                    self._values_set_sizes = True
                samples = list(self._accept_if_finite(self._sizes, attempt))
                attempt.discard_tape()
                yield from samples

    def _aim(self) -> Iterator[Sample]:
        """Yields a sample for each aim that no earlier sample had. Many inputs share runs, a few do not."""
        runs: dict[Hashable, dict[int, Aim]] = defaultdict(dict)
        shapes = self._runner.shapes(self._sizes)
        for position, (port, profile) in enumerate(zip(self._runner.ports, self._profiles, strict=True)):
            for aim in aims_at(profile, port.dtype, math.prod(shapes[position]), self._values_set_sizes):
                if self._is_new(position, aim.kind, aim.basis):
                    runs[position % _SEPARATE_INPUTS, aim.kind][position] = aim
        for aims in runs.values():
            first = next(iter(aims.values()))
            if self._explorer.has_budget or not first.is_optional:
                changes = {position: aim.edit for position, aim in aims.items()}
                variation = Variation(self._start.value_range, changes, any(aim.is_extreme for aim in aims.values()))
                yield from self._run(variation, self._start.sizes if first.at_start else None)

    def _sweep(self) -> Iterator[Sample]:
        """Yields samples that hold, between them, each id or key of the inputs' tables."""
        explorer, runner = self._explorer, self._runner
        pools = {
            position: pools_of(profile, port.dtype)
            for position, (port, profile) in enumerate(zip(runner.ports, self._profiles, strict=True))
            if self._is_new(position, "pools", len(profile.keys), *profile.id_ranges.items())
        }

        def shares_per_run(sizes: Sizes) -> dict[int, float]:
            places = [np.broadcast_to(0, shape) for shape in runner.shapes(sizes)]
            return {
                position: min(places[position][at_column(column)].size / len(pool) for column, pool in own.items())
                for position, own in pools.items()
                if own and places[position].size
            }

        if not (shares := shares_per_run(self._sizes)):
            return
        rows, least = self._sizes[runner.groups[0][0]] if 0 in runner.groups else 1, min(shares.values())
        wider = explorer.with_batch(math.ceil(rows / least), _SWEEP_WORK)
        sizes = wider if least < min(1, *shares_per_run(wider).values()) else self._sizes
        shares, count = shares_per_run(sizes), 0
        for run in range(min(math.ceil(1 / min(shares.values())), _MAX_SWEEPS)):
            if not run or explorer.has_budget:
                changes = {position: partial(edits.next_of, pools[position], run) for position in shares}
                for sample in self._run(Variation(self._start.value_range, changes), sizes, must_be_finite=False):
                    count += 1
                    yield sample
        for position, share in shares.items():
            total = max(map(len, pools[position].values()))
            if (reached := round(count * share * total)) < total:
                name = self._profiles[position].name
                explorer.notes.append(f"{name} took about {reached:,} of its {total:,} ids or keys")

    def _is_new(self, *aim: Hashable) -> bool:
        is_new = aim not in self._aimed_at
        self._aimed_at.add(aim)
        return is_new

    def _run(self, variation: Variation, sizes: Sizes | None = None, must_be_finite: bool = True) -> Iterator[Sample]:
        """Yields the variation's sample, if the source accepts it. `must_be_finite` also rules out NaN."""
        has_gaps = self._runner.coverage.has_gaps
        records = variation.is_extreme or (
            has_gaps and self._explorer.has_budget and sizes in (None, self._sizes, self._start.sizes)
        )
        attempt = self._attempt(variation, records, sizes)
        samples = list(
            (self._accept_if_finite if must_be_finite else self._explorer.accept)(sizes or self._sizes, attempt)
        )
        attempt.discard_tape()
        return iter(samples)

    def _attempt(self, variation: Variation, records: bool, sizes: Sizes | None = None) -> Attempt:
        return self._explorer.attempt(sizes or self._sizes, variation, records)

    def _accept_if_finite(self, sizes: Sizes, attempt: Attempt) -> Iterator[Sample]:
        """Accepts a sample unless it has infinities or NaNs that the start did not have, as outside a domain."""
        if (sample := attempt.sample) is None or self._explorer.leaves_domain(sample):
            return
        if not (sample.is_extreme and attempt.tape and _overflowing_ops(attempt.tape) - self._overflows):
            yield from self._explorer.accept(sizes, attempt)


def _overflowing_ops(tape: Tape) -> set[str]:
    return {s.origin.path for s in tape.steps for y in s.outputs if y.varies and y.is_array and not is_in_range(y.data)}
