"""Runs a source and an ONNX file side by side."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from itertools import chain
from typing import Any

from yobx._errors import ConversionError
from yobx._timeouts import AdaptiveTimeout
from yobx.builder.dtypes import FLOAT32, FLOAT64
from yobx.frontend.capabilities import traits
from yobx.frontend.protocols import RunnableModel
from yobx.frontend.runs import Sample, SourceError
from yobx.parity.comparison import Tolerance
from yobx.parity.engines.engine import RunError
from yobx.parity.inputs.generated_feeds import generated_samples, sampler_for
from yobx.parity.inputs.given_feeds import given_samples
from yobx.parity.onnx_file import OnnxFile
from yobx.parity.port_pairs import Pairing, mismatched_counts
from yobx.parity.report import OutputReport, Report
from yobx.parity.trial import Trial
from yobx.parity.verdict import Verdict, judge, run_ignoring_random_outputs

#: A trial with up to this many input values is quick to diagnose, so a smaller one is no better.
_SMALL_FEED = 20_000


class Verification:
    """One comparison of a file with its source. `run` fills in `report` and `trial`."""

    def __init__(self, source: RunnableModel, file: OnnxFile, tolerance: Tolerance) -> None:
        self._source, self._file, self._tolerance = source, file, tolerance
        self.report = Report([OutputReport(name) for name in source.signature.all_output_names])
        #: The run that is best to diagnose, or None if nothing was run.
        self.trial: Trial | None = None
        #: Whether any result of the source held a value that is not NaN.
        self.saw_values = False

    def run(self, feeds: Sequence[Any] | None) -> None:
        """Compares the two sides on the user's `feeds`, or on generated inputs if that is None."""
        source, file, report = self._source, self._file, self.report
        report.problems = list(_structural_problems(source, file))
        if report.problems:
            return
        self._prepare()
        if feeds is None:
            sampler = sampler_for(source, file, self._pairing.inputs, report, self._timeout)
            for sample in generated_samples(sampler, report):
                self._check(sample, sampler.with_other_values(sample))
        else:
            for sample in given_samples(source, self._pairing.inputs, feeds, report, self._timeout):
                self._check(sample, ())
        report.notes = list(dict.fromkeys(report.notes))

    def _prepare(self) -> None:
        """Pairs the inputs and outputs, and decides how each output is compared."""
        source, file, report = self._source, self._file, self.report
        source_traits = traits(source)
        self._pairing = Pairing(source, file)
        self._timeout = AdaptiveTimeout(source_traits.may_run_forever)
        for state in self._pairing.frozen:
            name = state.input.name
            report.notes.append(f"the source assigns to a variable, and the file has no input {name} for it")
        precisions = set(source_traits.float_dtypes)
        if FLOAT32 not in precisions and file.narrows_float64:
            precisions.add(FLOAT32)
            report.notes.append("the file computes some float64 values in float32, so float32's tolerance applies")
        self._tolerance = replace(self._tolerance, precisions=precisions)
        report.default_tolerance = self._tolerance.default_rtol(FLOAT64 if precisions else FLOAT32)
        self._sigmoids = [index is not None and file.sigmoid_outputs[index] for index in self._pairing.outputs]
        # An output counts as random only if both sides are random. If only one side is, the file is wrong.
        draws = [index is not None and file.random_outputs[index] for index in self._pairing.outputs]
        self._is_random = draws if any(draws) and source_traits.is_random else [False] * len(draws)
        for output, is_random in zip(report.outputs, self._is_random, strict=True):
            output.compared_by_value = not is_random

    def _check(self, first: Sample, alternatives: Iterable[Sample]) -> None:
        """Records one run in the report. While the verdict is inconclusive, it tries the next of the `alternatives`."""
        for sample in chain([first], alternatives):
            trial, outcome = self._compare(sample)
            if isinstance(outcome, RunError):
                problem = f"{self._file.engine} fails on {trial.input_shapes}, which the source accepts: {outcome}"
                self.report.problems.append(problem)
                self._keep_if_better(trial)
                return
            verdict = outcome
            if not verdict.is_inconclusive:
                break
        self.saw_values |= any((y == y).any() for y in sample.expected)
        self._keep_if_better(trial)
        _record(self.report, verdict, trial.input_shapes)

    def _compare(self, sample: Sample) -> tuple[Trial, Verdict | RunError]:
        """Runs the file on a sample, and returns the trial with its verdict or the engine's error. Records nothing."""
        names, count = self._source.signature.all_output_names, len(sample.expected)
        if count != len(names):
            raise ConversionError(f"the front end's `run` must return an array for each of {names}, got {count}")
        seconds = self._timeout.for_file
        make_trial = partial(Trial, self._source, self._file, self._pairing, self._tolerance, seconds, sample)
        try:
            results = run_ignoring_random_outputs(sample, partial(self._pairing.run, sample, seconds), self._is_random)
        except RunError as error:
            not_random = [index for index, is_random in enumerate(self._is_random) if not is_random]
            timed_out = isinstance(error.__cause__, TimeoutError)
            return make_trial(results=None, failing=not_random, timed_out=timed_out), error
        verdict = judge(self._source, sample, results, self._tolerance, self._sigmoids)
        failing = [index for index, difference in enumerate(verdict.differences) if difference.problem]
        return make_trial(results=results, failing=failing), verdict

    def smallest_trial(self) -> Trial | None:
        """Returns the trial to diagnose. A large batch is cut to one row, if that passes or fails like the batch."""
        trial = self.trial
        if trial is None or trial.feed_size <= _SMALL_FEED or not (row := trial.worst_row()):
            return trial
        state = trial.sample.state
        with suppress(SourceError):
            of_row, _ = self._compare(Sample(row, state, self._source.run(row, state, self._timeout.for_source)))
            if bool(of_row.failing) == bool(trial.failing):
                return of_row
        return trial

    def _keep_if_better(self, trial: Trial) -> None:
        """Prefers a trial that fails, then one with meaningful outputs, then a small one, and then the earlier one."""

        def rank(trial: Trial) -> tuple[bool, bool, int]:
            return not trial.failing, not trial.sample.is_meaningful, max(trial.feed_size, _SMALL_FEED)

        if self.trial is None or rank(trial) < rank(self.trial):
            self.trial = trial


def _record(report: Report, verdict: Verdict, input_shapes: str) -> None:
    if verdict.is_inconclusive:
        report.notes.append("the source's own rounding moves its result as much: give typical feeds, or rtol and atol")
    if verdict.is_noisy:
        report.notes.append("some errors exceed the tolerance, though not what rounding does to the source itself")
    report.runs += 1
    for output, difference in zip(report.outputs, verdict.differences, strict=True):
        output.max_error, output.scale = max((output.max_error, output.scale), (difference.error, difference.scale))
        if difference.problem is not None:
            output.problems.append(f"on {input_shapes}: {difference.problem}")


def _structural_problems(source: RunnableModel, file: OnnxFile) -> Iterator[str]:
    """Yields the reasons why the file cannot be compared at all."""
    try:
        file.runner  # noqa: B018
    except RunError as error:
        yield f"{file.engine} cannot load the file: {error}"
        return
    yield from mismatched_counts(source, file)
