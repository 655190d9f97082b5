"""The `offsets` pass: a large constant offset is subtracted by a node of its own, before anything scales the result.

    BatchNormalization(x, mean=1e6)    becomes   BatchNormalization(x - 1e6, mean=0)
    Conv(x, bias=-1e6) * scale         becomes   (Conv(x) - 1e6) * scale
    (Conv(x) + -1e6) * scale           becomes   (Conv(x) - 1e6) * scale

onnxruntime would compute `x * scale - 1e6 * scale`, in its kernel or by folding the scale into the convolution. That
rounds away the digits in which `x` differs from the offset. onnxruntime folds nothing across a Sub.
"""

from __future__ import annotations

import numpy as np

from yobx.builder import editor
from yobx.builder.dtypes import FLOAT32
from yobx.builder.facts import Node
from yobx.builder.graph_builder import GraphBuilder
from yobx.passes.analysis.patterns import LARGEST_MOVED_OFFSET, coefficients, sole_consumer

#: onnxruntime folds these operators into the convolution before them.
_FOLDED = ("Add", "BatchNormalization", "Mul")


def separate_offsets(g: GraphBuilder) -> None:
    #: The results of convolutions, and of the nodes that onnxruntime would fold into one.
    convolved: set[str] = set()

    def rule(g: GraphBuilder, node: Node) -> str | None:
        if node.kind not in ("Conv", *_FOLDED) or len(node.outputs) > 1 or g.get_type(node.results[0]) != FLOAT32:
            return None
        x, *rest = node.operands
        if node.kind == "Conv" or (x in convolved and all(editor.fact(g, name).is_constant for name in rest)):
            convolved.add(node.results[0])
        if node.kind == "BatchNormalization":
            return _centre_first(g, node)
        if node.kind == "Mul" or node.results[0] not in convolved:
            return None
        reader = sole_consumer(node, *_FOLDED)
        has_offset = node.kind == "Add" or any(rest[1:])  # A Conv's bias is optional.
        if reader is None or not has_offset:
            return None
        offset = coefficients(g, rest[-1])
        if offset is None or not _is_large(offset.reshape(-1), _scales(g, reader).reshape(-1)):
            return None
        if node.kind == "Add":
            return g.op.Sub(x, -offset.astype(FLOAT32))
        return _subtract_per_channel(g, editor.repeat_node(g, node, [x, rest[0]])[0], -offset)

    editor.sweep(g, rule)


def _centre_first(g: GraphBuilder, norm: Node) -> str | None:
    """Subtracts a large mean before a BatchNormalization. Returns the new result, or None to keep the node."""
    x, scale, bias, mean, variance = norm.operands
    offset = coefficients(g, mean)
    if offset is None or not _is_large(offset, _scales(g, norm)):
        return None
    centred = _subtract_per_channel(g, x, offset)
    if centred is None:
        return None
    return editor.repeat_node(g, norm, [centred, scale, bias, np.zeros(offset.shape, FLOAT32), variance])[0]


def _is_large(offsets: np.ndarray, scales: np.ndarray) -> bool:
    """Whether any offset, before or after scaling, is too large to fold without losing accuracy."""
    scales = scales if scales.shape == offsets.shape else scales.max()
    return bool((np.abs(offsets) * np.maximum(scales, 1)).max() > LARGEST_MOVED_OFFSET)


def _subtract_per_channel(g: GraphBuilder, x: str, offsets: np.ndarray) -> str | None:
    """Subtracts one offset from each channel of `x`. Returns None if the rank of `x` is unknown."""
    rank = g.get_rank(x)
    return None if rank is None else g.op.Sub(x, offsets.astype(FLOAT32).reshape(-1, *[1] * (rank - 2)))


def _scales(g: GraphBuilder, node: Node) -> np.ndarray:
    """Returns the magnitudes of the constant factors that a node applies, or 1 if it has none."""
    scale = None if node.kind == "Add" else coefficients(g, node.operands[1])
    if scale is None:
        return np.ones(())
    if node.kind == "BatchNormalization" and (variance := coefficients(g, node.operands[4])) is not None:
        scale = scale / np.sqrt(np.maximum(variance + node.settings.get("epsilon", 1e-5), np.finfo(FLOAT32).tiny))
    return np.abs(scale)
