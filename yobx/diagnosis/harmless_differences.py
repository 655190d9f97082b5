"""Decides whether outputs differ only through ties and rounding, so that `verify` can pass them.

The file itself is run op by op, and three things must hold:

1. Each op is right on the source's own inputs.
2. With each tie decided as in the source, the outputs agree. Or else no op's small error, magnified, is the cause.
3. The difference that the two whole runs showed is one that those ties and that rounding can give.
"""

from __future__ import annotations

from collections.abc import Collection, Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from yobx._errors import ConversionError
from yobx.builder.dtypes import FLOAT64, is_float
from yobx.builder.onnx_io.reader import read_model
from yobx.diagnosis.alignment import Alignment, ValuePair, difference
from yobx.diagnosis.error_kinds import ErrorKind, classify, exceeds_rounding
from yobx.diagnosis.error_propagation import subtract_own_error
from yobx.diagnosis.mismatches import align_model, relevant_pairs
from yobx.diagnosis.node_runner import NodeRunner
from yobx.diagnosis.open_results import rounded_differently, spread_at_ties
from yobx.diagnosis.runtime_ties import first_tie_of_runtime
from yobx.diagnosis.stepper import GraphPosition
from yobx.frontend.capabilities import record
from yobx.frontend.op_behavior import Behavior
from yobx.frontend.runs import SourceError
from yobx.frontend.tape import Step, Value, operands_of, steps_leading_to
from yobx.parity.comparison import Allowed, absolute_errors, compare, relative_error, rounding_noise
from yobx.parity.engines.engine import STAND_IN, RunError
from yobx.parity.onnx_file import OnnxFile
from yobx.parity.trial import Trial
from yobx.parity.verdict import MAX_NOISE

#: Ops are at fault if taking their errors away leaves no more than this share of an output's error.
_EXPLAINED_SHARE = 0.25
#: The whole runs may differ by this many times what the op-by-op runs do.
_RUN_TO_RUN = 10
_RECURRENT = ("LSTM", "GRU", "RNN")
_ROUNDING = "some errors exceed the tolerance through rounding, and no fault: each op is right on the source's inputs"


def explain_if_harmless(trial: Trial, allowed: Mapping[int, Allowed]) -> str | None:
    """Returns a note if the trial's failing outputs show no fault. `allowed` has the tolerance of each of them."""
    try:
        source = record(trial.source, trial.sample)
        alignment = align_model(source, read_model(trial.file.path), NodeRunner(trial.file.engine), trial)
        return _explain(alignment, trial, allowed) or _explain_tie_in_another_runtime(alignment, trial, allowed)
    except (ConversionError, RunError, SourceError):  # The run is too large, or the source cannot be recorded.
        return None


def _explain_tie_in_another_runtime(alignment: Alignment, trial: Trial, allowed: Mapping[int, Allowed]) -> str | None:
    """Returns a note if the outputs differ through a tie that OpenVINO, OpenCV or tract decides in its own way."""
    if not trial.file.engine.is_external:
        return None
    results = OnnxFile(trial.file.path, STAND_IN).run(trial.pairing.feed(trial.sample), trial.seconds)
    pairs = zip(trial.pairing.outputs, trial.sample.expected, strict=True)
    in_order = [unchanged if index is None else results[index] for index, unchanged in pairs]
    if all(compare(in_order[i], trial.sample.expected[i], limit).problem is None for i, limit in allowed.items()):
        tie = first_tie_of_runtime(alignment.stepper, alignment.values, trial, allowed)
        return None if tie is None else _tie_note(tie)
    note = _explain(alignment, replace(trial, results=in_order), allowed)
    return None if note == _ROUNDING else note


def _tie_note(node: Step) -> str:
    where = f"{node.origin.op_type} {node.origin.path!r}"
    return f"some results differ through a tie at {where}, and no fault: the values before it agree"


