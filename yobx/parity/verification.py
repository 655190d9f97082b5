"""Runs a source and an ONNX file side by side."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from copy import copy, deepcopy
from dataclasses import replace
from functools import partial
from itertools import chain
from typing import Any

from yobx._timing import Patience
from yobx.builder.dtypes import FLOAT32, FLOAT64
from yobx.parity.comparison import Tolerance
from yobx.parity.engines import RunError
from yobx.parity.feeds import given_samples
from yobx.parity.generating import generated_samples, sampler_for
from yobx.parity.judging import Verdict, excusing_draws, judge
from yobx.parity.onnx_file import OnnxFile
from yobx.parity.pairing import Pairing, mismatched_counts
from yobx.parity.reference import Reference, Sample, SourceError
from yobx.parity.report import OutputReport, Report
from yobx.parity.trial import Trial

#: Up to this many input values, a run is as quick to look into as any.
_SMALL_FEED = 20_000


class Verification:
    def __init__(self, reference: Reference, file: OnnxFile, tolerance: Tolerance) -> None:
        self._reference, self._file, self._tolerance = reference, file, tolerance
        names = *reference.output_names, *(state.output for state in reference.state)
        self.report = Report([OutputReport(name) for name in names])
        self.trial: Trial | None = None
        #: Whether any result of the source held a value that is not NaN.
        self.saw_values = False

    def run(self, feeds: Sequence[Any] | None) -> None:
        reference, file, report = self._reference, self._file, self.report
        report.problems = list(_structural_problems(reference, file))
        if report.problems:
            return
        self._prepare()
        if feeds is None:
            sampler = sampler_for(reference, file, self._pairing.inputs, report, self._patience)
            for sample in generated_samples(sampler, report):
                self._settle(sample, sampler.with_other_values(sample))
        else:
            for sample in given_samples(reference, self._pairing.inputs, feeds, report, self._patience):
                self._settle(sample, ())
        report.notes = list(dict.fromkeys(report.notes))

    def _prepare(self) -> None:
        reference, file, report = self._reference, self._file, self.report
        self._pairing, self._patience = Pairing(reference, file), Patience(reference.may_run_forever())
        for state in self._pairing.frozen:
            name = state.input.name
            report.notes.append(f"the source assigns to a variable, and the file has no input {name} for it")
        precisions = reference.float_dtypes()
        if FLOAT32 not in precisions and file.narrows_float64:
            precisions.add(FLOAT32)
            report.notes.append("the file computes some float64 values in float32, so float32's tolerance applies")
        self._tolerance = replace(self._tolerance, precisions=precisions)
        report._limit = self._tolerance.share(FLOAT64 if precisions else FLOAT32)
        self._sigmoids = [index is not None and file.sigmoid_outputs[index] for index in self._pairing.outputs]
        # Both must draw: a file that is random where its source is not is wrong, and so is the reverse.
        draws = [index is not None and file.random_outputs[index] for index in self._pairing.outputs]
        self._is_random = draws if any(draws) and reference.is_random() else [False] * len(draws)
        for output, is_random in zip(report.outputs, self._is_random, strict=True):
            output.compared_by_value = not is_random

    def _settle(self, first: Sample, others: Iterable[Sample]) -> None:
        """Records one run: the first conclusive verdict among samples of the same sizes, or else the last."""
        for sample in chain([first], others):
            seconds, compared = self._patience.for_file, [i for i, draws in enumerate(self._is_random) if not draws]
            trial = Trial(self._reference, self._file, self._pairing, self._tolerance, seconds, sample, None, compared)
            try:
                results = excusing_draws(sample, partial(self._pairing.run, sample, seconds), self._is_random)
            except RunError as error:
                self.report.problems.append(
                    f"{self._file.engine} fails on {trial.where}, which the source accepts: {error}"
                )
                self._keep(replace(trial, is_endless=isinstance(error.__cause__, TimeoutError)))
                return
            verdict = judge(self._reference, sample, results, self._tolerance, self._sigmoids)
            if not verdict.is_inconclusive:
                break
        self.saw_values |= any((y == y).any() for y in sample.expected)
        failing = [position for position, difference in enumerate(verdict.differences) if difference.problem]
        self._keep(replace(trial, results=results, failing=failing))
        _record(self.report, verdict, trial.where)

    def smallest_trial(self) -> Trial | None:
        """The one to look into. Of a large batch, that is one row, if it fares alone as the batch did."""
        trial = self.trial
        if trial is None or sum(x.size for x in trial.sample.feed) <= _SMALL_FEED or not (feed := trial.worst_row()):
            return trial
        with suppress(SourceError):
            state, again = trial.sample.state, copy(self)
            again.report, again.trial = deepcopy(self.report), None
            again._settle(Sample(feed, state, self._reference.run(feed, state, self._patience.for_source)), ())
            if again.trial is not None and bool(again.trial.failing) == bool(trial.failing):
                return again.trial
        return trial

    def _keep(self, trial: Trial) -> None:
        def rank(trial: Trial) -> tuple[bool, bool, int]:
            size = sum(x.size for x in trial.sample.feed)
            return not trial.failing, not trial.sample.is_telling, max(size, _SMALL_FEED)

        self.trial = min(self.trial or trial, trial, key=rank)


def _record(report: Report, verdict: Verdict, where: str) -> None:
    if verdict.is_inconclusive:
        report.notes.append("the source's own rounding moves its result as much: give typical feeds, or rtol and atol")
    if verdict.is_noisy:
        report.notes.append("some errors exceed the tolerance, though not what rounding does to the source itself")
    report.runs += 1
    for output, difference in zip(report.outputs, verdict.differences, strict=True):
        output.max_error, output.scale = max((output.max_error, output.scale), (difference.error, difference.scale))
        if difference.problem is not None:
            output.problems.append(f"on {where}: {difference.problem}")


def _structural_problems(reference: Reference, file: OnnxFile) -> Iterator[str]:
    try:
        file.runner  # noqa: B018
    except RunError as error:
        yield f"{file.engine} cannot load the file: {error}"
        return
    yield from mismatched_counts(reference, file)
