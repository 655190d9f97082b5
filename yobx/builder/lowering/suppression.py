"""Non-maximum suppression."""

from __future__ import annotations

import math
from collections.abc import Callable

from yobx.builder.lowering.iteration import loop
from yobx.builder.lowering.terms import Term, arange, concat, maximum, minimum, node, where


def suppress(boxes: Term, scores: Term, limit: Term, iou_threshold: Term, score_threshold: Term) -> Term:
    """For (sets, boxes, 4) and (sets, classes, boxes): a row (set, class, box) for each that is kept, best first."""
    settings = limit.int64(), iou_threshold.float32(), score_threshold.float32()
    kept = node("NonMaxSuppression", boxes.float32(), scores.float32(), *(x.reshape(1) for x in settings))
    kept.g.annotate(kept.name, shape=[None, 3])
    return kept


def overlaps_with(boxes: Term) -> Callable[[Term], Term]:
    """Gives the intersection over union of every box with the one at an index."""
    low, high = minimum(boxes[:, :2], boxes[:, 2:]), maximum(boxes[:, :2], boxes[:, 2:])
    areas = (high - low).prod(1)

    def overlaps(index: Term) -> Term:
        shared = maximum(minimum(high, high[index]) - maximum(low, low[index]), 0).prod(1)
        return where((areas <= 0) | (areas[index] <= 0), 0, shared / (areas + areas[index] - shared))

    return overlaps


def suppress_softly(
    scores: Term, limit: Term, score_threshold: Term, penalties: Callable[[Term], Term]
) -> tuple[Term, Term]:
    """The indices and scores that are kept. `penalties(index)` is what keeping one multiplies the others by.

    A negative penalty drops a box. A negative score, which a penalty raises, changes only when it is the best left.
    """
    places = arange(scores.size(0))

    def step(i: Term, scores: Term, is_open: Term, owed: Term, kept: Term, kept_scores: Term) -> list[Term]:
        best = where(is_open, scores, -math.inf).argmax(0)
        is_kept, is_best = (scores[best] * owed[best]).equals(scores[best]), places.equals(best)
        new = where(is_kept, penalties(best), 1)
        owed, is_due = owed * abs(new), (scores >= 0) | is_best
        kept = concat([kept, best[None][: is_kept.int64()]])
        kept_scores = concat([kept_scores, scores[best][None][: is_kept.int64()]])
        scores = where(is_due, scores * owed, scores)
        is_open = is_open & ~(new < 0) & ~(is_best & is_kept) & (scores > score_threshold)
        return [scores, is_open, where(is_due, 1, owed), kept, kept_scores]

    def goes_on(scores: Term, is_open: Term, owed: Term, kept: Term, kept_scores: Term) -> Term:
        return is_open.any() & (kept.size(0) < limit.int64())

    start = [scores, scores > score_threshold, scores.constant(1).expand(scores.shape), places[:0], scores[:0]]
    *_, kept, kept_scores = loop(None, start, step, as_long_as=goes_on, resizes=True)
    return kept, kept_scores
