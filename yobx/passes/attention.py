"""The `attention` pass, from opset 23.

    MatMul(Softmax(MatMul(q * c, Transpose(k)) + mask), v)    becomes    Attention(q, k, v, mask, scale=c)

for float32 tensors of (batch, heads, length, width). The scale may also follow the first MatMul, and there may be no
mask or several.
"""

from __future__ import annotations

import math
from functools import reduce
from operator import add

import numpy as np

from yobx.builder import editor
from yobx.builder.dtypes import FLOAT32
from yobx.builder.facts import Node
from yobx.builder.graph_builder import GraphBuilder
from yobx.builder.lowering.terms import Term, node, vector, where

_FIRST_OPSET = 23
_LOWEST = np.finfo(np.float32).min


def fuse_attention(g: GraphBuilder) -> None:
    if g.opset >= _FIRST_OPSET:
        editor.sweep(g, _rule)


def _rule(g: GraphBuilder, last: Node) -> str | None:
    softmax = editor.sole_producer(g, last.operands[0], "Softmax") if last.kind == "MatMul" else None
    if softmax is None or softmax.settings.get("axis", -1) not in (-1, 3):
        return None
    scores, masks = _without_masks(g, softmax.operands[0])
    scores, outer = _without_scale(g, scores)
    first = editor.sole_producer(g, scores, "MatMul")
    if first is None or g.get_shape(scores) != g.get_shape(softmax.results[0]):
        return None
    (queries, inner), keys, values = _without_scale(g, first.operands[0]), first.operands[1], last.operands[1]
    shapes = [g.get_shape(name) or () for name in (queries, keys, values)]
    if any(len(shape) != 4 or shape[:2] != shapes[0][:2] for shape in shapes) or g.get_type(queries) != FLOAT32:
        return None
    if not all(isinstance(size, int) and size for size in (shapes[0][1], shapes[0][3], shapes[2][3])):
        return None
    mask = reduce(add, (Term(g, name) for name in masks)) if masks else None
    return _attention(Term(g, queries), _transposed(g, keys), Term(g, values), mask, inner * outer).name


def _without_masks(g: GraphBuilder, scores: str) -> tuple[str, list[str]]:
    addition = editor.sole_producer(g, scores, "Add")
    for own, mask in () if addition is None else (addition.operands, addition.operands[::-1]):
        rest, masks = _without_masks(g, own)
        if editor.sole_producer(g, _without_scale(g, rest)[0], "MatMul"):
            # Two masks may be added to each other first only where that rounds nothing in another way.
            return (
                (rest, [*masks, mask]) if not masks or all(_is_on_or_off(g, name) for name in masks) else (scores, [])
            )
    return scores, []


def _is_on_or_off(g: GraphBuilder, mask: str) -> bool:
    choice = editor.producer(g, mask, "Where")
    options = [g.get_constant(name) for name in (choice.operands[1:] if choice else [mask])]
    return all(x is not None and np.isin(x, (0, -math.inf)).all() for x in options)


def _without_scale(g: GraphBuilder, value: str) -> tuple[str, float]:
    step = editor.sole_producer(g, value, "Mul", "Div")
    for x, factor in () if step is None else [step.operands, step.operands[::-1]][: 1 + (step.kind == "Mul")]:
        number = g.get_constant(factor) if editor.fact(g, factor).size == 1 else None
        if step and number is not None and 0 < number.item() < math.inf and g.get_shape(x) == g.get_shape(value):
            return x, number.item() if step.kind == "Mul" else 1 / number.item()
    return value, 1.0


def _transposed(g: GraphBuilder, keys: str) -> Term:
    earlier = editor.producer(g, keys, "Transpose")
    if earlier is None or "perm" not in earlier.settings:
        return Term(g, keys).T
    *batch, width, length = earlier.settings["perm"]
    return Term(g, earlier.operands[0]).transpose(*batch, length, width)


def _attention(q: Term, k: Term, v: Term, mask: Term | None, scale: float) -> Term:
    """The kernel rejects empty axes and a mask that broadcasts along a length, and zeroes a row that is all masked."""
    batch, heads, queries, keys = q.size(0), q.size(1), q.size(2), k.size(2)

    def filled(x: Term, *axes: int) -> Term:
        amounts = [x.size(axis).equals(0).int64() if axis in axes else 0 for axis in range(4)]
        return node("Pad", x, vector(0, 0, 0, 0, *amounts))

    if mask is not None:
        mask = mask.expand(1, 1, queries, keys)
        is_open = (~mask.equals(-math.inf)).any(3, keepdims=True) | keys.equals(0)
        mask = filled(where(~is_open, math.nan, mask.equals(_LOWEST), np.nextafter(_LOWEST, 0), mask), 0, 2, 3)
    y = node("Attention", filled(q, 0, 2), filled(k, 0, 2), filled(v, 0, 2), mask, scale=scale)
    return node("Slice", y, [0, 0], vector(batch, queries), [0, 2]).reshape(batch, heads, queries, v.size(3))
