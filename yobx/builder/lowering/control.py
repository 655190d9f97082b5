"""If and Loop nodes, and the sizes that their bodies can take from outside."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence

import numpy as np

from yobx.builder.lowering.axes import as_int64, known_rank, positive_axis, size_of
from yobx.builder.protocol import Dim
from yobx.builder.protocol import GraphBuilderExtendedProtocol as Builder


def same_sizes(one: Sequence[Dim] | None, other: Sequence[Dim] | None) -> bool:
    """Whether two shapes are known to be equal."""
    return one is not None and other is not None and None not in one and tuple(one) == tuple(other)


def join_branches(
    g: Builder, condition: str, then: Builder, otherwise: Builder, pairs: Iterable[tuple[str, str]]
) -> dict[tuple[str, str], str]:
    """Adds an If. For each pair of values from its two branches, gives the one whose branch ran."""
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
    """One of two values, whose shapes may differ, by a scalar condition."""
    known = g.get_constant(condition)
    if known is not None:
        return one if known else other
    if same_sizes(g.get_shape(one), g.get_shape(other)):
        return g.op.Where(condition, one, other)
    return join_branches(g, condition, g.make_subgraph(), g.make_subgraph(), [(one, other)])[one, other]


class LoopBody:
    """Gathers the inputs and outputs of a Loop. One that is never closed adds nothing to the graph."""

    def __init__(self, outer: Builder) -> None:
        self._outer = outer
        self.g = g = outer.make_subgraph()
        self.iteration = g.make_tensor_input(g.unique_name("iteration"), np.int64, ())
        self._go_on = g.make_tensor_input(g.unique_name("go_on"), np.bool_, ())
        self._initial: list[str] = []

    def carry(self, initial: str, shape: Sequence[Dim] | None) -> str:
        """A value that each iteration hands to the next. `shape` must hold for all of them."""
        self._initial.append(initial)
        return self.g.make_tensor_input(self.g.unique_name("carried"), self.g.get_type(initial), shape)

    def close(
        self, count: str | None, conditions: tuple[str, str] | None, updates: Sequence[str], scans: Sequence[str] = ()
    ) -> list[str]:
        """Runs `count` times, or while `conditions` hold: one before the first iteration, and one after each.

        Gives the last value of each of `updates`, and then each of `scans`, stacked over the iterations.
        """
        first, later = conditions or (self._outer.constant(True), self._go_on)
        for value in (later, *updates, *scans):
            self.g.make_tensor_output(value)
        names = [self.g.unique_name("looped") for _ in (*updates, *scans)]
        if names:
            self._outer.op.Loop(count, first, *self._initial, body=self.g, outputs=names)
        return names


class OuterSizes:
    """The sizes that some values have. They hold in every branch and iteration of a body that sees those values."""

    def __init__(self, g: Builder, values: Iterable[str]) -> None:
        self._places = {
            size: (value, axis)
            for value in reversed(list(values))
            for axis, size in enumerate(g.get_shape(value) or ())
            if isinstance(size, str)
        }

    def knows(self, shape: Sequence[Dim] | None) -> bool:
        return shape is not None and all(isinstance(size, int) or size in self._places for size in shape)

    def size(self, g: Builder, size: Dim) -> int | str | None:
        """A number, or an int64 scalar; None for a size that only the body has."""
        return size_of(g, *self._places[size]) if size in self._places else size if isinstance(size, int) else None


def along_axis(g: Builder, x: str, axis: str, lower: Callable[[Builder, int], Sequence[str]]) -> list[str]:
    """`lower(g, axis)` for an axis of `x`. One that is unknown until run time chooses among branches."""
    known = g.get_constant(axis)
    if known is not None:
        return list(lower(g, positive_axis(g, x, known.item())))
    rank = known_rank(g, x)
    chosen = g.op.Mod(g.op.Reshape(as_int64(g, axis), []), rank)

    def from_axis(g: Builder, first: int) -> list[str]:
        if first == rank - 1:
            return list(lower(g, first))
        sides = g.make_subgraph(), g.make_subgraph()
        pairs = list(zip(lower(sides[0], first), from_axis(sides[1], first + 1), strict=True))
        joined = join_branches(g, g.op.Equal(chosen, first), *sides, pairs)
        return [joined[pair] for pair in pairs]

    return from_axis(g, 0)
