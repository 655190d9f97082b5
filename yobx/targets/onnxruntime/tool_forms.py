"""The `tool_forms` pass avoids the forms on which onnxruntime's `quant_pre_process` fails, in its shape inference.

Reshape(x, [])              becomes   Squeeze(x)
Loop with no trip count     becomes   Loop with the largest one
"""

from __future__ import annotations

from collections.abc import Sequence

from yobx.builder import editor
from yobx.builder.axes import END
from yobx.builder.facts import Node
from yobx.builder.graph_builder import GraphBuilder


def use_tool_forms(g: GraphBuilder) -> None:
    editor.sweep(g, _rule)


def _rule(g: GraphBuilder, node: Node) -> str | Sequence[str] | None:
    if node.kind == "Reshape" and g.get_shape(node.results[0]) == () and (rank := g.get_rank(node.operands[0])):
        return g.op.Squeeze(node.operands[0], list(range(rank)))
    if node.kind == "Loop" and not node.operands[0]:
        return editor.repeat_node(g, node, [END, *node.operands[1:]])
    return None