def _explain(alignment: Alignment, trial: Trial, allowed: Mapping[int, Allowed]) -> str | None:
    """Tests the three conditions of this module, and returns the note for the report if they hold."""
    pairs = [pair for pair in relevant_pairs(alignment, trial) if not pair.in_source.is_random]
    if not all(pair.agrees or _is_right(alignment, pair) for pair in pairs):
        return None
    if {pair.position.output_index for pair in pairs if pair.is_output} != set(allowed):
        return None
    if any(np.shape(alignment.source.outputs[i].data) != trial.sample.expected[i].shape for i in allowed):
        return None  # The source gives another shape op by op than in a whole run.
    free = _Rerun(alignment, trial, allowed, decides_ties=False)
    if not all(_explains_whole_runs(free.outputs[index], index, alignment, trial, allowed[index]) for index in allowed):
        return None
    decided = _Rerun(alignment, trial, allowed, decides_ties=True)
    if decided.excess <= 1:
        if ties := decided.ties:
            # A node that only passes a tie on follows the one that has it.
            leading = steps_leading_to(ties[0].outputs, alignment.paired_in_graph)
            node = ties[0] if ties[0].jumps else next((step for step in reversed(leading) if step.jumps), ties[0])
            return _tie_note(node)
        if (op := _tie_between_whole_runs(alignment, trial, allowed)) is not None:
            return _tie_note(op)
        return _ROUNDING if trial.tolerance.is_default else None
    if not trial.tolerance.is_default or not np.isfinite(decided.excess):
        return None
    suspects = {pair for pair in pairs if pair.error and exceeds_rounding(alignment, pair)}
    if suspects and _Rerun(alignment, trial, allowed, True, suspects).excess <= _EXPLAINED_SHARE * decided.excess:
        return None
    return _ROUNDING


def _tie_between_whole_runs(alignment: Alignment, trial: Trial, allowed: Mapping[int, Allowed]) -> Step | None:
    """Returns the source's first op at which a tie moves elements that differ.

    Op by op the two sides met no tie. The whole runs round in other ways, and do not show the values inside them.
    """
    for index, limit in allowed.items():
        got, want = (trial.results or [])[index], trial.sample.expected[index]
        in_source = alignment.source.outputs[index]
        differs = absolute_errors(got, want) > limit if got.shape == want.shape else True
        ops = steps_leading_to([in_source])
        for op in (op for op in ops if op.jumps and any(x.varies for x in op.inputs)):
            if np.any(differs & (spread_at_ties(ops, in_source, (), trial.tolerance, only=op) > limit)):
                return op
    return None


def _is_right(alignment: Alignment, pair: ValuePair) -> bool:
    """Whether an op that differs on the source's own inputs is shown to be right all the same."""
    if any(Behavior.FREE_SIGNS in op.behavior for op in alignment.ops_of(pair)):
        return False  # A vector's sign must fit those of the op's other results, which is not checked.
    is_recurrence = any(node.origin.op_type in _RECURRENT for node in alignment.nodes_of(pair))
    if is_recurrence and pair.error > MAX_NOISE * alignment.tolerance.default_rtol(FLOAT64):
        return False  # Once a recurrence has drifted this far, a wrong one would look the same.
    return classify(alignment, pair) is not ErrorKind.FAULT


