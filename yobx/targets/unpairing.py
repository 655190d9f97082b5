"""The `unpairing` pass writes QuantizeLinear and DequantizeLinear as float arithmetic.

    DequantizeLinear(QuantizeLinear(x))    becomes   (Clip(Round(x / step) + zero, 0, 255) - zero) * step

OpenVINO, OpenCV and tract fuse pairs into integer kernels that saturate, round ties or a bias otherwise, or fail.
TensorRT takes only int8 with a zero point of 0, and onnxruntime may lack both operators at its newest opset.
"""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from yobx.builder import editor
from yobx.builder.facts import Node
from yobx.builder.graph_builder import GraphBuilder
from yobx.lowering.terms import Term, node
from yobx.passes.layout.quantized_weights import channel_axis
from yobx.passes.layout.transpose_rules import QUANTIZATION

#: Whether a runtime computes a QuantizeLinear or a DequantizeLinear rightly.
KeepsPair = Callable[[GraphBuilder, Node], bool]


def unpair(keeps: KeepsPair | None, g: GraphBuilder) -> None:
    if not any(source.kind in QUANTIZATION for _, source in editor.walk(g)):
        return

    def stays(g: GraphBuilder, source: Node) -> bool:
        return not _is_plain(g, source) or (keeps is not None and keeps(g, source))

    def dequantize(g: GraphBuilder, source: Node) -> str | None:
        if stays(g, source):
            return None
        step, zero_point = _parameters(g, source)
        return ((_as_floats(g, source.operands[0]) - zero_point) * step).name

    def quantize(g: GraphBuilder, source: Node) -> str | None:
        (levels,) = source.results
        return None if stays(g, source) else _as_floats(g, levels).cast(g.get_type(levels)).name

    editor.sweep_by_kind({"DequantizeLinear": dequantize}, g)
    editor.remove_dead_nodes(g)
    editor.sweep_by_kind({"QuantizeLinear": quantize}, g)


def is_symmetric_pair(g: GraphBuilder, source: Node) -> bool:
    """Whether the levels are int8 with a zero point of 0, and go straight from a constant or one node to the other."""
    x, _, zero_point = source.operands
    zeros = g.get_constant(zero_point)
    if source.kind == "QuantizeLinear":
        is_paired = all(reader.kind == "DequantizeLinear" for reader in editor.consumers(g, source.results[0]))
    else:
        is_paired = editor.fact(g, x).is_constant or editor.producer(g, x, "QuantizeLinear") is not None
    return is_paired and zeros is not None and zeros.dtype == np.int8 and not zeros.any()


def _is_plain(g: GraphBuilder, source: Node) -> bool:
    """Whether the node has the form that the front ends write: 8-bit levels, or a layer's int32 bias."""
    if len(source.operands) < 3 or source.settings.get("block_size") or g.get_type(source.operands[1]) != np.float32:
        return False
    has_known_axis = channel_axis(g, source) is None or g.get_rank(source.operands[0]) is not None
    return has_known_axis and g.get_type(source.operands[2]) in (np.int8, np.uint8, np.int32)


def _parameters(g: GraphBuilder, source: Node) -> list[Term]:
    """Returns the step and the zero point as floats that broadcast against the node's operand."""
    axis, rank = channel_axis(g, source), g.get_rank(source.operands[0]) or 0
    shape = [] if axis is None else [-1, *[1] * (rank - 1 - axis)]
    return [Term(g, name).float32().reshape(*shape) for name in source.operands[1:]]


def _as_floats(g: GraphBuilder, levels: str) -> Term:
    """Returns the levels in float32, without the integers in between if a QuantizeLinear computes them."""
    clip = editor.producer(g, levels, "Clip")
    source = editor.producer(g, clip.operands[0] if clip else levels, "QuantizeLinear")
    if source is None or not _is_plain(g, source):
        return Term(g, levels).float32()
    step, zero_point = _parameters(g, source)
    limits = np.iinfo(g.get_type(levels))
    floats = node("Clip", (Term(g, source.operands[0]) / step).round() + zero_point, limits.min, limits.max)
    return node("Clip", floats, *(name and Term(g, name).float32() for name in clip.operands[1:])) if clip else floats
