"""Judges one run. An output that is outside its tolerance fails, unless rounding or a tie is shown to be the cause."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Collection, Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import TypeAlias

import numpy as np

from yobx.frontend.capabilities import run_perturbed
from yobx.frontend.runs import SourceError
from yobx.parity.comparison import Allowed, Difference, compare, rounding_noise
from yobx.parity.output_paths import OutputPaths
from yobx.parity.trial import Trial

PERTURBED_RUNS = 3
#: Up to this many times the tolerance, the source's own sensitivity is enough to excuse an error.
MAX_NOISE = 200
#: onnxruntime's float32 Sigmoid has up to this absolute error, however small its result.
SIGMOID_ERROR = 3e-7

#: Compares a trial op by op, given the error allowed on each failing output. Returns why it is harmless, or None.
Explainer: TypeAlias = Callable[[Trial, Mapping[int, Allowed]], str | None]


@dataclass
class Verdict:
    """The outcome of one run, with a `Difference` for each output that was judged."""

    differences: dict[int, Difference]
    #: The trial with the outputs that are outside their tolerance as `failing`, even if they were then excused.
    trial: Trial
    notes: list[str] = field(default_factory=list)
    #: The inputs are extreme, and rounding moves the source's result so much that the run shows nothing.
    is_inconclusive: bool = False

    @property
    def failing(self) -> list[int]:
        return [index for index, difference in self.differences.items() if difference.problem]

    def excuse(self, indices: Collection[int], note: str) -> None:
        self.differences.update({index: replace(self.differences[index], problem=None) for index in indices})
        self.notes.append(note)


class Judge:
    def __init__(self, explain: Explainer) -> None:
        self._explain = explain
        self._paths = OutputPaths()
        #: Each output's last value. It shows the usual size of each element, where a run has only one row.
        self._earlier: dict[int, np.ndarray] = {}

    def judge(self, trial: Trial, indices: Collection[int], settled: Collection[int] = ()) -> Verdict:
        """Compares the outputs at `indices`. Those that are `settled` have failed before, and get no excuse."""
        assert trial.results is not None
        results, expected = trial.results, trial.sample.expected
        earlier = self._earlier
        self._earlier = earlier | {index: expected[index] for index in indices if not trial.sample.is_extreme}
        # Most runs pass the strictest tolerance that an output can have, and then its path need not be known.
        strictest = replace(trial.tolerance, precisions=(), approximates=False)
        differences = {
            i: compare(results[i], expected[i], strictest.allowed(expected[i], earlier.get(i))) for i in indices
        }
        verdict = Verdict(differences, trial)
        groups: dict[Collection[object], dict[int, Allowed]] = defaultdict(dict)
        for index in verdict.failing:
            path = self._paths.of(trial, index)
            tolerance = replace(trial.tolerance, precisions=path.precisions, approximates=path.approximates)
            allowed = tolerance.allowed(expected[index], earlier.get(index))
            if path.ends_in_sigmoid and tolerance.atol is None:
                allowed = allowed + SIGMOID_ERROR
            differences[index] = compare(results[index], expected[index], allowed)
            if differences[index].problem and index not in settled:
                groups[path.precisions][index] = allowed
        verdict.trial = replace(trial, failing=verdict.failing)
        for allowances in groups.values():
            precisions = self._paths.of(trial, next(iter(allowances))).precisions
            of_group = replace(
                trial, failing=list(allowances), tolerance=replace(trial.tolerance, precisions=precisions)
            )
            self._weigh(of_group, allowances, verdict)
            if failing := [index for index in verdict.failing if index in allowances]:
                verdict.trial = replace(of_group, failing=failing)
        if verdict.failing and set(verdict.failing).isdisjoint(verdict.trial.failing):
            verdict.trial = replace(trial, failing=verdict.failing)
        return verdict

    def _weigh(self, trial: Trial, allowed: Mapping[int, Allowed], verdict: Verdict) -> None:
        """Excuses the trial's failing outputs if it can: by the source's sensitivity, or else by an op-by-op run."""
        results, expected = trial.results or [], trial.sample.expected

        def agrees(index: int, limit: Allowed) -> bool:
            return compare(results[index], expected[index], limit).problem is None

        is_measurable = trial.tolerance.is_default and any(0 < verdict.differences[i].error < np.inf for i in allowed)
        variants = _perturbed_results(trial) if is_measurable else []
        remaining, swamped = dict(allowed), set()
        for index, limit in allowed.items() if variants else ():
            noise = rounding_noise(expected[index], [variant[index] for variant in variants], limit)
            is_near = agrees(index, MAX_NOISE * (limit + trial.tolerance.allowed_overall(expected[index])) / 2)
            if agrees(index, limit + noise):
                swamped.add(index)
                if is_near:
                    note = "some errors exceed the tolerance, though not what rounding does to the source itself"
                    verdict.excuse([index], note)
                    del remaining[index]
            elif not is_near and np.any(noise) and np.all(noise <= limit) and not self._paths.of(trial, index).jumps:
                return  # The output is steady, and far off.
        if not remaining:
            return
        if trial.sample.is_extreme and swamped >= set(remaining):
            verdict.is_inconclusive = True
            verdict.excuse(remaining, "")
        elif reason := self._explain(replace(trial, failing=list(remaining)), remaining):
            verdict.excuse(remaining, reason)
        elif swamped >= set(remaining):
            verdict.notes.append(
                "the source's own rounding moves its result as much: give typical feeds, or rtol and atol"
            )


def _perturbed_results(trial: Trial) -> list[list[np.ndarray]]:
    """Runs the source again, with the last bits of its inputs and weights changed."""
    variants = []
    for seed in range(PERTURBED_RUNS):
        with suppress(SourceError):
            variants.append(
                run_perturbed(trial.source, trial.sample, trial.tolerance.epsilon, np.random.default_rng(seed))
            )
    return variants