class _Rerun:
    """A run of the graph on its own values. With `decides_ties`, each jump goes the way that it went when aligned."""

    def __init__(
        self,
        alignment: Alignment,
        trial: Trial,
        allowed: Mapping[int, Allowed],
        decides_ties: bool,
        corrected: Collection[ValuePair] = (),
    ) -> None:
        """At the `corrected` pairs, the op's own error is subtracted."""
        self._alignment, self._tolerance, self._allowed = alignment, trial.tolerance, allowed
        self._decides_ties, self._corrected = decides_ties, corrected
        self._pairs = {pair.position: pair for pair in relevant_pairs(alignment, trial)}
        self._nodes = set(steps_leading_to(pair.in_graph for pair in self._pairs.values() if pair.is_output))
        self.outputs: dict[int, Any] = {}
        self.ties: list[Step] = []
        self._excess_of: dict[Value, float] = {}
        #: The largest error as a multiple of its tolerance, in the outputs and in the values before the ties.
        self.excess = 0.0
        alignment.stepper.run(self._observe)

    def _observe(self, position: GraphPosition, value: Value) -> None:
        pair = self._pairs.get(position)
        data = subtract_own_error(pair, value.data) if pair is not None and pair in self._corrected else value.data
        if not position.is_output:
            aligned = self._alignment.values.get(position)
            is_tie = self._decides_ties and aligned is not None and self._is_tie(value, aligned, pair)
            value.data = aligned.data if is_tie and aligned is not None else data
            if self._decides_ties and pair and not relative_error(value.data, pair.want, self._tolerance).agrees:
                self._excess_of[pair.in_graph] = _excess(value.data, pair.want, self._tolerance.allowed(pair.want))
        elif pair is not None:
            self.outputs[position.output_index] = data
            if self._is_open(pair):  # The aligned graph differs here too, so only that difference is the tie's.
                self.ties += [pair.in_graph.step] if pair.in_graph.step else []
                data = _without_differences(data, pair, self._allowed[position.output_index])
            self.excess = max(self.excess, _excess(data, pair.want, self._allowed[position.output_index]))

    def _is_tie(self, value: Value, aligned: Value, pair: ValuePair | None) -> bool:
        node = aligned.step
        if node is None or node not in self._nodes:
            return False
        if not (node.jumps or (pair and self._is_open(pair))):
            return False
        if relative_error(value.data, aligned.data, self._tolerance).agrees:
            return False
        self.ties.append(node)
        before = operands_of(steps_leading_to([aligned], self._alignment.paired_in_graph))
        self.excess = max([self.excess, *(self._excess_of.get(x, 0.0) for x in before)])
        return True

    def _is_open(self, pair: ValuePair) -> bool:
        """Whether the op gives another result than the source on the same inputs, which the source leaves open."""
        ops = () if pair.agrees else self._alignment.ops_of(pair)
        return any(op.jumps or Behavior.UNDEFINED in op.behavior for op in ops)


def _without_differences(data: Any, pair: ValuePair, allowed: Allowed) -> Any:
    """Puts the source's elements into `data` wherever the aligned graph differs from the source."""
    if np.shape(data) != pair.want.shape or np.shape(pair.got) != pair.want.shape:
        return data
    return np.where(absolute_errors(pair.got, pair.want) > allowed, pair.want, data)


def _excess(got: Any, want: np.ndarray, allowed: Allowed) -> float:
    """Returns the largest error as a multiple of the tolerance. It is infinite for a difference that has no size."""
    if difference(got, want, np.inf if is_float(want.dtype) else allowed).problem:
        return np.inf
    if not is_float(want.dtype):
        return 0.0
    errors = absolute_errors(got, want)
    with np.errstate(divide="ignore", invalid="ignore"):
        return float(np.max(errors / allowed, initial=0, where=errors > 0))


def _explains_whole_runs(stepwise: Any, index: int, alignment: Alignment, trial: Trial, allowed: Allowed) -> bool:
    """Whether the whole runs differ no more than ties and rounding explain. Their optimisers round in other ways."""
    got, want, in_source = (trial.results or [])[index], trial.sample.expected[index], alignment.source.outputs[index]
    if not isinstance(stepwise, np.ndarray) or (stepwise.shape, in_source.data.shape) != (got.shape, want.shape):
        return False
    if got.shape != want.shape:
        return difference(stepwise, got, trial.tolerance.allowed(got)).problem is None
    whole, by_op = _error_sizes(got, want, allowed), _error_sizes(stepwise, in_source.data, allowed)
    if all(a <= _RUN_TO_RUN * b for a, b in zip(whole, by_op, strict=True)):
        return True
    ops, errors = steps_leading_to([in_source]), absolute_errors(got, want)
    allowed = allowed + spread_at_ties(ops, in_source, (), trial.tolerance)
    if (errors > allowed).any() and is_float(want.dtype):
        allowed = allowed + rounding_noise(
            in_source.data, rounded_differently(ops, in_source, trial.tolerance.epsilon), allowed
        )
    return bool((errors <= allowed).all())


def _error_sizes(got: np.ndarray, want: np.ndarray, allowed: Allowed) -> tuple[float, float]:
    """Returns the largest error and the sum of all, as multiples of the tolerance. Other dtypes than floats count 1."""
    errors = absolute_errors(got, want)
    if not is_float(want.dtype):
        errors = np.asarray(errors > allowed, np.float64)
    else:
        errors = errors / np.maximum(allowed, np.finfo(np.float64).tiny ** 0.5)
    return float(errors.max(initial=0)), float(errors.sum())
