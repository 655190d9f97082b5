"""While."""

from __future__ import annotations

from functools import reduce
from typing import Any, NamedTuple

import tensorflow as tf

from yobx._errors import ConversionError
from yobx.builder.dtypes import DType
from yobx.builder.lowering.axes import as_int64
from yobx.builder.lowering.control import LoopBody, OuterSizes
from yobx.tensorflow.bindings import Resource
from yobx.tensorflow.counting import Counting
from yobx.tensorflow.lists import TensorList, values_in
from yobx.tensorflow.loop_variables import ALL_SIZES, Attempt, Carried, LoopList
from yobx.tensorflow.ops.branch_ops import truth
from yobx.tensorflow.ops.common import Builder, State
from yobx.tensorflow.registry import built_in
from yobx.tensorflow.scope import CHECKED, current_value

#: A size may depend on another through any number of iterations. After this many attempts all count as changing.
_HOPEFUL_ATTEMPTS = 5


class _Assignment(NamedTuple):
    """The body assigns to the variable at this position. The flag of the checks has none, and counts as -1."""

    position: int
    dtype: DType


@built_in("While", "StatelessWhile")
def convert_while(g: Builder, sts: State, outputs: list[str], op: tf.Operation) -> list[Any]:
    return _Loop(g, sts, op).convert()


class _Loop:
    def __init__(self, g: Builder, sts: State, op: tf.Operation) -> None:
        self._g, self._sts = g, sts
        self._condition, self._body = sts.step.bodies
        self._counting = Counting(op, sts.shared.aliases)
        self._changes = sts.shared.changes.setdefault(op, set())
        self._initial: list[Any] = [None] * len(op.inputs)
        for position in sts.step.live:
            value = sts[op.inputs[position].name]
            if isinstance(value, TensorList) and position in self._counting.unchanged:
                value = value.settled(g)  # Once, not in every iteration.
            self._initial[position] = value
        self._changing = [position for position in sts.step.live if position not in self._counting.unchanged]
        self._steps = {p: step for p in self._changing if (step := self._constant_step(p))}
        self._lists = {
            position: LoopList(position, value, self._is_stacked(op.outputs[position]))
            for position in self._changing
            if isinstance(value := self._initial[position], TensorList)
        }

    def convert(self) -> list[Any]:
        g, sts = self._g, self._sts
        before = sts.enter(g, self._condition, self._initial, sts.variables)
        first, trips = truth(g, before.results[0]), self._trip_count(before)
        if g.get_constant(trips or first) == 0:
            return self._initial
        sizes = OuterSizes(g, [*values_in(self._initial), *sts.variables.values()])
        refused = sts.shared.findings.count
        attempts = 0
        while (results := self._attempt(Attempt(g, sizes, self._changes, LoopBody(g)), first, trips)) is None:
            sts.shared.findings.keep_first(refused)
            attempts += 1
            if attempts == _HOPEFUL_ATTEMPTS:
                self._changes.add(ALL_SIZES)
        return results

    def _attempt(self, attempt: Attempt, first: str, trips: str | None) -> list[Any] | None:
        """The loop's results, unless the body showed an assumption to be false."""
        sts, g, inputs = self._sts, attempt.body.g, list(self._initial)
        counted = [position for position, step in self._steps.items() if step == 1 and trips is not None]
        carried = {}
        for position in self._changing:
            if position in counted:
                inputs[position] = self._counter(g, position, attempt.body.iteration)
            elif position in self._lists:
                inputs[position] = self._lists[position].enter(attempt)
            elif isinstance(inputs[position], str):
                carried[position] = Carried(attempt, position, inputs[position])
                inputs[position] = carried[position].inner
        state = {}
        for position, dtype in sorted(change for change in self._changes if isinstance(change, _Assignment)):
            resource = CHECKED if position < 0 else self._initial[position]
            if isinstance(resource, Resource) and resource not in state:
                state[resource] = Carried(attempt, position, current_value(self._g, sts.variables, resource, dtype))
        before = sts.variables | {resource: value.inner for resource, value in state.items()}
        variables = dict(before)
        results = sts.enter(g, self._body, inputs, variables).results
        updates = [results[p] if p in self._changing else value for p, value in enumerate(inputs)]
        later = None if trips else truth(g, sts.enter(g, self._condition, updates, variables).results[0])

        for position in self._changing:
            if position in carried:
                carried[position].leave(updates[position])
            elif position in self._lists:
                self._lists[position].leave(updates[position], [inputs[p] for p in self._steps])
            elif isinstance(inputs[position], Resource) and updates[position] is not inputs[position]:
                raise ConversionError("which variable or table it passes on must be known at conversion time")
        for resource, value in variables.items():
            if resource in state:
                state[resource].leave(value)
            elif value != before.get(resource):
                position = -1 if resource is CHECKED else self._initial.index(resource)
                attempt.note(_Assignment(position, g.get_type(value)))
        if not attempt.holds:
            return None

        from_zero = [inputs[p] for p in self._steps if self._steps[p] == 1 and g.get_constant(self._initial[p]) == 0]
        for items in self._lists.values():
            items.scan(from_zero)
        self._close(attempt, trips, None if later is None else (first, later))
        sts.variables.update({resource: value.final for resource, value in state.items()})
        finals = {position: value.final for position, value in carried.items()}
        finals |= {position: self._counter(self._g, position, trips or "") for position in counted}
        finals |= {position: items.final() for position, items in self._lists.items()}
        return [finals.get(position, value) for position, value in enumerate(self._initial)]

    def _close(self, attempt: Attempt, trips: str | None, conditions: tuple[str, str] | None) -> None:
        scans = list(dict.fromkeys(attempt.scans))
        results = attempt.body.close(trips, conditions, [value.update for value in attempt.carried], scans)
        for value, final in zip(attempt.carried, results, strict=False):
            value.final = final
        attempt.stacks = dict(zip(scans, results[len(attempt.carried) :], strict=True))

    def _constant_step(self, position: int) -> int | None:
        if position not in self._counting.steps:
            return None
        tensor, sign = self._counting.steps[position]
        given = self._sts.shared.aliases.input_behind(tensor)
        step = self._g.get_constant(self._initial[given]) if given in self._counting.unchanged else None
        step = tf.get_static_value(tensor) if tensor.op.type == "Const" else step
        return None if step is None else sign * int(step)

    def _trip_count(self, condition: State) -> str | None:
        """How often the loop runs, if that is settled before it starts."""
        g, limits = self._g, self._counting.limits
        if limits is None or any(self._steps.get(position) != 1 for position, _ in limits):
            return None
        spans = [g.op.Sub(as_int64(g, condition[limit.name]), as_int64(g, self._initial[p])) for p, limit in limits]
        return g.op.Max(reduce(g.op.Min, spans), 0)

    def _counter(self, g: Builder, position: int, iterations: str) -> str:
        start = self._initial[position]
        passed = g.op.Cast(iterations, to=g.get_type(start))
        return passed if g.get_constant(start) == 0 else g.op.Add(start, passed)

    def _is_stacked(self, tensor: tf.Tensor) -> bool:
        return any(
            user.outputs[0].name in self._sts.plan.needed
            and (user.outputs[0].dtype != tf.variant or self._is_stacked(user.outputs[0]))
            for user in tensor.consumers()
            if user.type in ("TensorListStack", "Identity", "StopGradient")
        )
