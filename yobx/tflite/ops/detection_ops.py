"""Non-maximum suppression, and the custom op that ends most object detectors."""

from __future__ import annotations

import math

import numpy as np

from yobx._errors import ConversionError
from yobx.lowering import non_max_suppression
from yobx.lowering.terms import Term, arange, concat, minimum, node, nodes, where
from yobx.tflite.detection_options import DETECTION_OP, DetectionOptions, detection_options
from yobx.tflite.graph import Op
from yobx.tflite.ops.common import formula

#: Multiplying a positive float32 by this gives the one just below it.
_ONE_STEP_DOWN = 1 - 2**-24


@formula("NON_MAX_SUPPRESSION_V4", "NON_MAX_SUPPRESSION_V5")
def convert_suppression(
    op: Op,
    boxes: Term,
    scores: Term,
    limit: Term,
    iou_threshold: Term,
    score_threshold: Term,
    sigma: Term | None = None,
) -> list[Term]:
    """Unlike TensorFlow's kernel, LiteRT's drops a box whose overlap equals the threshold, even if it is soft."""
    if iou_threshold.known is not None and iou_threshold.known > 1:
        raise ConversionError("its iou_threshold is above 1")
    limit = limit.int64()
    if sigma is None or sigma.known == 0:
        most = where(iou_threshold > 0, limit, minimum(limit, 1))  # At a threshold of 0, the best box drops all others.
        kept = non_max_suppression.kept_indices(boxes, scores, most, iou_threshold * _ONE_STEP_DOWN, score_threshold)
        kept_scores = scores.take(kept)
    else:
        overlaps = non_max_suppression.overlaps_with(boxes)

        def penalties(index: Term) -> Term:
            iou = overlaps(index)
            return where(iou >= iou_threshold, -1, sigma > 0, non_max_suppression.gaussian_penalty(iou, sigma), 1)

        kept, kept_scores = non_max_suppression.suppress_softly(scores, limit, score_threshold, penalties)
    most = minimum((scores > score_threshold).int64().sum(), limit)
    places = _with_empty_box_repeated(boxes.take(kept), most, iou_threshold)
    count = places.size(0)
    results = [kept.take(places), kept_scores.take(places)][: len(op.outputs) - 1]
    return [*(_padded_to(x, limit) for x in results), count]


def _with_empty_box_repeated(kept_boxes: Term, most: Term, iou_threshold: Term) -> Term:
    """Returns the positions among the kept boxes that the kernel reports.

    It offers each box that it keeps once more, and relies on the box's overlap with itself to drop it. So the first box
    without an area fills all of the remaining places.
    """
    is_empty = ((kept_boxes[:, 2:] - kept_boxes[:, :2]).prod(1).equals(0)) & (iou_threshold > 0)
    first_empty, count = concat([is_empty.int64(), [1]]).argmax(0), kept_boxes.size(0)
    return minimum(arange(where(first_empty < count, most, count)), first_empty)


def _padded_to(x: Term, rows: Term | int) -> Term:
    """Appends rows of zeros. The Reshape tells every runtime that the result's shape does not depend on the boxes."""
    return x.pad(0, 0, rows - x.size(0)).reshape(rows, *x.sizes[1:])


@formula(DETECTION_OP)
def convert_detection(op: Op, encodings: Term, scores: Term, anchors: Term) -> list[Term]:
    """Returns the boxes, their classes and their scores, each padded with zeros, and the number of detections."""
    options = detection_options(op)
    if {encodings.static_size(0), scores.static_size(0)} - {1, None}:
        raise ConversionError("it takes one image at a time, so the batch size must be 1")
    if (columns := scores.static_size(2)) is not None and columns - options.num_classes not in (0, 1):
        raise ConversionError(f"it has {options.num_classes} classes, and gets {columns} scores for each box")
    if (anchors.static_size(0) or math.inf) < (encodings.static_size(1) or 0):
        raise ConversionError("it has fewer anchors than boxes")
    encodings, scores = node("Squeeze", encodings, [0]), node("Squeeze", scores, [0])
    boxes = _decoded(encodings[:, :4] / list(options.scales), anchors[: encodings.size(0)])
    scores = scores[:, -options.num_classes :]  # A column before those is the background's.
    *results, count = (_by_class if options.use_regular_nms else _by_best_class)(options, boxes, scores)
    return [*(_padded_to(x.float32(), options.rows)[None] for x in results), count.reshape(1)]


def _decoded(encodings: Term, anchors: Term) -> Term:
    """Returns the corners of boxes that are given by their centres and sizes, relative to those of the anchors."""
    centres = encodings[:, :2] * anchors[:, 2:] + anchors[:, :2]
    halves = encodings[:, 2:].exp() * (anchors[:, 2:] * 0.5)
    return concat([centres - halves, centres + halves], 1)


def _suppressed(options: DetectionOptions, boxes: Term, scores: Term, limit: int) -> Term:
    """Returns a row (0, class, box) for each box that is kept. Among equal scores, the first box comes first."""
    # The kernel keeps a score that equals the threshold, and ONNX does not.
    below = np.nextafter(np.float32(options.nms_score_threshold), np.float32(-np.inf))
    settings = boxes.constant(limit, np.int64), boxes.constant(options.nms_iou_threshold), boxes.constant(below)
    return non_max_suppression.suppress(boxes[None], scores[None], *settings)


def _by_best_class(options: DetectionOptions, boxes: Term, scores: Term) -> list[Term]:
    """The fast form suppresses once, by each box's best score. A kept box gets a row for each of its best classes."""
    kept = _suppressed(options, boxes, scores.max(1)[None], options.max_detections)[:, 2]
    count, width = kept.size(0), options.max_classes_per_detection
    used = min(width, options.num_classes)
    # An extra row keeps TopK from getting an empty operand.
    best, classes = (x[:-1] for x in nodes("TopK", 2, scores.take(kept).pad(0, 0, 1), [used]))
    results = boxes.take(kept)[:, None].expand(1, used, 1), classes.float32(), best
    return [*(x.pad(1, 0, width - used).reshape(count * width, *x.sizes[2:]) for x in results), count]


def _by_class(options: DetectionOptions, boxes: Term, scores: Term) -> list[Term]:
    """The regular form suppresses within each class, and keeps the best of all. Among equals the lower class wins."""
    most = options.max_detections
    kept = _suppressed(options, boxes, scores.T, min(options.detections_per_class, most))
    kept_scores = scores.flat().take(kept[:, 2] * options.num_classes + kept[:, 1])
    count = minimum(kept.size(0), most)
    best, order = (x[:count] for x in nodes("TopK", 2, kept_scores.pad(0, 0, most, -math.inf), [most]))
    return [boxes.take(kept[:, 2].take(order)), kept[:, 1].take(order), best, count]
