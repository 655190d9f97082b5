"""The `pooling` pass.

    ReduceMean(image, [2, 3])    becomes   GlobalAveragePool(image)

which onnxruntime runs in its convolutions' layout. The float32 image must have a fixed and modest size, since that
kernel rejects an empty one. It also adds pixels one by one, which loses digits, so all but the smallest images are
averaged along their height first.
"""

from __future__ import annotations

from contextlib import suppress

from yobx.builder import editor
from yobx.builder.dtypes import FLOAT32
from yobx.builder.facts import Node, static_size
from yobx.builder.graph_builder import GraphBuilder
from yobx.passes.matching import NoMatch, constant_axes

#: The most pixels that one kernel adds up.
_LONGEST_SUM = 256


def pool_globally(g: GraphBuilder) -> None:
    editor.sweep(g, _rule)


def _rule(g: GraphBuilder, node: Node) -> str | None:
    if node.kind != "ReduceMean":
        return None
    x = editor.fact(g, node.operands[0])
    if x.dtype != FLOAT32 or x.shape is None or len(x.shape) != 4 or not static_size(x.shape[1:]):
        return None
    height, width = map(int, x.shape[2:])
    with suppress(NoMatch):
        if constant_axes(g, node) == [2, 3] and max(height, width) <= _LONGEST_SUM:
            is_small = height * width <= _LONGEST_SUM
            pooled = g.op.GlobalAveragePool(x.name if is_small else g.op.AveragePool(x.name, kernel_shape=[height, 1]))
            return pooled if node.settings.get("keepdims", 1) else g.op.Squeeze(pooled, [2, 3])
    return None
