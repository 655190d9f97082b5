"""Loops over terms."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from yobx.builder.lowering.control import LoopBody
from yobx.builder.lowering.terms import Term, innermost, names

_LONGEST_UNROLLED = 4


def loop(
    count: Term | int | None,
    state: Sequence[Term],
    step: Callable[..., Sequence[Term]],
    *,
    as_long_as: Callable[..., Term] | None = None,
    resizes: bool = False,
) -> list[Term]:
    """Runs `state = step(i, *state)` at most `count` times, and only `as_long_as(*state)` holds.

    Each value keeps its shape, or with `resizes` its rank. One of them must be as deep as any term that `step` reads.
    """
    host = innermost(count, state)
    trips = host.constant(count, "int64") if isinstance(count, int) else count
    known = None if trips is None or as_long_as else trips.known
    if known is not None and known <= _LONGEST_UNROLLED:
        for index in range(int(known)):
            state = step(host.constant(index, "int64"), *state)
        return list(state)
    first = as_long_as(*state) if as_long_as else None
    body = LoopBody(host.g)
    shapes = [[None] * x.rank if resizes else x.g.get_shape(x.name) for x in state]
    inner = [body.iteration, *(body.carry(x.name, shape) for x, shape in zip(state, shapes, strict=True))]
    updates = step(*(Term(body.g, name, host.depth + 1) for name in inner))
    conditions = None if as_long_as is None else names((first, as_long_as(*updates)))
    results = [Term(host.g, name, host.depth) for name in body.close(names(trips), conditions, names(updates))]
    for result, shape in zip(results, shapes, strict=True):
        host.g.annotate(result.name, shape=shape)
    return results


def scan(
    sequences: Sequence[Term], state: Sequence[Term], step: Callable[..., tuple[Sequence[Term], Sequence[Term]]]
) -> tuple[list[Term], list[Term]]:
    """Runs `state, results = step(rows, *state)` along the first axis. Gives the last state and the stacked results."""
    host = innermost(sequences, state)
    body = LoopBody(host.g)
    inner = [body.iteration, *(body.carry(x.name, x.g.get_shape(x.name)) for x in state)]
    index, *carried = (Term(body.g, name, host.depth + 1) for name in inner)
    updates, results = step([x.take(index) for x in sequences], *carried)
    closed = body.close(sequences[0].size(0).name, None, names(updates), names(results))
    terms = [Term(host.g, name, host.depth) for name in closed]
    return terms[: len(state)], terms[len(state) :]


def accumulate(
    x: Term, axis: int, combine: Callable[[Term, Term], Term], identity: Any, exclusive: bool, reverse: bool
) -> Term:
    """The running result along `axis`, element by element, so that it overflows where the frameworks' does."""

    def step(row: list[Term], before: Term) -> tuple[list[Term], list[Term]]:
        after = combine(before, row[0])
        return [after], [before if exclusive else after]

    rows = x.move(axis, 0).cut(0, step=-1 if reverse else None)
    _, (stacked,) = scan([rows], [x.constant(identity).expand(*rows.sizes[1:])], step)
    return stacked.reshape(*rows.sizes).cut(0, step=-1 if reverse else None).move(0, axis)
