"""The `reordering` pass runs a 1x1 convolution on the smaller of two images.

    AveragePool(Conv(x, 1x1))    becomes   Conv(AveragePool(x), 1x1)
    Conv(Resize(x), 1x1)         becomes   Resize(Conv(x, 1x1))

The pool and the Resize take weighted means of pixels, and the convolution treats each pixel alike, so they commute.
That holds for the bias too, as long as no padding counts towards a mean.
"""

from __future__ import annotations

from yobx.builder import editor
from yobx.builder.dtypes import FLOAT32
from yobx.builder.facts import Node
from yobx.builder.graph_builder import GraphBuilder

#: With fewer, the convolution costs too little beside the pool or the Resize, which then has other channels to work on.
_FEWEST_FILTERS = 8


def reorder_linear_ops(g: GraphBuilder) -> None:
    editor.sweep_by_kind({"AveragePool": _pool_first, "Conv": _enlarge_last}, g)


def _pointwise_shape(g: GraphBuilder, conv: Node | None) -> tuple[int, int] | None:
    """Returns the filters and the channels of a float32 1x1 convolution. In float16, the order limits the range."""
    if conv is None or g.get_type(conv.operands[0]) != FLOAT32 or not editor.fact(g, conv.operands[1]).is_constant:
        return None
    filters, channels, *kernel = editor.fact(g, conv.operands[1]).shape or (0, 0, 0)
    is_plain = {*kernel, *conv.settings.get("strides", ()), conv.settings.get("group", 1)} == {1}
    return (int(filters), int(channels)) if is_plain and not any(conv.settings.get("pads", ())) else None


def _pool_first(g: GraphBuilder, pool: Node) -> str | None:
    conv, settings = editor.sole_producer(g, pool.operands[0], "Conv"), pool.settings
    if conv is None or (shape := _pointwise_shape(g, conv)) is None or shape[0] < _FEWEST_FILTERS:
        return None
    is_padded = (
        any(settings.get("pads", ())) or settings.get("auto_pad", "").startswith("SAME") or settings.get("ceil_mode")
    )
    if max(settings.get("strides", [1])) == 1 or (
        is_padded and (settings.get("count_include_pad") or "dilations" in settings)
    ):
        return None
    if not all(isinstance(size, int) and size for size in (g.get_shape(pool.results[0]) or [None] * 3)[2:]):
        return None  # A pool may give an empty image, on which a convolution fails.
    (pooled,) = editor.repeat_node(g, pool, conv.operands[:1])
    return editor.repeat_node(g, conv, [pooled, *conv.operands[1:]])[0]


def _enlarge_last(g: GraphBuilder, conv: Node) -> str | None:
    resize = editor.sole_producer(g, conv.operands[0], "Resize")
    if resize is None or (shape := _pointwise_shape(g, conv)) is None or shape[0] > _FEWEST_FILTERS * shape[1]:
        return None
    settings, scales = resize.settings, g.get_constant(resize.operands[2]) if any(resize.operands[2:3]) else None
    if (
        scales is None
        or not scales.size
        or "axes" in settings
        or "crop" in settings.get("coordinate_transformation_mode", "")
    ):
        return None
    if settings.get("mode") == "cubic" or (scales[:2] != 1).any() or scales.min() < 1 or scales.prod() < 2:
        return None
    (small,) = editor.repeat_node(g, conv, [resize.operands[0], *conv.operands[1:]])
    return editor.repeat_node(g, resize, [small, *resize.operands[1:]])[0]
