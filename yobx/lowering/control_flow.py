"""Builds If and Loop nodes from value names. `iteration` offers the same for terms."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence

import numpy as np

from yobx.builder.axes import as_int64, known_rank, positive_axis, size_of
from yobx.builder.protocol import Dim
from yobx.builder.protocol import GraphBuilderExtendedProtocol as Builder


def same_sizes(one: Sequence[Dim] | None, other: Sequence[Dim] | None) -> bool:
    """Whether two shapes are known to be equal."""
    return one is not None and other is not None and None not in one and tuple(one) == tuple(other)


def join_branches(
    g: Builder, condition: str, then: Builder, otherwise: Builder, pairs: Iterable[tuple[str, str]]
) -> dict[tuple[str, str], str]:
    """Adds an If with two finished branches, and returns the If's result for each of `pairs`.

    A pair is a value of `then` and the corresponding value of `otherwise`. A pair that names one value twice maps to
    that value, and no If is added if all pairs do.
    """
    joined = {pair: pair[0] for pair in pairs}
    differing = [(one, other) for one, other in joined if one != other]
    for one, other in differing:
        then.make_tensor_output(one)
        otherwise.make_tensor_output(other)
    if differing:
        names = [g.unique_name("chosen") for _ in differing]
        g.op.If(condition, then_branch=then, else_branch=otherwise, outputs=names)
        joined.update(zip(differing, names, strict=True))
    return joined


def choose(g: Builder, condition: str, one: str, other: str) -> str:
    """Returns `one` if the scalar `condition` is true, and else `other`. Their shapes may differ."""
    known = g.get_constant(condition)
    if known is not None:
        return one if known else other
    if same_sizes(g.get_shape(one), g.get_shape(other)):
        return g.op.Where(condition, one, other)
    return join_branches(g, condition, g.make_subgraph(), g.make_subgraph(), [(one, other)])[one, other]


class LoopBody:
    """The body of a Loop under construction.

    Declare the loop-carried values with `carry`, add nodes to `g`, and then call `close`. A body that is never closed
    adds nothing to the outer graph.
    """

    def __init__(self, outer: Builder) -> None:
        self._outer = outer
        self.g = g = outer.make_subgraph()
        self.iteration = g.make_tensor_input(g.unique_name("iteration"), np.int64, ())
        self._condition = g.make_tensor_input(g.unique_name("go_on"), np.bool_, ())
        self._initial: list[str] = []

    def carry(self, initial: str, shape: Sequence[Dim] | None) -> str:
        """Declares a loop-carried value, and returns its name in the body. `shape` must fit every iteration."""
        self._initial.append(initial)
        return self.g.make_tensor_input(self.g.unique_name("carried"), self.g.get_type(initial), shape)

    def close(
        self, count: str | None, conditions: tuple[str, str] | None, updates: Sequence[str], scans: Sequence[str] = ()
    ) -> list[str]:
        """Adds the Loop. Returns the final value of each of `updates`, then each of `scans` stacked over iterations.

        `count` limits the number of iterations. `conditions` is the outer value that decides whether the first
        iteration runs, and the body's value that decides whether the next one does. Either argument may be None.
        `updates` has the next value for each call of `carry`, in the same order.
        """
        first, later = conditions or (self._outer.constant(True), self._condition)
        for value in (later, *updates, *scans):
            self.g.make_tensor_output(value)
        names = [self.g.unique_name("looped") for _ in (*updates, *scans)]
        if names:
            self._outer.op.Loop(count, first, *self._initial, body=self.g, outputs=names)
        return names


class OuterSizes:
    """The symbolic sizes that a Loop or If body can read from the shapes of `values`, which lie outside it.

    Such a size is the same in every branch and iteration.
    """

    def __init__(self, g: Builder, values: Iterable[str]) -> None:
        #: For each symbolic size, the first value that has it, and on which axis.
        self._sources = {
            size: (value, axis)
            for value in reversed(list(values))
            for axis, size in enumerate(g.get_shape(value) or ())
            if isinstance(size, str)
        }

    def knows(self, shape: Sequence[Dim] | None) -> bool:
        """Whether every size of `shape` is a number or can be read from an outer value."""
        return shape is not None and all(isinstance(size, int) or size in self._sources for size in shape)

    def size(self, g: Builder, size: Dim) -> int | str | None:
        """Returns the size as a number or an int64 scalar, or None if no outer value has it."""
        if size in self._sources:
            return size_of(g, *self._sources[size])
        return size if isinstance(size, int) else None


def along_axis(g: Builder, x: str, axis: str, lower: Callable[[Builder, int], Sequence[str]]) -> list[str]:
    """Returns `lower(g, axis)` for the axis of `x` that the value `axis` holds, counted from the front.

    If the axis is known only at run time, this lowers every axis and chooses among them with nested Ifs.
    """
    known = g.get_constant(axis)
    if known is not None:
        return list(lower(g, positive_axis(g, x, known.item())))
    rank = known_rank(g, x)
    chosen = g.op.Mod(g.op.Reshape(as_int64(g, axis), []), rank)

    def from_axis(g: Builder, first: int) -> list[str]:
        """Chooses among the axes from `first` on."""
        if first == rank - 1:
            return list(lower(g, first))
        branches = g.make_subgraph(), g.make_subgraph()
        pairs = list(zip(lower(branches[0], first), from_axis(branches[1], first + 1), strict=True))
        joined = join_branches(g, g.op.Equal(chosen, first), *branches, pairs)
        return [joined[pair] for pair in pairs]

    return from_axis(g, 0)
