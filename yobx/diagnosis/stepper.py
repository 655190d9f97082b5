"""Runs an ONNX graph node by node, into loops and branches, so that each value can be seen and replaced."""

from __future__ import annotations

from collections import ChainMap, defaultdict
from collections.abc import Callable, Mapping, Sequence
from copy import copy
from dataclasses import dataclass, field
from functools import partial
from itertools import count
from typing import Any, NamedTuple, TypeAlias

import numpy as np
import onnx

from yobx.builder.export import ExportedModel
from yobx.builder.onnx_io.importer import all_nodes, bodies_of
from yobx.diagnosis.node_runner import Failed, IsolatedNode, NodeCompute, NodeRunner, is_probe
from yobx.diagnosis.onnx_behaviors import behavior_of
from yobx.diagnosis.onnx_roles import roles_of
from yobx.frontend.tape import MAX_STEPS, Branch, Iterations, Tape, TooManySteps, Value
from yobx.parity.onnx_values import stack_scan_output

#: A run that takes this many times the steps of an earlier run is taken to be in a loop that does not end.
_ENDLESS_FACTOR = 10


class GraphPosition(NamedTuple):
    """Identifies a value across the runs of one graph: a result of a node, or an output of the model."""

    #: None for an output of the model.
    node: IsolatedNode | None
    iterations: Iterations
    #: The index among the node's results, or among the source's outputs.
    output_index: int

    @property
    def is_output(self) -> bool:
        return self.node is None


#: An observer sees each value before any node reads it, and may replace its data.
Observer: TypeAlias = Callable[[GraphPosition, Value], None]
_Scope: TypeAlias = ChainMap[str, Value]


class _Graph:
    """A graph that is ready for stepping. An If or Loop that is not in `bodies` runs as a single node."""

    def __init__(self, proto: onnx.GraphProto, model: onnx.ModelProto, enters_all: bool) -> None:
        self.proto = proto
        self.constants = {tensor.name: onnx.numpy_helper.to_array(tensor) for tensor in proto.initializer}
        self.nodes = [IsolatedNode(node, model) for node in proto.node]
        self.bodies = {
            node: {entry.name: _Graph(entry.g, model, enters_all) for entry in node.proto.attribute}
            for node in self.nodes
            if node.proto.op_type in ("If", "Loop") and (enters_all or _holds_probes(node.proto))
        }


def _holds_probes(node: onnx.NodeProto) -> bool:
    return any(is_probe(inner) for body in bodies_of(node) for inner in all_nodes(body))


class Stepper:
    """Runs one graph on one feed, as often as needed."""

    def __init__(
        self, model: ExportedModel, feed: Mapping[str, np.ndarray], outputs: Sequence[str | None], runner: NodeRunner
    ) -> None:
        """`outputs` has the graph's name for each output of the source, or None where the graph lacks that output."""
        self.model, self._feed, self._outputs, self._runner = model.skeleton, feed, outputs, runner
        # In a graph with probes, a loop that holds none implements one source op, and is not a loop of the source.
        has_probes = any(map(is_probe, all_nodes(self.model.graph)))
        self._graph = _Graph(self.model.graph, self.model, enters_all=not has_probes)
        self._graph.constants |= {weight.name: weight.read() for weight in model.weights}
        self._max_steps = MAX_STEPS

    def given(self, feed: Mapping[str, np.ndarray]) -> Stepper:
        """Returns a stepper for another feed, which shares this one's weights and sessions."""
        other = copy(self)
        other._feed = feed  # noqa: SLF001
        return other

    def limit_steps_by(self, tape: Tape) -> None:
        """Cuts off any later run that is far longer than `tape`. The outputs of such a run are `Failed`."""
        self._max_steps = min(self._max_steps, _ENDLESS_FACTOR * len(tape.steps) + 1000)

    def run(self, observe: Observer = lambda position, value: None) -> Tape:
        tape = Tape(behavior_of, self._max_steps)
        inputs = {name: Value(array, varies=True) for name, array in self._feed.items()}
        tape.inputs = list(inputs.values())
        run = _Run(tape, self._runner, observe)
        try:
            scope: Mapping[str, Value] = run.graph(self._graph, inputs, ChainMap())
        except TooManySteps:
            if self._max_steps == MAX_STEPS or not run.open_loops:
                raise
            loop = max(run.open_loops, key=run.open_loops.__getitem__)
            scope = defaultdict(lambda: Value(Failed(f"the Loop {loop.origin.path!r} does not end")))
        self.limit_steps_by(tape)
        tape.outputs = [Value(None) if name is None else scope[name] for name in self._outputs]
        for index, name in enumerate(self._outputs):
            if name is not None:
                observe(GraphPosition(None, (), index), scope[name])
        return tape


