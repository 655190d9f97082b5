"""The `padding` pass.

    Conv(Pad(x))    becomes   Conv(x, pads=...)

where the Pad adds a fixed number of zeros along spatial axes. It may stand before an Unsqueeze or a Transpose.
"""

from __future__ import annotations

import numpy as np

from yobx.builder import editor
from yobx.builder.facts import Node
from yobx.builder.graph_builder import GraphBuilder
from yobx.passes.axis_maps import AxisMap
from yobx.passes.matching import number


def fold_padding(g: GraphBuilder) -> None:
    editor.sweep(g, _rule)


def _rule(g: GraphBuilder, conv: Node) -> str | None:
    if conv.kind != "Conv" or conv.settings.get("auto_pad", "NOTSET") != "NOTSET":
        return None
    way = AxisMap(g, conv.operands[0])
    x, pads = way.source, np.zeros((len(way.axes), 2), int)
    while (pad := editor.sole_producer(g, x, "Pad")) and (more := _spatial_zeros(g, pad, way)) is not None:
        x, pads = pad.operands[0], pads + more
    if x == way.source:
        return None
    pads = pads[2:].T.reshape(-1) + conv.settings.get("pads", 0)
    return editor.repeat_node(g, conv, [way.replay(x), *conv.operands[1:]], pads=pads)[0]


def _spatial_zeros(g: GraphBuilder, pad: Node, way: AxisMap) -> np.ndarray | None:
    """How many zeros it adds before and after each axis of the convolution."""
    if pad.settings.get("mode", "constant") != "constant" or any(pad.operands[3:]):
        return None
    amounts = g.get_constant(pad.operands[1])
    if amounts is None or (amounts < 0).any() or (any(pad.operands[2:]) and number(g, pad.operands[2]) != 0):
        return None
    own = amounts.reshape(2, -1).T
    pairs = np.array([(0, 0) if axis is None else own[axis] for axis in way.axes], int).reshape(-1, 2)
    return None if pairs[:2].any() or pairs.sum() != own.sum() else pairs
