"""Decides which ops of a graph must be converted: those that the results need, and those with side effects."""

from __future__ import annotations

import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field

import tensorflow as tf

from yobx.tensorflow.analysis.nested_functions import (
    ASSIGNMENT,
    BRANCHES,
    CALLS,
    LOOPS,
    NESTING,
    Aliases,
    arguments,
    before_identities,
    bodies,
)
from yobx.tensorflow.analysis.seeds import SEEDED, inputs_beside_seeds
from yobx.tensorflow.registry import BUILT_IN, MATCHERS, Match

#: The ops that print. They are left out, since an ONNX model cannot log.
PRINTS = frozenset({"Print", "PrintV2"})
CHECKS = frozenset({"Assert", "CheckNumerics", "CheckNumericsV2"})
#: Ops that TensorFlow calls stateful, though nothing depends on their running if their results go unused.
_ONLY_READS = re.compile(
    r"ReadVariableOp|ResourceGather(Nd)?|VariableShape|VarIsInitializedOp|VarHandleOp|Timestamp|DisableCopyOnRead"
    r"|LookupTable(Find|Size|Export)V2|Random.*|.*TruncatedNormal|Multinomial|CudnnRNN.*|Empty|NoOp"
    r"|SampleDistortedBoundingBox.*|.*CandidateSampler|Fractional.*Pool"
)


@dataclass(frozen=True)
class PlannedOp:
    """An op to convert, with the inputs that its converter needs, and the pattern that it ends, if any."""

    op: tf.Operation
    inputs: Sequence[tf.Tensor]
    match: Match | None = None
    #: For a call, loop or branch, the plans of its functions, and the positions of the arguments that they need.
    bodies: Sequence[Plan] = ()
    live: Sequence[int] = ()

    @property
    def is_call(self) -> bool:
        return bool(self.bodies) and self.op.type in CALLS


@dataclass
class Plan:
    """The ops of one graph that must be converted, in an order in which they can run."""

    graph: tf.Graph
    #: The positions of the variables whose assignments are left out.
    ignored: frozenset[int]
    steps: list[PlannedOp] = field(default_factory=list)
    #: The names of the tensors that the steps and the wanted results read.
    needed: set[str] = field(default_factory=set)
    #: The prints and assertions that are left out, which the user is warned of.
    dropped: list[tf.Operation] = field(default_factory=list)

    @property
    def needed_inputs(self) -> set[int]:
        return {position for position, tensor in enumerate(self.graph.inputs) if tensor.name in self.needed}


