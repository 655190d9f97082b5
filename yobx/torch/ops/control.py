"""Branches, loops and the other ops that hold a graph."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from torch.fx import GraphModule
from torch.utils._pytree import tree_leaves

from yobx._errors import ConversionError
from yobx.builder.dtypes import BOOL
from yobx.builder.lowering.complex_numbers import Complex
from yobx.builder.lowering.control import join_branches
from yobx.builder.lowering.iteration import loop, scan
from yobx.builder.lowering.terms import Term, innermost
from yobx.builder.protocol import GraphBuilderExtendedProtocol as Builder
from yobx.torch.ops.common import register
from yobx.torch.scope import Parts, Site
from yobx.torch.tensors import dtype_of


def _entry(value: Any) -> Any:
    return (
        Parts(*map(_entry, value)) if isinstance(value, Complex) else value.name if isinstance(value, Term) else value
    )


def _body(at: Site, g: Builder, graph: GraphModule, inputs: Sequence[Any], depth: int = 0) -> list[Any]:
    """Its results, as terms of `g`."""

    def as_terms(entry: Any) -> Any:
        if isinstance(entry, Parts):
            return Complex(*map(as_terms, entry))
        return (
            None
            if entry is None
            else Term(g, entry if isinstance(entry, str) else g.constant(entry, dtype_of(entry)), depth)
        )

    results = at.sts.enter(g, graph, [*map(_entry, inputs)])
    return [*map(as_terms, results if isinstance(results, list) else [results])]


def _inner(at: Site, graph: GraphModule, carried: Sequence[Term], others: Sequence[Any]) -> list[Term]:
    host = innermost(carried)
    return _real(_body(at, host.g, graph, [*carried, *others], host.depth))


def _real(values: Sequence[Any]) -> list[Term]:
    if any(isinstance(value, Complex) for value in values):
        raise ConversionError("a loop cannot carry complex values: use torch.view_as_real")
    return list(values)


@register(["higher_order.cond"])
def branch(at: Site, condition: Any, then: GraphModule, otherwise: GraphModule, operands: list[Any]) -> list[Any]:
    condition = at.term(condition, BOOL).reshape()
    if condition.known is not None:
        return _body(at, at.g, then if condition.known else otherwise, operands)
    builders = at.g.make_subgraph(), at.g.make_subgraph()
    sides = [_body(at, g, graph, operands) for g, graph in zip(builders, (then, otherwise), strict=True)]
    pairs = [(a.name, b.name) for a, b in zip(*map(tree_leaves, sides), strict=True) if a is not None]
    joined = join_branches(at.g, condition.name, *builders, pairs)
    chosen = (Term(at.g, joined[pair]) for pair in pairs)
    return [
        Complex(next(chosen), next(chosen)) if isinstance(y, Complex) else None if y is None else next(chosen)
        for y in sides[0]
    ]


@register(["higher_order.while_loop"])
def while_loop(
    at: Site, condition: GraphModule, body: GraphModule, carried: list[Any], others: list[Any]
) -> list[Term]:
    starts = _real([x if isinstance(x, Term | Complex) else at.term(x, dtype_of(x)) for x in carried])
    return loop(
        None,
        starts,
        lambda i, *state: _inner(at, body, state, others),
        as_long_as=lambda *state: _inner(at, condition, state, others)[0].cast(BOOL).reshape(),
    )


@register(["higher_order.scan"])
def scanned(at: Site, body: GraphModule, starts: list[Term], sequences: list[Term], others: list[Any]) -> list[Term]:
    def step(rows: list[Term], *state: Term) -> tuple[list[Term], list[Term]]:
        results = _inner(at, body, [*state, *rows], others)
        return results[: len(state)], results[len(state) :]

    finals, stacked = scan(_real(sequences), _real(starts), step)
    return finals + stacked


register(["higher_order.map_impl"])(lambda at, body, sequences, others: scanned(at, body, [], sequences, others))


@register(["higher_order.wrap_with_set_grad_enabled", "higher_order.wrap_with_autocast"])
def wrapped(at: Site, *arguments: Any) -> list[Any]:
    """What stands before the graph only sets a mode, and the graph's dtypes show what that did."""
    position = next(index for index, argument in enumerate(arguments) if isinstance(argument, GraphModule))
    return _body(at, at.g, arguments[position], arguments[position + 1 :])
