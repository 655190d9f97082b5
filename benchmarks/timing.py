"""How the latency of a file is measured."""

from __future__ import annotations

import time
from collections.abc import Callable
from pathlib import Path
from statistics import median

import onnxruntime

LEAST_ROUNDS = 30


def session_for(path: Path) -> onnxruntime.InferenceSession:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 3
    return onnxruntime.InferenceSession(str(path), options)


def medians(runs: list[Callable[[], object]], seconds: float = 3.0) -> list[float]:
    """The runs take turns, so that a change in the machine's speed hits them alike."""
    times: list[list[float]] = [[] for _ in runs]
    end = time.monotonic() + seconds
    while time.monotonic() < end or len(times[0]) < LEAST_ROUNDS:
        for run, own in zip(runs, times, strict=True):
            start = time.perf_counter()
            run()
            own.append(time.perf_counter() - start)
    return list(map(median, times))
