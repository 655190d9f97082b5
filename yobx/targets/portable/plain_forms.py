"""The `plain_forms` pass writes what an expert would write by hand, where the optimised graph takes more nodes.

    MatMul(x [n, k], w) + b                       becomes   Gemm(x, w, b)
    Max(Min(x, 1), 0)                             becomes   Clip(x, 0, 1)
    Where(c, 1, 0)                                becomes   Cast(c)
    Gather(table [n], Where(i < 0, i + n, i))     becomes   Gather(table, i)
    Squeeze(ArgMax(x))                            becomes   ArgMax(x, keepdims=0), and likewise for the reductions
    ReduceMax(image, [2, 3])                      becomes   GlobalMaxPool(image), which phones have
    Resize(x, sizes=Concat(batch, 3, 64, 64))     becomes   Resize(x, scales)

A few more rewrites below choose the form that OpenCV or Core ML takes.
"""

from __future__ import annotations

import numpy as np

from yobx.builder import editor
from yobx.builder.dtypes import FLOAT32, STRING
from yobx.builder.facts import Node
from yobx.builder.graph_builder import GraphBuilder
from yobx.builder.schemas import REARRANGING, REDUCTIONS
from yobx.passes.analysis.patterns import NoMatch, constant_axes, number
from yobx.targets.portable.matching import Rewrites, apply_rewrites, is_check, operands_of, scalar


def use_plain_forms(g: GraphBuilder) -> None:
    apply_rewrites(g, _REWRITES)


def _gemm(g: GraphBuilder, add: Node) -> str:
    product, bias = editor.sole_producer(g, add.operands[0], "MatMul"), editor.fact(g, add.operands[1])
    if product is None or bias.dtype != FLOAT32 or not bias.is_constant:
        raise NoMatch
    x, weights = (editor.fact(g, name) for name in product.operands)
    if len(x.shape or ()) != 2 or not weights.is_constant or len(weights.shape or ()) != 2:
        raise NoMatch
    if bias.shape != (weights.shape or ())[1:]:
        raise NoMatch
    with g.originating_from(product.origin):
        return g.op.Gemm(x.name, weights.name, bias.name)


def _clip(g: GraphBuilder, outer: Node) -> str:
    x, first = operands_of(g, outer.operands[0], "Min" if outer.kind == "Max" else "Max", 2)
    if len(outer.operands) != 2 or g.get_type(x) != FLOAT32 or not editor.sole_producer(g, outer.operands[0]):
        raise NoMatch
    low, high = (outer.operands[1], first) if outer.kind == "Max" else (first, outer.operands[1])
    if not scalar(g, low) <= scalar(g, high):
        raise NoMatch
    return g.op.Clip(x, low, high)


def _suppression_of_probabilities(g: GraphBuilder, suppression: Node) -> str:
    """OpenCV takes no threshold below 0. Probabilities pass one of 0 as well, once none of them is 0."""
    boxes, scores, limit, overlap, threshold = (*suppression.operands, "", "", "")[:5]
    source = editor.producer(g, scores)
    while source is not None and source.kind in REARRANGING:
        source = editor.producer(g, source.operands[0])
    are_probabilities = source is not None and source.kind in ("Sigmoid", "Softmax")
    if not are_probabilities or not threshold or not (number(g, threshold) or 0) < 0:
        raise NoMatch
    positive = g.op.Add(scores, np.finfo(FLOAT32).tiny)
    return editor.repeat_node(g, suppression, [boxes, positive, limit, overlap, np.zeros(1, FLOAT32)])[0]


def _cast_of_condition(g: GraphBuilder, where: Node) -> str:
    condition, one, zero = where.operands
    if g.get_type(one) == STRING or (scalar(g, one), scalar(g, zero)) != (1, 0):
        raise NoMatch
    return g.op.Cast(condition, to=g.get_type(one))


def _gather_with_negative_indices(g: GraphBuilder, gather: Node) -> str:
    """Gather counts a negative index from the end by itself."""
    table, wrapped = gather.operands
    is_negative, shifted, indices = operands_of(g, wrapped, "Where", 3)
    (tested, zero), (added_to, size) = operands_of(g, is_negative, "Less", 2), operands_of(g, shifted, "Add", 2)
    shape = g.get_shape(table)
    if not shape or (tested, added_to) != (indices, indices):
        raise NoMatch
    if (scalar(g, zero), scalar(g, size)) != (0, shape[gather.settings.get("axis", 0)]):
        raise NoMatch
    return editor.repeat_node(g, gather, [table, indices])[0]


