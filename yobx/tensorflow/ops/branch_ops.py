"""If and Case."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any, TypeAlias

import numpy as np
import tensorflow as tf

from yobx._errors import ConversionError
from yobx.builder.dtypes import STRING
from yobx.builder.lowering.axes import rank_of, vector, zeros
from yobx.builder.lowering.control import OuterSizes, join_branches
from yobx.builder.lowering.reductions import reduce_any
from yobx.tensorflow.bindings import Blocked, Kept
from yobx.tensorflow.lists import TensorList, Write, values_in
from yobx.tensorflow.nesting import arguments
from yobx.tensorflow.ops.common import Builder, State
from yobx.tensorflow.registry import built_in
from yobx.tensorflow.scope import Variables, current_value

#: Converts a branch into a builder, and gives its results.
_Branch: TypeAlias = Callable[[Builder, Variables], list[Any]]
#: Gives the merged value for a value from each branch.
_Joined: TypeAlias = dict[tuple[str, str], str]


def truth(g: Builder, x: str) -> str:
    """As TensorFlow reads a condition: a scalar holds unless it is zero or "", and any other tensor unless empty."""
    rank = g.get_rank(x)
    if rank:
        return g.op.Greater(g.op.Size(x), 0)
    holds = g.op.Not(g.op.Equal(x, g.constant("", STRING))) if g.get_type(x) == STRING else g.op.Cast(x, to=np.bool_)
    if rank == 0:
        return holds
    counts = g.op.Or(g.op.Reshape(holds, [-1]), g.op.Greater(rank_of(g, x), 0))
    return reduce_any(g, counts, g.constant([0]), keepdims=False)


@built_in("ToBool")
def convert_to_bool(g: Builder, sts: State, outputs: list[str], op: tf.Operation) -> str:
    return truth(g, sts[op.inputs[0].name])


@built_in("If", "StatelessIf", "Case", "StatelessCase")
def convert_branches(g: Builder, sts: State, outputs: list[str], op: tf.Operation) -> list[Any]:
    selector, inputs = sts[op.inputs[0].name], [sts.get(tensor.name) for tensor in arguments(op)]
    outer = OuterSizes(g, [*values_in(inputs), *sts.variables.values()])
    wanted = [tensor.name in sts.plan.needed for tensor in op.outputs]

    def among(first: int, end: int, g: Builder, variables: Variables) -> list[Any]:
        """Halves the range each time: protobuf reads only about thirty nested graphs."""
        if end - first == 1:
            results = sts.enter(g, sts.step.bodies[first], inputs, variables).results
            return [result if is_wanted else None for result, is_wanted in zip(results, wanted, strict=True)]
        middle = (first + end) // 2
        if op.type.endswith("If"):
            condition = truth(g, selector)
        else:  # An index out of range means the last branch.
            index = g.op.Reshape(selector, [])
            condition = g.op.And(g.op.GreaterOrEqual(index, 0), g.op.Less(index, middle))
        return _fork(g, variables, outer, condition, partial(among, first, middle), partial(among, middle, end))

    return among(0, len(sts.step.bodies), g, sts.variables)


def _fork(g: Builder, variables: Variables, outer: OuterSizes, condition: str, *branches: _Branch) -> list[Any]:
    known = g.get_constant(condition)
    if known is not None:
        return branches[not known](g, variables)
    merger = _Merger(g.make_subgraph(), g.make_subgraph(), outer)
    states = dict(variables), dict(variables)
    results = [branch(side, state) for branch, side, state in zip(branches, merger.sides, states, strict=True)]
    merges = list(map(merger.merge, *results))
    assigned = {}
    for resource, value in (states[0] | states[1]).items():
        assigned[resource] = merger.merge(*(current_value(g, state, resource, g.get_type(value)) for state in states))
    joined = join_branches(g, condition, *merger.sides, merger.pairs)
    variables.update({resource: merge(joined) for resource, merge in assigned.items()})
    return [merge(joined) for merge in merges]


class _Merger:
    """Takes the results of two branches apart into pairs of values, for the If to choose between."""

    def __init__(self, then: Builder, otherwise: Builder, outer: OuterSizes) -> None:
        self.sides = then, otherwise
        self.pairs: list[tuple[str, str]] = []
        self._outer = outer

    def merge(self, one: Any, other: Any) -> Callable[[_Joined], Any]:
        """A function that puts the result together, once the If is there."""
        if isinstance(one, str) and isinstance(other, str):
            self.pairs.append((one, other))
            return lambda joined: joined[one, other]
        if one == other:
            return lambda joined: one
        if isinstance(one, Kept) and isinstance(other, Kept):
            inner = self.merge(*(self._kept(side, a, b) for side, a, b in ((0, one, other), (1, other, one))))
            return lambda joined: Kept(inner(joined))
        if isinstance(one, Blocked) or isinstance(other, Blocked):
            return lambda joined: Blocked()
        if not isinstance(one, TensorList) or not isinstance(other, TensorList):
            raise ConversionError("which variable or table it gives must be known at conversion time")
        return self._merge_writes(one, other) or self._merge_contents(one, other)

    def _kept(self, side: int, own: Kept, other: Kept) -> Any:
        """A branch that keeps nothing gives the least that has the other's dtype and rank."""
        if own.value is not None or not isinstance(other.value, str):
            return own.value or other.value
        g, theirs = self.sides[side], self.sides[1 - side]
        sizes = [size if isinstance(size, int) else 0 for size in theirs.get_shape(other.value) or ()]
        return zeros(g, vector(g, sizes), theirs.get_type(other.value))

    def _merge_writes(self, one: TensorList, other: TensorList) -> Callable[[_Joined], TensorList] | None:
        """Keeps a loop's list write-only: where one branch writes, the other writes zeros to nowhere."""
        if one.outside is None or one.outside is not other.outside:
            return None
        shared = [a for a, b in zip(one.writes, other.writes, strict=False) if a == b]
        own = [(side, write) for side, items in enumerate((one, other)) for write in items.writes[len(shared) :]]
        if not all(self._outer.knows(self.sides[side].get_shape(write.items)) for side, write in own):
            return None
        parts = []
        for side, write in own:
            g, idle = self.sides[side], self.sides[1 - side]
            indices = write.explicit_indices(g)
            shape = [self._outer.size(idle, size) for size in g.get_shape(write.items) or ()]
            nowhere = idle.op.Expand(idle.constant(-1, np.int32), vector(idle, shape[: g.get_rank(indices)]))
            pairs = [(indices, nowhere), (write.items, zeros(idle, vector(idle, shape), one.dtype))]
            parts.append([self.merge(*(pair[::-1] if side else pair)) for pair in pairs])
        length = self.merge(one.length, other.length)
        return lambda joined: replace(
            one, length=length(joined), writes=(*shared, *(Write(at(joined), items(joined)) for at, items in parts))
        )

    def _merge_contents(self, *both: TensorList) -> Callable[[_Joined], TensorList]:
        lists = [items.settled(g) for items, g in zip(both, self.sides, strict=True)]
        for side, g in enumerate(self.sides):
            if lists[side].rows is None and lists[1 - side].rows is not None:
                lists[side] = lists[side].with_blank_rows(g, lists[1 - side], self._outer)
        if any(items.sizes for items in lists):
            lists = [items.with_sizes(g) for items, g in zip(lists, self.sides, strict=True)]
        one, other = lists
        if one.rows and other.rows and self.sides[0].get_rank(one.rows) != self.sides[1].get_rank(other.rows):
            raise ConversionError("the elements of a TensorArray must have the same rank in each branch")
        parts = {
            name: self.merge(getattr(one, name), getattr(other, name))
            for name in ("length", "declared", "rows", "sizes")
        }
        merged = replace(one, is_ragged=one.is_ragged or other.is_ragged)
        return lambda joined: replace(merged, **{name: part(joined) for name, part in parts.items()})
