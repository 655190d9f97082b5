"""Runs a source and an ONNX file side by side."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from contextlib import ExitStack, suppress
from dataclasses import replace
from typing import Protocol

from yobx._errors import ConversionError
from yobx._timeouts import AdaptiveTimeout
from yobx.builder.dtypes import FLOAT32, FLOAT64
from yobx.frontend.capabilities import KernelVariants, kernel_variants, traits
from yobx.frontend.protocols import RunnableModel
from yobx.frontend.runs import Sample, SourceError
from yobx.parity.comparison import Allowed, Difference, Tolerance
from yobx.parity.engines.engine import RunError
from yobx.parity.inputs.generated_feeds import generated_samples
from yobx.parity.inputs.given_feeds import Feeds, given_samples
from yobx.parity.kernel_spread import MAGNIFIED_STEPS
from yobx.parity.onnx_file import OnnxFile
from yobx.parity.port_pairs import Pairing, mismatched_counts
from yobx.parity.random_outputs import RandomOutputs
from yobx.parity.report import OutputReport, Report
from yobx.parity.saturation import OutputWatch, look_behind_saturated_outputs
from yobx.parity.trial import Trial
from yobx.parity.verdict import Explainer, Judge, Verdict

#: A trial with up to this many input values is quick to diagnose, so a smaller one is no better.
_SMALL_FEED = 20_000


class OpCheck(Protocol):
    """Compares a quantised source with its file op by op, and adds any fault to the report."""

    def check(self, trial: Trial) -> None: ...

    def explain(self, trial: Trial, allowed: Mapping[int, Allowed]) -> str | None:
        """The `Explainer` for such a source."""

    @property
    def note(self) -> str | None: ...


class Verification:
    """One comparison of a file with its source. `run` fills in `report` and `trial`."""

    def __init__(
        self,
        source: RunnableModel,
        file: OnnxFile,
        tolerance: Tolerance,
        explain: Explainer,
        op_check: Callable[[KernelVariants, Report], OpCheck],
        files: ExitStack,
    ) -> None:
        """`files` keeps the rewritten copies of the file, to which `trial` may refer."""
        self._source, self._file, self._tolerance, self._files = source, file, tolerance, files
        self.report = Report([OutputReport(name) for name in source.signature.all_output_names])
        variants, quantizes = kernel_variants(source), traits(source).quantizes
        self._ops = ops = op_check(variants, self.report) if variants and quantizes and tolerance.is_default else None
        self._judge, self._watch = Judge(ops.explain if ops else explain, variants, quantizes), OutputWatch()
        self.is_loaded = False
        #: The run that is best to diagnose, or None if nothing was run.
        self.trial: Trial | None = None
        self._rank_of_trial: tuple[int, ...] = ()
        #: The first run in which every output agreed, with no need of an excuse.
        self._plain_trial: Trial | None = None
        #: For each output, the last run in which it differed. A run on fixed draws has several verdicts.
        self._last_failure: dict[int, int] = {}

    def run(self, feeds: Feeds | None, allows_special_feeds: bool) -> None:
        """Compares the two sides on the user's `feeds`, or on generated inputs if that is None."""
        source, file, report = self._source, self._file, self.report
        try:
            report.engine = file.engine.title(file.runner)
        except RunError as error:
            report.problems.append(f"{file.engine} cannot load the file: {error}")
            return
        self.is_loaded = True
        report.problems += mismatched_counts(source, file)
        if report.problems:
            return
        self._prepare()
        if feeds is None:
            ports, learn = self._pairing.inputs, self._judge.paths.learn
            samples = generated_samples(source, ports, report, self._timeout, learn, only_ordinary=not file.is_exact)
            if not file.is_exact:
                report.notes.append("only finite inputs that are not empty were compared")
        else:
            samples = given_samples(source, self._pairing.inputs, feeds, report, self._timeout)
        for sample in samples:
            self._check(sample)
        if report.runs:
            self._watch.note_outputs_that_show_little(report, allows_special_feeds)
        if self._plain_trial is not None:
            look_behind_saturated_outputs(self._plain_trial, self._watch, report, self._files)
        if self._judge.spread is not None and self._judge.spread.covers_all_runs:
            report.notes = [note for note in report.notes if note != MAGNIFIED_STEPS]
        of_rounding = [part.note for part in (self._ops, self._judge.spread if report.ok else None) if part]
        report.notes = list(dict.fromkeys([*filter(None, of_rounding), *report.notes]))

    def _prepare(self) -> None:
        source, file, report = self._source, self._file, self.report
        source_traits = traits(source)
        self._pairing = Pairing(source, file)
        self._timeout = AdaptiveTimeout(source_traits.may_run_forever)
        report.notes += self._pairing.notes
        self._tolerance = replace(self._tolerance, precisions=source_traits.float_dtypes)
        report.default_tolerance = self._tolerance.default_rtol(FLOAT64 if source_traits.float_dtypes else FLOAT32)
        # If only one side is random, the file is wrong, and the plain comparison shows that.
        are_random = source_traits.is_random and any(file.random_outputs)
        self._random = RandomOutputs(file, self._judge, self._files) if are_random else None

    def _check(self, sample: Sample) -> None:
        """Runs the file on a sample, and records the outcome in the report."""
        trial = self._new_trial(sample)
        random = self._random.reached_by_draws(trial) if self._random else set()
        steady = [index for index in range(len(sample.expected)) if index not in random]
        settled = {index for index, output in enumerate(self.report.outputs) if not output.ok}
        try:
            trial = replace(trial, results=self._pairing.run(sample, trial.seconds))
            of_random = self._random.compare(trial, random, settled) if self._random and random else None
        except RunError as error:
            problem = f"{self._file.engine} fails on {trial.input_shapes}, which the source accepts: {error}"
            self.report.problems.append(problem)
            timed_out = isinstance(error.__cause__, TimeoutError)
            self._keep_if_better(replace(trial, results=None, failing=steady, timed_out=timed_out), is_new_failure=True)
            return
        if self._ops is not None:
            self._ops.check(trial)
        verdicts = [self._judge.judge(trial, steady, settled), *(of_random.verdicts if of_random else ())]
        if any(verdict.is_inconclusive for verdict in verdicts) and not any(verdict.failing for verdict in verdicts):
            self.report.notes += (verdict.notes[-1] for verdict in verdicts if verdict.is_inconclusive)
            return
        self.report.runs += 1
        for verdict in verdicts:
            self._record(verdict, settled)
        if of_random:
            self._add_differences(of_random.differences, trial.input_shapes)
            for index in of_random.unfixed:
                self.report.outputs[index].compared_by_value = False
        self._watch.add(sample)

    def _new_trial(self, sample: Sample) -> Trial:
        names, count = self._source.signature.all_output_names, len(sample.expected)
        if count != len(names):
            raise ConversionError(f"the front end's `run` must return an array for each of {names}, got {count}")
        return Trial(self._source, self._file, self._pairing, self._tolerance, self._timeout.for_file, sample, None, [])

    def _record(self, verdict: Verdict, settled: set[int]) -> None:
        trial = verdict.trial
        self._keep_if_better(trial, is_new_failure=not settled.issuperset(verdict.failing))
        self._add_differences(verdict.differences, trial.input_shapes, trial.sample.is_extreme)
        if verdict.failing or not trial.sample.is_extreme:
            self.report.notes += verdict.notes
            for index in verdict.excused:
                self.report.outputs[index].excused = True
        if self._plain_trial is None and not trial.failing and trial.file is self._file:
            self._plain_trial = trial

    def _add_differences(
        self, differences: Mapping[int, Difference], input_shapes: str, is_extreme: bool = False
    ) -> None:
        for index, difference in differences.items():
            output, problem = self.report.outputs[index], f"on {input_shapes}: {difference.problem}"
            if difference.problem or not is_extreme:  # An extreme run's error says nothing of typical ones.
                output.max_error, output.scale = max(
                    (output.max_error, output.scale), (difference.error, difference.scale)
                )
            if difference.problem and self._last_failure.get(index) != self.report.runs:
                self._last_failure[index] = self.report.runs
                output.problems.append(problem)

    def smallest_trial(self) -> Trial | None:
        """Returns the trial to diagnose. A large batch is cut to one row, if that passes or fails like the batch."""
        trial = self.trial
        if trial is None or trial.feed_size <= _SMALL_FEED or not (row := trial.worst_row()):
            return trial
        state = trial.sample.state
        with suppress(SourceError, RunError):
            sample = Sample(row, state, trial.source.run(row, state, self._timeout.for_source))
            of_row = replace(trial, sample=sample, results=trial.pairing.run(sample, trial.seconds))
            of_row = self._judge.judge(of_row, trial.failing, settled=trial.failing).trial
            if bool(of_row.failing) == bool(trial.failing):
                return of_row
        return trial

    def _keep_if_better(self, trial: Trial, is_new_failure: bool) -> None:
        """Prefers a trial that fails, then a typical one, one that differs, a meaningful one, and a small one."""
        sample, size = trial.sample, max(trial.feed_size, _SMALL_FEED)
        rank = not is_new_failure, sample.is_extreme, not trial.failing, not sample.is_meaningful, size
        if self.trial is None or rank < self._rank_of_trial:
            self.trial, self._rank_of_trial = trial, rank
