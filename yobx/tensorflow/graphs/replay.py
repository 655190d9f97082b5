"""Writes a stored graph's ops again, into the function that is being traced."""

from __future__ import annotations

from collections import ChainMap, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import tensorflow as tf

from yobx._errors import ConversionError
from yobx.tensorflow.bounds import check_depth
from yobx.tensorflow.graphs.control import branch, loop, truth
from yobx.tensorflow.graphs.rewriting import as_read, rewritten
from yobx.tensorflow.graphs.structure import Guard, Loop, Structure, kind
from yobx.tensorflow.internals import function_graph, op_definition
from yobx.tensorflow.nesting import BRANCHES, CALLS, LOOPS, bodies

#: Does one op's work, and yields each op that it needs done first. So a long chain of ops needs no recursion.
_Work = Iterator[tf.Operation]


@dataclass
class Replay:
    """One function body, branch or iteration. A value is a tensor, a variable or a TensorArray's handle."""

    structure: Structure
    values: ChainMap[tf.Operation, Any]
    #: The value that each predicate is known to have here.
    assumed: dict[str, int] = field(default_factory=dict)
    #: The start of the names here, which the op that holds this body has already.
    scope: str = ""
    depth: int = 0
    structures: dict[tf.Graph, Structure] = field(default_factory=dict)
    #: For each loop, the shapes that its variables were seen to take.
    loop_shapes: dict[tf.Operation, dict[int, tf.TensorShape]] = field(default_factory=lambda: defaultdict(dict))
    #: The Merges that are waiting for their inputs.
    open: set[tf.Operation] = field(default_factory=set)

    @classmethod
    def of(cls, graph: tf.Graph, known: Mapping[tf.Operation, Sequence[Any]]) -> Replay:
        return cls(Structure(graph), ChainMap(dict(known)))

    def tensors(self, wanted: Sequence[tf.Tensor]) -> list[Any]:
        self._run(tensor.op for tensor in wanted)
        return [as_read(self._value(tensor), tensor) for tensor in wanted]

    def _value(self, tensor: tf.Tensor) -> Any:
        return self.values[tensor.op][tensor.value_index]

    def _run(self, ops: Iterable[tf.Operation]) -> None:
        stack = [iter(ops)]
        while stack:
            if (op := next(stack[-1], None)) is None:
                stack.pop()
            elif op not in self.values:
                stack.append(self._merge(op) if kind(op) == "Merge" else self._write(op))

    def _inner(self, values: ChainMap[tf.Operation, Any], scope: str, **changes: Any) -> Replay:
        check_depth(self.depth + 1, "functions, loops and branches")
        return replace(self, values=values, scope=scope, depth=self.depth + 1, open=set(), **changes)

    def _write(self, op: tf.Operation) -> _Work:
        if kind(op) == "Enter":
            raise ConversionError(f"a loop cannot be cut, and {op.name!r} leads into one")
        yield from self.structure.needs(op)
        if op in self.values:  # Something that it waited for needed it too.
            return
        if op in self.structure.loops:
            self._loop(self.structure.loops[op])
            return
        inputs, name = list(map(self._value, op.inputs)), op.name.removeprefix(self.scope)
        if kind(op) == "Switch":  # The guards see to it that only the live result is read.
            self.values[op] = [inputs[0]] * len(op.outputs)
        elif op.type in BRANCHES | CALLS | LOOPS or op_definition(op.type) is None:
            self.values[op] = self._nested(op, inputs, name)
        else:
            self.values[op] = rewritten(op, inputs, name)

    def _nested(self, op: tf.Operation, inputs: list[Any], name: str) -> Sequence[Any]:
        graphs = list(bodies(op)) or [function_graph(op.graph, op.type)]
        inputs = list(map(as_read, inputs, op.inputs))
        calls = [partial(self._call, graph) for graph in graphs]
        if op.type in LOOPS:
            return loop(lambda xs: truth(calls[0](xs)[0]), calls[1], inputs, self.loop_shapes[op], name)
        if op.type in BRANCHES:
            sides = [partial(call, inputs[1:]) for call in calls]
            if op.type.endswith("If"):
                return branch(truth(inputs[0]), sides[::-1], name)
            return branch(inputs[0], sides, name)
        return calls[0](inputs)

    def _call(self, graph: tf.Graph, arguments: Sequence[Any]) -> list[Any]:
        if graph not in self.structures:
            self.structures[graph] = Structure(graph)
        values = ChainMap({tensor.op: [x] for tensor, x in zip(graph.inputs, arguments, strict=True)})
        body = self._inner(values, "", structure=self.structures[graph], assumed={})
        body._run(graph.control_outputs)
        return body.tensors(graph.outputs)

    def _loop(self, found: Loop) -> None:
        assert found.condition is not None
        condition, outer = found.condition, {enter: [self._value(enter.inputs[0])] for enter in found.enters}
        scope = condition.name[: condition.name.rfind("/") + 1]

        def iteration(wanted: list[tf.Tensor], variables: Sequence[Any]) -> list[Any]:
            merged = {merge: [x, None] for merge, x in zip(found.merges, variables, strict=True)}
            return self._inner(ChainMap(dict(outer), merged), scope, assumed={}).tensors(wanted)

        initial = [as_read(outer[enter][0], enter.outputs[0]) for enter, _ in found.merges.values()]
        body = partial(iteration, [end.inputs[0] for _, end in found.merges.values()])
        name = scope.removeprefix(self.scope).rstrip("/")
        results = loop(
            lambda xs: iteration([condition.inputs[0]], xs)[0], body, initial, self.loop_shapes[condition], name
        )
        finals = dict(zip(found.merges, results, strict=True))
        self.values.update({end: [finals[merge]] for end, merge in found.exits.items()})

    def _merge(self, op: tf.Operation) -> _Work:
        structure = self.structure
        if op in structure.loops:
            raise ConversionError(f"a loop cannot be cut, and {op.name!r} is part of one")
        self.assumed = dict(structure.guard(op)) | self.assumed
        while (name := self._undecided(op)) is not None:
            yield (predicate := structure.graph.get_tensor_by_name(name)).op
            selector = as_read(self._value(predicate), predicate)
            if not tf.is_symbolic_tensor(selector) or selector.op.type != "Const" or selector.dtype != tf.bool:
                yield from self._fork(op, name, selector)
                return
            self.assumed[name] = int(tf.get_static_value(selector))
        live = self._candidates(op)
        index = next((i for i in live if self._holds(structure.guard(op.inputs[i]))), [*live, 0][0])
        yield from (earlier for earlier in op.control_inputs if self._holds(structure.guard(earlier)))
        yield op.inputs[index].op
        self.values[op] = [self._value(op.inputs[index]), tf.constant(index)]

    def _holds(self, guard: Guard) -> bool:
        return all(self.assumed.get(name) == value for name, value in guard)

    def _may_hold(self, guard: Guard) -> bool:
        return all(self.assumed.get(name, value) == value for name, value in guard)

    def _candidates(self, merge: tf.Operation) -> list[int]:
        return [index for index, x in enumerate(merge.inputs) if self._may_hold(self.structure.guard(x))]

    def _undecided(self, merge: tf.Operation) -> str | None:
        """The next predicate to test, on the way to the Merge's live input."""
        structure = self.structure
        guards = [structure.guard(merge.inputs[index]) for index in self._candidates(merge)]
        if len(guards) < 2 or any(map(self._holds, guards)):
            return None
        names = sorted(name for name, _ in guards[0] if name not in self.assumed)
        return min(names, key=lambda name: len(structure.guard(structure.graph.get_tensor_by_name(name))))

    def _fork(self, op: tf.Operation, predicate: str, selector: tf.Tensor) -> _Work:
        """One branching for all the Merges of a cond. One that another of them needs first gets its own."""
        structure = self.structure
        group = [
            merge
            for merge in ([op] if op in self.open else structure.siblings(op))
            if merge not in self.values and self._holds(structure.guard(merge)) and self._undecided(merge) == predicate
        ]
        self.open.update(group)
        yield from self._outside(group)
        group = [merge for merge in group if merge not in self.values]
        wanted = [y for merge in group for y in merge.outputs if not y.value_index or y.consumers()]
        scope = op.name[: op.name.rfind("/") + 1]

        def side(value: int) -> list[Any]:
            return self._inner(self.values.new_child(), scope, assumed=self.assumed | {predicate: value}).tensors(
                wanted
            )

        guards = (guard for merge in group for x in merge.inputs for guard in structure.guard(x))
        count = 2 if selector.dtype == tf.bool else 1 + max((i for name, i in guards if name == predicate), default=0)
        name = scope.removeprefix(self.scope).rstrip("/")
        results = iter(branch(selector, [partial(side, value) for value in range(count)], name) if group else ())
        for merge in group:
            self.values[merge] = [next(results), next(results) if merge.outputs[1].consumers() else None]

    def _outside(self, merges: Sequence[tf.Operation]) -> _Work:
        """What the branches of these Merges read from outside."""
        waiting, seen = list(merges), set(merges)
        for op in waiting:
            for earlier in self.structure.needs(op):
                if self._holds(guard := self.structure.guard(earlier)):
                    yield earlier
                elif earlier not in seen and self._may_hold(guard):
                    seen.add(earlier)
                    waiting.append(earlier)
