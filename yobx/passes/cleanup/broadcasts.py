"""The `broadcasts` pass drops an Expand whose consumer broadcasts anyway, so that layers can share one small mask.

Add(x, Expand(y, Shape(x)))                   becomes   Add(x, y)
Where(And(Expand(True, Shape(x)), m), x, c)   becomes   Where(m, x, c)
"""

from __future__ import annotations

from yobx.builder import editor
from yobx.builder.facts import Node
from yobx.builder.graph_builder import GraphBuilder
from yobx.passes.analysis.patterns import number, uniform_value

#: These operators broadcast all their operands, and fail on no value.
_BROADCASTING = frozenset(
    "Add And Equal Greater GreaterOrEqual Less LessOrEqual Max Min Mul Or Sub Where Xor".split()  # noqa: SIM905
)


def drop_expands(g: GraphBuilder) -> None:
    editor.sweep(g, _rule)


def _rule(g: GraphBuilder, node: Node) -> str | None:
    if node.kind not in _BROADCASTING and (node.kind != "Div" or g.get_type(node.results[0]).kind != "f"):
        return None
    operands = node.operands
    result_shape = editor.fact(g, node.results[0]).shape
    for index, name in enumerate(node.operands):
        if (unexpanded := _unexpanded(g, name)) is None:
            continue
        smaller = [*operands[:index], unexpanded, *operands[index + 1 :]]
        expand = editor.producer(g, name, "Expand")
        shapes = [shape for x in smaller if (shape := editor.fact(g, x).shape) is not None]
        if len(shapes) == len(smaller) and editor.symbols(g).broadcast(*shapes) == result_shape:
            operands = smaller
        elif expand and _is_likely_to_fold(g, node, unexpanded, smaller):
            return g.op.Expand(g.make_node(node.op_type, smaller), expand.operands[1])
    return None if operands == node.operands else editor.repeat_node(g, node, operands)[0]


def _unexpanded(g: GraphBuilder, name: str) -> str | None:
    """Returns the value that was expanded to give `name`, if there is one."""
    if (value := uniform_value(g, name)) is not None:
        return value
    expand = editor.producer(g, name, "Expand")
    return None if expand is None else expand.operands[0]


def _is_likely_to_fold(g: GraphBuilder, node: Node, unexpanded: str, operands: list[str]) -> bool:
    """Whether `node` is likely to fold away if it runs on `operands`, with the Expand moved after it."""
    needed = [unexpanded] if node.kind in ("And", "Or") else operands
    return all(number(g, name) is not None for name in needed)
