"""Compares the outputs that the source's draws reach: on the same draws, or else by their distribution."""

from __future__ import annotations

import time
from collections.abc import Collection
from contextlib import ExitStack, suppress
from dataclasses import dataclass, field, replace
from itertools import count

from yobx._errors import ConversionError
from yobx._timeouts import interrupting_after
from yobx.builder.dtypes import as_dtype
from yobx.builder.onnx_io.importer import all_nodes
from yobx.frontend.capabilities import record, with_fixed_draws, with_seed
from yobx.frontend.fixed_draws import FixedDraws
from yobx.frontend.protocols import RunnableModel
from yobx.frontend.runs import Sample, SourceError
from yobx.parity.comparison import Difference, compare
from yobx.parity.distributions import compare_distributions
from yobx.parity.engines.engine import RunError
from yobx.parity.onnx_file import OnnxFile
from yobx.parity.port_pairs import Pairing
from yobx.parity.random_nodes import draw_inputs, fix_draws
from yobx.parity.trial import Trial
from yobx.parity.verdict import Judge, Verdict

#: How many times a file runs again to show that the shape of a random output is random too.
_REDRAWS = 20
#: A distribution is compared on this many samples, each with a number of runs between these, for about this long.
_DISTRIBUTION_SAMPLES, _FEWEST_RUNS, _MOST_RUNS, _SECONDS = 2, 60, 300, 3.0
#: Quantiles are multiples of this, which every float dtype holds exactly.
_QUANTILE_STEP = 1 / 128
#: The limit for a run on fixed draws, on which a loop that draws until it succeeds may never end.
_FIXED_SECONDS = 5.0


@dataclass(frozen=True)
class _Coupling:
    """A way to give both sides the same draws. Agreement under any of them shows that the distributions are equal."""

    as_converted: bool = False
    #: Whether the file gets the quantile 1 - q. A dropout may keep `u >= rate` as well as `u < 1 - rate`.
    is_mirrored: bool = False


@dataclass
class RandomVerdict:
    """The outcome of one run for its random outputs."""

    differences: dict[int, Difference]
    #: The verdicts on fixed draws.
    verdicts: list[Verdict] = field(default_factory=list)
    #: The outputs that some draw reaches which cannot be fixed.
    unfixed: set[int] = field(default_factory=set)


class _RandomOutputFinder:
    """Finds the outputs that depend on a random op of a source. It records a source only once if it takes one path."""

    def __init__(self) -> None:
        self._known: set[int] | None = None

    def of(self, source: RunnableModel, sample: Sample) -> set[int]:
        if self._known is not None:
            return self._known
        with suppress(ConversionError, SourceError):
            tape = record(source, sample)
            reached = {index for index, y in enumerate(tape.outputs) if y.is_random}
            self._known = None if tape.may_take_other_paths else reached
            return reached
        reached = set()
        for seed in range(_REDRAWS):
            with suppress(SourceError):
                again = with_seed(source, seed).run(sample.feed, sample.state)
                reached |= {i for i, y in enumerate(again) if compare(y, sample.expected[i], 0.0).problem}
        return reached


