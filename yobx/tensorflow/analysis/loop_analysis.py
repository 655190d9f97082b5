"""Finds a While op's invariant variables and its counters, and whether the counters alone end the loop."""

from __future__ import annotations

from typing import NamedTuple

import tensorflow as tf

from yobx.tensorflow.analysis.nested_functions import Aliases, before_identities, bodies

#: For each comparison: the sign of the steps that take its left side towards its right, and whether it may get there.
_COMPARISONS = {"Less": (1, False), "LessEqual": (1, True), "Greater": (-1, False), "GreaterEqual": (-1, True)}


class Limit(NamedTuple):
    """A part of a loop's condition that compares the counter at `position` with a fixed `bound`."""

    position: int
    bound: tf.Tensor
    #: 1 if the counter must stay below the bound, and -1 if above.
    direction: int
    is_inclusive: bool


class LoopAnalysis:
    """The analysis of one While op. It identifies each loop variable by its position."""

    def __init__(self, op: tf.Operation, aliases: Aliases) -> None:
        self._aliases = aliases
        self.condition, self.body = bodies(op)
        self.unchanged = {i for i, result in enumerate(self.body.outputs) if aliases.input_behind(result) == i}
        #: For each counter, the tensor of the body that is its step, and 1 if the step is added or -1 if subtracted.
        self.steps = {i: step for i in range(len(self.body.outputs)) if (step := self._step(i)) is not None}
        #: The parts of the condition, or None unless it tests only that counters are within fixed limits.
        self.limits = self._limits()

    @property
    def counts_up(self) -> bool:
        """Whether the condition tests only that counters are below fixed limits, as that of a `for` loop does."""
        return self.limits is not None and all(limit.direction > 0 and not limit.is_inclusive for limit in self.limits)

    def _step(self, position: int) -> tuple[tf.Tensor, int] | None:
        result = before_identities(self.body.outputs[position])
        is_integer = result.dtype in (tf.int32, tf.int64) and self.body.inputs[position].shape.rank == 0
        if is_integer and result.op.type in ("Add", "AddV2", "Sub"):
            left, right = result.op.inputs
            for counter, step in [(left, right)] if result.op.type == "Sub" else [(left, right), (right, left)]:
                if self._aliases.input_behind(counter) == position and step.shape.rank == 0:
                    return step, -1 if result.op.type == "Sub" else 1
        return None

    def _limits(self) -> list[Limit] | None:
        fixed: set[str] = set()
        positions = {tensor.op: i for i, tensor in enumerate(self.condition.inputs)}
        for op in self.condition.get_operations():
            if op.op_def.is_stateful:
                return None
            if op in positions:
                is_fixed = positions[op] in self.unchanged
            else:
                is_fixed = all(tensor.name in fixed for tensor in op.inputs)
            if is_fixed:
                fixed.update(tensor.name for tensor in op.outputs)
        limits, terms = [], list(self.condition.outputs)
        while terms:
            op = before_identities(terms.pop()).op
            if op.type == "LogicalAnd":
                terms += op.inputs
            elif op.type in _COMPARISONS and op.inputs[1].name in fixed and op.inputs[1].shape.rank == 0:
                position = self._aliases.input_behind(op.inputs[0])
                if position is None or position not in self.steps:
                    return None
                limits.append(Limit(position, op.inputs[1], *_COMPARISONS[op.type]))
            elif op.type != "Const" or op.outputs[0].shape.rank or not tf.get_static_value(op.outputs[0]):
                return None
        return limits or None
