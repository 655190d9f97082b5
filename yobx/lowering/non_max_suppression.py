"""Non-maximum suppression: ONNX's operator, and a loop for soft suppression and for custom overlaps."""

from __future__ import annotations

import math
from collections.abc import Callable

from yobx.lowering.iteration import loop
from yobx.lowering.terms import Term, arange, concat, maximum, minimum, node, where


def suppress(boxes: Term, scores: Term, limit: Term, iou_threshold: Term, score_threshold: Term) -> Term:
    """Returns a row (batch, class, box) for each box that is kept, with the best of each class first.

    `boxes` is (batch, boxes, 4) and `scores` is (batch, classes, boxes). Each class keeps at most `limit` boxes.
    """
    settings = limit.int64(), iou_threshold.float32(), score_threshold.float32()
    kept = node("NonMaxSuppression", boxes.float32(), scores.float32(), *(x.reshape(1) for x in settings))
    kept.g.annotate(kept.name, shape=[None, 3])
    return kept


def overlaps_with(boxes: Term) -> Callable[[Term], Term]:
    """Returns a function from the index of a box to its intersection over union with each of `boxes`."""
    low, high = minimum(boxes[:, :2], boxes[:, 2:]), maximum(boxes[:, :2], boxes[:, 2:])
    areas = (high - low).prod(1)

    def overlaps(index: Term) -> Term:
        intersection = maximum(minimum(high, high[index]) - maximum(low, low[index]), 0).prod(1)
        return where((areas <= 0) | (areas[index] <= 0), 0, intersection / (areas + areas[index] - intersection))

    return overlaps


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
