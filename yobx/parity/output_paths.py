"""Finds what lies on the path from the source's inputs to each output, which decides that output's tolerance."""

from __future__ import annotations

from dataclasses import dataclass

from yobx._errors import ConversionError
from yobx.builder.dtypes import DType
from yobx.frontend.capabilities import record
from yobx.frontend.op_behavior import Behavior
from yobx.frontend.runs import Sample, SourceError
from yobx.frontend.tape import Step, Tape, Value, steps_leading_to
from yobx.parity.trial import Trial


@dataclass(frozen=True)
class OutputPath:
    #: The float dtypes in which the path's ops compute.
    precisions: frozenset[DType]
    #: Whether some op on it is one that kernels approximate.
    approximates: bool = True
    ends_in_sigmoid: bool = False
    #: The distance between two neighbouring values that the output can take if it is quantised, and otherwise 0.
    step: float = 0.0


class OutputPaths:
    """Records the source once, or once for each run if its runs may take other paths."""

    def __init__(self) -> None:
        self._paths: list[OutputPath] = []
        self._only_for: Sample | None = None

    def learn(self, sample: Sample, tape: Tape) -> None:
        measured = {y for step in tape.steps if Behavior.MEASURES in step.behavior for y in step.outputs}
        self._paths = [_path_to(value, measured) for value in tape.outputs]
        self._only_for = sample if tape.may_take_other_paths else None

    def of(self, trial: Trial, index: int) -> OutputPath:
        if not self._paths or (self._only_for is not None and self._only_for is not trial.sample):
            try:
                self.learn(trial.sample, record(trial.source, trial.sample))
            except (ConversionError, SourceError):  # Without a tape, any op of the model may be on the path.
                return OutputPath(frozenset(trial.tolerance.precisions))
        return self._paths[index]


def _path_to(output: Value, measured: set[Value]) -> OutputPath:
    steps = steps_leading_to([output], measured)
    results = [y for step in steps for y in step.outputs if y.holds_floats]
    precisions = {y.data.dtype for y in results if y.varies}
    precisions |= {y.data.dtype for y in results if y.data.dtype not in precisions and _is_computed(y)}
    last = saturating_steps(output)[:1]
    return OutputPath(
        frozenset(precisions),
        any(Behavior.APPROXIMATES in step.behavior for step in steps),
        any(Behavior.APPROXIMATES in step.behavior for step in last),
        _step_of(output),
    )


def _step_of(output: Value) -> float:
    if output.grid is not None:
        return 1.0
    while (step := output.step) is not None and step.inputs and output.holds_floats:
        if (grid := step.inputs[0].grid) is not None and len(step.inputs) == 1:
            return grid.step
        if not step.only_moves(output):
            break
        output = step.inputs[0]
    return 0.0


def _is_computed(constant: Value) -> bool:
    """Whether the two sides may round a constant differently. They do not if it is a weight, or a cast of one."""
    step = constant.step
    if step is None or Behavior.CASTS in step.behavior or not any(x.holds_floats for x in step.inputs):
        return False
    return not step.only_moves(constant)


def saturating_steps(output: Value) -> list[Step]:
    """Returns the op such as Softmax that gives an output, and the steps that then only move it. Empty if none does."""
    steps: list[Step] = []
    while (step := output.step) is not None and step.inputs and output.holds_floats:
        steps.insert(0, step)
        if Behavior.SATURATES in step.behavior:
            return steps
        if not step.only_moves(output):
            break
        output = step.inputs[0]
    return []
