"""The `plain_forms` pass writes what an expert would write by hand, where yobx's usual form takes more nodes.

MatMul(x [n, k], w) + b                           becomes   Gemm(x, w, b)
Where(c, 1, 0)                                    becomes   Cast(c)
Gather(table [n], Where(i < 0, i + n, i))         becomes   Gather(table, i)
the length of (a, b), safe from overflow          becomes   Sqrt(a * a + b * b)
"""

from __future__ import annotations

from collections.abc import Callable
from contextlib import suppress

from yobx.builder import editor
from yobx.builder.dtypes import FLOAT32, STRING
from yobx.builder.facts import Node
from yobx.builder.graph_builder import GraphBuilder
from yobx.passes.analysis.patterns import NoMatch, number


def use_plain_forms(g: GraphBuilder) -> None:
    editor.sweep(g, _rule)


def _rule(g: GraphBuilder, node: Node) -> str | None:
    for rewrite in _REWRITES.get(node.kind, ()):
        with suppress(NoMatch):
            return rewrite(g, node)
    return None


def _operands(g: GraphBuilder, name: str, kind: str, count: int) -> list[str]:
    """Returns the operands of the node that computes `name`, which must be of this kind."""
    node = editor.producer(g, name, kind)
    if node is None or len(node.operands) != count:
        raise NoMatch
    return node.operands


def _gemm(g: GraphBuilder, add: Node) -> str:
    product, bias = editor.sole_producer(g, add.operands[0], "MatMul"), editor.fact(g, add.operands[1])
    if product is None or bias.dtype != FLOAT32 or not bias.is_constant:
        raise NoMatch
    x, weights = (editor.fact(g, name) for name in product.operands)
    if len(x.shape or ()) != 2 or not weights.is_constant or len(weights.shape or ()) != 2:
        raise NoMatch
    if bias.shape != (weights.shape or ())[1:]:
        raise NoMatch
    with g.originating_from(product.origin):
        return g.op.Gemm(x.name, weights.name, bias.name)


def _cast_of_condition(g: GraphBuilder, where: Node) -> str:
    condition, one, zero = where.operands
    if g.get_type(one) == STRING or (g.get_rank(one), g.get_rank(zero), number(g, one), number(g, zero)) != (
        0,
        0,
        1,
        0,
    ):
        raise NoMatch
    return g.op.Cast(condition, to=g.get_type(one))


def _plain_magnitude(g: GraphBuilder, where: Node) -> str:
    """Matches what `Complex.magnitude` writes, once its test for infinity has gone."""
    is_zero, zero, scaled = where.operands
    large, root = _operands(g, scaled, "Mul", 2)
    (total,) = _operands(g, root, "Sqrt", 1)
    one, square = _operands(g, total, "Add", 2)
    ratio, same_ratio = _operands(g, square, "Mul", 2)
    small, divisor = _operands(g, ratio, "Div", 2)
    sizes = _operands(g, large, "Max", 2)
    if (same_ratio, divisor, _operands(g, small, "Min", 2)) != (ratio, large, sizes):
        raise NoMatch
    if _operands(g, is_zero, "Equal", 2) != [large, zero] or (number(g, zero), number(g, one)) != (0, 1):
        raise NoMatch
    (a,), (b,) = (_operands(g, size, "Abs", 1) for size in sizes)
    return g.op.Sqrt(g.op.Add(g.op.Mul(a, a), g.op.Mul(b, b)))


def _gather_with_negative_indices(g: GraphBuilder, gather: Node) -> str:
    """Gather counts a negative index from the end by itself."""
    table, wrapped = gather.operands
    is_negative, shifted, indices = _operands(g, wrapped, "Where", 3)
    (tested, zero), (added_to, size) = _operands(g, is_negative, "Less", 2), _operands(g, shifted, "Add", 2)
    shape = g.get_shape(table)
    if not shape or (tested, added_to) != (indices, indices) or g.get_rank(zero) or g.get_rank(size):
        raise NoMatch
    if (number(g, zero), number(g, size)) != (0, shape[gather.settings.get("axis", 0)]):
        raise NoMatch
    return editor.repeat_node(g, gather, [table, indices])[0]


def _passed_check(g: GraphBuilder, gather: Node) -> str:
    """Matches what `require` writes, once its condition has turned out to be always true."""
    value, axes = _operands(g, gather.operands[0], "Unsqueeze", 2)
    if g.get_rank(gather.operands[1]) != 0 or (number(g, gather.operands[1]), number(g, axes)) != (
        0,
        gather.settings.get("axis", 0),
    ):
        raise NoMatch
    return value


_REWRITES: dict[str, list[Callable[[GraphBuilder, Node], str]]] = {
    "Add": [_gemm],
    "Gather": [_gather_with_negative_indices, _passed_check],
    "Where": [_cast_of_condition, _plain_magnitude],
}
