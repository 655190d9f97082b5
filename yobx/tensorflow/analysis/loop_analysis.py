"""Finds a While op's invariant variables and its counters, and whether the counters alone end the loop."""

from __future__ import annotations

import tensorflow as tf

from yobx.tensorflow.analysis.nested_functions import Aliases, before_identities, bodies


class LoopAnalysis:
    """The analysis of one While op. It identifies each loop variable by its position."""

    def __init__(self, op: tf.Operation, aliases: Aliases) -> None:
        self._aliases = aliases
        self.condition, self.body = bodies(op)
        self.unchanged = {i for i, result in enumerate(self.body.outputs) if aliases.input_behind(result) == i}
        #: For each counter, the tensor of the body that is its step, and 1 if the step is added or -1 if subtracted.
        self.steps = {i: step for i in range(len(self.body.outputs)) if (step := self._step(i)) is not None}
        #: Each counter with its limit, if the condition tests only that counters are below fixed limits. Otherwise it
        #: is None.
        self.limits = self._limits()

    def _step(self, position: int) -> tuple[tf.Tensor, int] | None:
        result = before_identities(self.body.outputs[position])
        is_integer = result.dtype in (tf.int32, tf.int64) and self.body.inputs[position].shape.rank == 0
        if is_integer and result.op.type in ("Add", "AddV2", "Sub"):
            left, right = result.op.inputs
            for counter, step in [(left, right)] if result.op.type == "Sub" else [(left, right), (right, left)]:
                if self._aliases.input_behind(counter) == position and step.shape.rank == 0:
                    return step, -1 if result.op.type == "Sub" else 1
        return None

    def _limits(self) -> list[tuple[int, tf.Tensor]] | None:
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
            elif op.type == "Less" and op.inputs[1].name in fixed and op.inputs[1].shape.rank == 0:
                position = self._aliases.input_behind(op.inputs[0])
                if position is None or position not in self.steps:
                    return None
                limits.append((position, op.inputs[1]))
            elif op.type != "Const" or op.outputs[0].shape.rank or not tf.get_static_value(op.outputs[0]):
                return None
        return limits or None
