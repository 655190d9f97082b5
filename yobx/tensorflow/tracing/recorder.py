"""Runs a function's graph op by op, and records every value on a `Tape`."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from functools import partial
from typing import Any, TypeAlias

import numpy as np
import tensorflow as tf

from yobx.frontend.fixed_draws import FixedDraws
from yobx.frontend.recorder import Recorder
from yobx.frontend.runs import SourceError
from yobx.frontend.tape import Branch, Tape, Value
from yobx.tensorflow.analysis.nested_functions import ASSIGNMENT, BRANCHES, LOOPS, arguments
from yobx.tensorflow.analysis.op_paths import Place, origin_of
from yobx.tensorflow.analysis.planner import CHECKS, PRINTS, Plan, PlannedOp
from yobx.tensorflow.analysis.xla_modules import XLA_CALL, module_of
from yobx.tensorflow.registry import RANDOM
from yobx.tensorflow.tracing.composite_tensors import as_tensor
from yobx.tensorflow.tracing.fixed_draws import Kernel, stand_in
from yobx.tensorflow.tracing.op_behaviors import behavior_of
from yobx.tensorflow.tracing.operand_roles import roles_of
from yobx.tensorflow.tracing.prepared_graph import PreparedGraph
from yobx.tensorflow.translation.bindings import is_plain, stored_array

#: The `Value`s of a function's inputs or results, with None for each one that no result needs.
_Values: TypeAlias = Sequence[Any]
#: The ops that are told how large their result is, each with the position of that operand.
_SIZE_OPERANDS = {"Fill": 0} | dict.fromkeys(
    ("ResizeArea", "ResizeBicubic", "ResizeBilinear", "ResizeNearestNeighbor", "ScaleAndTranslate", "Tile"), 1
)


def record(
    graph: PreparedGraph,
    place: Place,
    given: Sequence[tf.Tensor],
    captures: Sequence[tf.Tensor],
    state: Mapping[int, tf.Variable],
    reseeded: Collection[int],
    draws: FixedDraws | None,
    max_elements: float,
) -> Tape:
    """Runs `graph` on the arguments `given` and on `captures`, and returns the tape.

    `state` has the variables that the graph assigns to, by their positions among its inputs. `reseeded` has the
    positions of the generators that the ONNX model starts at a random state. `draws` replaces random values. An op
    that is asked for more than `max_elements` ends the run with `SourceError`.
    """
    tape = Tape(behavior_of)
    tape.inputs = [Value(_data(x), varies=True, native=x) for x in given]
    inputs = [*tape.inputs, *(Value(_data(x), native=x) for x in captures)]
    for position in reseeded:
        inputs[position].is_random = True
    variables = {inputs[position]: variable for position, variable in state.items()}
    recorder = _FunctionRecorder(tape, graph, variables, draws, max_elements)
    tape.inputs += recorder.contents.values()
    results = recorder.record_function(graph.plan, inputs, place)
    tape.outputs = [*results, *recorder.contents.values()]
    return tape


class _FunctionRecorder(Recorder):
    def __init__(
        self,
        tape: Tape,
        graph: PreparedGraph,
        variables: dict[Value, tf.Variable],
        draws: FixedDraws | None,
        max_elements: float,
    ) -> None:
        super().__init__(tape, _data)
        self._graph = graph
        self._variables, self._draws, self._max_elements = variables, draws, max_elements
        #: A loop's constants are recorded once, and not in each iteration.
        self._constants: dict[tf.Operation, _Values] = {}
        #: Maps the handle of each variable that is state to the variable's current value.
        self.contents = {handle: Value(_data(x.read_value()), varies=True) for handle, x in variables.items()}

    def record_function(self, plan: Plan, inputs: _Values, place: Place) -> _Values:
        values = dict(zip((tensor.name for tensor in plan.graph.inputs), inputs, strict=True))
        for step in plan.steps:
            op = step.op
            results = self._record_nested(step, values, place) if step.bodies else self._record_op(step, values, place)
            for index, (tensor, result) in enumerate(zip(op.outputs, results, strict=False)):
                values[tensor.name] = result
                if result is not None:
                    self.tape.store_result(place.key(op, index), result)
        return [values.get(tensor.name) for tensor in plan.graph.outputs]

    def _record_op(self, step: PlannedOp, values: Mapping[str, Any], place: Place) -> _Values:
        op = step.op
        if op in self._constants:
            return self._constants[op]
        inputs = [values[tensor.name] for tensor in step.inputs]
        if op.type in CHECKS | PRINTS or (op.type.startswith("Identity") and op.outputs[0].dtype == tf.resource):
            return inputs
        if op.type == XLA_CALL:
            results = module_of(op, place.path(op)).record(self.tape, inputs, place.key(op, 0))
            for value, tensor in zip(results, op.outputs, strict=True):
                value.native = as_tensor(value.data, tensor.dtype)
            return results
        origin = origin_of(op, place.path(op))
        run: Kernel = partial(self._graph.run, op)
        draws = op.type in RANDOM or any(value.is_random and not value.is_array for value in inputs)
        is_random = draws or any(seed.is_random for seed in inputs[1:])
        if self._draws and is_random and (fixed := stand_in(op, self._draws)):
            run, count = fixed
            inputs, draws = inputs[:count], False
        sizes = inputs[_SIZE_OPERANDS[op.type]] if op.type in _SIZE_OPERANDS else None
        if sizes is not None and sizes.varies and sizes.data.prod(dtype=float) > self._max_elements:
            raise SourceError(f"its sizes grow past {self._max_elements:,} elements at {origin.path}")
        roles = partial(roles_of, op, inputs)
        with self.running_op(origin, inputs, roles):
            tensors = run([value.native for value in inputs])
        handles = [value for value in inputs if value in self._variables]
        written = handles if ASSIGNMENT.fullmatch(op.type) else []
        tensors += (self._variables[handle].read_value() for handle in written)
        inputs += (self.contents[handle] for handle in handles)
        results = self.add_op(origin, inputs, partial(_run_on_data, op, run), tensors, draws, roles)
        if op.type == "Const":
            self._constants[op] = results
        self.contents.update(zip(written, results[len(op.outputs) :], strict=True))
        return results

    def _record_nested(self, step: PlannedOp, values: Mapping[str, Any], place: Place) -> _Values:
        op, inner = step.op, place.inside(step.op)
        results: _Values = [values.get(tensor.name) for tensor in arguments(op)]
        conditions = [values[op.inputs[0].name]] if op.type in BRANCHES else []
        if op.type in LOOPS:
            condition, body = (partial(self.record_function, plan, place=inner) for plan in step.bodies)
            results, conditions = self.run_while(condition, body, results, _is_true)
        else:
            choice = _branch_taken(op, conditions[0].data, len(step.bodies)) if conditions else 0
            if conditions:
                self.tape.branches.append(
                    Branch(origin_of(op, place.path(op)), conditions[0], choice, len(step.bodies))
                )
            results = self.record_function(step.bodies[choice], results, inner)
        if step.is_call:
            return results
        origin = origin_of(op, place.path(op))
        return [
            y if y is None or y in self._variables else self.tape.add_control_flow_result(origin, y, conditions)
            for y in results
        ]


def _is_true(condition: np.ndarray) -> bool:
    """Whether If and While take a condition as true: a scalar by its value, any other array if it is not empty."""
    return bool(condition.size if condition.ndim else condition.item())


def _branch_taken(op: tf.Operation, selector: np.ndarray, branches: int) -> int:
    """Returns the position of the branch that runs. A Case runs its last branch for an index out of range."""
    if op.type.endswith("If"):
        return 0 if _is_true(selector) else 1
    return selector.item() if 0 <= selector.item() < branches else branches - 1


def _run_on_data(op: tf.Operation, run: Kernel, data: list[Any]) -> list[Any]:
    pairs = zip(data, op.inputs, strict=False)
    return [*map(_data, run([as_tensor(x, y.dtype) if isinstance(x, np.ndarray) else x for x, y in pairs]))]


def _data(tensor: tf.Tensor) -> Any:
    return stored_array(tensor) if is_plain(tensor.dtype.real_dtype) else tensor
