"""Rebuilds a stored graph's ops in the function that is being traced, with structured control flow."""

from __future__ import annotations

from collections import ChainMap, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import tensorflow as tf

from yobx._errors import ConversionError
from yobx.frontend.resource_limits import check_depth
from yobx.tensorflow.analysis.nested_functions import BRANCHES, CALLS, LOOPS, bodies
from yobx.tensorflow.internals import function_graph, op_definition
from yobx.tensorflow.tf1.control_flow import branch, loop, truth
from yobx.tensorflow.tf1.control_structure import ControlStructure, Guard, WhileFrame, control_type
from yobx.tensorflow.tf1.op_rewrites import read_if_variable, replay_op

#: A generator that replays one op. It yields each op that must be replayed first, so that a long chain of ops needs no
#: recursion.
_Work = Iterator[tf.Operation]


@dataclass
class Replay:
    """The replay of one function body, branch or loop iteration.

    `values` maps each stored op that has been replayed to its results. A result is a tensor, a variable or a
    TensorArray's handle.
    """

    structure: ControlStructure
    values: ChainMap[tf.Operation, Any]
    #: The value that each predicate is known to have here.
    assumed: dict[str, int] = field(default_factory=dict)
    #: The prefix to remove from the names of ops here, since the op that holds this body has it in its own name.
    scope: str = ""
    depth: int = 0
    structures: dict[tf.Graph, ControlStructure] = field(default_factory=dict)
    #: For each loop, the shapes that its variables were seen to take.
    loop_shapes: dict[tf.Operation, dict[int, tf.TensorShape]] = field(default_factory=lambda: defaultdict(dict))
    #: The Merges that are waiting for their inputs.
    pending_merges: set[tf.Operation] = field(default_factory=set)

    @classmethod
    def of(cls, graph: tf.Graph, known: Mapping[tf.Operation, Sequence[Any]]) -> Replay:
        """Starts the replay of a graph. `known` has the results of its inputs, weights, variables and tables."""
        return cls(ControlStructure(graph), ChainMap(dict(known)))

    def tensors(self, wanted: Sequence[tf.Tensor]) -> list[Any]:
        """Replays all that the stored tensors `wanted` depend on, and returns their new values."""
        self.run(tensor.op for tensor in wanted)
        return [read_if_variable(self._value(tensor), tensor) for tensor in wanted]

    def _value(self, tensor: tf.Tensor) -> Any:
        return self.values[tensor.op][tensor.value_index]

    def run(self, ops: Iterable[tf.Operation]) -> None:
        """Replays these ops and all that they depend on, except for the ops that have been replayed already."""
        stack = [iter(ops)]
        while stack:
            if (op := next(stack[-1], None)) is None:
                stack.pop()
            elif op not in self.values:
                stack.append(self._merge(op) if control_type(op) == "Merge" else self._replay(op))

    def _inner(self, values: ChainMap[tf.Operation, Any], scope: str, **changes: Any) -> Replay:
        check_depth(self.depth + 1, "functions, loops and branches")
        return replace(self, values=values, scope=scope, depth=self.depth + 1, pending_merges=set(), **changes)

    def _replay(self, op: tf.Operation) -> _Work:
        if control_type(op) == "Enter":
            raise ConversionError(f"a loop cannot be cut, and {op.name!r} leads into one")
        yield from self.structure.needs(op)
        if op in self.values:  # One of the op's dependencies has replayed it already.
            return
        if op in self.structure.loops:
            self._loop(self.structure.loops[op])
            return
        inputs, name = list(map(self._value, op.inputs)), op.name.removeprefix(self.scope)
        if control_type(op) == "Switch":  # The guards ensure that only the live result is read.
            self.values[op] = [inputs[0]] * len(op.outputs)
        elif op.type in BRANCHES | CALLS | LOOPS or op_definition(op.type) is None:
            self.values[op] = self._nested(op, inputs, name)
        else:
            self.values[op] = replay_op(op, inputs, name)

    def _nested(self, op: tf.Operation, inputs: list[Any], name: str) -> Sequence[Any]:
        """Replays a call, loop or branch whose bodies are functions."""
        graphs = list(bodies(op)) or [function_graph(op.graph, op.type)]
        inputs = list(map(read_if_variable, inputs, op.inputs))
        calls = [partial(self._call, graph) for graph in graphs]
        if op.type in LOOPS:
            condition, body = calls
            return loop(lambda xs: truth(condition(xs)[0]), body, inputs, self.loop_shapes[op], name)
        if op.type in BRANCHES:
            sides = [partial(call, inputs[1:]) for call in calls]
            if op.type.endswith("If"):
                return branch(truth(inputs[0]), sides[::-1], name)
            return branch(inputs[0], sides, name)
        return calls[0](inputs)

    def _call(self, graph: tf.Graph, arguments: Sequence[Any]) -> list[Any]:
        if graph not in self.structures:
            self.structures[graph] = ControlStructure(graph)
        values = ChainMap({tensor.op: [x] for tensor, x in zip(graph.inputs, arguments, strict=True)})
        body = self._inner(values, "", structure=self.structures[graph], assumed={})
        body.run(graph.control_outputs)
        return body.tensors(graph.outputs)

    def _loop(self, frame: WhileFrame) -> None:
        """Replays a frame of Enter, Merge and Exit ops as a `tf.while_loop`, and records the results of its Exits."""
        assert frame.condition is not None
        condition = frame.condition
        outer = {enter: [self._value(enter.inputs[0])] for enter in frame.enters}
        scope = condition.name[: condition.name.rfind("/") + 1]

        def iteration(wanted: list[tf.Tensor], variables: Sequence[Any]) -> list[Any]:
            merged = {merge: [x, None] for merge, x in zip(frame.merges, variables, strict=True)}
            return self._inner(ChainMap(dict(outer), merged), scope, assumed={}).tensors(wanted)

        initial = [read_if_variable(outer[enter][0], enter.outputs[0]) for enter, _ in frame.merges.values()]
        body = partial(iteration, [end.inputs[0] for _, end in frame.merges.values()])
        name = scope.removeprefix(self.scope).rstrip("/")
        results = loop(
            lambda xs: iteration([condition.inputs[0]], xs)[0], body, initial, self.loop_shapes[condition], name
        )
        finals = dict(zip(frame.merges, results, strict=True))
        self.values.update({end: [finals[merge]] for end, merge in frame.exits.items()})

    def _merge(self, op: tf.Operation) -> _Work:
        """Replays a branch's Merge: as its live input if the predicates are known, and otherwise as a new branch."""
        structure = self.structure
        if op in structure.loops:
            raise ConversionError(f"a loop cannot be cut, and {op.name!r} is part of one")
        self.assumed = dict(structure.guard(op)) | self.assumed
        while (name := self._next_predicate(op)) is not None:
            predicate = structure.graph.get_tensor_by_name(name)
            yield predicate.op
            selector = read_if_variable(self._value(predicate), predicate)
            if not tf.is_symbolic_tensor(selector) or selector.op.type != "Const" or selector.dtype != tf.bool:
                yield from self._fork(op, name, selector)
                return
            self.assumed[name] = int(tf.get_static_value(selector))
        live = self._candidates(op)
        index = next((i for i in live if self._holds(structure.guard(op.inputs[i]))), live[0] if live else 0)
        yield from (earlier for earlier in op.control_inputs if self._holds(structure.guard(earlier)))
        yield op.inputs[index].op
        self.values[op] = [self._value(op.inputs[index]), tf.constant(index)]

    def _holds(self, guard: Guard) -> bool:
        return all(self.assumed.get(name) == value for name, value in guard)

    def _may_hold(self, guard: Guard) -> bool:
        return all(self.assumed.get(name, value) == value for name, value in guard)

    def _candidates(self, merge: tf.Operation) -> list[int]:
        """Returns the positions of the Merge's inputs that may be live here."""
        return [index for index, x in enumerate(merge.inputs) if self._may_hold(self.structure.guard(x))]

    def _next_predicate(self, merge: tf.Operation) -> str | None:
        """Returns the next predicate to test in order to find the Merge's live input, or None if that is known."""
        structure = self.structure
        guards = [structure.guard(merge.inputs[index]) for index in self._candidates(merge)]
        if len(guards) < 2 or any(map(self._holds, guards)):
            return None
        names = sorted(name for name, _ in guards[0] if name not in self.assumed)
        return min(names, key=lambda name: len(structure.guard(structure.graph.get_tensor_by_name(name))))

    def _fork(self, op: tf.Operation, predicate: str, selector: tf.Tensor) -> _Work:
        """Adds one branch op on `predicate`, for `op` and all other Merges of the same cond.

        A Merge that one of the others depends on gets a branch op of its own.
        """
        structure = self.structure
        group = [
            merge
            for merge in ([op] if op in self.pending_merges else structure.siblings(op))
            if merge not in self.values
            and self._holds(structure.guard(merge))
            and self._next_predicate(merge) == predicate
        ]
        self.pending_merges.update(group)
        yield from self._outer_dependencies(group)
        group = [merge for merge in group if merge not in self.values]
        wanted = [y for merge in group for y in merge.outputs if not y.value_index or y.consumers()]
        scope = op.name[: op.name.rfind("/") + 1]

        def side(value: int) -> list[Any]:
            inner = self._inner(self.values.new_child(), scope, assumed=self.assumed | {predicate: value})
            return inner.tensors(wanted)

        guards = (guard for merge in group for x in merge.inputs for guard in structure.guard(x))
        count = 2 if selector.dtype == tf.bool else 1 + max((i for name, i in guards if name == predicate), default=0)
        name = scope.removeprefix(self.scope).rstrip("/")
        results = iter(branch(selector, [partial(side, value) for value in range(count)], name) if group else ())
        for merge in group:
            self.values[merge] = [next(results), next(results) if merge.outputs[1].consumers() else None]

    def _outer_dependencies(self, merges: Sequence[tf.Operation]) -> _Work:
        """Yields the ops outside the branches of these Merges that those branches read."""
        waiting, seen = list(merges), set(merges)
        for op in waiting:
            for earlier in self.structure.needs(op):
                if self._holds(guard := self.structure.guard(earlier)):
                    yield earlier
                elif earlier not in seen and self._may_hold(guard):
                    seen.add(earlier)
                    waiting.append(earlier)
