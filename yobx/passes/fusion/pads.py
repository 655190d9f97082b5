"""The `padding` pass folds a Pad into the Conv or the MaxPool that follows it, which saves a copy of the image.

    Conv(Pad(x))                becomes   Conv(x, pads=...)
    MaxPool(Pad(Relu(x)))       becomes   MaxPool(Relu(x), pads=...), since a zero cannot beat what a Relu gives

The Pad must add a constant number of zeros, along spatial axes only. Transpose, Squeeze and Unsqueeze nodes may stand
between the Pad and the window.
"""

from __future__ import annotations

import numpy as np

from yobx.builder import editor
from yobx.builder.facts import Node
from yobx.builder.graph_builder import GraphBuilder
from yobx.builder.marks import marked
from yobx.passes.analysis.axis_maps import AxisMap
from yobx.passes.analysis.patterns import number


def fold_padding(g: GraphBuilder) -> None:
    editor.sweep_by_kind({"Conv": _into_conv}, g)


def fold_pool_padding(g: GraphBuilder) -> None:
    editor.sweep_by_kind({"MaxPool": _into_max_pool}, g)


def _into_conv(g: GraphBuilder, conv: Node) -> str | None:
    if (found := _padding_of(g, conv)) is None:
        return None
    axis_map, x, pads = found
    return editor.repeat_node(g, conv, [axis_map.replay(x), *conv.operands[1:]], pads=pads)[0]


def _into_max_pool(g: GraphBuilder, pool: Node) -> str | None:
    """Each window must hold an element of the image."""
    if len(pool.outputs) > 1 or pool.settings.get("ceil_mode") or max(pool.settings.get("dilations", [1])) > 1:
        return None
    if (found := _padding_of(g, pool)) is None:
        return None
    axis_map, x, pads = found
    shape = g.get_shape(x) or ()
    has_pixels = all(axis is None or (isinstance(shape[axis], int) and shape[axis]) for axis in axis_map.axes[2:])
    relu = editor.producer(g, AxisMap(g, x).source, "Relu")
    if relu is None or not has_pixels or (pads >= np.tile(pool.settings["kernel_shape"], 2)).any():
        return None
    with marked(g, pool.marks):
        return editor.repeat_node(g, pool, [axis_map.replay(x)], pads=pads)[0]


def _padding_of(g: GraphBuilder, window: Node) -> tuple[AxisMap, str, np.ndarray] | None:
    """Returns the nodes between the Pad and the window, the Pad's input, and the window's `pads` with the Pad's."""
    if window.settings.get("auto_pad", "NOTSET") != "NOTSET":
        return None
    axis_map = AxisMap(g, window.operands[0])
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
    return axis_map, x, pads[2:].T.reshape(-1) + window.settings.get("pads", 0)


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
