"""The `attention` pass replaces scaled dot-product attention with opset 23's Attention, which runs as one kernel.

    MatMul(Softmax(MatMul(q * c, Transpose(k)) + mask), v)    becomes    Attention(q, k, v, mask, scale=c)

The tensors must be float32 or float16, of shape (batch, heads, length, width). The scale may also follow the first
MatMul, and there may be no mask or several. float16 scores may be cast to float32 for the Softmax, unless a mask is
added there.

A boolean mask may instead replace scores, as in `Where(mask, scores, -1e9)`, and may then also zero their weights. Such
a Where hides a NaN or a huge score, and Attention does not. So an If falls back to the unfused nodes for inputs that
may give such a score.
"""

from __future__ import annotations

import math
from functools import reduce
from operator import add
from typing import NamedTuple

import numpy as np

from yobx.builder import editor
from yobx.builder.dtypes import FLOAT16, FLOAT32
from yobx.builder.facts import Node
from yobx.builder.graph_builder import GraphBuilder
from yobx.lowering.control_flow import join_branches
from yobx.lowering.terms import Term, node, vector, where
from yobx.passes.analysis.patterns import number
from yobx.passes.cleanup.narrowing import is_cast
from yobx.passes.fusion.floats import has_fused_dtype

_FIRST_OPSET = 23
#: The highest fill value that counts as "masked". With a higher one, ordinary inputs could not be shown to give scores
#: well above it.
_HIGHEST_FILL = -1e8


class _MaskedFill(NamedTuple):
    """A Where that gives `kept` where `mask` equals `keeps_where`, and the number `fill` elsewhere."""

    kept: str
    mask: str
    keeps_where: bool
    fill: float

    def apply(self, g: GraphBuilder, x: str) -> str:
        """Adds the same Where, with `x` in the place of `kept`."""
        return g.op.Where(self.mask, x, self.fill) if self.keeps_where else g.op.Where(self.mask, self.fill, x)

    def zeroes_same_places_as(self, other: _MaskedFill) -> bool:
        return self.fill == 0 and (self.mask, self.keeps_where) == (other.mask, other.keeps_where)


def fuse_attention(g: GraphBuilder) -> None:
    if g.opset >= _FIRST_OPSET:
        editor.sweep(g, _rule)


def _rule(g: GraphBuilder, last: Node) -> str | None:
    """Matches the pattern backwards from `last`, the MatMul of the weights and the values."""
    if last.kind != "MatMul":
        return None
    weights = _without_cast(g, last.operands[0])
    weight_fill = _match_masked_fill(g, weights)
    softmax = editor.sole_producer(g, _without_cast(g, weight_fill.kept) if weight_fill else weights, "Softmax")
    if softmax is None or softmax.settings.get("axis", -1) not in (-1, 3):
        return None
    logits = _without_cast(g, softmax.operands[0])
    score_fill = _match_masked_fill(g, logits)
    if score_fill and not score_fill.fill <= _HIGHEST_FILL:
        return None
    if weight_fill and not (score_fill and weight_fill.zeroes_same_places_as(score_fill)):
        return None
    scores, masks = (score_fill.kept, [score_fill.mask]) if score_fill else _without_masks(g, logits)
    scores, score_scale = _without_scale(g, _without_cast(g, scores))
    first = editor.sole_producer(g, _without_cast(g, scores), "MatMul")
    if first is None or g.get_rank(last.results[0]) != 4:
        return None
    queries, query_scale = _without_scale(g, first.operands[0])
    keys, values = first.operands[1], last.operands[1]
    if not _has_attention_shapes(g, queries, keys, values, softmax.results[0]):
        return None
    if not has_fused_dtype(g, queries) or g.get_type(queries) != g.get_type(values):
        return None

    scale = query_scale * score_scale
    mask_terms = [Term(g, name) for name in masks]
    q, k, v = _broadcast(Term(g, queries), _swap_last_axes(g, keys), Term(g, values), mask_terms)
    if score_fill:
        return _attention_with_fallback(q, k, v, scale, score_fill, weight_fill)
    return _attention(q, k, v, reduce(add, mask_terms) if masks else None, scale).name


