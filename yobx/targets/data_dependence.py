"""Tells the values that a runtime can compute from the inputs' sizes from those that need the inputs' elements."""

from __future__ import annotations

from yobx.builder import editor
from yobx.builder.dtypes import BOOL
from yobx.builder.graph_builder import GraphBuilder
from yobx.builder.schemas import REARRANGING


def depends_on_data(g: GraphBuilder, name: str) -> bool:
    """Whether a value is computed from more than constants and the sizes of tensors."""
    pending, seen = [name], {name}
    while pending:
        fact = editor.fact(g, pending.pop())
        if fact.is_constant:
            continue
        if (source := editor.producer(g, fact.name)) is None or source.bodies:
            return True
        if source.kind not in ("Shape", "Size"):
            pending += {x for x in source.operands if x} - seen
            seen.update(source.operands)
    return False


def is_mask(g: GraphBuilder, name: str) -> bool:
    """Whether the elements are booleans, or were cast from them."""
    while g.get_type(name) != BOOL and (source := editor.producer(g, name, "Cast", *REARRANGING)):
        name = source.operands[0]
    return bool(g.get_type(name) == BOOL)
