"""The `attention` pass, from opset 23.

    MatMul(Softmax(MatMul(q * c, Transpose(k)) + mask), v)    becomes    Attention(q, k, v, mask, scale=c)

for float32 tensors of (batch, heads, length, width). The scale may also follow the first MatMul, and there may be no
mask or several. A mask may also replace scores, as in `Where(mask, scores, -1e9)`, and then zero their weights. That
hides a NaN or a huge score, which Attention does not, so an If runs the nodes as they were on inputs that may hold one.
"""

from __future__ import annotations

import math
from functools import reduce
from operator import add
from typing import NamedTuple

import numpy as np

from yobx.builder import editor
from yobx.builder.dtypes import FLOAT32
from yobx.builder.facts import Node
from yobx.builder.graph_builder import GraphBuilder
from yobx.builder.lowering.control import join_branches
from yobx.builder.lowering.terms import Term, node, vector, where
from yobx.passes.matching import number

_FIRST_OPSET = 23
_LOWEST = np.finfo(np.float32).min
#: A score that stands for "masked" is at most this. Ordinary inputs could not be shown to stay clear of a higher one.
_HIGHEST_FILL = -1e8


class _Choice(NamedTuple):
    """`kept` where `mask` is `shows`, and elsewhere the number `fill`."""

    kept: str
    mask: str
    shows: bool
    fill: float

    def on(self, g: GraphBuilder, x: str) -> str:
        return g.op.Where(self.mask, *([x, self.fill] if self.shows else [self.fill, x]))


def fuse_attention(g: GraphBuilder) -> None:
    if g.opset >= _FIRST_OPSET:
        editor.sweep(g, _rule)


def _rule(g: GraphBuilder, last: Node) -> str | None:
    if last.kind != "MatMul":
        return None
    zeroing = _choice(g, last.operands[0])
    softmax = editor.sole_producer(g, zeroing.kept if zeroing else last.operands[0], "Softmax")
    if softmax is None or softmax.settings.get("axis", -1) not in (-1, 3):
        return None
    hiding = _choice(g, softmax.operands[0])
    scores, masks = (hiding.kept, [hiding.mask]) if hiding else _without_masks(g, softmax.operands[0])
    if (hiding and not hiding.fill <= _HIGHEST_FILL) or (zeroing and zeroing[1:] != (*(hiding or ())[1:3], 0)):
        return None
    scores, outer = _without_scale(g, scores)
    first = editor.sole_producer(g, scores, "MatMul")
    if first is None or g.get_rank(last.results[0]) != 4:
        return None
    (queries, inner), keys, values = _without_scale(g, first.operands[0]), first.operands[1], last.operands[1]
    shapes = [g.get_shape(name) or () for name in (queries, keys, values, softmax.results[0])]
    if any(len(shape) != 4 or shape[1] != shapes[0][1] for shape in shapes) or g.get_type(queries) != FLOAT32:
        return None
    if not all(isinstance(size, int) and size for size in (shapes[0][1], shapes[0][3], shapes[2][3])):
        return None
    q, k, v = _broadcast(Term(g, queries), _transposed(g, keys), Term(g, values), [Term(g, name) for name in masks])
    if hiding:
        return _with_hidden_scores(q, k, v, inner * outer, hiding, zeroing)
    return _attention(q, k, v, reduce(add, (Term(g, name) for name in masks)) if masks else None, inner * outer).name


def _choice(g: GraphBuilder, name: str) -> _Choice | None:
    choice = editor.sole_producer(g, name, "Where")
    for shows in (True, False) if choice else ():
        if choice and (fill := number(g, choice.operands[1 + shows])) is not None:
            return _Choice(choice.operands[2 - shows], choice.operands[0], shows, fill)
    return None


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


def _broadcast(q: Term, k: Term, v: Term, masks: list[Term]) -> list[Term]:
    """With the batch and the lengths that the masks and each other may stretch them to, which the kernel does not."""
    batch = _common_size([(x, -4) for x in (q, k, v, *masks)])
    queries, keys = _common_size([(x, -2) for x in (q, *masks)]), _common_size([(k, -2), *((x, -1) for x in masks)])
    return [q.expand(batch, 1, queries, 1), k.expand(batch, 1, keys, 1), v.expand(batch, 1, 1, 1)]


def _common_size(places: list[tuple[Term, int]]) -> Term:
    sizes = {(x.g.get_shape(x.name) or ())[axis]: x.size(axis) for x, axis in places if x.rank >= -axis}
    stretching = [size for symbol, size in sizes.items() if symbol != 1] or [*sizes.values()]
    return reduce(lambda a, b: where(a.equals(1), b, a), stretching)


def _with_hidden_scores(q: Term, k: Term, v: Term, scale: float, hiding: _Choice, zeroing: _Choice | None) -> str:
    g, is_shown = q.g, Term(q.g, hiding.mask) if hiding.shows else ~Term(q.g, hiding.mask)
    is_live = is_shown.expand(1, 1, 1, 1).any(3, keepdims=True)
    if hiding.fill == -math.inf and not zeroing:
        y = _attention(q, k, v, where(is_shown, q.constant(0), -math.inf), scale)
    else:  # In a row that is all hidden, all scores are equal.
        bias, live = where(is_shown | ~is_live, q.constant(0), -math.inf), is_live.cast(FLOAT32)
        y = _attention(q, k, v, bias, scale) * live if zeroing else _attention(q * live, k, v, bias, scale)
    largest_score = node("ReduceL2", q, keepdims=0) * node("ReduceL2", k, keepdims=0) * scale
    usual, rare = g.make_subgraph(), g.make_subgraph()
    assert isinstance(rare, GraphBuilder)
    scores = rare.op.Mul(rare.op.MatMul(q.name, rare.op.Transpose(k.name, perm=[0, 1, 3, 2])), scale)
    weights = rare.op.Softmax(hiding.on(rare, scores))
    pair = y.name, rare.op.MatMul(zeroing.on(rare, weights) if zeroing else weights, v.name)
    return join_branches(g, (largest_score < min(-hiding.fill, 1e30) / 4).name, usual, rare, [pair])[pair]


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
