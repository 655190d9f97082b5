"""Non-maximum suppression: ONNX's operator, and a loop for soft suppression and for custom overlaps."""

from __future__ import annotations

import math
from collections.abc import Callable

import numpy as np

from yobx.builder.dtypes import FLOAT32
from yobx.lowering.iteration import loop
from yobx.lowering.sort_search import argsort, distinct
from yobx.lowering.terms import Term, arange, concat, maximum, minimum, node, where


def suppress(boxes: Term, scores: Term, limit: Term, iou_threshold: Term, score_threshold: Term) -> Term:
    """Returns a row (batch, class, box) for each box that is kept, with the best of each class first.

    `boxes` is (batch, boxes, 4) and `scores` is (batch, classes, boxes). Each class keeps at most `limit` boxes.
    """
    settings = limit.int64(), iou_threshold.float32(), score_threshold.float32()
    kept = node("NonMaxSuppression", boxes.float32(), scores.float32(), *(x.reshape(1) for x in settings))
    kept.g.annotate(kept.name, shape=[None, 3])
    return kept


def kept_indices(boxes: Term, scores: Term, limit: Term, iou_threshold: Term, score_threshold: Term) -> Term:
    """Returns the indices of the boxes that survive suppression, for one image and one class."""
    return suppress(boxes[None], scores[None, None], limit, iou_threshold, score_threshold)[:, 2]


def suppress_in_order(boxes: Term, threshold: float, classes: Term | None = None) -> Term:
    """Returns, in rising order, the boxes that overlap no earlier kept box of their class by more than `threshold`.

    A box is its low corner and then its high one. One that is inverted or not finite overlaps nothing.
    """
    if boxes.dtype != FLOAT32 or not threshold >= 0:
        return _suppress_in_a_loop(boxes, threshold, classes)
    sides = boxes[:, 2:] - boxes[:, :2]
    boxes = where((~(sides > 0) | sides.is_inf()).any(1, keepdims=True), 0, boxes)  # The operator would flip them.
    count = boxes.size(0)
    scores = (count - arange(count)).float32()[None]
    if classes is not None:
        groups = distinct(classes)
        scores = where(groups.inverse.equals(arange(groups.firsts.size(0))[:, None]), scores, 0)
    limit = boxes.constant(_float32_below(min(threshold, 1)))
    kept = suppress(boxes[None], scores[None], count, limit, boxes.constant(0))[:, 2]
    return kept if classes is None else kept.take(argsort(kept))


def _float32_below(value: float) -> np.float32:
    """Rounds down, so that a float32 is above the result exactly if it is above `value`."""
    rounded = np.float32(value)
    return rounded if float(rounded) <= value else np.nextafter(rounded, np.float32(0))


def _suppress_in_a_loop(boxes: Term, threshold: float, classes: Term | None) -> Term:
    """Computes `suppress_in_order` where ONNX's operator cannot: in float64, or with a negative threshold."""
    low, high, places = boxes[:, :2], boxes[:, 2:], arange(boxes.size(0))
    areas = (high - low).prod(1)

    def step(index: Term, is_kept: Term) -> list[Term]:
        intersection = maximum(minimum(high, high[index]) - maximum(low, low[index]), 0).prod(1)
        overlaps = intersection / (areas[index] + areas - intersection)
        is_dropped = (overlaps.float64() > threshold) & (places > index) & is_kept[index]
        return [is_kept & ~(is_dropped if classes is None else is_dropped & classes.equals(classes[index]))]

    return loop(boxes.size(0), [places >= 0], step)[0].nonzero()


def overlaps_with(boxes: Term) -> Callable[[Term], Term]:
    """Returns a function from the index of a box to its intersection over union with each of `boxes`."""
    low, high = minimum(boxes[:, :2], boxes[:, 2:]), maximum(boxes[:, :2], boxes[:, 2:])
    areas = (high - low).prod(1)

    def overlaps(index: Term) -> Term:
        intersection = maximum(minimum(high, high[index]) - maximum(low, low[index]), 0).prod(1)
        return where((areas <= 0) | (areas[index] <= 0), 0, intersection / (areas + areas[index] - intersection))

    return overlaps


def gaussian_penalty(iou: Term, sigma: Term) -> Term:
    """Returns the factor by which soft suppression lowers the score of a box with this overlap."""
    return (-0.5 / sigma * iou * iou).exp()


def suppress_softly(
    scores: Term, limit: Term, score_threshold: Term, penalties: Callable[[Term], Term]
) -> tuple[Term, Term]:
    """Runs soft non-maximum suppression, and returns the indices and the final scores of the boxes that are kept.

    `penalties(index)` returns the factor by which keeping that box multiplies each score. A negative factor drops a
    box. A penalty would raise a negative score, so such a score is updated only once it is the best that remains.
    """
    places = arange(scores.size(0))

    def step(i: Term, scores: Term, is_candidate: Term, pending: Term, kept: Term, kept_scores: Term) -> list[Term]:
        """Keeps the best candidate, unless its `pending` penalties change its score."""
        best = where(is_candidate, scores, -math.inf).argmax(0)
        is_kept = (scores[best] * pending[best]).equals(scores[best])
        is_best = places.equals(best)
        penalty = where(is_kept, penalties(best), 1)
        pending = pending * abs(penalty)
        is_due = (scores >= 0) | is_best
        kept = concat([kept, best[None][: is_kept.int64()]])
        kept_scores = concat([kept_scores, scores[best][None][: is_kept.int64()]])
        scores = where(is_due, scores * pending, scores)
        is_candidate = is_candidate & ~(penalty < 0) & ~(is_best & is_kept) & (scores > score_threshold)
        return [scores, is_candidate, where(is_due, 1, pending), kept, kept_scores]

    def wants_more(scores: Term, is_candidate: Term, pending: Term, kept: Term, kept_scores: Term) -> Term:
        return is_candidate.any() & (kept.size(0) < limit.int64())

    start = [scores, scores > score_threshold, scores.constant(1).expand(scores.shape), places[:0], scores[:0]]
    *_, kept, kept_scores = loop(None, start, step, as_long_as=wants_more, resizes=True)
    return kept, kept_scores
