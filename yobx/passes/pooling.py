"""The `pooling` pass.

    ReduceMean(image, [2, 3])    becomes   GlobalAveragePool(image)

which onnxruntime runs in its convolutions' layout. The float32 image must have a fixed and modest size, since that
kernel rejects an empty one. It also adds pixels one by one, which loses digits, so AveragePool nodes first shrink a
larger image in small steps.
"""

from __future__ import annotations

import math
from contextlib import suppress
from itertools import product

from yobx.builder import editor
from yobx.builder.dtypes import FLOAT32
from yobx.builder.facts import Node, static_size
from yobx.builder.graph_builder import GraphBuilder
from yobx.passes.matching import NoMatch, constant_axes

_LONGEST_SIDE = 256
#: The most pixels that one kernel adds up, unless a side is a larger prime.
_LONGEST_SUM = 16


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
        if constant_axes(g, node) == [2, 3] and max(height, width) <= _LONGEST_SIDE:
            image = x.name
            for kernel in _kernels(height, width)[:-1]:
                image = g.op.AveragePool(image, kernel_shape=kernel, strides=kernel)
            pooled = g.op.GlobalAveragePool(image)
            return pooled if node.settings.get("keepdims", 1) else g.op.Squeeze(pooled, [2, 3])
    return None


def _kernels(height: int, width: int) -> list[tuple[int, int]]:
    """Windows that, one after another, shrink the image to one pixel and leave no pixel out."""
    kernels = []
    while height * width > 1:
        tiling = sorted(product(_divisors(height), _divisors(width)), key=math.prod)[1:]
        short = [kernel for kernel in tiling if math.prod(kernel) <= _LONGEST_SUM]
        kernels.append(short[-1] if short else tiling[0])
        height, width = height // kernels[-1][0], width // kernels[-1][1]
    return kernels


def _divisors(size: int) -> list[int]:
    return [divisor for divisor in range(1, size + 1) if size % divisor == 0]
