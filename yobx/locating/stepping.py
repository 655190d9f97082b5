"""Runs an ONNX graph node by node, into loops and branches, so that each value can be seen and replaced."""

from __future__ import annotations

from collections import ChainMap, defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from itertools import count
from typing import Any, NamedTuple, TypeAlias

import numpy as np
import onnx

from yobx.builder.export import ExportedModel
from yobx.builder.importing import all_nodes, bodies_of
from yobx.locating.kernels import Failed, Kernels, Node, NodeRun, is_probe
from yobx.parity.onnx_values import stacked
from yobx.parity.tape import MOST_STEPS, Iterations, Tape, TooLong, Value

#: A run that takes this many times the steps of an earlier one is in a loop that does not end.
_SLACK = 10


class Site(NamedTuple):
    """Names a value in every run of one graph: a result of a node, or with no node, one of the source's outputs."""

    node: Node | None
    iterations: Iterations
    position: int


#: Sees each value before anything reads it, and may replace its data.
Observer: TypeAlias = Callable[[Site, Value], None]
_Scope: TypeAlias = ChainMap[str, Value]


class _Graph:
    def __init__(self, proto: onnx.GraphProto, model: onnx.ModelProto, enters_all: bool) -> None:
        self.proto = proto
        self.constants = {tensor.name: onnx.numpy_helper.to_array(tensor) for tensor in proto.initializer}
        self.nodes = [Node(node, model) for node in proto.node]
        self.bodies = {
            node: {entry.name: _Graph(entry.g, model, enters_all) for entry in node.proto.attribute}
            for node in self.nodes
            if node.proto.op_type in ("If", "Loop") and (enters_all or _holds_probes(node.proto))
        }


def _holds_probes(node: onnx.NodeProto) -> bool:
    return any(is_probe(inner) for body in bodies_of(node) for inner in all_nodes(body))


class Stepper:
    """One graph on one feed."""

    def __init__(
        self, model: ExportedModel, feed: Mapping[str, np.ndarray], outputs: Sequence[str | None], kernels: Kernels
    ) -> None:
        """`outputs` has the graph's name for each output of the source."""
        self.model, self._feed, self._outputs, self._kernels = model.skeleton, feed, outputs, kernels
        # Beside Probes, a loop without any stands for one op, and for no loop of the source.
        self._graph = _Graph(self.model.graph, self.model, not any(map(is_probe, all_nodes(self.model.graph))))
        self._most_steps = MOST_STEPS
        self._graph.constants |= {weight.name: weight.read() for weight in model.weights}

    def expect_about(self, tape: Tape) -> None:
        """A later run that is far longer than this one is cut off, and its outputs fail."""
        self._most_steps = min(self._most_steps, _SLACK * len(tape.steps) + 1000)

    def run(self, observe: Observer = lambda site, value: None) -> Tape:
        tape, given = Tape(self._most_steps), {name: Value(array, varies=True) for name, array in self._feed.items()}
        run = _Run(tape, self._kernels, observe)
        try:
            scope: Mapping[str, Value] = run.graph(self._graph, given, ChainMap())
        except TooLong:
            if self._most_steps == MOST_STEPS or not run.open_loops:
                raise
            loop = max(run.open_loops, key=run.open_loops.__getitem__)
            scope = defaultdict(lambda: Value(Failed(f"the Loop {loop.origin.path!r} does not end")))
        self.expect_about(tape)
        tape.outputs = [Value(None) if name is None else scope[name] for name in self._outputs]
        for position, name in enumerate(self._outputs):
            if name is not None:
                observe(Site(None, (), position), scope[name])
        return tape


@dataclass
class _Run:
    tape: Tape
    kernels: Kernels
    observe: Observer
    #: The iteration that each running loop is in.
    open_loops: dict[Node, int] = field(default_factory=dict)

    def graph(self, graph: _Graph, given: Mapping[str, Value], outer: _Scope) -> _Scope:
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
                results = self.tape.run(node.origin, inputs, NodeRun(self.kernels, node)).outputs
                scope.update(zip(node.results, results, strict=True))
            for position, value in enumerate(results):
                self.observe(Site(node, self.tape.iterations, position), value)
        return scope

    def _body(self, body: _Graph, inputs: Sequence[Value], outer: _Scope) -> list[Value]:
        scope = self.graph(body, {info.name: x for info, x in zip(body.proto.input, inputs, strict=True)}, outer)
        return [scope[info.name] for info in body.proto.output]

    def _branch(self, node: Node, bodies: Mapping[str, _Graph], scope: _Scope) -> list[Value]:
        condition = scope[node.proto.input[0]]
        if isinstance(condition.data, Failed):
            return [condition] * len(node.proto.output)
        results = self._body(bodies["then_branch" if condition.data else "else_branch"], [], scope)
        return self._chosen_by([condition], node, results)

    def _loop(self, node: Node, bodies: Mapping[str, _Graph], scope: _Scope) -> list[Value]:
        body, defaults = bodies["body"], (np.array(np.iinfo(np.int64).max), np.array(True))
        names = [*node.proto.input, "", ""][:2]
        trips, goes_on = (scope[name] if name else Value(x) for name, x in zip(names, defaults, strict=True))
        carried, rows = [scope[name] for name in node.proto.input[2:]], []
        for number in count():
            if failed := [value for value in (trips, goes_on) if isinstance(value.data, Failed)]:
                return failed[:1] * len(node.proto.output)
            if number >= trips.data or not goes_on.data:
                break
            self.open_loops[node] = number
            with self.tape.iteration(number):
                goes_on, *results = self._body(body, [Value(np.array(number, np.int64)), goes_on, *carried], scope)
            del self.open_loops[node]
            carried = results[: len(carried)]
            rows.append(results[len(carried) :])
        for index, info in enumerate(body.proto.output[1 + len(carried) :]):
            carried += self.tape.run(node.origin, [row[index] for row in rows], partial(_stack, info.type)).outputs
        return self._chosen_by([trips, goes_on], node, carried)

    def _chosen_by(self, conditions: list[Value], node: Node, values: list[Value]) -> list[Value]:
        results = [self.tape.hand_on(node.origin, value, conditions) for value in values]
        for position, value in enumerate(results):
            self.observe(Site(node, self.tape.iterations, position), value)
        return results


def _stack(declared: onnx.TypeProto, rows: list[Any]) -> list[Any]:
    if failed := [row for row in rows if isinstance(row, Failed)]:
        return failed[:1]
    if len({row.shape for row in rows}) > 1:
        return [Failed("the rows of a Loop's scan output differ in shape")]
    return [stacked(rows, declared)]
