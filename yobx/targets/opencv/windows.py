"""Convolutions, pools and Resize in the forms that both versions of OpenCV run."""

from __future__ import annotations

from typing import Any

import numpy as np

from yobx.builder import editor
from yobx.builder.facts import Node
from yobx.builder.graph_builder import GraphBuilder
from yobx.lowering.terms import Term, node, product, vector
from yobx.targets.misread.in_opencv import resized_axes
from yobx.targets.misread.in_opencv4 import has_uneven_pads, is_depthwise_on_a_line

#: What each attribute holds for an axis along which a window does nothing.
_IDLE_AXIS = {"kernel_shape": 1, "strides": 1, "dilations": 1, "output_padding": 0, "output_shape": 1}


def _window(g: GraphBuilder, source: Node) -> str | None:
    settings = source.settings
    if len(source.results) > 1:
        return None
    is_uneven = has_uneven_pads(source) or settings.get("auto_pad", "NOTSET").startswith("SAME")
    if g.get_rank(source.operands[0]) == 3 and (is_uneven or source.kind == "ConvTranspose"):
        return _as_image(g, source)
    if not any(settings.get("pads", ())):
        return None
    if source.kind == "ConvTranspose":
        return _crop_afterwards(g, source) if has_uneven_pads(source) else None
    if source.kind == "Conv":
        return _pad_beforehand(g, source) if is_depthwise_on_a_line(g, source) else None
    return _pad_beforehand(g, source) if settings.get("count_include_pad") and not settings.get("ceil_mode") else None


def _as_image(g: GraphBuilder, source: Node) -> str:
    """Runs a window over one axis as one over an image of height 1."""
    changes = {key: [idle, *source.settings[key]] for key, idle in _IDLE_AXIS.items() if key in source.settings}
    if "pads" in source.settings:
        before, after = source.settings["pads"]
        changes["pads"] = [0, before, 0, after]
    operands = [*(g.op.Unsqueeze(name, [2]) for name in source.operands[:2]), *source.operands[2:]]
    return g.op.Squeeze(editor.repeat_node(g, source, operands, **changes)[0], [2])


def _pad_beforehand(g: GraphBuilder, source: Node) -> str:
    (x, *rest), (before, after) = source.operands, np.reshape(source.settings["pads"], (2, -1))
    return editor.repeat_node(g, source, [g.op.Pad(x, [0, 0, *before, 0, 0, *after]), *rest], pads=None)[0]


def _crop_afterwards(g: GraphBuilder, source: Node) -> str:
    y = Term(g, editor.repeat_node(g, source, source.operands, pads=None)[0])
    for axis, (before, after) in enumerate(np.reshape(source.settings["pads"], (2, -1)).T.tolist(), 2):
        y = y.cut(axis, before or None, -after or None)
    return y.name


def _resize(g: GraphBuilder, source: Node) -> str | None:
    """OpenCV resizes the last two of four axes, and needs the modes spelled out."""
    settings = {"mode": "nearest", "coordinate_transformation_mode": "half_pixel"} | source.settings
    x, changed = Term(g, source.operands[0]), resized_axes(g, source)
    if changed is None or settings["coordinate_transformation_mode"] == "tf_crop_and_resize" or is_planar(g, source):
        return None if settings == source.settings else editor.repeat_node(g, source, source.operands, **settings)[0]
    sizes = source.operands[3] if any(source.operands[3:]) else None
    for index in range(0, len(changed), 2):
        axes = changed[index : index + 2]
        x = _resize_axes(x, axes, Term(g, sizes or source.operands[2]).take(axes), bool(sizes), settings)
    return x.name


def is_planar(g: GraphBuilder, source: Node) -> bool:
    """Whether a Resize changes only the last two of four axes. A batch whose new size is not known counts as kept."""
    changed, shape = resized_axes(g, source) or [], g.get_shape(source.operands[0])
    if shape is None or len(shape) != 4:
        return False
    after = g.get_shape(source.results[0]) or [None] * 4
    is_unknown = len(changed) > 2 and changed[-2:] == [2, 3] and not isinstance(after[1], int)
    return min(changed, default=2) >= 2 or is_unknown or (1 not in changed and not isinstance(after[0], int))


def _resize_axes(x: Term, axes: list[int], amounts: Term, are_sizes: bool, settings: dict[str, Any]) -> Term:
    """Resizes one or two axes by their scales, or to their sizes."""
    order = sorted(range(x.rank), key=axes.__contains__)
    x = x.transpose(*order)
    kept = x.sizes[: -len(axes)]
    leading = [product(kept), 1, 1][: 4 - len(axes)]
    image = x.reshape(*leading, *x.sizes[-len(axes) :])
    if are_sizes:
        image = node("Resize", image, None, None, vector(*leading, amounts), **settings)
    else:
        image = node("Resize", image, None, node("Concat", np.ones(len(leading), "f"), amounts, axis=0), **settings)
    return image.reshape(*kept, *image.sizes[-len(axes) :]).transpose(*np.argsort(order).tolist())


RULES: dict[str, editor.Rule] = {
    **dict.fromkeys(("AveragePool", "Conv", "ConvTranspose", "MaxPool"), _window),
    "Resize": _resize,
}