class Planner:
    """Makes and caches plans. With `matches` it looks for patterns of ops, and with `checks` it keeps assertions."""

    def __init__(
        self, overridden: Collection[str], matches: bool = True, follows_seeds: bool = True, checks: bool = False
    ) -> None:
        self._dropped = PRINTS if checks else PRINTS | CHECKS
        #: Op types that have a user's converter, and so get no built-in treatment.
        self._overridden = overridden
        self._matchers = MATCHERS if matches else {}
        #: If False, random ops count as needing no seeds. That shows which variables are read only as seeds.
        self._follows_seeds = follows_seeds
        self._plans: dict[tuple[tf.Graph, frozenset[int], frozenset[int]], Plan] = {}
        #: For each op type, whether it may have side effects, and whether it holds functions.
        self._kinds: dict[str, tuple[bool, bool]] = {}
        self.aliases = Aliases()

    def plan(self, graph: tf.Graph, wanted: Collection[int], ignored: Collection[int] = ()) -> Plan:
        """Returns the plan that computes the graph's outputs at the positions `wanted`.

        The plan leaves out the assignments to the variables at the positions `ignored` among the graph's inputs.
        """
        key = graph, frozenset(wanted), frozenset(ignored)
        if key not in self._plans:
            self._plans[key] = self._make_plan(*key)
        return self._plans[key]

    def _make_plan(self, graph: tf.Graph, wanted: frozenset[int], ignored: frozenset[int]) -> Plan:
        plan = Plan(graph, ignored, needed={graph.outputs[index].name for index in wanted})
        given = {tensor.op for tensor in graph.inputs}
        for op in reversed(_in_dependency_order(graph)):
            if op not in given and (step := self._step(op, plan)) is not None:
                plan.steps.append(step)
                plan.needed.update(tensor.name for tensor in step.inputs)
        plan.steps.reverse()
        plan.dropped.reverse()
        return plan

    def _step(self, op: tf.Operation, plan: Plan) -> PlannedOp | None:
        """Plans one op, or returns None if it is not needed. All later ops must be in `plan` already."""
        op_type = op.type
        used = [index for index, tensor in enumerate(op.outputs) if tensor.name in plan.needed]
        is_built_in = op_type not in self._overridden
        if op_type in self._dropped and is_built_in:
            plan.dropped.append(op)
            return PlannedOp(op, op.inputs[:1]) if used else None
        if op_type in CHECKS and is_built_in:
            return PlannedOp(op, op.inputs[:1])
        if op_type == "If" and is_built_in and not used and self._only_asserts(op):
            return PlannedOp(op, op.inputs[:1], Match([op], op.inputs[:1], BUILT_IN["Assert"]))
        if not used and op_type not in CALLS and not self._has_effects(op, plan):
            return None
        if op_type in NESTING and is_built_in:
            return self._nested_step(op, used, self._ignored_inside(op, plan))
        match = self._matchers[op_type](op) if op_type in self._matchers else None
        if match is not None and not any(claimed.type in self._overridden for claimed in match.ops):
            return PlannedOp(op, match.inputs, match)
        return PlannedOp(op, op.inputs if self._follows_seeds or op_type not in SEEDED else inputs_beside_seeds(op))

    def _only_asserts(self, op: tf.Operation) -> bool:
        """Whether an If only asserts its own condition, like the If that `tf.debugging` puts around an Assert."""
        then, otherwise = (self.plan(body, ()) for body in bodies(op))
        if then.steps or [step.op.type for step in otherwise.steps] != ["Assert"] or "Assert" in self._overridden:
            return False
        position = self.aliases.input_behind(otherwise.steps[0].inputs[0])
        return position is not None and before_identities(arguments(op)[position]) is before_identities(op.inputs[0])

    def _nested_step(self, op: tf.Operation, used: list[int], ignored: list[int]) -> PlannedOp:
        if op.type in LOOPS:
            condition_graph, body = bodies(op)
            condition = self.plan(condition_graph, [0], ignored)
            live = {*used, *condition.needed_inputs}
            # A loop variable is live too if the body needs it to compute a live one.
            while more := self.plan(body, live, ignored).needed_inputs - live:
                live |= more
            plans = [condition, self.plan(body, live, ignored)]
        else:
            plans = [self.plan(body, used, ignored) for body in bodies(op)]
            live = {position for inner in plans for position in inner.needed_inputs}
        given = arguments(op)
        selector = op.inputs[:1] if op.type in BRANCHES else ()
        return PlannedOp(op, [*selector, *(given[position] for position in live)], None, plans, sorted(live))

    def _ignored_inside(self, op: tf.Operation, plan: Plan) -> list[int]:
        """Returns the positions of the op's arguments that are variables whose assignments the plan leaves out."""
        given = arguments(op) if plan.ignored and op.type in NESTING else []
        return [position for position, tensor in enumerate(given) if self.aliases.input_behind(tensor) in plan.ignored]

    def _has_effects(self, op: tf.Operation, plan: Plan) -> bool:
        if op.type not in self._kinds:
            holds_functions = any("func" in definition.type for definition in op.op_def.attr)
            self._kinds[op.type] = op.op_def.is_stateful and not _ONLY_READS.fullmatch(op.type), holds_functions
        is_stateful, holds_functions = self._kinds[op.type]
        if is_stateful and plan.ignored and ASSIGNMENT.fullmatch(op.type):
            return self.aliases.input_behind(op.inputs[0]) not in plan.ignored
        if not is_stateful or not holds_functions:
            return is_stateful
        inner = [self.plan(body, (), self._ignored_inside(op, plan)) for body in bodies(op)]
        if not inner or any(map(_does_something, inner)):
            return True
        plan.dropped += [dropped for body in inner for dropped in _all_dropped(body)]
        return False


def _does_something(plan: Plan) -> bool:
    return any(not step.is_call or _does_something(step.bodies[0]) for step in plan.steps)


def _all_dropped(plan: Plan) -> list[tf.Operation]:
    return plan.dropped + [op for step in plan.steps for body in step.bodies for op in _all_dropped(body)]


def _in_dependency_order(graph: tf.Graph) -> list[tf.Operation]:
    """Returns the graph's ops in the order of creation, except that an op always follows those that it depends on."""
    seen: set[tf.Operation] = set()
    order = []
    for root in graph.get_operations():
        stack = [] if root in seen else [root]
        seen.add(root)
        while stack:
            earlier = [*(tensor.op for tensor in stack[-1].inputs), *stack[-1].control_inputs]
            waiting = next((op for op in earlier if op not in seen), None)
            if waiting is None:
                order.append(stack.pop())
            else:
                seen.add(waiting)
                stack.append(waiting)
    return order
