"""The `upsampled_convolutions` pass multiplies each pixel once, and not once for each copy that upsampling makes.

    Conv(Resize(x, nearest), w)            becomes   BoxSum(ConvTranspose(x, Flip(w)))
    Conv(Concat(Resize(x, nearest), y))    becomes   BoxSum(ConvTranspose(x)) + Conv(y)

To repeat each pixel s times is to spread the pixels out with zeros, and then to sum over a box of s. That sum commutes
with the convolution. Each result adds up the same products as before, so NaN and infinity stay where they were.
"""

from __future__ import annotations

from yobx.builder import editor
from yobx.builder.axes import static_size_of
from yobx.builder.dtypes import FLOAT32
from yobx.builder.facts import Node, static_size
from yobx.builder.graph_builder import GraphBuilder

#: With fewer, the products cost too little beside the sums that are added.
_FEWEST_CHANNELS = 32
_LARGEST_FACTOR = 4
#: The pairs of a coordinate transformation and a rounding with which a Resize by a whole factor repeats each pixel.
_REPEATING = (("asymmetric", "floor"), ("half_pixel", "round_prefer_floor"))


def convolve_before_upsampling(g: GraphBuilder) -> None:
    editor.sweep_by_kind({"Conv": _rule}, g)


def _rule(g: GraphBuilder, conv: Node) -> str | None:
    x, weights, bias = [*conv.operands, ""][:3]
    concat = editor.sole_producer(g, x, "Concat")
    parts = concat.operands if concat and concat.settings["axis"] in (1, -3) else [x]
    resizes = [editor.sole_producer(g, part, "Resize") for part in parts]
    if len(parts) > 2 or not any(resizes) or not _is_plain(g, conv):
        return None
    index, resize = next((index, node) for index, node in enumerate(resizes) if node)
    factors, channels = _factors(g, resize), static_size_of(g, parts[index], 1)
    if factors is None or channels is None or channels < _FEWEST_CHANNELS:
        return None
    total = static_size_of(g, weights, 1) or 0
    own, rest = ((0, channels), (channels, total)) if index == 0 else ((total - channels, total), (0, total - channels))
    if len(parts) == 2 and channels >= total:
        return None
    with g.originating_from(conv.origin):
        y = _on_small_image(g, conv, resize.operands[0], _channels(g, weights, *own), bias, factors)
    if len(parts) == 1:
        return y
    return g.op.Add(y, editor.repeat_node(g, conv, [parts[1 - index], _channels(g, weights, *rest)])[0])


def _is_plain(g: GraphBuilder, conv: Node) -> bool:
    """Whether it is a dense float32 convolution of an image, with weights of its own and less padding than kernel."""
    settings, weights = conv.settings, editor.fact(g, conv.operands[1])
    if not weights.is_constant or weights.dtype != FLOAT32 or len(editor.consumers(g, weights.name)) > 1:
        return False
    kernel = (weights.shape or ())[2:]
    steps = {*settings.get("strides", ()), *settings.get("dilations", ()), settings.get("group", 1)}
    if len(kernel) != 2 or static_size(kernel) == 1 or steps != {1} or settings.get("auto_pad", "NOTSET") != "NOTSET":
        return False
    return all(pad < int(size) for pad, size in zip(settings.get("pads", ()), kernel * 2, strict=False))


def _factors(g: GraphBuilder, resize: Node) -> list[int] | None:
    """Returns how often a Resize repeats the rows and the columns of an image, if that is all it does."""
    settings, scales = resize.settings, g.get_constant(resize.operands[2]) if any(resize.operands[2:3]) else None
    way = (
        settings.get("coordinate_transformation_mode", "half_pixel"),
        settings.get("nearest_mode", "round_prefer_floor"),
    )
    if scales is None or settings.get("mode", "nearest") != "nearest" or way not in _REPEATING or "axes" in settings:
        return None
    if scales.shape != (4,) or (scales[:2] != 1).any() or not set(scales[2:]) <= set(range(2, _LARGEST_FACTOR + 1)):
        return None
    return [int(scale) for scale in scales[2:]]


def _channels(g: GraphBuilder, weights: str, start: int, end: int) -> str:
    return g.op.Slice(weights, [start], [end], [1])


def _on_small_image(g: GraphBuilder, conv: Node, x: str, weights: str, bias: str, factors: list[int]) -> str:
    filters, _, *kernel = (static_size_of(g, weights, axis) or 0 for axis in range(4))
    flipped = g.op.Slice(weights, [-1, -1], [-1 - size for size in kernel], [2, 3], [-1, -1])
    # The box pads each side by this much. Where that is negative, the ConvTranspose crops instead.
    sides = zip(conv.settings.get("pads", [0] * 4), factors * 2, kernel * 2, strict=True)
    margins = [pad + factor - size for pad, factor, size in sides]
    crops, pads = ([max(sign * margin, 0) for margin in margins] for sign in (-1, 1))
    turned = g.op.Transpose(flipped, perm=[1, 0, 2, 3])
    products = g.op.ConvTranspose(x, turned, kernel_shape=kernel, strides=factors, pads=crops)
    box = g.constant([[[[1] * factors[1]] * factors[0]]] * filters, FLOAT32)
    return g.op.Conv(products, box, bias or None, group=filters, kernel_shape=factors, pads=pads)
