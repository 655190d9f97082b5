"""The `quantized_weights` pass rearranges a quantised weight as integers, so that DequantizeLinear feeds its layer.

    Transpose(DequantizeLinear(w, axis=3), [3, 2, 0, 1])    becomes   DequantizeLinear(Transpose(w), axis=0)

The builder folds the new Transpose or Reshape into the stored weight. A runtime computes a layer in integers only if
it finds the DequantizeLinear right before it.
"""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from yobx.builder import editor
from yobx.builder.facts import Node
from yobx.builder.graph_builder import GraphBuilder

_RESHAPES = ("Flatten", "Reshape", "Squeeze", "Unsqueeze")


def rearrange_quantized_weights(g: GraphBuilder) -> None:
    editor.sweep(g, _rule)


def quantized_weight(g: GraphBuilder, name: str) -> Node | None:
    """Returns the DequantizeLinear that computes `name` from 8-bit constants, with one step or one for each channel."""
    node = editor.producer(g, name, "DequantizeLinear")
    if (
        node is None
        or node.settings.get("block_size")
        or editor.fact(g, node.operands[0]).dtype not in (np.int8, np.uint8)
    ):
        return None
    return node if all(editor.fact(g, operand).is_constant for operand in node.operands if operand) else None


def channel_axis(g: GraphBuilder, node: Node) -> int | None:
    """Returns the axis along which the steps of a QuantizeLinear or DequantizeLinear vary, or None for one step."""
    if editor.fact(g, node.operands[1]).size == 1:
        return None
    axis, rank = node.settings.get("axis", 1), g.get_rank(node.operands[0])
    return axis % rank if rank else axis


def transposed(g: GraphBuilder, weight: Node, perm: Sequence[int]) -> str:
    """Adds a copy of a `quantized_weight` with its axes in another order."""
    levels, *parameters = weight.operands
    axis = channel_axis(g, weight)
    moved = None if axis is None else list(perm).index(axis)
    return editor.repeat_node(g, weight, [g.op.Transpose(levels, perm=perm), *parameters], axis=moved)[0]


def reshaped(g: GraphBuilder, weight: Node, shape: Sequence[int]) -> str | None:
    """Adds a copy of a `quantized_weight` in another shape, unless its steps would then vary along several axes."""
    levels, *parameters = weight.operands
    axis = channel_axis(g, weight)
    if axis is None:
        return editor.repeat_node(g, weight, [g.op.Reshape(levels, list(shape)), *parameters])[0]
    before = _static_shape(g, levels) or []
    run = math.prod(before[axis + 1 :])  # This many elements in a row share a step.
    for moved, size in enumerate(shape):
        stride = math.prod(shape[moved + 1 :])
        if run % stride == 0 and size * stride % (run * before[axis]) == 0:
            if size != before[axis]:
                channels = np.arange(size) // (run // stride) % before[axis]
                parameters = [name and g.op.Gather(name, channels) for name in parameters]
            return editor.repeat_node(g, weight, [g.op.Reshape(levels, list(shape)), *parameters], axis=moved)[0]
    return None


def _rule(g: GraphBuilder, node: Node) -> str | None:
    if node.kind not in (*_RESHAPES, "Transpose") or (weight := quantized_weight(g, node.operands[0])) is None:
        return None
    shape = _static_shape(g, node.results[0])
    if not shape or 0 in shape:
        return None
    if node.kind == "Transpose":
        return transposed(g, weight, node.settings.get("perm", range(len(shape))[::-1]))
    return reshaped(g, weight, shape)


def _static_shape(g: GraphBuilder, name: str) -> list[int] | None:
    shape = g.get_shape(name)
    sizes = [size for size in shape or () if isinstance(size, int)]
    return sizes if shape is not None and len(sizes) == len(shape) else None