def _has_attention_shapes(g: GraphBuilder, queries: str, keys: str, values: str, weights: str) -> bool:
    """Whether all four have rank 4 and the same number of heads, and the heads and widths are static and not 0."""
    shapes = [g.get_shape(name) or () for name in (queries, keys, values, weights)]
    query_shape, _, value_shape, _ = shapes
    if any(len(shape) != 4 or shape[1] != query_shape[1] for shape in shapes):
        return False
    return all(isinstance(size, int) and size for size in (query_shape[1], query_shape[3], value_shape[3]))


def _without_cast(g: GraphBuilder, name: str) -> str:
    """Returns the operand of the Cast between float16 and float32 that gives `name`, or else `name`."""
    cast = editor.sole_producer(g, name, "Cast")
    is_between_floats = is_cast(g, cast, FLOAT16, FLOAT32) or is_cast(g, cast, FLOAT32, FLOAT16)
    return cast.operands[0] if cast and is_between_floats else name


def _match_masked_fill(g: GraphBuilder, name: str) -> _MaskedFill | None:
    choice = editor.sole_producer(g, name, "Where")
    if choice is None:
        return None
    mask, if_true, if_false = choice.operands
    if (fill := number(g, if_false)) is not None:
        return _MaskedFill(if_true, mask, keeps_where=True, fill=fill)
    if (fill := number(g, if_true)) is not None:
        return _MaskedFill(if_false, mask, keeps_where=False, fill=fill)
    return None


def _without_masks(g: GraphBuilder, scores: str) -> tuple[str, list[str]]:
    """Matches `scores` as a scaled MatMul plus masks, and returns both. Otherwise returns `scores` and no masks."""
    addition = editor.sole_producer(g, scores, "Add")
    if addition is None:
        return scores, []
    for summand, mask in (addition.operands, addition.operands[::-1]):
        product, earlier_masks = _without_masks(g, summand)
        if editor.sole_producer(g, _without_scale(g, product)[0], "MatMul"):
            # Attention takes one mask, so the masks are added to each other first. That must not change the rounding.
            if all(_is_zero_or_minus_infinity(g, name) for name in earlier_masks):
                return product, [*earlier_masks, mask]
            break
    return scores, []


def _is_zero_or_minus_infinity(g: GraphBuilder, mask: str) -> bool:
    choice = editor.producer(g, mask, "Where")
    options = [g.get_constant(name) for name in (choice.operands[1:] if choice else [mask])]
    return all(x is not None and np.isin(x, (0, -math.inf)).all() for x in options)


def _without_scale(g: GraphBuilder, value: str) -> tuple[str, float]:
    """Matches `value` as x times a positive constant, and returns both. Otherwise returns `value` and 1."""
    step = editor.sole_producer(g, value, "Mul", "Div")
    if step is None:
        return value, 1.0
    orders = [step.operands, step.operands[::-1]] if step.kind == "Mul" else [step.operands]
    for x, factor in orders:
        constant = g.get_constant(factor) if editor.fact(g, factor).size == 1 else None
        if constant is not None and 0 < constant.item() < math.inf and g.get_shape(x) == g.get_shape(value):
            return x, constant.item() if step.kind == "Mul" else 1 / constant.item()
    return value, 1.0


def _swap_last_axes(g: GraphBuilder, keys: str) -> Term:
    """Returns `keys` with its last two axes swapped, merged with the Transpose that computes it, if one does."""
    earlier = editor.producer(g, keys, "Transpose")
    if earlier is None or "perm" not in earlier.settings:
        return Term(g, keys).T
    *batch, width, length = earlier.settings["perm"]
    return Term(g, earlier.operands[0]).transpose(*batch, length, width)


def _broadcast(q: Term, k: Term, v: Term, masks: list[Term]) -> list[Term]:
    """Expands q, k and v to the batch and lengths that broadcasting gives them, since Attention does not broadcast."""
    batch = _broadcast_size([(x, -4) for x in (q, k, v, *masks)])
    queries = _broadcast_size([(x, -2) for x in (q, *masks)])
    keys = _broadcast_size([(k, -2), *((x, -1) for x in masks)])
    return [q.expand(batch, 1, queries, 1), k.expand(batch, 1, keys, 1), v.expand(batch, 1, 1, 1)]


