"""Measures one file: its outcome in a runtime, its nodes, and its partitions on a phone."""

from __future__ import annotations

import pickle
from enum import StrEnum
from pathlib import Path
from typing import NamedTuple

import numpy as np
import onnx
from onnxruntime.tools.mobile_helpers import usability_checker

from benchmarks.deployment.runners import Run
from yobx.builder.onnx_io.importer import all_nodes
from yobx.parity.engines.engine import RunError

#: The error allowed on each value, as a share of the largest expected value.
TOLERANCE = 1e-3


class Outcome(StrEnum):
    RIGHT = "right"
    #: The converter wrote no file.
    REFUSED = "refused"
    #: The runtime raised an error or crashed.
    FAILS = "fails"
    WRONG = "WRONG"


class Cell(NamedTuple):
    outcome: Outcome
    detail: str = ""


def measure(path: Path, run: Run) -> Cell:
    """Runs the file on the cases in its folder, and then on the first again, in case the runtime keeps something."""
    if not path.exists():
        return Cell(Outcome.REFUSED, path.with_suffix(".txt").read_text())
    cases = pickle.loads(path.with_name("cases.pickle").read_bytes())
    cases.append(cases[0])
    names = [info.name for info in onnx.load(path).graph.input]
    if len(names) != len(cases[0][0]):
        return Cell(Outcome.FAILS, f"it has other inputs than the source: {names}")
    try:
        results = run(path, [dict(zip(names, inputs, strict=True)) for inputs, _ in cases])
    except RunError as error:
        return Cell(Outcome.FAILS, str(error))
    for number, (got, (_, expected)) in enumerate(zip(results, cases, strict=True)):
        if problem := next(filter(None, map(_difference, got, expected)), None):
            return Cell(Outcome.WRONG, f"run {number}: {problem}")
    return Cell(Outcome.RIGHT)


def _difference(got: np.ndarray, want: np.ndarray) -> str | None:
    if (got.dtype, got.shape) != (want.dtype, want.shape):
        return f"{got.dtype}{list(got.shape)} for {want.dtype}{list(want.shape)}"
    error, scale = np.abs(got.astype(float) - want).max(initial=0), np.abs(want).max(initial=0)
    return (
        None if error <= (TOLERANCE * scale if want.dtype.kind == "f" else 0) else f"off by {error:.2g} of {scale:.2g}"
    )


def graph_figures(path: Path) -> tuple[int, ...] | None:
    """Returns the nodes, and the partitions for NNAPI and for Core ML's two formats. Constants count as no node."""
    if not path.exists():
        return None
    model = onnx.load(path)
    formats = (f"coreml_supported_{name}_ops.md" for name in ("neuralnetwork", "mlprogram"))
    checks = [
        usability_checker.check_nnapi_partitions(model, False),
        *(usability_checker.check_coreml_partitions(model, False, table) for table in formats),
    ]
    return sum(node.op_type != "Constant" for node in all_nodes(model.graph)), *(x.num_partitions for x in checks)
