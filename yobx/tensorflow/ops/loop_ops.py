"""While loops, which become ONNX Loop nodes."""

from __future__ import annotations

from functools import reduce
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

from yobx._errors import ConversionError
from yobx.builder.axes import END, as_int64
from yobx.builder.dtypes import DType
from yobx.lowering.control_flow import LoopBody, OuterSizes
from yobx.tensorflow.analysis.loop_analysis import Limit, LoopAnalysis
from yobx.tensorflow.ops.branch_ops import as_condition
from yobx.tensorflow.ops.common import Builder, State
from yobx.tensorflow.registry import built_in
from yobx.tensorflow.translation.bindings import Resource
from yobx.tensorflow.translation.loop_variables import ALL_SIZES, Attempt, Carried, LoopList
from yobx.tensorflow.translation.scope import CHECKED, current_value
from yobx.tensorflow.translation.tensor_lists import TensorList, values_in

#: A change in one size may reach another only after any number of iterations, and each attempt finds one more step.
#: After this many attempts, every size is taken to change.
_OPTIMISTIC_ATTEMPTS = 5


class _Assignment(NamedTuple):
    """Records that the body assigns to the variable at this position among the loop's inputs.

    Position -1 means `CHECKED`, which is not an input of the loop.
    """

    position: int
    dtype: DType


@built_in("While", "StatelessWhile")
def convert_while(g: Builder, sts: State, outputs: list[str], op: tf.Operation) -> list[Any]:
    return _Loop(g, sts, op).convert()


