"""Branches, loops and the other ops that hold a graph."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from torch.fx import GraphModule

from yobx._errors import ConversionError
from yobx.builder.dtypes import BOOL
from yobx.builder.protocol import GraphBuilderExtendedProtocol as Builder
from yobx.lowering.complex_numbers import Complex
from yobx.lowering.control_flow import join_branches
from yobx.lowering.iteration import loop, scan
from yobx.lowering.terms import Term, innermost
from yobx.torch.analysis.tensors import dtype_of
from yobx.torch.internals.pytree import tree_leaves
from yobx.torch.ops.common import register
from yobx.torch.translation.scope import OpContext, Parts


def _entry(value: Any) -> Any:
    """Turns a converter's operand back into an entry of `sts`."""
    if isinstance(value, Complex):
        return Parts(*map(_entry, value))
    return value.name if isinstance(value, Term) else value


def _convert_body(at: OpContext, g: Builder, graph: GraphModule, inputs: Sequence[Any], depth: int = 0) -> list[Any]:
    """Converts a body into `g`, and returns its results as terms. `depth` is the nesting depth of those terms."""

    def as_terms(entry: Any) -> Any:
        if isinstance(entry, Parts):
            return Complex(*map(as_terms, entry))
        if entry is None:
            return None
        return Term(g, entry if isinstance(entry, str) else g.constant(entry, dtype_of(entry)), depth)

    results = at.sts.convert_body(g, graph, [*map(_entry, inputs)])
    return [*map(as_terms, results if isinstance(results, list) else [results])]


def _convert_loop_body(at: OpContext, graph: GraphModule, carried: Sequence[Term], others: Sequence[Any]) -> list[Term]:
    """Converts a loop's body or condition into the innermost graph that any of the `carried` values is in."""
    host = innermost(carried)
    return _refuse_complex(_convert_body(at, host.g, graph, [*carried, *others], host.depth))


def _refuse_complex(values: Sequence[Any]) -> list[Term]:
    if any(isinstance(value, Complex) for value in values):
        raise ConversionError("a loop cannot carry complex values: use torch.view_as_real")
    return list(values)


@register(["higher_order.cond"])
def branch(at: OpContext, condition: Any, then: GraphModule, otherwise: GraphModule, operands: list[Any]) -> list[Any]:
    condition = at.term(condition, BOOL).reshape()
    if condition.known is not None:
        return _convert_body(at, at.g, then if condition.known else otherwise, operands)
    builders = at.g.make_subgraph(), at.g.make_subgraph()
    sides = [_convert_body(at, g, graph, operands) for g, graph in zip(builders, (then, otherwise), strict=True)]
    pairs = [(a.name, b.name) for a, b in zip(*map(tree_leaves, sides), strict=True) if a is not None]
    joined = join_branches(at.g, condition.name, *builders, pairs)
    chosen = (Term(at.g, joined[pair]) for pair in pairs)

    def take_chosen(result: Any) -> Any:
        if isinstance(result, Complex):
            return Complex(next(chosen), next(chosen))
        return None if result is None else next(chosen)

    return [take_chosen(result) for result in sides[0]]


@register(["higher_order.while_loop"])
def while_loop(
    at: OpContext, condition: GraphModule, body: GraphModule, carried: list[Any], others: list[Any]
) -> list[Term]:
    starts = _refuse_complex([x if isinstance(x, Term | Complex) else at.term(x, dtype_of(x)) for x in carried])

    def step(iteration: Term, *state: Term) -> list[Term]:
        return _convert_loop_body(at, body, state, others)

    def goes_on(*state: Term) -> Term:
        return _convert_loop_body(at, condition, state, others)[0].cast(BOOL).reshape()

    return loop(None, starts, step, as_long_as=goes_on)


@register(["higher_order.scan"])
def scan_loop(
    at: OpContext, body: GraphModule, starts: list[Term], sequences: list[Term], others: list[Any]
) -> list[Term]:
    def step(rows: list[Term], *state: Term) -> tuple[list[Term], list[Term]]:
        results = _convert_loop_body(at, body, [*state, *rows], others)
        return results[: len(state)], results[len(state) :]

    finals, stacked = scan(_refuse_complex(sequences), _refuse_complex(starts), step)
    return finals + stacked


@register(["higher_order.map_impl"])
def map_rows(at: OpContext, body: GraphModule, sequences: list[Term], others: list[Any]) -> list[Term]:
    return scan_loop(at, body, [], sequences, others)


@register(["higher_order.wrap_with_set_grad_enabled", "higher_order.wrap_with_autocast"])
def with_mode(at: OpContext, *arguments: Any) -> list[Any]:
    """Inlines the body. The arguments before it only set a mode, whose effect shows in the body's own dtypes."""
    position = next(index for index, argument in enumerate(arguments) if isinstance(argument, GraphModule))
    return _convert_body(at, at.g, arguments[position], arguments[position + 1 :])
