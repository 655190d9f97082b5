"""The `softmaxes` pass computes a Softmax over an image's few channels in the channels-first layout, which is faster.

    Softmax(Transpose(x))    becomes   Transpose(e / ReduceSum(e, [1])), for e = Exp(x - Max(x's channels))

onnxruntime's Softmax spends most of its time on starting each row, and a segmentation has a short row for each pixel.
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
    if node.kind != "Softmax" or node.settings.get("axis", -1) % 4 != 3:
        return None
    transpose = editor.sole_producer(g, node.operands[0], "Transpose")
    if transpose is None or list(transpose.settings.get("perm", ())) != [0, 2, 3, 1]:
        return None
    (x,) = transpose.operands
    channels = (g.get_shape(x) or [None] * 4)[1]
    if g.get_type(x) != FLOAT32 or not isinstance(channels, int) or not 0 < channels <= _MOST_CHANNELS:
        return None
    # onnxruntime's `quant_pre_process` loses the shape of a ReduceMax.
    largest = g.op.Max(*g.op.Split(x, axis=1, num_outputs=channels)) if channels > 1 else x
    weights = g.op.Exp(g.op.Sub(x, largest))
    return g.op.Transpose(g.op.Div(weights, g.op.ReduceSum(weights, [1])), perm=[0, 2, 3, 1])
