"""The `input_scaling` pass folds the scaling of a convolution's input into its weights.

    Conv((x * a - m) / d, w)     becomes   Conv(x - m / a, w * a / d)

One subtraction stays, since the zeros that pad the image come after it, and since a product of uncentred values would
lose digits. It moves behind a Transpose to channels-first, where it runs along whole rows and not along three channels.
"""

from __future__ import annotations

import numpy as np

from yobx.builder import editor
from yobx.builder.dtypes import FLOAT32
from yobx.builder.facts import Node
from yobx.builder.graph_builder import GraphBuilder
from yobx.passes.analysis.axis_maps import AxisMap
from yobx.passes.analysis.patterns import coefficients, vector_along
from yobx.passes.fusion.naming import scale_variable, shift_variable

#: Within this factor of 1, a scale takes neither an ordinary input nor a weight out of range.
_LARGEST_SCALE = 2.0**12
#: The offset, in units of the result, whose rounding costs an absolute error of 1e-6.
_LARGEST_OFFSET = 16


def fold_input_scaling(g: GraphBuilder) -> None:
    editor.sweep_by_kind({"Conv": _rule}, g)


def _rule(g: GraphBuilder, conv: Node) -> str | None:
    weights, axis_map = editor.fact(g, conv.operands[1]), AxisMap(g, conv.operands[0])
    if not weights.is_constant or weights.dtype != FLOAT32 or len(weights.value.uses()) > 1 or len(axis_map.axes) < 3:
        return None
    if conv.settings.get("group", 1) != 1 or (axis := axis_map.axes[1]) is None:
        return None
    x, steps = axis_map.source, []
    scale, shift = np.ones(1), np.zeros(1)
    while (node := editor.sole_producer(g, x, "Add", "Sub", "Mul", "Div")) and (step := _step(g, node, axis)):
        x, own_scale, own_shift = step
        scale, shift = scale * own_scale, shift + scale * own_shift
        steps.append(node)
    # Inside a network, the `weights` pass has better places for a scale.
    if (scale == 1).all() or not _is_near_input(g, x) or np.abs(shift).max() > _LARGEST_OFFSET:
        return None
    if not ((np.abs(scale) < _LARGEST_SCALE) & (np.abs(scale) > 1 / _LARGEST_SCALE)).all():
        return None
    by_channel = (-1, *[1] * (len(axis_map.axes) - 2))
    x = axis_map.replay(x)
    if shift.any():
        offset = (-shift / scale).astype(FLOAT32).reshape(by_channel)
        x = g.op.Sub(x, editor.weight(g, offset, shift_variable(g, steps)))
    scaled = g.op.Mul(
        weights.name, editor.weight(g, scale.astype(FLOAT32).reshape(by_channel), scale_variable(g, steps))
    )
    return editor.repeat_node(g, conv, [x, scaled, *conv.operands[2:]])[0]


def _step(g: GraphBuilder, node: Node, axis: int) -> tuple[str, np.ndarray, np.ndarray] | None:
    """Matches a node as `x * scale + shift` along the channels, and returns those three."""
    for x, other in (node.operands, node.operands[::-1])[: 2 if node.kind in ("Add", "Mul") else 1]:
        constant, shape = coefficients(g, other), g.get_shape(x)
        if constant is not None and shape is not None and (c := vector_along(constant, shape, [axis])) is not None:
            if node.kind in ("Add", "Sub"):
                return x, np.ones(c.shape), c if node.kind == "Add" else -c
            return (x, c if node.kind == "Mul" else 1 / c, 0 * c) if c.all() else None
    return None


def _is_near_input(g: GraphBuilder, x: str) -> bool:
    while node := editor.producer(g, x, "Cast", "Gather", "Reshape", "Resize", "Slice", "Transpose", "Unsqueeze"):
        x = node.operands[0]
    return editor.producer(g, x) is None