class _Loop:
    """The conversion of one While. Loop variables are identified by their position among the op's inputs.

    The body is first converted on the assumption that sizes and variables stay unchanged, and that lists are only
    written to. If the body disproves an assumption, it is converted again without that assumption.
    """

    def __init__(self, g: Builder, sts: State, op: tf.Operation) -> None:
        self._g, self._sts = g, sts
        self._condition, self._body = sts.step.bodies
        self._analysis = LoopAnalysis(op, sts.shared.aliases)
        self._changes = sts.shared.changes.setdefault(op, set())
        self._initial: list[Any] = [None] * len(op.inputs)
        for position in sts.step.live:
            value = sts[op.inputs[position].name]
            if isinstance(value, TensorList) and position in self._analysis.unchanged:
                value = value.with_writes_applied(g)  # Applies the pending writes once, and not in every iteration.
            self._initial[position] = value
        self._changing = [position for position in sts.step.live if position not in self._analysis.unchanged]
        #: The constant step of each counter, by its position.
        self._steps = {p: step for p in self._changing if (step := self._constant_step(p))}
        self._lists = {
            position: LoopList(position, value, self._is_stacked(op.outputs[position]))
            for position in self._changing
            if isinstance(value := self._initial[position], TensorList)
        }

    def convert(self) -> list[Any]:
        g, sts = self._g, self._sts
        condition = sts.enter(g, self._condition, self._initial, sts.variables)
        first_condition = as_condition(g, condition.results[0])
        trip_count = self._trip_count(condition)
        if g.get_constant(trip_count or first_condition) == 0:
            return self._initial
        sizes = OuterSizes(g, [*values_in(self._initial), *sts.variables.values()])
        refusal_count = sts.shared.refusals.count
        attempts = 0
        while True:
            results = self._attempt(Attempt(g, sizes, self._changes, LoopBody(g)), first_condition, trip_count)
            if results is not None:
                return results
            sts.shared.refusals.keep_first(refusal_count)  # Drops what was refused under false assumptions.
            attempts += 1
            if attempts == _OPTIMISTIC_ATTEMPTS:
                self._changes.add(ALL_SIZES)

    def _attempt(self, attempt: Attempt, first_condition: str, trip_count: str | None) -> list[Any] | None:
        """Converts the body once. Returns the loop's results, or None if the body disproved an assumption."""
        sts, g = self._sts, attempt.body.g
        inputs = list(self._initial)
        # These counters follow from the iteration number, so the Loop need not carry them.
        counted = [position for position, step in self._steps.items() if step == 1 and trip_count is not None]
        carried = {}
        for position in self._changing:
            if position in counted:
                inputs[position] = self._counter(g, position, attempt.body.iteration)
            elif position in self._lists:
                inputs[position] = self._lists[position].enter(attempt)
            elif isinstance(inputs[position], str):
                carried[position] = Carried(attempt, position, inputs[position])
                inputs[position] = carried[position].inner
        carried_variables = {}
        for position, dtype in sorted(change for change in self._changes if isinstance(change, _Assignment)):
            resource = CHECKED if position < 0 else self._initial[position]
            if isinstance(resource, Resource) and resource not in carried_variables:
                initial = current_value(self._g, sts.variables, resource, dtype)
                carried_variables[resource] = Carried(attempt, position, initial)
        on_entry = sts.variables | {resource: value.inner for resource, value in carried_variables.items()}
        variables = dict(on_entry)
        results = sts.enter(g, self._body, inputs, variables).results
        updates = [results[p] if p in self._changing else value for p, value in enumerate(inputs)]
        next_condition = None
        if trip_count is None:
            next_condition = as_condition(g, sts.enter(g, self._condition, updates, variables).results[0])

        for position in self._changing:
            if position in carried:
                carried[position].leave(updates[position])
            elif position in self._lists:
                self._lists[position].leave(updates[position], [inputs[p] for p in self._steps])
            elif isinstance(inputs[position], Resource) and updates[position] is not inputs[position]:
                raise ConversionError("which variable or table it passes on must be known at conversion time")
        for resource, value in variables.items():
            if resource in carried_variables:
                carried_variables[resource].leave(value)
            elif value != on_entry.get(resource):
                position = -1 if resource is CHECKED else self._initial.index(resource)
                attempt.note(_Assignment(position, g.get_type(value)))
        if not attempt.holds:
            return None

        iteration_numbers = [
            inputs[p] for p in self._steps if self._steps[p] == 1 and g.get_constant(self._initial[p]) == 0
        ]
        for items in self._lists.values():
            items.scan(iteration_numbers)
        self._close(attempt, trip_count, None if next_condition is None else (first_condition, next_condition))
        sts.variables.update({resource: value.final for resource, value in carried_variables.items()})
        finals = {position: value.final for position, value in carried.items()}
        finals |= {position: self._counter(self._g, position, trip_count or "") for position in counted}
        finals |= {position: items.final() for position, items in self._lists.items()}
        return [finals.get(position, value) for position, value in enumerate(self._initial)]

    def _close(self, attempt: Attempt, trip_count: str | None, conditions: tuple[str, str] | None) -> None:
        """Adds the Loop node, and records its outputs in the attempt."""
        scans = list(dict.fromkeys(attempt.scans))
        results = attempt.body.close(trip_count, conditions, [value.update for value in attempt.carried], scans)
        for value, final in zip(attempt.carried, results, strict=False):
            value.final = final
        attempt.stacks = dict(zip(scans, results[len(attempt.carried) :], strict=True))

    def _constant_step(self, position: int) -> int | None:
        """Returns what each iteration adds to a loop variable, or None unless it is a counter with a constant step."""
        if position not in self._analysis.steps:
            return None
        tensor, sign = self._analysis.steps[position]
        source = self._sts.shared.aliases.input_behind(tensor)
        step = self._g.get_constant(self._initial[source]) if source in self._analysis.unchanged else None
        step = tf.get_static_value(tensor) if tensor.op.type == "Const" else step
        return None if step is None else sign * int(step)

    def _trip_count(self, condition: State) -> str | None:
        """Returns the number of iterations, or None unless it can be computed before the loop starts."""
        g, limits = self._g, self._analysis.limits
        spans = [self._steps_within(limit, condition[limit.bound.name]) for limit in limits or ()]
        return g.op.Max(reduce(g.op.Min, spans), 0) if spans and None not in spans else None

    def _steps_within(self, limit: Limit, bound: str) -> str | None:
        """Returns for how many iterations a counter keeps to its limit, which may come out negative, or None."""
        g, start, step = self._g, self._initial[limit.position], self._steps.get(limit.position, 0)
        if step * limit.direction <= 0:
            return None
        if step == 1 and not limit.is_inclusive:
            return g.op.Sub(as_int64(g, bound), as_int64(g, start))
        first, last = g.get_constant(start), g.get_constant(bound)
        if first is None or last is None:
            return None
        count = -((int(first) - int(last) - limit.direction * limit.is_inclusive) // step)
        # A counter that wraps around before it passes the bound does not end the loop.
        dtype = np.iinfo(first.dtype)
        ends = dtype.min <= int(first) + count * step <= dtype.max
        return g.constant(min(max(count, 0), END)) if ends else None

    def _counter(self, g: Builder, position: int, iterations: str) -> str:
        """Returns the value that a counter with a step of 1 has after this many iterations."""
        start = self._initial[position]
        passed = g.op.Cast(iterations, to=g.get_type(start))
        return passed if g.get_constant(start) == 0 else g.op.Add(start, passed)

    def _is_stacked(self, tensor: tf.Tensor) -> bool:
        """Whether a needed TensorListStack reads this list, directly or through identities."""
        return any(
            user.outputs[0].name in self._sts.plan.needed
            and (user.outputs[0].dtype != tf.variant or self._is_stacked(user.outputs[0]))
            for user in tensor.consumers()
            if user.type in ("TensorListStack", "Identity", "StopGradient")
        )
