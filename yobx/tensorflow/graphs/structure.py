"""Recovers loops and branches from a graph's Enter, Exit, Switch and Merge ops.

A Switch leaves all but one of its results dead, an op with a dead input is dead, and a Merge hands on its live input.
So each tensor has a guard: the values that predicates must have for it to live.
"""

from __future__ import annotations

from collections import defaultdict
from dataclasses import dataclass, field
from graphlib import TopologicalSorter
from typing import TypeAlias

import tensorflow as tf

from yobx._errors import ConversionError
from yobx.tensorflow.bounds import check_depth
from yobx.tensorflow.nesting import before_identities

#: Pairs of a predicate's name and its value.
Guard: TypeAlias = frozenset[tuple[str, int]]
_ALWAYS: Guard = frozenset()


def kind(op: tf.Operation) -> str:
    """Each of these ops has a twin for reference variables."""
    return "Switch" if op.type == "_SwitchN" else op.type.removeprefix("Ref")


@dataclass
class Loop:
    enters: list[tf.Operation] = field(default_factory=list)
    #: One for each loop variable, with its Enter and its NextIteration.
    merges: dict[tf.Operation, tuple[tf.Operation, tf.Operation]] = field(default_factory=dict)
    #: Each with the Merge of its variable.
    exits: dict[tf.Operation, tf.Operation] = field(default_factory=dict)
    condition: tf.Operation | None = None


class Structure:
    def __init__(self, graph: tf.Graph) -> None:
        self.graph = graph
        #: By each of its Merges and Exits.
        self.loops: dict[tf.Operation, Loop] = {}
        self._guards: dict[tf.Operation, Guard] = {}
        self._leaders: dict[tf.Operation, tf.Operation] = {}
        self._siblings: dict[tf.Operation, list[tf.Operation]] = defaultdict(list)
        ops = graph.get_operations()
        if any(kind(op) == "Switch" for op in ops):
            self._find_loops(ops)
            self._find_branches(ops)

    def guard(self, item: tf.Operation | tf.Tensor) -> Guard:
        """Inside a loop, only the predicates that are tested there count."""
        if isinstance(item, tf.Operation):
            return self._guards.get(item, _ALWAYS)
        op = item.op
        if kind(op) != "Switch" or (predicate := before_identities(op.inputs[1])).op.type == "LoopCond":
            return self.guard(op)
        return self.guard(op) | {(predicate.name, item.value_index)}

    def sources(self, op: tf.Operation) -> list[tf.Tensor | tf.Operation]:
        """What an op waits for. Seen from outside, a loop is one op, and from inside it starts at its variables."""
        if kind(op) == "Exit" and op in self.loops:
            return [source for enter in self.loops[op].enters for source in (*enter.inputs, *enter.control_inputs)]
        return [] if kind(op) == "Enter" or op in self.loops else [*op.inputs, *op.control_inputs]

    def needs(self, op: tf.Operation) -> list[tf.Operation]:
        return [source if isinstance(source, tf.Operation) else source.op for source in self.sources(op)]

    def siblings(self, merge: tf.Operation) -> list[tf.Operation]:
        """The Merges whose branches share work with this one's, or that one cond made."""
        return self._siblings[self._leader(merge)]

    def _find_loops(self, ops: list[tf.Operation]) -> None:
        frames = defaultdict[bytes, Loop](Loop)
        for op in ops:
            if kind(op) == "Enter":
                frames[op.get_attr("frame_name")].enters.append(op)
            elif kind(op) == "Merge":
                ends = {kind(end): end for end in (before_identities(x).op for x in op.inputs)}
                if ends.keys() == {"Enter", "NextIteration"}:
                    self.loops[op] = loop = frames[ends["Enter"].get_attr("frame_name")]
                    loop.merges[op] = ends["Enter"], ends["NextIteration"]
        for op in (op for op in ops if kind(op) == "Exit"):
            switch = before_identities(op.inputs[0]).op
            merge, condition = (
                [before_identities(x).op for x in switch.inputs] if kind(switch) == "Switch" else (op, op)
            )
            if merge not in self.loops or condition.type != "LoopCond":
                raise ConversionError(f"{op.name!r} leaves a loop that does not have the form of tf.while_loop's")
            self.loops[op] = loop = self.loops[merge]
            loop.exits[op], loop.condition = merge, condition

    def _find_branches(self, ops: list[tf.Operation]) -> None:
        for op in TopologicalSorter({op: self.needs(op) for op in ops}).static_order():
            is_merge = kind(op) == "Merge" and op not in self.loops
            guards = list(map(self.guard, op.inputs if is_merge else self.sources(op)))
            self._guards[op] = guard = frozenset.intersection(*guards) if is_merge else _ALWAYS.union(*guards)
            check_depth(len(guard), "branches")
            for earlier in filter(self.guard, self.needs(op)):
                self._leaders[self._leader(earlier)] = self._leader(op)
        merges = [op for op in ops if kind(op) == "Merge" and op not in self.loops]
        by_scope: dict[str, tf.Operation] = {}
        for op in merges:
            self._leaders[self._leader(op)] = self._leader(by_scope.setdefault(op.name.rpartition("/")[0], op))
        for op in merges:
            self.siblings(op).append(op)

    def _leader(self, op: tf.Operation) -> tf.Operation:
        while (leader := self._leaders.get(op, op)) is not op:
            self._leaders[op] = self._leaders.get(leader, leader)
            op = leader
        return op
