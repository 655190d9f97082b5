"""Ops on boxes."""

from __future__ import annotations

import math

import numpy as np

from yobx.builder.lowering import suppression
from yobx.builder.lowering.segments import scatter
from yobx.builder.lowering.terms import Term, arange, concat, maximum, minimum, nodes, vector, where
from yobx.tensorflow.ops.common import Op, attribute, formula

#: What TensorFlow draws boxes in where it is given no colours.
_COLOURS = np.array(
    [[2, 2, 0], [0, 0, 2], [2, 0, 0], [0, 2, 0], [1, 0, 1], [1, 1, 0], [1, 0, 0], [0, 0, 1], [0, 2, 2], [2, 0, 2]]
)


def _padded(op: Op, limit: Term, *kept: Term) -> list[Term]:
    """With the number that are valid."""
    count = kept[0].size(0)
    missing = limit.int64() - count if attribute(op, "pad_to_max_output_size") else 0
    return [*(x.pad(0, 0, missing) for x in kept), count]


@formula("NonMaxSuppression", "NonMaxSuppressionV2", "NonMaxSuppressionV3", "NonMaxSuppressionV4")
def convert_suppression(op: Op, boxes: Term, scores: Term, limit: Term, *thresholds: Term) -> list[Term]:
    iou = thresholds[0] if thresholds else scores.constant(op.get_attr("iou_threshold"))
    least = thresholds[1] if len(thresholds) > 1 else scores.constant(np.finfo(np.float32).min)
    return _padded(op, limit, suppression.suppress(boxes[None], scores[None, None], limit, iou, least)[:, 2])


@formula("NonMaxSuppressionV5")
def convert_soft_suppression(op: Op, boxes: Term, scores: Term, limit: Term, *settings: Term) -> list[Term]:
    iou, least, sigma = settings
    if sigma.known == 0:
        kept = suppression.suppress(boxes[None], scores[None, None], limit, iou, least)[:, 2]
        return _padded(op, limit, kept, scores.take(kept))
    overlaps = suppression.overlaps_with(boxes)

    def penalties(index: Term) -> Term:
        shared = overlaps(index)
        return where(sigma > 0, (-0.5 / sigma * shared * shared).exp(), shared > iou, -1, 1)

    return _padded(op, limit, *suppression.suppress_softly(scores, limit, least, penalties))


@formula("NonMaxSuppressionWithOverlaps")
def convert_suppression_by_overlaps(op: Op, overlaps: Term, scores: Term, limit: Term, most: Term, least: Term) -> Term:
    def penalties(index: Term) -> Term:
        return where(overlaps[:, index] > most, scores.constant(-1), 1)

    return suppression.suppress_softly(scores, limit, least, penalties)[0]


@formula("CombinedNonMaxSuppression")
def convert_combined_suppression(op: Op, boxes: Term, scores: Term, *settings: Term) -> list[Term]:
    per_class, total, iou, least = settings
    batch, count, classes = scores.sizes
    boxes, scores = boxes.transpose(0, 2, 1, 3), scores.transpose(0, 2, 1)
    if boxes.static_size(1) == 1:
        kept = suppression.suppress(boxes[:, 0], scores, per_class, iou, least)
        sets = kept[:, 0] * classes + kept[:, 1]
    else:
        boxes = boxes.expand(batch, classes, count, 4)
        each = boxes.reshape(batch * classes, count, 4), scores.reshape(batch * classes, 1, count)
        kept = suppression.suppress(*each, per_class, iou, least)
        sets = kept[:, 0]
    places = sets * count + kept[:, 2]
    width = total.int64()
    width = minimum(width, per_class.int64() * classes) if op.get_attr("pad_per_class") else width
    survivors = scatter(
        scores.constant(-math.inf).expand(scores.count), places, scores.flat().take(places), may_repeat=False
    )
    survivors = survivors.reshape(batch, classes * count).pad(1, 0, width, -math.inf)
    best, picks = nodes("TopK", 2, survivors, vector(width))
    is_valid, own = best > -math.inf, boxes.size(1) * count
    rows = where(is_valid, arange(batch)[:, None] * own + picks % maximum(own, 1), -1)
    corners = boxes.reshape(batch * own, 4).pad(0, 0, 1).take(rows)
    corners = corners.clip(0, 1) if op.get_attr("clip_boxes") else corners
    return [corners, where(is_valid, best, 0), where(is_valid, picks / maximum(count, 1), 0), is_valid.int64().sum(1)]


@formula("DrawBoundingBoxes", "DrawBoundingBoxesV2")
def convert_draw_boxes(op: Op, images: Term, boxes: Term, colours: Term | None = None) -> Term:
    channels = images.size(3)
    defaults = where(channels.equals(1), 1, images.constant(_COLOURS / 2).pad(1, 0, 1, 1))[:, :channels]
    table, count = defaults, defaults.size(0)
    if colours is not None and colours.static_size(0) != 0:
        table = concat([colours[:, :channels].reshape(colours.size(0), channels), defaults])
        count = where(colours.size(0) > 0, colours.size(0), count)
    limits = images.shape[[1, 2, 1, 2]].float32() - 1
    top, left, bottom, right = ((boxes * limits).int64()[..., side, None, None] for side in range(4))
    y, x = arange(images.size(1))[:, None], arange(images.size(2))
    is_within = (y >= top) & (y <= bottom) & (x >= left) & (x <= right)
    is_edge = is_within & (y.equals(top) | y.equals(bottom) | x.equals(left) | x.equals(right))
    last = where(is_edge, arange(boxes.size(1))[:, None, None], -1).pad(1, 0, 1, -1).max(1)
    return where(last[..., None] < 0, images, table.take(last % count))
