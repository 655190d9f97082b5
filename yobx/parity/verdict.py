"""Judges one run. An output that is outside its tolerance fails, unless rounding or a tie is shown to be the cause."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import TypeAlias

import numpy as np

from yobx.builder.dtypes import is_float
from yobx.frontend.capabilities import KernelVariants, run_perturbed
from yobx.frontend.runs import SourceError
from yobx.parity.comparison import Allowed, Difference, compare, rounding_noise
from yobx.parity.kernel_spread import KernelSpread, given_by_other_kernels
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
    excused: set[int] = field(default_factory=set)
    notes: list[str] = field(default_factory=list)
    #: The inputs are extreme, and rounding moves the source's result so much that the run shows nothing.
    is_inconclusive: bool = False

    @property
    def failing(self) -> list[int]:
        return [index for index, difference in self.differences.items() if difference.problem]

    def excuse(self, indices: Collection[int], *notes: str) -> None:
        self.differences.update({index: replace(self.differences[index], problem=None) for index in indices})
        self.excused.update(indices)
        self.notes += notes


class Judge:
    """Gives a `Verdict` on each run of one verification."""

    def __init__(self, explain: Explainer, variants: KernelVariants | None = None, quantizes: bool = False) -> None:
        """`variants` are the source's sets of kernels, and `quantizes` says whether the source is quantised."""
        self._explain, self._variants = explain, variants
        self.spread = variants and KernelSpread(variants, quantizes)
        self.paths = OutputPaths()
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
            path = self.paths.of(trial, index)
            tolerance = replace(trial.tolerance, precisions=path.precisions, approximates=path.approximates)
            allowed = tolerance.allowed(expected[index], earlier.get(index))
            if path.ends_in_sigmoid and tolerance.atol is None:
                allowed = allowed + SIGMOID_ERROR
            differences[index] = compare(results[index], expected[index], allowed)
            if differences[index].problem and index not in settled:
                groups[path.precisions][index] = allowed
        verdict.trial = replace(trial, failing=verdict.failing)
        for allowances in groups.values():
            precisions = self.paths.of(trial, next(iter(allowances))).precisions
            of_group = replace(
                trial, failing=list(allowances), tolerance=replace(trial.tolerance, precisions=precisions)
            )
            self._try_to_excuse(of_group, allowances, verdict)
            if failing := [index for index in verdict.failing if index in allowances]:
                verdict.trial = replace(of_group, failing=failing)
        if verdict.failing and set(verdict.failing).isdisjoint(verdict.trial.failing):
            verdict.trial = replace(trial, failing=verdict.failing)
        return verdict

    def _try_to_excuse(self, trial: Trial, allowed: Mapping[int, Allowed], verdict: Verdict) -> None:
        """Excuses the trial's failing outputs if it can: by the source's sensitivity, or else by an op-by-op run."""
        results, expected = trial.results or [], trial.sample.expected

        def agrees(index: int, limit: Allowed) -> bool:
            return compare(results[index], expected[index], limit).problem is None

        if self.spread is not None and trial.tolerance.is_default:
            steps = {index: self.paths.of(trial, index).step for index in allowed}
            verdict.excuse(covered := self.spread.covered(trial, allowed, steps))
            allowed = {index: limit for index, limit in allowed.items() if index not in covered}
        noise: dict[int, Allowed] = {}
        swamped: set[int] = set()
        is_measurable = any(0 < verdict.differences[i].error < np.inf and is_float(expected[i].dtype) for i in allowed)
        for variants in _perturbed_results(trial) if is_measurable and trial.tolerance.is_default else ():
            noise = {i: rounding_noise(expected[i], [y[i] for y in variants], allowed[i]) for i in allowed}
            if len(swamped := {i for i in allowed if agrees(i, allowed[i] + noise[i])}) == len(allowed):
                break
        near = {
            i
            for i in noise
            if agrees(i, MAX_NOISE * np.maximum(allowed[i], trial.tolerance.allowed_overall(expected[i])))
        }
        if excused := swamped & near:
            verdict.excuse(
                excused, "some errors exceed the tolerance, though not what rounding does to the source itself"
            )
        remaining = {index: limit for index, limit in allowed.items() if index not in excused}
        if not remaining:
            return
        if trial.sample.is_extreme and swamped >= set(remaining):
            verdict.is_inconclusive = True
            verdict.excuse(
                remaining, "some runs on extreme inputs were left out, since rounding swamps the source there"
            )
        elif reason := self._explain(replace(trial, failing=list(remaining)), remaining):
            verdict.excuse(remaining, reason)
        elif self._variants and (alike := given_by_other_kernels(self._variants, trial, remaining)):
            framework = self._variants.framework
            verdict.excuse(alike, f"{framework}'s sets of kernels disagree on some inputs, and the file follows one")
        elif swamped >= set(remaining):
            verdict.notes.append(
                "the source's own rounding moves its result as much: give typical feeds, or rtol and atol"
            )


def _perturbed_results(trial: Trial) -> Iterator[list[list[np.ndarray]]]:
    """Runs the source again and again with the last bits of its inputs and weights changed. Yields all runs so far."""
    variants = []
    for seed in range(PERTURBED_RUNS):
        try:
            variants.append(
                run_perturbed(trial.source, trial.sample, trial.tolerance.epsilon, np.random.default_rng(seed))
            )
        except SourceError:
            continue
        yield variants
