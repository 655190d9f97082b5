"""Decides whether outputs differ only through ties and rounding, so that `verify` can pass them.

The file itself is run op by op, and three things must hold:

1. Each op is right on the source's own inputs.
2. With each tie decided as in the source, the outputs agree. Or else no op's small error, magnified, is the cause.
3. The difference that the two whole runs showed is one that those ties and that rounding can give.
"""

from __future__ import annotations

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from yobx._errors import ConversionError
from yobx.builder.dtypes import is_float
from yobx.builder.onnx_io.reader import read_model
from yobx.diagnosis.alignment import Alignment, ValuePair, difference
from yobx.diagnosis.error_kinds import ErrorKind, classify, exceeds_rounding, is_discontinuous
from yobx.diagnosis.error_propagation import subtract_own_error
from yobx.diagnosis.jumps import spread_at_ties
from yobx.diagnosis.mismatches import align_model, relevant_pairs
from yobx.diagnosis.node_runner import NodeRunner
from yobx.diagnosis.stepper import GraphPosition
from yobx.frontend.capabilities import record
from yobx.frontend.op_behavior import Behavior
from yobx.frontend.runs import SourceError
from yobx.frontend.tape import Value, operands_of, steps_leading_to
from yobx.parity.comparison import Allowed, absolute_errors, relative_error
from yobx.parity.trial import Trial

#: Ops are at fault if taking their errors away leaves no more than this share of an output's error.
_EXPLAINED_SHARE = 0.25
#: The whole runs may differ by this many times what the op-by-op runs do.
_RUN_TO_RUN = 10


def explain_if_harmless(trial: Trial, allowed: Mapping[int, Allowed]) -> str | None:
    """Returns a note if the trial's failing outputs show no fault. `allowed` has the tolerance of each of them."""
    try:
        source = record(trial.source, trial.sample)
        alignment = align_model(source, read_model(trial.file.path), NodeRunner(trial.file.engine), trial)
        return _explain(alignment, trial, allowed)
    except (ConversionError, SourceError):  # The run is too large, or the source cannot be recorded.
        return None


def _explain(alignment: Alignment, trial: Trial, allowed: Mapping[int, Allowed]) -> str | None:
    pairs = [pair for pair in relevant_pairs(alignment, trial) if not pair.in_source.is_random]
    if not all(pair.agrees or _is_right(alignment, pair) for pair in pairs):
        return None
    if {pair.position.output_index for pair in pairs if pair.is_output} != set(allowed):
        return None
    free = _Rerun(alignment, trial, allowed, decides_ties=False)
    if not all(_can_give(free.outputs[index], index, alignment, trial, allowed[index]) for index in allowed):
        return None
    decided = _Rerun(alignment, trial, allowed, decides_ties=True)
    if decided.excess <= 1:
        if decided.ties or any(pair.in_source.step and is_discontinuous(alignment, pair) for pair in pairs):
            return _tie_note(alignment, decided.ties or [p for p in pairs if is_discontinuous(alignment, p)])
        return _ROUNDING if trial.tolerance.is_default else None
    if not trial.tolerance.is_default or not np.isfinite(decided.excess):
        return None
    suspects = {pair for pair in pairs if pair.error and exceeds_rounding(alignment, pair)}
    if suspects and _Rerun(alignment, trial, allowed, True, suspects).excess <= _EXPLAINED_SHARE * decided.excess:
        return None
    return _ROUNDING


_ROUNDING = (
    "some errors exceed the tolerance through rounding, and no fault: each op is right on the source's own inputs"
)


def _tie_note(alignment: Alignment, ties: list[ValuePair]) -> str:
    ops = alignment.ops_of(ties[0])
    op = next((op for op in ops if op.jumps), ops[-1] if ops else None)
    where = f" in {op.origin.op_type} at {op.origin.path}" if op else ""
    return f"some results differ through a tie{where}, and no fault: the values before it agree"


def _is_right(alignment: Alignment, pair: ValuePair) -> bool:
    """Free signs are not excused: a vector's sign must fit those of the op's other results, which is not checked."""
    has_free_signs = any(Behavior.FREE_SIGNS in op.behavior for op in alignment.ops_of(pair))
    return not has_free_signs and classify(alignment, pair) is not ErrorKind.FAULT


