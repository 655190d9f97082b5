"""Rules for Gather and GatherElements, which treat their indices differently in TensorRT.

A negative index is undefined on an axis of dynamic size. An index out of range gives zero, so a check from
`lowering.checks` would never fail.
"""

from __future__ import annotations

from yobx.builder import editor
from yobx.builder.facts import Node
from yobx.builder.graph_builder import GraphBuilder
from yobx.builder.schemas import REARRANGING
from yobx.lowering.terms import Term, maximum, where
from yobx.targets.portable.matching import is_check

#: How many nodes back the search for a proof that an index is not negative goes.
_MAX_DEPTH = 8
#: These operators give no negative result if the operands at these positions have no negative element.
_SIGN_OPERANDS = {
    **dict.fromkeys((*REARRANGING, "Cast", "GatherElements"), slice(1)),
    **dict.fromkeys(("Add", "Concat", "Div", "Min", "Mul"), slice(None)),
    **dict.fromkeys(("Abs", "ArgMax", "ArgMin", "NonMaxSuppression", "NonZero", "Shape", "Size"), slice(0)),
    "Range": slice(0, 3, 2),
    "Where": slice(1, 3),
}


def gather(g: GraphBuilder, node: Node) -> list[str] | None:
    if is_check(g, node):
        return _check_by_reshape(g, node) if follows_from_sizes(g, node.operands[1]) else None
    x, indices = (Term(g, name) for name in node.operands)
    axis = node.settings.get("axis", 0)
    if x.static_size(axis) is not None or _is_never_negative(g, indices.name):
        return None
    size = x.size(axis).cast(indices.dtype)
    if indices.known is None:
        from_start = where(indices < 0, indices + size, indices)
    else:
        from_start = maximum(indices + size * (indices < 0).cast(indices.dtype), 0)
    return editor.repeat_node(g, node, [x.name, from_start.name])


def follows_from_sizes(g: GraphBuilder, name: str) -> bool:
    """Whether the value depends on constants and shapes alone."""
    pending, seen = [name], {"", name}
    while pending:
        if editor.fact(g, current := pending.pop()).is_constant:
            continue
        source = editor.producer(g, current)
        if source is None or source.bodies:
            return False
        if source.kind not in ("Shape", "Size"):
            pending += set(source.operands) - seen
            seen.update(source.operands)
    return True


def _check_by_reshape(g: GraphBuilder, check: Node) -> list[str]:
    """Takes the index from a Reshape of one element to 1 + failures elements, which TensorRT does check."""
    x, failures = check.operands
    shape = g.op.Unsqueeze(g.op.Add(failures, 1), [0])
    zeros = g.op.Reshape(g.constant([0], "int64"), shape, name=check.given_name)
    return [g.op.Gather(x, g.op.Gather(zeros, 0), **check.settings)]


def _is_never_negative(g: GraphBuilder, name: str, depth: int = 0) -> bool:
    if (known := g.get_constant(name)) is not None:
        return bool((known >= 0).all())
    source = editor.producer(g, name)
    if source is None or depth > _MAX_DEPTH:
        return False
    if source.kind == "Where" and (test := editor.producer(g, source.operands[0], "Less")):
        bound = g.get_constant(test.operands[1])
        if test.operands[0] == source.operands[2] and bound is not None and not bound.any():
            return editor.producer(g, source.operands[1], "Add") is not None  # The size was added to it already.
    if source.kind == "Max":
        return any(_is_never_negative(g, x, depth + 1) for x in source.operands)
    if source.kind == "Mod":
        return _is_never_negative(g, source.operands[0 if source.settings.get("fmod") else 1], depth + 1)
    if source.kind == "TopK":
        return name == source.results[1]
    return source.kind in _SIGN_OPERANDS and all(
        _is_never_negative(g, x, depth + 1) for x in source.operands[_SIGN_OPERANDS[source.kind]]
    )