def _passed_check(g: GraphBuilder, gather: Node) -> str:
    """Matches what `require` writes, once its condition has turned out to be always true."""
    value, axes = operands_of(g, gather.operands[0], "Unsqueeze", 2)
    if (scalar(g, gather.operands[1]), number(g, axes)) != (0, gather.settings.get("axis", 0)):
        raise NoMatch
    return value


def _without_kept_axes(g: GraphBuilder, squeeze: Node) -> str:
    reduction = editor.sole_producer(g, squeeze.operands[0], "ArgMax", "ArgMin", *REDUCTIONS)
    rank = g.get_rank(squeeze.operands[0])
    if reduction is None or not reduction.settings.get("keepdims", 1) or not rank:
        raise NoMatch
    is_of_one_axis = reduction.kind not in REDUCTIONS
    axes = [reduction.settings.get("axis", 0) % rank] if is_of_one_axis else constant_axes(g, reduction)
    if axes != constant_axes(g, squeeze):
        raise NoMatch
    return editor.repeat_node(g, reduction, reduction.operands, keepdims=0)[0]


def _unsqueeze_as_reshape(g: GraphBuilder, unsqueeze: Node) -> str:
    """Core ML's older format has no Unsqueeze, so one between two layers would split the model."""
    x, result = editor.fact(g, unsqueeze.operands[0]), editor.fact(g, unsqueeze.results[0])
    dynamic = [size for size in result.shape or () if isinstance(size, str)]
    if x.dtype != FLOAT32 or x.is_constant or result.shape is None or len(dynamic) > 1 or 0 in result.shape:
        raise NoMatch
    if editor.producer(g, x.name) is None or any(is_check(g, reader) for reader in editor.consumers(g, result.name)):
        raise NoMatch
    return g.op.Reshape(x.name, [-1 if size in dynamic else size for size in result.shape])


def _global_max_pool(g: GraphBuilder, reduction: Node) -> str:
    x = reduction.operands[0]
    if g.get_type(x) != FLOAT32 or g.get_rank(x) != 4 or constant_axes(g, reduction) != [2, 3]:
        raise NoMatch
    pooled = g.op.GlobalMaxPool(x)
    return pooled if reduction.settings.get("keepdims", 1) else g.op.Squeeze(pooled, [2, 3])


def _resize_by_scales(g: GraphBuilder, resize: Node) -> str:
    """A scale is rounded to float32. That must not change a size, or the pixel that is nearest."""
    x, _, _, sizes = (*resize.operands, "", "", "")[:4]
    before, after = editor.fact(g, x).shape, editor.fact(g, resize.results[0]).shape
    if not sizes or editor.fact(g, sizes).is_constant or before is None or after is None:
        raise NoMatch
    if any(resize.operands[1:3]) or not resize.settings.keys().isdisjoint({"axes", "keep_aspect_ratio_policy"}):
        raise NoMatch
    scales, interpolates = [], resize.settings.get("mode", "nearest") != "nearest"
    for old, new in zip(before, after, strict=True):
        is_static = isinstance(old, int) and isinstance(new, int) and old
        scale = int(new) / int(old) if is_static else editor.symbols(g).quotient(new, old)
        if not isinstance(scale, int | float):
            raise NoMatch
        if (rounded := float(np.float32(scale))) != scale and (rounded < scale or not interpolates):
            raise NoMatch
        scales.append(scale)
    return editor.repeat_node(g, resize, [x, None, np.array(scales, FLOAT32)])[0]


_REWRITES: Rewrites = {
    "Add": [_gemm],
    "Gather": [_gather_with_negative_indices, _passed_check],
    "Max": [_clip],
    "Min": [_clip],
    "NonMaxSuppression": [_suppression_of_probabilities],
    "ReduceMax": [_global_max_pool],
    "Resize": [_resize_by_scales],
    "Squeeze": [_without_kept_axes],
    "Unsqueeze": [_unsqueeze_as_reshape],
    "Where": [_cast_of_condition],
}