def _broadcast_size(axes: list[tuple[Term, int]]) -> Term:
    """Returns the size to which some axes broadcast. Each is a tensor and a negative axis, which it may lack."""
    sizes = {(x.g.get_shape(x.name) or ())[axis]: x.size(axis) for x, axis in axes if x.rank >= -axis}
    result, *others = [size for symbol, size in sizes.items() if symbol != 1] or sizes.values()
    for other in others:
        result = where(result.equals(1), other, result)
    return result


def _attention_with_fallback(
    q: Term, k: Term, v: Term, scale: float, score_fill: _MaskedFill, weight_fill: _MaskedFill | None
) -> str:
    """Adds an Attention for scores that a Where masks, and an If that runs the unfused nodes if a score may be huge."""
    g = q.g
    is_kept = Term(g, score_fill.mask) if score_fill.keeps_where else ~Term(g, score_fill.mask)
    row_keeps_any = is_kept.expand(1, 1, 1, 1).any(3, keepdims=True)
    if score_fill.fill == -math.inf and not weight_fill:
        y = _attention(q, k, v, where(is_kept, q.constant(0), -math.inf), scale)
    else:
        bias = where(is_kept | ~row_keeps_any, q.constant(0), -math.inf)
        row_factor = row_keeps_any.cast(q.dtype)
        if weight_fill:  # In a fully masked row, all weights are 0.
            y = _attention(q, k, v, bias, scale) * row_factor
        else:  # In a fully masked row, all scores are equal, as they are for a query of zeros.
            y = _attention(q * row_factor, k, v, bias, scale)
    score_bound = node("ReduceL2", q.float32(), keepdims=0) * node("ReduceL2", k.float32(), keepdims=0) * scale
    fused, unfused = g.make_subgraph(), g.make_subgraph()
    assert isinstance(unfused, GraphBuilder)
    products = unfused.op.MatMul(q.name, unfused.op.Transpose(k.name, perm=[0, 1, 3, 2]))
    scores = unfused.op.Mul(unfused.op.Cast(products, to=FLOAT32), scale)
    weights = unfused.op.Softmax(score_fill.apply(unfused, scores))
    if weight_fill:
        weights = weight_fill.apply(unfused, weights)
    results = y.name, unfused.op.MatMul(unfused.op.Cast(weights, to=v.dtype), v.name)
    is_safe = score_bound < min(-score_fill.fill, 1e30) / 4
    return join_branches(g, is_safe.name, fused, unfused, [results])[results]


def _attention(q: Term, k: Term, v: Term, mask: Term | None, scale: float) -> Term:
    """Adds an Attention node, with the guards that make it agree with the unfused nodes.

    The kernel rejects empty axes, so they are padded and the result is cropped. It rejects a mask that broadcasts along
    a length, so the mask is expanded. It gives zeros for a fully masked row, where Softmax gives NaN, so the mask of
    such a row is set to NaN.
    """
    batch, heads, queries, keys = q.size(0), q.size(1), q.size(2), k.size(2)

    def pad_if_empty(x: Term, *axes: int) -> Term:
        amounts = [x.size(axis).equals(0).int64() if axis in axes else 0 for axis in range(4)]
        return node("Pad", x, vector(0, 0, 0, 0, *amounts))

    if mask is not None:
        mask = mask.expand(1, 1, queries, keys)
        row_is_open = (~mask.equals(-math.inf)).any(3, keepdims=True) | keys.equals(0)
        lowest = np.finfo(mask.dtype).min
        mask = where(~row_is_open, math.nan, mask.equals(lowest), np.nextafter(lowest, mask.dtype.type(0)), mask)
        mask = pad_if_empty(mask, 0, 2, 3)
    y = node("Attention", pad_if_empty(q, 0, 2), pad_if_empty(k, 0, 2), pad_if_empty(v, 0, 2), mask, scale=scale)
    return node("Slice", y, [0, 0], vector(batch, queries), [0, 2]).reshape(batch, heads, queries, v.size(3))
