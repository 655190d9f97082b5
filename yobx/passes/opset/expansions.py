"""Decompositions of the operators that an older opset lacks, for the `opset` pass.

    BitwiseAnd, BitwiseNot, BitwiseOr, BitwiseXor   before opset 18         become    arithmetic on binary digits
    ScatterElements with a reduction                before opset 16 or 18   becomes   a sort and a plain scatter
    DFT                                             before opset 17         becomes   a matrix product
    Equal on strings                                before opset 19         becomes   Equal on the strings' numbers

They are written in the converters' opset, so `retarget` applies them first and then lowers the nodes that they add.
"""

from __future__ import annotations

import operator
from collections.abc import Callable
from typing import Any

from yobx.builder import editor
from yobx.builder.dtypes import BFLOAT16, FLOAT16, INT64, STRING
from yobx.builder.facts import Node
from yobx.builder.graph_builder import GraphBuilder
from yobx.lowering import bits, fourier
from yobx.lowering.iteration import loop
from yobx.lowering.sort_search import argsort, distinct
from yobx.lowering.terms import Term, arange, concat, maximum, minimum, node, where

#: The function behind each `reduction` of ScatterElements.
_COMBINATIONS: dict[str, Callable[..., Any]] = {
    "add": operator.add,
    "mul": operator.mul,
    "max": maximum,
    "min": minimum,
}
#: Each bitwise operator, as arithmetic on digits that are 0 or 1.
_ON_BITS: dict[str, Callable[..., Term]] = {
    "BitwiseAnd": operator.mul,
    "BitwiseNot": lambda x: 1 - x,
    "BitwiseOr": maximum,
    "BitwiseXor": lambda x, y: (x + y) % 2,
}


def expand(g: GraphBuilder, source: Node, opset: int) -> str | None:
    """Returns the decomposition of the node `source` if `opset` needs one, written in the graph's current opset."""
    kind, settings = source.kind, source.settings
    inputs = [Term(g, name) for name in source.operands if name]
    if kind in _ON_BITS and opset < 18:
        dtype = inputs[0].dtype
        digits = _ON_BITS[kind](*(bits.digits(x, 1) for x in inputs))
        return bits.from_digits(digits, 1, dtype).cast(dtype).name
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
    """Whether the DFT node is a full, two-sided transform of each row, as `fourier` writes it."""
    x, length, axis = (*source.operands, "", "")[:3]
    is_of_rows = g.get_rank(x) == 3 and (not axis or g.get_constant(axis) in (1, -2))
    return is_of_rows and not length and not source.settings.get("onesided")


def _scatter(combine: Callable[..., Term], axis: int, x: Term, indices: Term, updates: Term) -> Term:
    """Computes a ScatterElements that reduces with `combine`, from one that has no reduction.

    The updates are sorted by their position in the flattened `x`. Each run of updates with the same position is then
    combined into its last element, and only those last elements are scattered.
    """
    if x.dtype in (FLOAT16, BFLOAT16):  # The sum is rounded once, and a Loop takes no bfloat16 before opset 16.
        return _scatter(combine, axis, x.float32(), indices, updates.float32()).cast(x.dtype)
    positions = arange(x.count).reshape(x.shape).pick(indices, axis).flat()
    values = updates.flat()
    needs_no_loop = combine is maximum and x.dtype == INT64  # Sorted by value first, each run ends on its largest.
    if needs_no_loop:
        by_value = argsort(values)
        positions, values = positions.take(by_value), values.take(by_value)
    by_position = argsort(positions)
    positions, values = positions.take(by_position), values.take(by_position)
    if not needs_no_loop:
        values = _combine_runs(combine, positions, values)
    last = (~positions.equals(concat([positions, [-1]])[1:])).nonzero()
    totals = combine(x.flat().take(positions.take(last)), values.take(last))
    return node("ScatterElements", x.flat(), positions.take(last), totals).reshape(x.shape)


def _combine_runs(combine: Callable[..., Term], positions: Term, values: Term) -> Term:
    """Combines each value with the earlier values of its run, by a prefix scan that doubles its reach in each round."""
    index = arange(positions.size(0))

    def scan_round(i: Term, values: Term, reach: Term) -> list[Term]:
        earlier = maximum(index - reach, 0)
        is_same = (index >= reach) & positions.take(earlier).equals(positions)
        return [where(is_same, combine(values.take(earlier), values), values), reach * 2]

    def is_unfinished(values: Term, reach: Term) -> Term:
        return reach < index.size(0)

    return loop(None, [values, index.constant(1)], scan_round, as_long_as=is_unfinished)[0]
