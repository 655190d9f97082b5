"""Clears the rows that TFLite_Detection_PostProcess leaves unwritten, which hold whatever was in that memory."""

from __future__ import annotations

import numpy as np

from yobx.tflite.detection_options import DETECTION_OP, detection_options
from yobx.tflite.graph import Graph


def with_unused_rows_cleared(graph: Graph, results: list[np.ndarray]) -> list[np.ndarray]:
    """Returns the graph's `results` with zeros in those rows, as the ONNX file has them."""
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
