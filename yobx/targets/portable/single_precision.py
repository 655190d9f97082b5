"""The `single_precision` pass: what a converter computes in float64 only for the last digits runs in float32.

    float32(CumSum(float64(x)))    becomes   CumSum(x)

A region is a group of nodes that float64 values connect. It stays in float64 if one of those values is the source's
own, or if float32 could lose more than the last digits: in a long formula, in a loop, or before a Floor.
"""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from yobx.builder import editor
from yobx.builder.dtypes import FLOAT32, FLOAT64, is_float
from yobx.builder.facts import PROBE, Node
from yobx.builder.graph_builder import GraphBuilder
from yobx.builder.schemas import REARRANGING

#: These operators round nothing.
_EXACT = REARRANGING | frozenset(
    """Abs ArgMax ArgMin Cast Concat Equal GatherElements Greater GreaterOrEqual Less LessOrEqual Max Min Neg Pad
    ReduceMax ReduceMin ScatterElements Shape Size TopK Where""".split()  # noqa: SIM905
)
_ROUNDING = frozenset(
    {"Add", "Cos", "CumSum", "DFT", "Div", "Exp", "Log", "MatMul", "Mul", "Pow", "ReduceSum", "Sin", "Sqrt", "Sub"}
)
_MOST_ROUNDINGS = 12
#: A size of up to a million, times a factor with this many significant bits, is exact in float32.
_SHORT_FACTOR_BITS = 4


def use_single_precision(g: GraphBuilder) -> None:
    chosen = {node for region in _regions(g) if _may_be_narrowed(g, region) for node in region}
    narrowed: dict[str, str] = {}

    def narrow(g: GraphBuilder, name: str) -> str:
        if name in narrowed or not _is_float64(g, name):
            return narrowed.get(name, name)
        with np.errstate(over="ignore"):  # The largest float64 stands for "above all others", and so does infinity.
            return g.op.Cast(name, to=FLOAT32)

    def rule(g: GraphBuilder, node: Node) -> list[str] | None:
        if node not in chosen:
            return None
        changes = {"to": FLOAT32} if node.kind == "Cast" and _is_float64(g, node.results[0]) else {}
        results = editor.repeat_node(g, node, [narrow(g, name) for name in node.operands], **changes)
        narrowed.update(zip(node.results, results, strict=True))
        for old, new in zip(node.results, results, strict=True):
            g.annotate(new, shape=g.get_shape(old))
        if all(_is_float64(g, old) for old in node.results):
            return None
        return [g.op.Cast(new, to=g.get_type(old)) for old, new in zip(node.results, results, strict=True)]

    if chosen:
        editor.sweep(g, rule)


def _is_float64(g: GraphBuilder, name: str) -> bool:
    return bool(name) and editor.fact(g, name).dtype == FLOAT64


def _wide_values(g: GraphBuilder, node: Node) -> list[str]:
    return [name for name in (*node.operands, *node.results) if _is_float64(g, name)]


def _regions(g: GraphBuilder) -> Iterator[list[Node]]:
    seen: set[Node] = set()
    visited: set[str] = set()
    for _, first in editor.walk(g):
        if first in seen or not _wide_values(g, first):
            continue
        region = [first]
        seen.add(first)
        for node in region:  # The list grows as the search goes on.
            for name in set(_wide_values(g, node)) - visited:
                visited.add(name)
                if (producer := editor.producer(g, name)) is not None:
                    region += (found := {producer, *editor.consumers(g, name)} - seen)
                    seen |= found
        yield region


def _may_be_narrowed(g: GraphBuilder, region: list[Node]) -> bool:
    kinds = [node.kind for node in region]
    values = {name for node in region for name in _wide_values(g, node)}
    constants = [known for name in values if (known := g.get_constant(name)) is not None]
    if any(_is_from_source(g, name) for name in values):
        return False
    if any(((abs(x) > 0) & (abs(x) < np.finfo(FLOAT32).tiny)).any() for x in constants):
        return False
    casts = [node for node in region if node.kind == "Cast"]
    if any(not is_float(g.get_type(x := node.operands[0])) and not _is_small(g, x) for node in casts):
        return False
    if "Floor" in kinds or any(not is_float(g.get_type(node.results[0])) for node in casts):
        is_short = all(not (np.frexp(x)[0] * 2**_SHORT_FACTOR_BITS % 1).any() for x in constants)
        is_of_sizes = not any(
            is_float(g.get_type(node.operands[0])) and _is_float64(g, node.results[0]) for node in casts
        )
        return is_short and is_of_sizes and kinds.count("Mul") <= 1 and _EXACT.issuperset(set(kinds) - {"Floor", "Mul"})
    return (_EXACT | _ROUNDING).issuperset(kinds) and sum(kind in _ROUNDING for kind in kinds) <= _MOST_ROUNDINGS


def _is_small(g: GraphBuilder, integers: str) -> bool:
    """Whether float32 holds these integers exactly, as it does sizes, positions and narrow dtypes."""
    fact = editor.fact(g, integers)
    return (
        fact.symbolic is not None
        or g.get_type(integers).itemsize <= 2
        or editor.producer(g, integers, "Range") is not None
    )


def _is_from_source(g: GraphBuilder, name: str) -> bool:
    """Whether a value is an input, or the result of a source op: none of that op's own nodes reads it."""
    producer = editor.producer(g, name)
    if producer is None:
        return not editor.fact(g, name).is_constant
    readers = editor.consumers(g, name)
    return bool(readers) and not any(x.origin is producer.origin and x.kind != PROBE for x in readers)
