"""The `ties` pass removes the source's own rounding before a QuantizeLinear where no value lands on a tie by design.

    QuantizeLinear(Floor(Conv(x, w) / step + 0.5) * step)    becomes   QuantizeLinear(Conv(x, w))

`lowering.quantization` writes that rounding for data that holds round numbers. The last bits of a sum of products
depend on the order of summation, so there the source itself leaves the level of a value on a boundary open.
"""

from __future__ import annotations

import numpy as np

from yobx.builder import editor
from yobx.builder.facts import Node
from yobx.builder.graph_builder import GraphBuilder
from yobx.builder.marks import Mark
from yobx.builder.schemas import REARRANGING

_PRODUCTS = frozenset({"Conv", "ConvTranspose", "Gemm", "MatMul"})
#: The result of these has inexact last bits if an operand has.
_AFFINE = REARRANGING | {"Add", "BatchNormalization", "LeakyRelu", "Mul", "Sub", "Div"}
#: These give an element of their operand, or a constant limit.
_SELECTING = REARRANGING | {"Clip", "Max", "MaxPool", "Min", "Relu"}
#: A limit that is nearer than this many steps to the boundary between two levels is a tie.
_TIE_MARGIN = 1e-3


def drop_tie_rounding(g: GraphBuilder) -> None:
    sums: set[str] = set()

    def rule(g: GraphBuilder, node: Node) -> list[str] | None:
        if node.kind in _PRODUCTS or (node.kind in _AFFINE and not sums.isdisjoint(node.operands)):
            sums.update(node.results)
        if node.kind != "QuantizeLinear":
            return None
        clip = editor.producer(g, node.operands[0], "Clip")
        rounded = (clip or node).operands[0]
        x, step = _before_rounding(g, rounded), g.get_constant(node.operands[1])
        if x == rounded or step is None or _before_limits(g, x, step) not in sums:
            return None
        if clip is not None:
            (x,) = editor.repeat_node(g, clip, [x, *clip.operands[1:]])
        return editor.repeat_node(g, node, [x, *node.operands[1:]])

    editor.sweep(g, rule)


def _before_rounding(g: GraphBuilder, x: str) -> str:
    while (node := editor.producer(g, x)) is not None and Mark.SETTLES_TIES in node.marks:
        x = node.operands[0]
    return x


def _before_limits(g: GraphBuilder, x: str, step: np.ndarray) -> str:
    """Returns the value that `x` selects from. It stops at a limit on a tie, since many elements equal a limit."""
    while (node := editor.producer(g, x, *_SELECTING)) is not None:
        for name in filter(None, node.operands[1:] if node.kind in ("Clip", "Max", "Min") else ()):
            limit = g.get_constant(name)
            if limit is None or limit.size != 1 or not np.isfinite(limit).all():
                return x
            if (abs(limit.item() / step.astype(np.float64) % 1 - 0.5) < _TIE_MARGIN).any():
                return x
        x = node.operands[0]
    return x
