"""tract has a dtype of its own for sizes, TDim, which it gives to the result of Shape and of a Cast to int64.

That dtype spreads through arithmetic. It is slow, few kernels take it, its Mod has the dividend's sign, an int64 that
meets it loses its upper half, and tract's API cannot return it. CastLike makes a real int64, so it stands wherever a
number is not meant as a size.
"""

from __future__ import annotations

from collections.abc import Sequence

from yobx.builder import editor
from yobx.builder.dtypes import INT32, INT64
from yobx.builder.facts import Node
from yobx.builder.graph_builder import GraphBuilder
from yobx.builder.schemas import REARRANGING

#: These operators take sizes for their later operands, and move the elements of the first.
_SHAPING = REARRANGING | {"Identity", "Pad", "Resize"}
#: These operators make sizes from sizes.
_ARITHMETIC = frozenset({"Add", "Concat", "Div", "Mul", "Range", "Sub"})


def separate_integers_from_sizes(g: GraphBuilder) -> None:
    sizes: set[str] = set()

    def is_size(g: GraphBuilder, name: str) -> bool:
        known = editor.fact(g, name).array
        return name in sizes or (known is not None and (known == known.astype(INT32)).all())

    def rule(g: GraphBuilder, node: Node) -> Sequence[str] | None:
        if node.kind not in ("Shape", "Size"):
            if sizes.isdisjoint(node.operands[:1] if node.kind in _SHAPING else node.operands) or node.kind == "Cast":
                return None
            if node.kind not in _SHAPING and not (
                node.kind in _ARITHMETIC and all(is_size(g, x) for x in node.operands)
            ):
                return editor.repeat_node(g, node, [_as_integer(g, x) if x in sizes else x for x in node.operands])
        if any(editor.is_output(reader) for name in node.results for reader in editor.consumers(g, name)):
            return [_as_integer(g, name) for name in editor.repeat_node(g, node, node.operands)]
        sizes.update(node.results)
        return None

    editor.sweep(g, rule)


def cast_to_real_integer(g: GraphBuilder, cast: Node) -> str | None:
    return _as_integer(g, cast.operands[0]) if g.get_type(cast.results[0]) == INT64 else None


def _as_integer(g: GraphBuilder, name: str) -> str:
    return g.op.CastLike(name, g.constant(0, INT64))