class RandomOutputs:
    """Compares the random outputs of one file, over the runs of a verification."""

    def __init__(self, file: OnnxFile, judge: Judge, files: ExitStack) -> None:
        self._judge = judge
        self._fixed_file = file.rewritten(fix_draws, draw_inputs(FixedDraws(0.5)), files)
        self._couplings = [_Coupling(as_converted=True)]
        if not file.is_from_yobx:
            self._couplings += _Coupling(), _Coupling(is_mirrored=True)
        self._runs, self._distributions = count(), count()
        self._never_ends = False
        # onnxruntime's Dropout kernel gives its first elements nearly the same draws in each run.
        self._has_dropout = any(node.op_type == "Dropout" for node in all_nodes(file.proto.graph))
        self._reach = _RandomOutputFinder()
        self._unfixed_reach = {coupling: _RandomOutputFinder() for coupling in self._couplings}

    def reached_by_draws(self, trial: Trial) -> set[int]:
        """Returns the indices of the outputs that depend on a random op of the source, in this run."""
        return self._reach.of(trial.source, trial.sample)

    def compare(self, trial: Trial, indices: set[int], settled: Collection[int]) -> RandomVerdict:
        """Judges the random outputs of a trial in which the file has run as it is."""
        outcome = RandomVerdict({index: _compare_types(trial, index) for index in indices})
        indices = {index for index in indices if not outcome.differences[index].problem}
        # The two ends keep every element of a dropout, whichever way it is written. The third differs from run to run.
        quantiles = [steps * _QUANTILE_STEP for steps in (127, 1, (53 + 74 * next(self._runs)) % 128)]
        for number, coupling in enumerate(self._couplings):
            found = [self._on_fixed_draws(trial, indices, settled, coupling, quantile) for quantile in quantiles]
            verdicts = [verdict for verdict in found if verdict is not None]
            agrees = not any(verdict.failing for verdict in verdicts)
            if agrees or not number:
                outcome.verdicts = verdicts
            if agrees:
                self._couplings.insert(0, self._couplings.pop(number))
            if agrees or settled:
                break
        outcome.unfixed = indices.difference(*(verdict.differences for verdict in outcome.verdicts))
        # Fixed draws are all equal, so only the distribution shows which elements share a draw.
        most_samples = _DISTRIBUTION_SAMPLES if outcome.unfixed else 1
        if not trial.sample.is_extreme and next(self._distributions) < most_samples:
            # A tie that was excused on fixed draws would show as another distribution.
            excused = set().union(*(verdict.excused for verdict in outcome.verdicts))
            tested = outcome.unfixed if self._has_dropout else indices - excused
            outcome.differences |= _by_distribution(trial, tested - {*settled})
        return outcome

    def _on_fixed_draws(
        self, trial: Trial, indices: set[int], settled: Collection[int], coupling: _Coupling, quantile: float
    ) -> Verdict | None:
        """Judges the outputs whose draws can all be fixed. Returns None if the source does not run on these draws."""
        if self._never_ends:
            return None
        source = with_fixed_draws(trial.source, FixedDraws(quantile, coupling.as_converted))
        file = self._fixed_file.given(draw_inputs(FixedDraws(1 - quantile if coupling.is_mirrored else quantile)))
        feed, state = trial.sample.feed, trial.sample.state
        try:
            with interrupting_after(trial.seconds and _FIXED_SECONDS):
                sample = replace(trial.sample, expected=source.run(feed, state))
        except (ConversionError, SourceError, TimeoutError) as error:
            self._never_ends = isinstance(error, TimeoutError)
            return None
        if not (fixed := indices - self._unfixed_reach[coupling].of(source, sample)):
            return None
        pairing = Pairing(source, file)
        fixed_trial = replace(trial, source=source, file=file, pairing=pairing, sample=sample)
        try:
            return self._judge.judge(replace(fixed_trial, results=pairing.run(sample, trial.seconds)), fixed, settled)
        except RunError as error:
            problem = Difference(problem=f"on fixed draws, {file.engine} fails: {error}")
            return Verdict(dict.fromkeys(fixed, problem), replace(fixed_trial, results=None, failing=sorted(fixed)))


def _compare_types(trial: Trial, index: int) -> Difference:
    """Compares a random output's dtype and its shape, unless that is random too."""
    got, want = (trial.results or [])[index], trial.sample.expected[index]
    if as_dtype(got.dtype) == as_dtype(want.dtype) and got.ndim == want.ndim:
        redrawn = (trial.pairing.run(trial.sample, trial.seconds)[index] for _ in range(_REDRAWS))
        if got.shape == want.shape or any(again.shape != got.shape for again in redrawn):
            return Difference()
    return compare(got, want, 0.0)


def _by_distribution(trial: Trial, indices: set[int]) -> dict[int, Difference]:
    sample, deadline = trial.sample, time.monotonic() + _SECONDS
    of_file, of_source = [], []
    for seed in range(_MOST_RUNS if indices else 0):
        if seed >= _FEWEST_RUNS and time.monotonic() > deadline:
            break
        with suppress(SourceError):
            of_source.append(with_seed(trial.source, seed).run(sample.feed, sample.state, trial.seconds))
            of_file.append(trial.pairing.run(sample, trial.seconds))
    got, want = ({index: [y[index] for y in runs] for index in sorted(indices)} for runs in (of_file, of_source))
    return compare_distributions(got, want, trial.tolerance) if of_file else {}
