"""Ops on bounding boxes: non-maximum suppression, and drawing."""

from __future__ import annotations

import math

import numpy as np

from yobx.lowering import non_max_suppression
from yobx.lowering.segments import scatter
from yobx.lowering.terms import Term, arange, concat, maximum, minimum, nodes, vector, where
from yobx.tensorflow.ops.common import Op, attribute, formula

#: TensorFlow's default colours for boxes, as RGB multiplied by 2.
_COLOURS = np.array(
    [[2, 2, 0], [0, 0, 2], [2, 0, 0], [0, 2, 0], [1, 0, 1], [1, 1, 0], [1, 0, 0], [0, 0, 1], [0, 2, 2], [2, 0, 2]]
)


def _padded_with_count(op: Op, limit: Term, *kept: Term) -> list[Term]:
    """Returns the `kept` vectors, padded to `limit` if the op asks for that, and then their length before padding."""
    count = kept[0].size(0)
    missing = limit.int64() - count if attribute(op, "pad_to_max_output_size") else 0
    return [*(x.pad(0, 0, missing) for x in kept), count]


@formula("NonMaxSuppression", "NonMaxSuppressionV2", "NonMaxSuppressionV3", "NonMaxSuppressionV4")
def convert_suppression(op: Op, boxes: Term, scores: Term, limit: Term, *thresholds: Term) -> list[Term]:
    iou_threshold = thresholds[0] if thresholds else scores.constant(op.get_attr("iou_threshold"))
    score_threshold = thresholds[1] if len(thresholds) > 1 else scores.constant(np.finfo(np.float32).min)
    kept = non_max_suppression.kept_indices(boxes, scores, limit, iou_threshold, score_threshold)
    return _padded_with_count(op, limit, kept)


@formula("NonMaxSuppressionV5")
def convert_soft_suppression(op: Op, boxes: Term, scores: Term, limit: Term, *settings: Term) -> list[Term]:
    iou_threshold, score_threshold, sigma = settings
    if sigma.known == 0:
        kept = non_max_suppression.kept_indices(boxes, scores, limit, iou_threshold, score_threshold)
        return _padded_with_count(op, limit, kept, scores.take(kept))
    overlaps = non_max_suppression.overlaps_with(boxes)

    def penalties(index: Term) -> Term:
        iou = overlaps(index)
        return where(sigma > 0, non_max_suppression.gaussian_penalty(iou, sigma), iou > iou_threshold, -1, 1)

    kept, kept_scores = non_max_suppression.suppress_softly(scores, limit, score_threshold, penalties)
    return _padded_with_count(op, limit, kept, kept_scores)


@formula("NonMaxSuppressionWithOverlaps")
def convert_suppression_by_overlaps(
    op: Op, overlaps: Term, scores: Term, limit: Term, overlap_threshold: Term, score_threshold: Term
) -> Term:
    def penalties(index: Term) -> Term:
        return where(overlaps[:, index] > overlap_threshold, scores.constant(-1), 1)

    return non_max_suppression.suppress_softly(scores, limit, score_threshold, penalties)[0]


@formula("CombinedNonMaxSuppression")
def convert_combined_suppression(op: Op, boxes: Term, scores: Term, *settings: Term) -> list[Term]:
    per_class, total, iou_threshold, score_threshold = settings
    batch, count, classes = scores.sizes
    boxes, scores = boxes.transpose(0, 2, 1, 3), scores.transpose(0, 2, 1)
    if boxes.static_size(1) == 1:
        kept = non_max_suppression.suppress(boxes[:, 0], scores, per_class, iou_threshold, score_threshold)
        sets = kept[:, 0] * classes + kept[:, 1]
    else:
        boxes = boxes.expand(batch, classes, count, 4)
        by_class = boxes.reshape(batch * classes, count, 4), scores.reshape(batch * classes, 1, count)
        kept = non_max_suppression.suppress(*by_class, per_class, iou_threshold, score_threshold)
        sets = kept[:, 0]
    flat_indices = sets * count + kept[:, 2]
    width = total.int64()
    width = minimum(width, per_class.int64() * classes) if op.get_attr("pad_per_class") else width
    survivors = scatter(
        scores.constant(-math.inf).expand(scores.count),
        flat_indices,
        scores.flat().take(flat_indices),
        may_repeat=False,
    )
    survivors = survivors.reshape(batch, classes * count).pad(1, 0, width, -math.inf)
    best, picks = nodes("TopK", 2, survivors, vector(width))
    is_valid = best > -math.inf
    boxes_per_image = boxes.size(1) * count
    rows = where(is_valid, arange(batch)[:, None] * boxes_per_image + picks % maximum(boxes_per_image, 1), -1)
    corners = boxes.reshape(batch * boxes_per_image, 4).pad(0, 0, 1).take(rows)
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
    topmost_box = where(is_edge, arange(boxes.size(1))[:, None, None], -1).pad(1, 0, 1, -1).max(1)
    return where(topmost_box[..., None] < 0, images, table.take(topmost_box % count))
