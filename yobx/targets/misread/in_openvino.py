"""The forms that OpenVINO gets wrong without an error. The rules see the graph in the file's own opset."""

from __future__ import annotations

import numpy as np

from yobx.builder import editor
from yobx.builder.facts import Node
from yobx.builder.graph_builder import GraphBuilder
from yobx.lowering.recurrent import is_bounded

#: As the `clip` of a recurrent node, this changes no finite value. OpenVINO takes infinity for no `clip` at all.
NO_CLIP = float(np.finfo(np.float32).max)


def _pool_without_ceil_mode(g: GraphBuilder, pool: Node) -> list[str] | None:
    """With `ceil_mode`, OpenVINO keeps a last window that starts in the padding. More padding says the same as it."""
    kernel = pool.settings["kernel_shape"]
    ones, pads = [1] * len(kernel), list(pool.settings.get("pads", [0, 0] * len(kernel)))
    if not pool.settings.get("ceil_mode") or pool.settings.get("auto_pad", "NOTSET") != "NOTSET":
        return None
    ends = [
        end + stride - 1 for end, stride in zip(pads[len(kernel) :], pool.settings.get("strides", ones), strict=True)
    ]
    fitting = [min(end, size - 1) for end, size in zip(ends, kernel, strict=True)]
    if fitting == ends or list(pool.settings.get("dilations", ones)) != ones:
        return None
    return editor.repeat_node(g, pool, pool.operands, ceil_mode=None, pads=pads[: len(kernel)] + fitting)


def _recurrent_with_lengths(g: GraphBuilder, cell: Node) -> list[str] | None:
    """With dynamic sizes, OpenVINO's fast kernel ignores the lengths. It does not choose that for a node that clips."""
    if not any(cell.operands[4:5]) or "clip" in cell.settings or not is_bounded(cell.settings):
        return None
    is_static = editor.fact(g, cell.operands[0]).size is not None
    return None if is_static else editor.repeat_node(g, cell, cell.operands, clip=NO_CLIP)


RULES: dict[str, editor.Rule] = {
    **dict.fromkeys(("GRU", "LSTM", "RNN"), _recurrent_with_lengths),
    "MaxPool": _pool_without_ceil_mode,
}
