"""Recovers loops and branches from a graph's Enter, Exit, Switch and Merge ops.

A Switch leaves all but one of its results dead, an op with a dead input is dead, and a Merge returns its live input. So
each tensor has a guard: the values that predicates must have for the tensor to be live.
"""

from __future__ import annotations

from collections import defaultdict
from dataclasses import dataclass, field
from graphlib import TopologicalSorter
from typing import TypeAlias

import tensorflow as tf

from yobx._errors import ConversionError
from yobx.frontend.resource_limits import check_depth
from yobx.tensorflow.analysis.nested_functions import before_identities

#: Pairs of a predicate's name and its value.
Guard: TypeAlias = frozenset[tuple[str, int]]
_ALWAYS: Guard = frozenset()


def control_type(op: tf.Operation) -> str:
    """Returns the op's type, with the variants of a control op (RefSwitch, _SwitchN) reduced to the plain one."""
    return "Switch" if op.type == "_SwitchN" else op.type.removeprefix("Ref")


@dataclass
class WhileFrame:
    """The control ops of one loop."""

    enters: list[tf.Operation] = field(default_factory=list)
    #: Maps the Merge of each loop variable to its Enter and its NextIteration.
    merges: dict[tf.Operation, tuple[tf.Operation, tf.Operation]] = field(default_factory=dict)
    #: Maps each Exit to the Merge of its loop variable.
    exits: dict[tf.Operation, tf.Operation] = field(default_factory=dict)
    condition: tf.Operation | None = None


class ControlStructure:
    """The loops of a graph, and the guard of each op."""

    def __init__(self, graph: tf.Graph) -> None:
        self.graph = graph
        #: Maps each Merge and Exit of a loop to that loop.
        self.loops: dict[tf.Operation, WhileFrame] = {}
        self._guards: dict[tf.Operation, Guard] = {}
        #: A union-find forest, which groups the ops that belong to one cond.
        self._parents: dict[tf.Operation, tf.Operation] = {}
        self._siblings: dict[tf.Operation, list[tf.Operation]] = defaultdict(list)
        ops = graph.get_operations()
        if any(control_type(op) == "Switch" for op in ops):
            self._find_loops(ops)
            self._find_branches(ops)

    def guard(self, item: tf.Operation | tf.Tensor) -> Guard:
        """Returns the guard of an op or a tensor. Inside a loop, it has only the predicates that are tested there."""
        if isinstance(item, tf.Operation):
            return self._guards.get(item, _ALWAYS)
        op = item.op
        if control_type(op) != "Switch" or (predicate := before_identities(op.inputs[1])).op.type == "LoopCond":
            return self.guard(op)
        return self.guard(op) | {(predicate.name, item.value_index)}

    def sources(self, op: tf.Operation) -> list[tf.Tensor | tf.Operation]:
        """Returns the inputs and control inputs that an op waits for.

        Seen from outside, a loop is one op, so an Exit waits for the inputs of all Enters. Seen from inside, a loop
        starts at its variables, so its Enters and Merges wait for nothing.
        """
        if control_type(op) == "Exit" and op in self.loops:
            return [source for enter in self.loops[op].enters for source in (*enter.inputs, *enter.control_inputs)]
        return [] if control_type(op) == "Enter" or op in self.loops else [*op.inputs, *op.control_inputs]

    def needs(self, op: tf.Operation) -> list[tf.Operation]:
        """Returns the ops behind `sources(op)`."""
        return [source if isinstance(source, tf.Operation) else source.op for source in self.sources(op)]

    def siblings(self, merge: tf.Operation) -> list[tf.Operation]:
        """Returns the Merges that come from the same cond as `merge`, or whose branches share ops with its own."""
        return self._siblings[self._root(merge)]

    def _find_loops(self, ops: list[tf.Operation]) -> None:
        frames = defaultdict[bytes, WhileFrame](WhileFrame)
        for op in ops:
            if control_type(op) == "Enter":
                frames[op.get_attr("frame_name")].enters.append(op)
            elif control_type(op) == "Merge":
                ends = {control_type(end): end for end in (before_identities(x).op for x in op.inputs)}
                if ends.keys() == {"Enter", "NextIteration"}:
                    self.loops[op] = loop = frames[ends["Enter"].get_attr("frame_name")]
                    loop.merges[op] = ends["Enter"], ends["NextIteration"]
        for op in (op for op in ops if control_type(op) == "Exit"):
            switch = before_identities(op.inputs[0]).op
            merge, condition = (
                [before_identities(x).op for x in switch.inputs] if control_type(switch) == "Switch" else (op, op)
            )
            if merge not in self.loops or condition.type != "LoopCond":
                raise ConversionError(f"{op.name!r} leaves a loop that does not have the form of tf.while_loop's")
            self.loops[op] = loop = self.loops[merge]
            loop.exits[op], loop.condition = merge, condition

    def _find_branches(self, ops: list[tf.Operation]) -> None:
        for op in TopologicalSorter({op: self.needs(op) for op in ops}).static_order():
            is_merge = control_type(op) == "Merge" and op not in self.loops
            guards = list(map(self.guard, op.inputs if is_merge else self.sources(op)))
            guard = frozenset.intersection(*guards) if is_merge else _ALWAYS.union(*guards)
            self._guards[op] = guard
            check_depth(len(guard), "branches")
            for earlier in filter(self.guard, self.needs(op)):
                self._parents[self._root(earlier)] = self._root(op)
        merges = [op for op in ops if control_type(op) == "Merge" and op not in self.loops]
        by_scope: dict[str, tf.Operation] = {}
        for op in merges:
            self._parents[self._root(op)] = self._root(by_scope.setdefault(op.name.rpartition("/")[0], op))
        for op in merges:
            self.siblings(op).append(op)

    def _root(self, op: tf.Operation) -> tf.Operation:
        while (parent := self._parents.get(op, op)) is not op:
            self._parents[op] = self._parents.get(parent, parent)
            op = parent
        return op