@dataclass
class _Rerun:
    """A run of the graph on its own values. With `decides_ties`, an op that jumps passes on the source's result."""

    alignment: Alignment
    trial: Trial
    allowed: Mapping[int, Allowed]
    decides_ties: bool
    #: The pairs whose op's own error is subtracted.
    corrected: Collection[ValuePair] = ()
    outputs: dict[int, Any] = field(default_factory=dict)
    ties: list[ValuePair] = field(default_factory=list)
    #: The largest error as a multiple of its tolerance, in the outputs and in the values before the ties.
    excess: float = 0.0

    def __post_init__(self) -> None:
        self._pairs = {pair.position: pair for pair in relevant_pairs(self.alignment, self.trial)}
        self._excess_of: dict[Value, float] = {}
        self.alignment.stepper.run(self._observe)

    def _observe(self, position: GraphPosition, value: Value) -> None:
        if (pair := self._pairs.get(position)) is None:
            return
        data = subtract_own_error(pair, value.data) if pair in self.corrected else value.data
        if self.decides_ties:
            data = self._decide(pair, data)
        if position.is_output:
            self.outputs[position.output_index] = data
        else:
            value.data = data

    def _decide(self, pair: ValuePair, data: Any) -> Any:
        """Returns the data to go on with, and keeps track of the errors."""
        tolerance, want = self.trial.tolerance, pair.want
        allowed = self.allowed[pair.position.output_index] if pair.is_output else None
        if allowed is None and relative_error(data, want, tolerance).agrees:
            return data
        excess = _excess(data, want, tolerance.allowed(want) if allowed is None else allowed)
        ops = self.alignment.ops_of(pair) if excess > 1 else []
        if any(op.jumps or Behavior.UNDEFINED in op.behavior for op in ops):
            self.ties.append(pair)
            self.excess = max([self.excess, *(self._excess_of.get(x, 0.0) for x in operands_of(ops))])
            return np.asarray(want, order="C")
        for same in (pair.in_source, *self.alignment.copies.get(pair.in_source, ())):
            self._excess_of[same] = excess
        if pair.is_output:
            self.excess = max(self.excess, excess)
        return data


def _excess(got: Any, want: np.ndarray, allowed: Allowed) -> float:
    if difference(got, want, np.inf if is_float(want.dtype) else allowed).problem:
        return np.inf
    if not is_float(want.dtype):
        return 0.0
    errors = absolute_errors(got, want)
    with np.errstate(divide="ignore", invalid="ignore"):
        return float(np.max(errors / allowed, initial=0, where=errors > 0))


def _can_give(stepwise: Any, index: int, alignment: Alignment, trial: Trial, allowed: Allowed) -> bool:
    """Whether the whole runs differ no more than ties and rounding explain. Their optimisers round in other ways."""
    got, want, in_source = (trial.results or [])[index], trial.sample.expected[index], alignment.source.outputs[index]
    if not isinstance(stepwise, np.ndarray) or (stepwise.shape, in_source.data.shape) != (got.shape, want.shape):
        return False
    if got.shape != want.shape:
        return difference(stepwise, got, trial.tolerance.allowed(got)).problem is None
    whole, by_op = _error_sizes(got, want, allowed), _error_sizes(stepwise, in_source.data, allowed)
    if all(a <= _RUN_TO_RUN * b for a, b in zip(whole, by_op, strict=True)):
        return True
    spread = spread_at_ties(steps_leading_to([in_source]), in_source, (), trial.tolerance)
    return bool((absolute_errors(got, want) <= allowed + spread).all())


def _error_sizes(got: np.ndarray, want: np.ndarray, allowed: Allowed) -> tuple[float, float]:
    """Returns the largest error and the sum of all, as multiples of the tolerance. Other dtypes than floats count 1."""
    errors = absolute_errors(got, want)
    if not is_float(want.dtype):
        errors = np.asarray(errors > allowed, np.float64)
    else:
        errors = errors / np.maximum(allowed, np.finfo(np.float64).tiny ** 0.5)
    return float(errors.max(initial=0)), float(errors.sum())
