"""Picks from an alignment the pair that explains why the outputs differ."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass
from itertools import islice

import numpy as np

from yobx.builder.export import ExportedModel
from yobx.diagnosis.alignment import Alignment, ValuePair
from yobx.diagnosis.content_alignment import ContentMatcher, ForcedPairs
from yobx.diagnosis.error_kinds import ErrorKind, classify, exceeds_rounding
from yobx.diagnosis.error_propagation import AccumulatedErrors, accumulated_errors
from yobx.diagnosis.node_runner import NodeRunner
from yobx.diagnosis.stepper import Stepper
from yobx.frontend.tape import Tape, steps_leading_to
from yobx.parity.trial import EXPLAINED_SHARE, Trial

#: How many times `align_model` may run the graph.
_MAX_ALIGNMENTS = 4
#: How many pairs are examined closely, which runs their source ops again.
_MAX_EXAMINED = 2000


@dataclass(frozen=True)
class Mismatch:
    """The pair that the report will name, with the alignment that it belongs to."""

    alignment: Alignment
    pair: ValuePair
    #: The pair's entry in `AccumulatedErrors`, if the op differs only through the rounding of earlier ops.
    accumulated: ValuePair | None = None


def relevant_pairs(alignment: Alignment, trial: Trial) -> list[ValuePair]:
    """Returns the pairs that lead to an output that differs, or all pairs if no output does."""
    if not trial.failing:
        return alignment.pairs
    ops = set(steps_leading_to(alignment.source.outputs[index] for index in trial.failing))

    def is_relevant(pair: ValuePair) -> bool:
        return pair.is_output_among(trial.failing) if pair.is_output else pair.in_source.step in ops

    return [*filter(is_relevant, alignment.pairs)]


def first_mismatch(kind: ErrorKind, alignment: Alignment, pairs: Iterable[ValuePair]) -> Mismatch | None:
    differing = islice((pair for pair in pairs if not pair.agrees), _MAX_EXAMINED)
    return next((Mismatch(alignment, pair) for pair in differing if classify(alignment, pair) is kind), None)


def align_model(source: Tape, model: ExportedModel, runner: NodeRunner, trial: Trial) -> Alignment:
    """Aligns, by the contents of its values, a model that has the inputs and outputs of the trial's file.

    No value matches after one that differs. So each round forces a pair for the first such value and runs the graph
    again, until the forced pair is a fault and not a harmless difference.
    """
    outputs = trial.pairing.in_source_order(trial.file.output_names)
    stepper = Stepper(model, trial.pairing.feed(trial.sample), outputs, runner)
    if trial.timed_out:
        stepper.limit_steps_by(source)
    forced: ForcedPairs = {}
    for _ in range(_MAX_ALIGNMENTS):
        matcher = ContentMatcher(source, stepper, trial.default_tolerance, forced)
        fault = first_mismatch(ErrorKind.FAULT, matcher.alignment, relevant_pairs(matcher.alignment, trial))
        if fault is not None and not fault.pair.is_output:
            break
        if not (wrong_value := matcher.find_wrong_value(trial.failing)):
            break
        forced = {**forced, **wrong_value}
    return matcher.alignment


def magnified_fault(alignment: Alignment, accumulated: AccumulatedErrors, trial: Trial) -> Mismatch | None:
    """Finds an op whose error is small or short-lived, but more than rounding, and which later ops magnify.

    The test is that most of the outputs' error goes away when that op's error is subtracted.
    """
    inexact = (pair for pair in relevant_pairs(alignment, trial) if pair.error and not pair.in_source.is_random)
    suspects = [pair for pair in islice(inexact, _MAX_EXAMINED) if exceeds_rounding(alignment, pair)]
    if not suspects:
        return None
    before = _worst_output_error(accumulated, trial)

    def explain_the_error(pairs: list[ValuePair]) -> bool:
        after = _worst_output_error(accumulated_errors(alignment, trial.tolerance, set(pairs)), trial)
        return bool(np.isfinite(after)) and after <= EXPLAINED_SHARE * before

    if not explain_the_error(suspects):
        return None
    while len(suspects) > 1:  # If neither half is enough, all suspects contribute, and the first is reported.
        middle = len(suspects) // 2
        suspects = next(filter(explain_the_error, (suspects[:middle], suspects[middle:])), suspects[:1])
    return Mismatch(alignment, suspects[0])


def _worst_output_error(accumulated: AccumulatedErrors, trial: Trial) -> float:
    outputs = (pair for pair in accumulated.values() if pair.is_output_among(trial.failing))
    return max((0.0 if pair.agrees else pair.error for pair in outputs), default=np.inf)
