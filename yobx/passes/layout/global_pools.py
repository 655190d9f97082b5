"""The `pooling` pass turns a mean over an image into a pooling, which onnxruntime runs in its convolutions' layout.

    ReduceMean(image, [2, 3])    becomes   GlobalAveragePool(image)

The image must be float32 or float16, with a static and modest size, since the pooling kernel rejects an empty image.
The kernel also adds pixels one by one, which loses digits, so AveragePool nodes first shrink a larger image in steps.
"""

from __future__ import annotations

import math
from contextlib import suppress
from functools import partial
from itertools import product

from yobx.builder import editor
from yobx.builder.dtypes import FLOAT16, FLOAT32
from yobx.builder.facts import Node, static_size
from yobx.builder.graph_builder import GraphBuilder
from yobx.passes.analysis.patterns import NoMatch, constant_axes

_LONGEST_SIDE = 256
#: The most pixels that one window adds up, unless a side of the image has a larger prime factor.
_LONGEST_SUM = 16


def pool_globally(g: GraphBuilder, in_steps: bool = True) -> None:
    editor.sweep(g, partial(_rule, in_steps))


def _rule(in_steps: bool, g: GraphBuilder, node: Node) -> str | None:
    if node.kind != "ReduceMean":
        return None
    x = editor.fact(g, node.operands[0])
    if x.dtype not in (FLOAT16, FLOAT32) or x.shape is None or len(x.shape) != 4 or not static_size(x.shape[1:]):
        return None
    height, width = map(int, x.shape[2:])
    with suppress(NoMatch):
        if constant_axes(g, node) == [2, 3] and max(height, width) <= _LONGEST_SIDE:
            image = x.name
            for window in _pooling_windows(height, width)[:-1] if in_steps else ():
                image = g.op.AveragePool(image, kernel_shape=window, strides=window)
            pooled = g.op.GlobalAveragePool(image)
            return pooled if node.settings.get("keepdims", 1) else g.op.Squeeze(pooled, [2, 3])
    return None


def _pooling_windows(height: int, width: int) -> list[tuple[int, int]]:
    """Returns window sizes that, applied one after another, shrink the image to one pixel and leave no pixel out."""
    windows = []
    while height * width > 1:
        candidates = sorted(product(_divisors(height), _divisors(width)), key=math.prod)[1:]  # The first is 1 x 1.
        small = [window for window in candidates if math.prod(window) <= _LONGEST_SUM]
        window = small[-1] if small else candidates[0]
        windows.append(window)
        height, width = height // window[0], width // window[1]
    return windows


def _divisors(size: int) -> list[int]:
    return [divisor for divisor in range(1, size + 1) if size % divisor == 0]
