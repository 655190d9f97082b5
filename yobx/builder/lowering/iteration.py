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


def accumulate(
    x: Term, axis: int, combine: Callable[[Term, Term], Term], identity: Any, exclusive: bool, reverse: bool
) -> Term:
    """The running result along `axis`, element by element, so that it overflows where the frameworks' does."""
    rows = x.move(axis, 0).cut(0, step=-1 if reverse else None)
    start, body = x.constant(identity).expand(*rows.sizes[1:]), LoopBody(x.g)
    before = Term(body.g, body.carry(start.name, x.g.get_shape(start.name)), x.depth + 1)
    after = combine(before, rows.take(Term(body.g, body.iteration, x.depth + 1)))
    _, stacked = body.close(rows.size(0).name, None, [after.name], [before.name if exclusive else after.name])
    return Term(x.g, stacked, x.depth).reshape(*rows.sizes).cut(0, step=-1 if reverse else None).move(0, axis)
