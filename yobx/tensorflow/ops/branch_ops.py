"""Conditionals: If and Case become ONNX If nodes."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any, TypeAlias

import numpy as np
import tensorflow as tf

from yobx._errors import ConversionError
from yobx.builder.axes import rank_of, vector, zeros
from yobx.builder.dtypes import STRING
from yobx.frontend.walk import Blocked
from yobx.lowering.control_flow import OuterSizes, join_branches
from yobx.lowering.reductions import reduce_any
from yobx.tensorflow.analysis.nested_functions import arguments
from yobx.tensorflow.ops.common import Builder, State
from yobx.tensorflow.registry import built_in
from yobx.tensorflow.translation.bindings import VariantValue
from yobx.tensorflow.translation.scope import Variables, current_value
from yobx.tensorflow.translation.tensor_lists import TensorList, Write, values_in

#: A function that converts a branch into a builder, and returns the branch's results.
_Branch: TypeAlias = Callable[[Builder, Variables], list[Any]]
#: Maps a pair of values, one from each branch, to the output of the If that chooses between them.
_Joined: TypeAlias = dict[tuple[str, str], str]


def as_condition(g: Builder, x: str) -> str:
    """Returns `x` as a boolean scalar, by TensorFlow's rule for conditions.

    A scalar is true unless it is zero or the empty string. Any other tensor is true unless it has no elements.
    """
    rank = g.get_rank(x)
    if rank:
        return g.op.Greater(g.op.Size(x), 0)
    if g.get_type(x) == STRING:
        is_nonzero = g.op.Not(g.op.Equal(x, g.constant("", STRING)))
    else:
        is_nonzero = g.op.Cast(x, to=np.bool_)
    if rank == 0:
        return is_nonzero
    is_true = g.op.Or(g.op.Reshape(is_nonzero, [-1]), g.op.Greater(rank_of(g, x), 0))
    return reduce_any(g, is_true, g.constant([0]), keepdims=False)


@built_in("ToBool")
def convert_to_bool(g: Builder, sts: State, outputs: list[str], op: tf.Operation) -> str:
    return as_condition(g, sts[op.inputs[0].name])


@built_in("If", "StatelessIf", "Case", "StatelessCase")
def convert_branches(g: Builder, sts: State, outputs: list[str], op: tf.Operation) -> list[Any]:
    selector, inputs = sts[op.inputs[0].name], [sts.get(tensor.name) for tensor in arguments(op)]
    outer = OuterSizes(g, [*values_in(inputs), *sts.variables.values()])
    wanted = [tensor.name in sts.plan.needed for tensor in op.outputs]

    def convert_range(first: int, end: int, g: Builder, variables: Variables) -> list[Any]:
        """Converts the branches from `first` up to, but not including, `end`.

        It nests Ifs as a binary search and not as a chain, since protobuf reads only about thirty nested graphs.
        """
        if end - first == 1:
            results = sts.enter(g, sts.step.bodies[first], inputs, variables).results
            return [result if is_wanted else None for result, is_wanted in zip(results, wanted, strict=True)]
        middle = (first + end) // 2
        if op.type.endswith("If"):
            condition = as_condition(g, selector)
        else:  # An index out of range means the last branch.
            index = g.op.Reshape(selector, [])
            condition = g.op.And(g.op.GreaterOrEqual(index, 0), g.op.Less(index, middle))
        then, otherwise = partial(convert_range, first, middle), partial(convert_range, middle, end)
        return _add_if(g, variables, outer, condition, then, otherwise)

    return convert_range(0, len(sts.step.bodies), g, sts.variables)


def _add_if(g: Builder, variables: Variables, outer: OuterSizes, condition: str, *branches: _Branch) -> list[Any]:
    """Adds an If for two branches, and returns its results. `variables` receives what either branch assigns.

    If the condition is constant, only the chosen branch is converted, straight into `g`.
    """
    known = g.get_constant(condition)
    if known is not None:
        return branches[0 if known else 1](g, variables)
    merger = _Merger(g.make_subgraph(), g.make_subgraph(), outer)
    states = dict(variables), dict(variables)
    results = [branch(side, state) for branch, side, state in zip(branches, merger.sides, states, strict=True)]
    getters = list(map(merger.merge, *results))
    assigned = {}
    for resource, value in (states[0] | states[1]).items():
        assigned[resource] = merger.merge(*(current_value(g, state, resource, g.get_type(value)) for state in states))
    joined = join_branches(g, condition, *merger.sides, merger.pairs)
    variables.update({resource: get(joined) for resource, get in assigned.items()})
    return [get(joined) for get in getters]


class _Merger:
    """Splits the results of two branches into pairs of ONNX values, for the If to choose between."""

    def __init__(self, then: Builder, otherwise: Builder, outer: OuterSizes) -> None:
        self.sides = then, otherwise
        self.pairs: list[tuple[str, str]] = []
        self._outer = outer

    def merge(self, then: Any, otherwise: Any) -> Callable[[_Joined], Any]:
        """Collects the pairs for one result. Returns a function that assembles the result from the If's outputs."""
        if isinstance(then, str) and isinstance(otherwise, str):
            self.pairs.append((then, otherwise))
            return lambda joined: joined[then, otherwise]
        if then == otherwise:
            return lambda joined: then
        if isinstance(then, VariantValue) and isinstance(otherwise, VariantValue):
            inner = self.merge(self._kept_value(0, then, otherwise), self._kept_value(1, otherwise, then))
            return lambda joined: VariantValue(inner(joined))
        if isinstance(then, Blocked) or isinstance(otherwise, Blocked):
            return lambda joined: Blocked()
        if not isinstance(then, TensorList) or not isinstance(otherwise, TensorList):
            raise ConversionError("which variable or table it gives must be known at conversion time")
        return self._merge_writes(then, otherwise) or self._merge_contents(then, otherwise)

    def _kept_value(self, side: int, own: VariantValue, other: VariantValue) -> Any:
        """Returns the value that the branch `side` keeps for its gradient.

        If only the other branch keeps a tensor, this one gets the smallest tensor of zeros that matches its dtype, rank
        and static sizes.
        """
        if own.value is not None or not isinstance(other.value, str):
            return own.value or other.value
        g, theirs = self.sides[side], self.sides[1 - side]
        sizes = [size if isinstance(size, int) else 0 for size in theirs.get_shape(other.value) or ()]
        return zeros(g, vector(g, sizes), theirs.get_type(other.value))

    def _merge_writes(self, one: TensorList, other: TensorList) -> Callable[[_Joined], TensorList] | None:
        """Merges two versions of a list that a loop only writes to, so that the list stays write-only.

        For each write in one branch, the other branch writes zeros to index -1, which has no effect. The result is None
        if the lists cannot be merged in this way.
        """
        if one.outside is None or one.outside is not other.outside:
            return None
        shared = [a for a, b in zip(one.writes, other.writes, strict=False) if a == b]
        unshared = [(side, write) for side, items in enumerate((one, other)) for write in items.writes[len(shared) :]]
        if not all(self._outer.knows(self.sides[side].get_shape(write.items)) for side, write in unshared):
            return None
        parts = []
        for side, write in unshared:
            g, idle = self.sides[side], self.sides[1 - side]
            indices = write.explicit_indices(g)
            shape = [self._outer.size(idle, size) for size in g.get_shape(write.items) or ()]
            no_indices = idle.op.Expand(idle.constant(-1, np.int32), vector(idle, shape[: g.get_rank(indices)]))
            pairs = [(indices, no_indices), (write.items, zeros(idle, vector(idle, shape), one.dtype))]
            parts.append([self.merge(*(pair[::-1] if side else pair)) for pair in pairs])
        get_length = self.merge(one.length, other.length)

        def merged_list(joined: _Joined) -> TensorList:
            writes = [Write(get_indices(joined), get_items(joined)) for get_indices, get_items in parts]
            return replace(one, length=get_length(joined), writes=(*shared, *writes))

        return merged_list

    def _merge_contents(self, *both: TensorList) -> Callable[[_Joined], TensorList]:
        """Merges two lists field by field, after applying their pending writes."""
        lists = [items.with_writes_applied(g) for items, g in zip(both, self.sides, strict=True)]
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
