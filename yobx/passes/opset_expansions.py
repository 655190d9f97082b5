"""Operators that older opsets lack, spelled out in ones that they have. `opsets` applies these before its own rules."""

from __future__ import annotations

import operator
from collections.abc import Callable
from typing import Any

from yobx.builder import editor
from yobx.builder.dtypes import INT64, STRING
from yobx.builder.facts import Node
from yobx.builder.graph_builder import GraphBuilder
from yobx.builder.lowering import bits, fourier
from yobx.builder.lowering.iteration import loop
from yobx.builder.lowering.searching import argsort, distinct
from yobx.builder.lowering.terms import Term, arange, concat, maximum, minimum, node, where

_COMBINATIONS: dict[str, Callable[..., Any]] = {
    "add": operator.add,
    "mul": operator.mul,
    "max": maximum,
    "min": minimum,
}
_ON_BITS: dict[str, Callable[..., Term]] = {
    "BitwiseAnd": operator.mul,
    "BitwiseNot": lambda x: 1 - x,
    "BitwiseOr": maximum,
    "BitwiseXor": lambda x, y: (x + y) % 2,
}


def expand(g: GraphBuilder, source: Node, opset: int) -> str | None:
    """A rule: what replaces the node in `opset`, written in the graph's present one."""
    kind, settings, inputs = source.kind, source.settings, [Term(g, name) for name in source.operands if name]
    if kind in _ON_BITS and opset < 18:
        dtype = inputs[0].dtype
        return bits.from_digits(_ON_BITS[kind](*(bits.digits(x, 1) for x in inputs)), 1, dtype).cast(dtype).name
    if kind == "ScatterElements" and (reduction := settings.get("reduction")) in _COMBINATIONS:
        is_missing = opset < (16 if reduction in ("add", "mul") else 18)
        return _scatter(_COMBINATIONS[reduction], settings.get("axis", 0), *inputs).name if is_missing else None
    if kind == "DFT" and opset < 17 and is_plain_dft(g, source):
        return fourier.transform_by_matrix(inputs[0], bool(settings.get("inverse"))).name
    if kind == "Equal" and opset < 19 and any(editor.fact(g, x.name).dtype == STRING for x in inputs):
        one, other = inputs
        numbers = distinct(concat([one.flat(), other.flat()])).inverse
        return numbers[: one.count].reshape(one.shape).equals(numbers[one.count :].reshape(other.shape)).name
    return None


def is_plain_dft(g: GraphBuilder, source: Node) -> bool:
    """Whether it is a whole transform of each row, as `fourier` writes it."""
    x, length, axis = (*source.operands, "", "")[:3]
    is_of_rows = g.get_rank(x) == 3 and (not axis or g.get_constant(axis) in (1, -2))
    return is_of_rows and not length and not source.settings.get("onesided")


def _scatter(combine: Callable[..., Term], axis: int, x: Term, indices: Term, updates: Term) -> Term:
    """Sorts the updates by place, and combines each run of them into its last."""
    places, values = arange(x.count).reshape(x.shape).pick(indices, axis).flat(), updates.flat()
    needs_no_loop = combine is maximum and x.dtype == INT64  # Sorted by value first, each run ends on its largest.
    for by_value in (True, False) if needs_no_loop else (False,):
        order = argsort(values if by_value else places)
        places, values = places.take(order), values.take(order)
    values = values if needs_no_loop else _combine_runs(combine, places, values)
    last = (~places.equals(concat([places, [-1]])[1:])).nonzero()
    totals = combine(x.flat().take(places.take(last)), values.take(last))
    return node("ScatterElements", x.flat(), places.take(last), totals).reshape(x.shape)


def _combine_runs(combine: Callable[..., Term], places: Term, values: Term) -> Term:
    """Each value combined with the earlier ones of its place, in rounds that double their reach."""
    own = arange(places.size(0))

    def double(i: Term, values: Term, reach: Term) -> list[Term]:
        earlier = maximum(own - reach, 0)
        is_same = (own >= reach) & places.take(earlier).equals(places)
        return [where(is_same, combine(values.take(earlier), values), values), reach * 2]

    return loop(None, [values, own.constant(1)], double, as_long_as=lambda values, reach: reach < own.size(0))[0]
