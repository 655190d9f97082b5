"""The parts of their results that LiteRT's detection kernels leave open, and that `verify` must not hold a file to."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from yobx.tflite.detection_options import DETECTION_OP, detection_options
from yobx.tflite.graph import Graph, Op


def with_unused_rows_cleared(graph: Graph, results: list[np.ndarray]) -> list[np.ndarray]:
    """Returns the graph's `results` with zeros in the rows that the detection op leaves unwritten."""
    values = dict(zip(graph.outputs, results, strict=False))
    for op in graph.ops:
        if op.type != DETECTION_OP or op.outputs[-1] not in values:
            continue
        options = detection_options(op)
        width = 1 if options.use_regular_nms else options.max_classes_per_detection
        detection, column = np.divmod(np.arange(options.rows), width)
        is_unused = (detection >= values[op.outputs[-1]].item()) | (column >= options.num_classes)
        for tensor in values.keys() & op.outputs[:-1]:
            values[tensor] = values[tensor].copy()
            values[tensor][:, is_unused] = 0
    return [values[tensor] for tensor in graph.outputs]


def has_open_order(op: Op, operands: Sequence[np.ndarray], results: Sequence[np.ndarray]) -> bool:
    """Whether the op has ranked equal scores with a heap, whose order differs from one C++ library to the next."""
    if op.type.startswith("NON_MAX_SUPPRESSION"):
        picked = np.unique(operands[1][results[0][: results[-1].item()]])
        return bool(np.isin(operands[1], picked).sum() > picked.size)
    if op.type != DETECTION_OP or (options := detection_options(op)).use_regular_nms:
        return False
    # Boxes are sorted stably, and so is a single best class. Only the ranking of several classes is open.
    ranked = np.sort(operands[1][0, :, -options.num_classes :])[:, -options.max_classes_per_detection - 1 :]
    return options.max_classes_per_detection > 1 and bool((ranked[:, 1:] == ranked[:, :-1]).any())
