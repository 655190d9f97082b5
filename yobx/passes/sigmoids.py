"""Spells a Sigmoid out where its small results matter.

    Log(Sigmoid(x))    becomes   Log(1 / (1 + Exp(-x)))

onnxruntime's kernel is exact to about 1e-7 in absolute terms, and gives 0 below -18. That does no harm to a gate or a
probability, but a logarithm, a root or a division turns it into a large error.
"""

from __future__ import annotations

from yobx.builder import editor
from yobx.builder.facts import Node
from yobx.builder.graph_builder import GraphBuilder
from yobx.builder.lowering.arithmetic import in_float32_or_wider
from yobx.builder.protocol import GraphBuilderExtendedProtocol
from yobx.builder.schemas import REARRANGING, REDUCTIONS

#: For each operator that magnifies the errors of small values, the operand whose errors it magnifies.
_MAGNIFIERS = {"Div": 1, "Log": 0, "Pow": 0, "Reciprocal": 0, "Sqrt": 0}
#: These keep small values small.
_CARRIERS = REARRANGING | REDUCTIONS | {"Cast", "Clip", "Concat", "Max", "Min", "Neg", "Where"}


def sharpen_sigmoids(g: GraphBuilder) -> None:
    sensitive: set[str] = set()
    for _, node in reversed(list(editor.walk(g))):
        if node.kind in _MAGNIFIERS:
            sensitive.add(node.operands[_MAGNIFIERS[node.kind]])
        if not sensitive.isdisjoint(node.results) and (node.kind in _CARRIERS or _has_scalar_constant(g, node)):
            sensitive.update(node.operands)

    def rule(g: GraphBuilder, node: Node) -> str | None:
        if node.kind != "Sigmoid" or node.results[0] not in sensitive:
            return None
        return in_float32_or_wider(g, _exact_sigmoid, node.operands[0])

    editor.sweep(g, rule)


def _exact_sigmoid(g: GraphBuilderExtendedProtocol, x: str) -> str:
    return g.op.Reciprocal(g.op.Add(g.op.Exp(g.op.Neg(x)), 1))


def _has_scalar_constant(g: GraphBuilder, node: Node) -> bool:
    """Whether this adds an epsilon or applies a scale."""
    operands = (editor.fact(g, name) for name in node.operands)
    return node.kind in ("Add", "Mul", "Div") and any(fact.is_constant and fact.size == 1 for fact in operands)
