"""The `softmaxes` pass: a Softmax over an image's few channels runs before they move to the last axis.

    Softmax(Transpose(x))    becomes   Transpose(e / ReduceSum(e, [1])), for e = Exp(x - ReduceMax(x, [1]))

onnxruntime's kernel spends most of its time on starting each row, and a segmentation has a short row for each pixel.
"""

from __future__ import annotations

from yobx.builder import editor
from yobx.builder.dtypes import FLOAT32
from yobx.builder.facts import Node
from yobx.builder.graph_builder import GraphBuilder

_MOST_CHANNELS = 8


def spread_softmaxes(g: GraphBuilder) -> None:
    editor.sweep(g, _rule)


def _rule(g: GraphBuilder, node: Node) -> str | None:
    moved = editor.sole_producer(g, node.operands[0], "Transpose") if node.kind == "Softmax" else None
    if moved is None or list(moved.settings.get("perm", ())) != [0, 2, 3, 1] or node.settings.get("axis", -1) % 4 != 3:
        return None
    (x,) = moved.operands
    channels = (g.get_shape(x) or [None] * 4)[1]
    if g.get_type(x) != FLOAT32 or not isinstance(channels, int) or not 0 < channels <= _MOST_CHANNELS:
        return None
    weights = g.op.Exp(g.op.Sub(x, g.op.ReduceMax(x, [1])))
    return g.op.Transpose(g.op.Div(weights, g.op.ReduceSum(weights, [1])), perm=[0, 2, 3, 1])
