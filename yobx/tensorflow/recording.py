"""Runs a function's graph op by op, and keeps every value."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from functools import partial
from typing import Any, TypeAlias

import numpy as np
import tensorflow as tf

from yobx.parity.tape import Tape, Value
from yobx.tensorflow.bindings import is_plain, stored_array
from yobx.tensorflow.borders import as_tensor
from yobx.tensorflow.internals import run_eagerly
from yobx.tensorflow.nesting import ASSIGNMENT, BRANCHES, LOOPS, arguments
from yobx.tensorflow.places import Place, origin_of
from yobx.tensorflow.planning import CHECKS, PRINTS, Plan, Planner, Step
from yobx.tensorflow.registry import RANDOM
from yobx.tensorflow.seeds import SPLIT_AMONG_THREADS, on_one_thread

#: None stands for what no result needs.
_Values: TypeAlias = Sequence[Any]


def record(
    graph: tf.Graph,
    place: Place,
    given: Sequence[tf.Tensor],
    captures: Sequence[tf.Tensor],
    state: Mapping[int, tf.Variable],
    reseeded: Collection[int],
) -> Tape:
    """`state` has the variables that the graph assigns to, by their positions among its inputs.

    `reseeded` has the positions of the generators that the file starts at a random state.
    """
    tape = Tape()
    tape.inputs = [Value(_data(x), varies=True, held=x) for x in given]
    inputs = [*tape.inputs, *(Value(_data(x), held=x) for x in captures)]
    for position in reseeded:
        inputs[position].is_random = True
    recorder = _Recorder(tape, {inputs[position]: variable for position, variable in state.items()})
    tape.inputs += recorder.contents.values()
    results = recorder.function(Planner((), matches=False).plan(graph, range(len(graph.outputs))), inputs, place)
    tape.outputs = [*results, *recorder.contents.values()]
    return tape


class _Recorder:
    def __init__(self, tape: Tape, variables: dict[Value, tf.Variable]) -> None:
        self._tape, self._variables = tape, variables
        #: For the handle of each variable that is state, what the variable holds.
        self.contents = {handle: Value(_data(x.read_value()), varies=True) for handle, x in variables.items()}

    def function(self, plan: Plan, inputs: _Values, place: Place) -> _Values:
        values = dict(zip((tensor.name for tensor in plan.graph.inputs), inputs, strict=True))
        for step in plan.steps:
            op = step.op
            results = self._nested(step, values, place) if step.bodies else self._plain(step, values, place)
            for index, (tensor, result) in enumerate(zip(op.outputs, results, strict=False)):
                values[tensor.name] = result
                if result is not None:
                    self._tape.mark(place.key(op, index), result)
        return [values.get(tensor.name) for tensor in plan.graph.outputs]

    def _plain(self, step: Step, values: Mapping[str, Any], place: Place) -> _Values:
        op, inputs = step.op, [values[tensor.name] for tensor in step.inputs]
        if op.type in CHECKS | PRINTS or (op.type.startswith("Identity") and op.outputs[0].dtype == tf.resource):
            return inputs
        tensors = _run(op, [value.held for value in inputs])
        handles = [value for value in inputs if value in self._variables]
        written = handles if ASSIGNMENT.fullmatch(op.type) else []
        tensors += (self._variables[handle].read_value() for handle in written)
        inputs += (self.contents[handle] for handle in handles)
        origin = origin_of(op, place.path(op))
        draws = op.type in RANDOM or any(value.is_random and not value.is_array for value in inputs)
        results = self._tape.add(origin, inputs, partial(_again, op), map(_data, tensors), draws).outputs
        for value, tensor in zip(results, tensors, strict=True):
            value.held = tensor
        self.contents.update(zip(written, results[len(op.outputs) :], strict=True))
        return results

    def _nested(self, step: Step, values: Mapping[str, Any], place: Place) -> _Values:
        op, inner = step.op, place.inside(step.op)
        results: _Values = [values.get(tensor.name) for tensor in arguments(op)]
        conditions = [values[op.inputs[0].name]] if op.type in BRANCHES else []
        if op.type in LOOPS:
            results, conditions = self._loop(step.bodies, results, inner)
        else:
            choice = _choice(op, conditions[0].data, len(step.bodies)) if conditions else 0
            results = self.function(step.bodies[choice], results, inner)
        if step.is_call:
            return results
        origin = origin_of(op, place.path(op))
        return [y if y is None or y in self._variables else self._tape.hand_on(origin, y, conditions) for y in results]

    def _loop(self, plans: Sequence[Plan], values: _Values, place: Place) -> tuple[_Values, list[Value]]:
        """Gives its conditions too. The one that follows an iteration counts as part of it, as in ONNX's Loop."""
        condition, body = plans
        conditions = [*self.function(condition, values, place)]
        while _holds(conditions[-1].data):
            with self._tape.iteration(len(conditions) - 1):
                values = self.function(body, values, place)
                conditions += self.function(condition, values, place)
        return values, conditions


def _holds(condition: np.ndarray) -> bool:
    return bool(condition.size if condition.ndim else condition.item())


def _choice(op: tf.Operation, selector: np.ndarray, branches: int) -> int:
    if op.type.endswith("If"):
        return int(not _holds(selector))
    return selector.item() if 0 <= selector.item() < branches else branches - 1


def _run(op: tf.Operation, tensors: list[tf.Tensor]) -> list[tf.Tensor]:
    if op.type == "Const":
        return [tf.constant(tf.make_ndarray(op.get_attr("value")), op.outputs[0].dtype)]
    if op.type in SPLIT_AMONG_THREADS:
        inputs = {arg.name: x for arg, x in zip(op.op_def.input_arg, tensors, strict=True)}
        settings = {"output_dtype": op.outputs[0].dtype} if op.type == "StatelessMultinomial" else {}
        return [on_one_thread(partial(getattr(tf.raw_ops, op.type), **inputs, **settings))]
    return run_eagerly(op, tensors)


def _again(op: tf.Operation, data: list[Any]) -> list[Any]:
    pairs = zip(data, op.inputs, strict=False)
    return [*map(_data, _run(op, [as_tensor(x, y.dtype) if isinstance(x, np.ndarray) else x for x, y in pairs]))]


def _data(tensor: tf.Tensor) -> Any:
    return stored_array(tensor) if is_plain(tensor.dtype.real_dtype) else tensor
