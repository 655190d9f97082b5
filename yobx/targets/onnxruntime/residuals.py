"""The `residuals` pass: keeps onnxruntime from fusing a residual connection with the normalisation after it.

    LayerNormalization(Add(x, y))    becomes   LayerNormalization(Sum(x, y))

onnxruntime fuses the first form into SkipLayerNormalization, whose CPU kernel is slower and less accurate than the two
separate nodes.
"""

from __future__ import annotations

from yobx.builder import editor
from yobx.builder.dtypes import FLOAT32
from yobx.builder.facts import Node
from yobx.builder.graph_builder import GraphBuilder


def separate_residuals(g: GraphBuilder) -> None:
    editor.sweep(g, _rule)


def _rule(g: GraphBuilder, node: Node) -> str | None:
    if node.kind != "Add" or editor.fact(g, node.results[0]).dtype != FLOAT32:
        return None
    is_normalised = any(reader.kind == "LayerNormalization" for reader in editor.consumers(g, node.results[0]))
    return g.op.Sum(*node.operands) if is_normalised and all(g.get_rank(x) != 1 for x in node.operands) else None
