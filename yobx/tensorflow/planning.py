"""Decides which ops of a graph must be converted: those that the results need, and those with side effects."""

from __future__ import annotations

import re
from collections.abc import Collection, Iterator
from dataclasses import dataclass, field

import tensorflow as tf

from yobx.tensorflow.internals import function_graph
from yobx.tensorflow.registry import MATCHERS, Match

CALLS = frozenset({"PartitionedCall", "StatefulPartitionedCall"})
#: Checks and logging, which an ONNX file cannot do. They are left out with a warning.
DROPPED = frozenset({"Assert", "CheckNumerics", "CheckNumericsV2", "Print", "PrintV2"})
#: Ops that TensorFlow calls stateful, though nothing depends on their running if their results go unused.
_ONLY_READS = re.compile(
    r"ReadVariableOp|ResourceGather(Nd)?|VariableShape|VarIsInitializedOp|VarHandleOp|Timestamp|DisableCopyOnRead"
    r"|LookupTable(Find|Size|Export)V2|Random.*|TruncatedNormal|Multinomial|CudnnRNN.*"
)


@dataclass(frozen=True)
class Step:
    op: tf.Operation
    inputs: Collection[tf.Tensor]
    match: Match | None = None
    #: For a call, the plan of the function that it calls.
    callee: Plan | None = None


@dataclass
class Plan:
    graph: tf.Graph
    steps: list[Step] = field(default_factory=list)
    #: The names of the tensors that the steps and the wanted results read.
    needed: set[str] = field(default_factory=set)
    dropped: list[tf.Operation] = field(default_factory=list)


def bodies(op: tf.Operation) -> Iterator[tf.Graph]:
    """The graphs of the functions that an op holds in its attributes."""
    for definition in op.op_def.attr:
        if definition.type in ("func", "list(func)"):
            value = op.get_attr(definition.name)
            for function in value if definition.type == "list(func)" else [value]:
                if function.name:
                    yield function_graph(op.graph, function.name)


class Planner:
    def __init__(self, overridden: Collection[str]) -> None:
        #: Op types that have a user's converter, and so get no built-in treatment.
        self._overridden = overridden
        self._plans: dict[tuple[tf.Graph, frozenset[int]], Plan] = {}
        self._kinds: dict[str, tuple[bool, bool]] = {}

    def plan(self, graph: tf.Graph, wanted: Collection[int]) -> Plan:
        """The plan that gives the graph's outputs at the positions `wanted`."""
        key = graph, frozenset(wanted)
        if key not in self._plans:
            self._plans[key] = self._make_plan(graph, wanted)
        return self._plans[key]

    def _make_plan(self, graph: tf.Graph, wanted: Collection[int]) -> Plan:
        plan = Plan(graph, needed={graph.outputs[index].name for index in wanted})
        given = {tensor.op for tensor in graph.inputs}
        for op in reversed(_in_dependency_order(graph)):
            if op not in given and (step := self._step(op, plan)) is not None:
                plan.steps.append(step)
                plan.needed.update(tensor.name for tensor in step.inputs)
        plan.steps.reverse()
        plan.dropped.reverse()
        return plan

    def _step(self, op: tf.Operation, plan: Plan) -> Step | None:
        op_type = op.type
        used = [index for index, tensor in enumerate(op.outputs) if tensor.name in plan.needed]
        if op_type in DROPPED and op_type not in self._overridden:
            plan.dropped.append(op)
            return Step(op, op.inputs[:1]) if used else None
        if op_type in CALLS and op_type not in self._overridden:
            callee = self.plan(function_graph(op.graph, op.get_attr("f").name), used)
            pairs = zip(op.inputs, callee.graph.inputs, strict=True)
            return Step(op, [outer for outer, inner in pairs if inner.name in callee.needed], callee=callee)
        if not used and not self._has_effects(op, plan):
            return None
        match = MATCHERS[op_type](op) if op_type in MATCHERS else None
        if match is not None and not any(claimed.type in self._overridden for claimed in match.ops):
            return Step(op, match.inputs, match)
        return Step(op, op.inputs)

    def _has_effects(self, op: tf.Operation, plan: Plan) -> bool:
        if op.type not in self._kinds:
            holds_functions = any("func" in definition.type for definition in op.op_def.attr)
            self._kinds[op.type] = op.op_def.is_stateful and not _ONLY_READS.fullmatch(op.type), holds_functions
        is_stateful, holds_functions = self._kinds[op.type]
        if not is_stateful or not holds_functions:
            return is_stateful
        # `tf.debugging` wraps its Assert in an If, which has no other effect.
        inner = [self.plan(body, ()) for body in bodies(op)]
        if not inner or any(map(_does_something, inner)):
            return True
        plan.dropped += [dropped for body in inner for dropped in _all_dropped(body)]
        return False


def _does_something(plan: Plan) -> bool:
    return any(step.callee is None or _does_something(step.callee) for step in plan.steps)


def _all_dropped(plan: Plan) -> list[tf.Operation]:
    return plan.dropped + [op for step in plan.steps if step.callee for op in _all_dropped(step.callee)]


def _in_dependency_order(graph: tf.Graph) -> list[tf.Operation]:
    """The order of creation, mended where an op's input was rewired to a later op."""
    seen: set[tf.Operation] = set()
    order = []
    for root in graph.get_operations():
        stack = [] if root in seen else [root]
        seen.add(root)
        while stack:
            waiting = next((tensor.op for tensor in stack[-1].inputs if tensor.op not in seen), None)
            if waiting is None:
                order.append(stack.pop())
            else:
                seen.add(waiting)
                stack.append(waiting)
    return order
