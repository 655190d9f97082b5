import numpy as np
import tensorflow as tf

from tests.support import floats
from tests.tensorflow.oracle import Case, every_way

I, R = tf.image, tf.raw_ops  # noqa: E741


def boxes(*leading):
    corner = floats(*leading, 2, low=-0.1, high=0.5)
    return np.concatenate([corner, corner + floats(*leading, 2, low=0.3, high=0.7, seed=1)], -1)


#: Twins, corners in the other order, a box without an area, and an overlap of exactly a half.
ODD = np.float32([[0, 0, 1, 1], [0, 0, 1, 1], [1, 1, 0, 0.1], [0.5, 0.5, 0.5, 0.9], [0, 0, 0.5, 1], [3, 3, 4, 4]])
FEEDS = [*([boxes(n), floats(n)] for n in (25, 1, 0)), [ODD, np.float32([1, 1, 0.5, 0.5, 0.25, -np.inf])]]


def plain(boxes, scores):
    settings = {"boxes": boxes, "scores": scores, "max_output_size": 9, "iou_threshold": 0.5}
    padded = R.NonMaxSuppressionV4(score_threshold=0.25, pad_to_max_output_size=True, **settings)
    return (
        I.non_max_suppression(boxes, scores, 4),
        I.non_max_suppression(boxes, scores, 0),
        R.NonMaxSuppressionV2(**settings),
        padded,
    )


def soft(boxes, scores):
    settings = ((0.0, -np.inf), (0.4, 0.1), (0.2, -np.inf), (0.3, -0.5))
    return [I.non_max_suppression_with_scores(boxes, scores, 20, 0.5, least, sigma) for sigma, least in settings]


def combined(boxes, scores):
    return (
        I.combined_non_max_suppression(boxes, scores, 3, 8, 0.4, 0.5),
        I.combined_non_max_suppression(boxes, scores, 2, 30, pad_per_class=True, clip_boxes=False),
        I.combined_non_max_suppression(boxes, scores, 9, 2),
    )


test_suppression = every_way(
    {
        "plain": Case(plain, FEEDS),
        "soft": Case(soft, FEEDS),
        "settings_as_inputs": Case(
            I.non_max_suppression_with_scores,
            [
                [*feed, np.int32(5), np.float32(0.5), np.float32(0), np.float32(sigma)]
                for feed in FEEDS
                for sigma in (0, 0.5)
            ],
        ),
        "overlaps": Case(
            lambda x, scores: I.non_max_suppression_overlaps(x, scores, 5, 0.7, -1.0),
            [[floats(n, n, low=0, high=1), floats(n)] for n in (12, 1)],
        ),
        "combined": Case(combined, [[boxes(n, k, 1), floats(n, k, 3)] for n, k in ((2, 9), (1, 2))]),
        "combined_per_class": Case(combined, [[boxes(n, k, 3), floats(n, k, 3)] for n, k in ((2, 9), (1, 2))]),
    }
)