@dataclass
class _Run:
    """The state of one run of a `Stepper`."""

    tape: Tape
    runner: NodeRunner
    observe: Observer
    #: The iteration that each running loop is in.
    open_loops: dict[IsolatedNode, int] = field(default_factory=dict)

    def graph(self, graph: _Graph, given: Mapping[str, Value], outer: _Scope) -> _Scope:
        """Runs a graph on the `given` inputs, and returns its values by name."""
        scope = outer.new_child({**{name: Value(array) for name, array in graph.constants.items()}, **given})
        for node in graph.nodes:
            inputs = [scope[name] for name in node.operands]
            if is_probe(node.proto):
                results = inputs
            elif node in graph.bodies:
                follow = self._loop if node.proto.op_type == "Loop" else self._branch
                scope.update(zip(node.proto.output, follow(node, graph.bodies[node], scope), strict=True))
                continue
            else:
                roles = partial(roles_of, node.proto, inputs)
                step = self.tape.run(node.origin, inputs, NodeCompute(self.runner, node), roles)
                results = step.outputs
                if self.tape.rejected is None and any(isinstance(value.data, Failed) for value in results):
                    self.tape.rejected = step
                scope.update(zip(node.results, results, strict=True))
            self._observe_results(node, results)
        return scope

    def _observe_results(self, node: IsolatedNode, results: list[Value]) -> None:
        for index, value in enumerate(results):
            self.observe(GraphPosition(node, self.tape.iterations, index), value)

    def _body(self, body: _Graph, inputs: Sequence[Value], outer: _Scope) -> list[Value]:
        scope = self.graph(body, {info.name: x for info, x in zip(body.proto.input, inputs, strict=True)}, outer)
        return [scope[info.name] for info in body.proto.output]

    def _branch(self, node: IsolatedNode, bodies: Mapping[str, _Graph], scope: _Scope) -> list[Value]:
        condition = scope[node.proto.input[0]]
        if isinstance(condition.data, Failed):
            return [condition] * len(node.proto.output)
        self.tape.branches.append(Branch(node.origin, condition, 0 if condition.data else 1, 2))
        results = self._body(bodies["then_branch" if condition.data else "else_branch"], [], scope)
        return self._control_flow_results(node, results, [condition])

    def _loop(self, node: IsolatedNode, bodies: Mapping[str, _Graph], scope: _Scope) -> list[Value]:
        def optional_input(index: int, default: Any) -> Value:
            name = node.proto.input[index] if index < len(node.proto.input) else ""
            return scope[name] if name else Value(np.array(default))

        body = bodies["body"]
        trip_count, condition = optional_input(0, np.iinfo(np.int64).max), optional_input(1, True)
        carried = [scope[name] for name in node.proto.input[2:]]
        rows = []
        for number in count():
            if failed := [value for value in (trip_count, condition) if isinstance(value.data, Failed)]:
                return failed[:1] * len(node.proto.output)
            if number >= trip_count.data or not condition.data:
                break
            self.open_loops[node] = number
            with self.tape.iteration(number):
                condition, *results = self._body(body, [Value(np.array(number, np.int64)), condition, *carried], scope)
            del self.open_loops[node]
            carried = results[: len(carried)]
            rows.append(results[len(carried) :])
        for index, info in enumerate(body.proto.output[1 + len(carried) :]):
            carried += self.tape.run(node.origin, [row[index] for row in rows], partial(_stack, info.type)).outputs
        return self._control_flow_results(node, carried, [trip_count, condition])

    def _control_flow_results(self, node: IsolatedNode, values: list[Value], conditions: list[Value]) -> list[Value]:
        """Records `values` as the results of an If or a Loop, which also depend on its `conditions`."""
        results = [self.tape.add_control_flow_result(node.origin, value, conditions) for value in values]
        self._observe_results(node, results)
        return results


def _stack(declared: onnx.TypeProto, rows: list[Any]) -> list[Any]:
    if failed := [row for row in rows if isinstance(row, Failed)]:
        return failed[:1]
    if len({row.shape for row in rows}) > 1:
        return [Failed("the rows of a Loop's scan output differ in shape")]
    return [stack_scan_output(rows, declared)]
