"""The `padding` pass folds a Pad into the Conv that follows it, which saves a copy of the image.

    Conv(Pad(x))    becomes   Conv(x, pads=...)

The Pad must add a constant number of zeros, along spatial axes only. Transpose, Squeeze and Unsqueeze nodes may stand
between the Pad and the Conv.
"""

from __future__ import annotations

import numpy as np

from yobx.builder import editor
from yobx.builder.facts import Node
from yobx.builder.graph_builder import GraphBuilder
from yobx.passes.analysis.axis_maps import AxisMap
from yobx.passes.analysis.patterns import number


def fold_padding(g: GraphBuilder) -> None:
    editor.sweep(g, _rule)


def _rule(g: GraphBuilder, conv: Node) -> str | None:
    if conv.kind != "Conv" or conv.settings.get("auto_pad", "NOTSET") != "NOTSET":
        return None
    axis_map = AxisMap(g, conv.operands[0])
    x = axis_map.source
    pads = np.zeros((len(axis_map.axes), 2), int)
    while pad := editor.sole_producer(g, x, "Pad"):
        amounts = _spatial_zeros(g, pad, axis_map)
        if amounts is None:
            break
        pads += amounts
        x = pad.operands[0]
    if x == axis_map.source:
        return None
    pads = pads[2:].T.reshape(-1) + conv.settings.get("pads", 0)
    return editor.repeat_node(g, conv, [axis_map.replay(x), *conv.operands[1:]], pads=pads)[0]


def _spatial_zeros(g: GraphBuilder, pad: Node, axis_map: AxisMap) -> np.ndarray | None:
    """Returns how many zeros `pad` adds before and after each axis of the Conv's input, with one row for each axis.

    Returns None if the Pad does anything but add zeros along the Conv's spatial axes.
    """
    if pad.settings.get("mode", "constant") != "constant" or any(pad.operands[3:]):
        return None
    amounts = g.get_constant(pad.operands[1])
    if amounts is None or (amounts < 0).any() or (any(pad.operands[2:]) and number(g, pad.operands[2]) != 0):
        return None
    by_pad_axis = amounts.reshape(2, -1).T
    by_conv_axis = np.array([(0, 0) if axis is None else by_pad_axis[axis] for axis in axis_map.axes], int).reshape(
        -1, 2
    )
    return None if by_conv_axis[:2].any() or by_conv_axis.sum() != by_pad_axis.sum() else by_conv_axis
