"""Loop and If nodes whose bodies are Python functions on terms."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from yobx.builder.protocol import GraphBuilderExtendedProtocol as Builder
from yobx.lowering.control_flow import LoopBody, join_branches
from yobx.lowering.terms import Term, concat, innermost, names

_MAX_UNROLLED_ITERATIONS = 4


def loop(
    count: Term | int | None,
    state: Sequence[Term],
    step: Callable[..., Sequence[Term]],
    *,
    as_long_as: Callable[..., Term] | None = None,
    resizes: bool = False,
) -> list[Term]:
    """Repeats `state = step(i, *state)` and returns the final state.

    The loop ends after `count` iterations, or as soon as `as_long_as(*state)` is false. Either may be None. A loop with
    a small constant count and no condition is unrolled.

    Each value of the state must keep its shape, or only its rank if `resizes` is true. The Loop goes into the graph of
    the deepest term among `count` and `state`, so `step` must not read a term that is deeper than those.
    """
    deepest = innermost(count, state)
    trip_count = deepest.constant(count, "int64") if isinstance(count, int) else count
    known_count = None if trip_count is None or as_long_as else trip_count.known
    if known_count is not None and known_count <= _MAX_UNROLLED_ITERATIONS:
        for index in range(int(known_count)):
            state = step(deepest.constant(index, "int64"), *state)
        return list(state)
    first_condition = as_long_as(*state) if as_long_as else None
    body = LoopBody(deepest.g)
    shapes = [[None] * x.rank if resizes else x.g.get_shape(x.name) for x in state]
    body_inputs = [body.iteration, *(body.carry(x.name, shape) for x, shape in zip(state, shapes, strict=True))]
    updates = step(*(Term(body.g, name, deepest.depth + 1) for name in body_inputs))
    conditions = None if as_long_as is None else names((first_condition, as_long_as(*updates)))
    outputs = body.close(names(trip_count), conditions, names(updates))
    results = [Term(deepest.g, name, deepest.depth) for name in outputs]
    for result, shape in zip(results, shapes, strict=True):
        deepest.g.annotate(result.name, shape=shape)
    return results


def scan(
    sequences: Sequence[Term], state: Sequence[Term], step: Callable[..., tuple[Sequence[Term], Sequence[Term]]]
) -> tuple[list[Term], list[Term]]:
    """Runs `state, results = step(rows, *state)` along the first axis of `sequences`.

    `rows` holds the current row of each sequence. Returns the final state, and each result stacked over all steps.
    """
    deepest = innermost(sequences, state)
    body = LoopBody(deepest.g)
    body_inputs = [body.iteration, *(body.carry(x.name, x.g.get_shape(x.name)) for x in state)]
    index, *carried = (Term(body.g, name, deepest.depth + 1) for name in body_inputs)
    updates, results = step([x.take(index) for x in sequences], *carried)
    outputs = body.close(sequences[0].size(0).name, None, names(updates), names(results))
    terms = [Term(deepest.g, name, deepest.depth) for name in outputs]
    return terms[: len(state)], terms[len(state) :]


def accumulate(
    x: Term, axis: int, combine: Callable[[Term, Term], Term], identity: Any, exclusive: bool, reverse: bool
) -> Term:
    """Returns the running result of `combine` along `axis`, starting from `identity`.

    `exclusive` and `reverse` mean what they do for CumSum. The elements are combined one by one, so that the result
    overflows exactly where the frameworks' result does.
    """

    def step(row: list[Term], before: Term) -> tuple[list[Term], list[Term]]:
        after = combine(before, row[0])
        return [after], [before if exclusive else after]

    rows = x.move(axis, 0).cut(0, step=-1 if reverse else None)
    _, (stacked,) = scan([rows], [x.constant(identity).expand(*rows.sizes[1:])], step)
    return stacked.reshape(*rows.sizes).cut(0, step=-1 if reverse else None).move(0, axis)


def reduce_in_pairs(stacks: Sequence[Term], combine: Callable[[list[Term], list[Term]], list[Term]]) -> list[Term]:
    """Reduces the first axis, which must not be empty. Each round combines the neighbours in all `stacks` at once."""

    def halve(*stacks: Term) -> list[Term]:
        paired = stacks[0].size(0) / 2 * 2
        merged = combine([x[0:paired:2] for x in stacks], [x[1:paired:2] for x in stacks])
        return [concat([y, x[paired:]]) for x, y in zip(stacks, merged, strict=True)]

    rest = [x.sizes[1:] for x in stacks]
    if (count := stacks[0].static_size(0)) is None:
        stacks = loop(None, stacks, lambda i, *x: halve(*x), as_long_as=lambda x, *_: x.size(0) > 1, resizes=True)
        return [x[0].reshape(*sizes) if sizes else x[0] for x, sizes in zip(stacks, rest, strict=True)]
    for _ in range((count - 1).bit_length()):
        stacks = halve(*stacks)
    return [x[0] for x in stacks]


def branch(condition: Term, then: Callable[..., Term], otherwise: Callable[..., Term], *operands: Term) -> Term:
    """Adds an If that gives `then(*operands)` if the scalar `condition` is true, and else `otherwise(*operands)`."""
    g = operands[0].g
    then_graph, else_graph = g.make_subgraph(), g.make_subgraph()

    def operands_in(graph: Builder) -> list[Term]:
        return [Term(graph, x.name, x.depth + 1) for x in operands]

    pair = then(*operands_in(then_graph)).name, otherwise(*operands_in(else_graph)).name
    return Term(g, join_branches(g, condition.name, then_graph, else_graph, [pair])[pair], operands[0].depth)
