"""Times yobx beside torch.onnx.export, and then their files: `python -m benchmarks.pytorch [MODEL ...]`."""

from __future__ import annotations

import importlib
import io
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from contextlib import redirect_stderr
from functools import partial
from multiprocessing import get_context
from pathlib import Path
from statistics import median
from typing import Annotated

import numpy as np
import torch
import typer
from rich import box
from rich.console import Console
from rich.table import Table

import yobx
from benchmarks.pytorch_models import MODELS, Case
from benchmarks.timing import medians, session_for

#: What each tool would import on its first call.
IMPORTS = {
    "export": [],
    "yobx": ["yobx.torch.loader"],
    "torch.onnx": ["onnxscript", "torch.onnx._internal.exporter._compat"],
}
REPEATS, LATENCY_SECONDS = 3, 10.0
COLUMNS = "torch.export (s)", "yobx (s)", "torch.onnx (s)", "Speed-up", "Input", "yobx (ms)", "torch.onnx (ms)"


def convert(tool: str, case: Case, path: Path) -> None:
    inputs = case.inputs(*case.example)
    if tool == "yobx":
        yobx.to_onnx(case.module, inputs, dynamic_shapes=case.dynamic_shapes).save(path)
    elif tool == "torch.onnx":
        torch.onnx.export(case.module, inputs, path, dynamic_shapes=case.dynamic_shapes, verbose=False)
    else:
        shapes = [dict.fromkeys(axes, torch.export.Dim.AUTO) for axes in case.dynamic_shapes]
        torch.export.export(case.module, inputs, dynamic_shapes=shapes)


def timed(tool: str, name: str, path: Path) -> float:
    with redirect_stderr(io.StringIO()):
        for module in ("torch._dynamo", "torch.export._trace", *IMPORTS[tool]):
            importlib.import_module(module)
        case, start = MODELS[name](), time.perf_counter()
        convert(tool, case, path)
        return time.perf_counter() - start


def in_fresh_process(tool: str, name: str, path: Path) -> float:
    with ProcessPoolExecutor(1, get_context("spawn")) as pool:
        return pool.submit(timed, tool, name, path).result()


def latencies(case: Case, paths: list[Path]) -> list[float]:
    inputs = case.inputs(*case.typical)
    with torch.no_grad():
        want = case.module(*inputs).numpy()
    runs = []
    for session in map(session_for, paths):
        feed = {port.name: x.numpy() for port, x in zip(session.get_inputs(), inputs, strict=True)}
        runs.append(partial(session.run, None, feed))
        np.testing.assert_allclose(runs[-1]()[0], want, rtol=1e-3, atol=1e-3)
    return medians(runs, LATENCY_SECONDS)


def main(models: Annotated[list[str] | None, typer.Argument(help=f"Any of {', '.join(MODELS)}.")] = None) -> None:
    table = Table("Model", *COLUMNS, box=box.MARKDOWN)
    for name in models or MODELS:
        print(f"Measuring {name}", file=sys.stderr)
        with tempfile.TemporaryDirectory() as folder:
            paths = {tool: Path(folder, f"{tool}.onnx") for tool in IMPORTS}
            rounds = [[in_fresh_process(tool, name, path) for tool, path in paths.items()] for _ in range(REPEATS)]
            seconds, case = [*map(median, zip(*rounds, strict=True))], MODELS[name]()
            calls = latencies(case, [paths["yobx"], paths["torch.onnx"]])
        shape = " x ".join(map(str, case.inputs(*case.typical)[0].shape))
        times = [f"{figure:.2f}" for figure in seconds]
        table.add_row(name, *times, f"{seconds[2] / seconds[1]:.1f}", shape, *(f"{call * 1e3:.1f}" for call in calls))
    Console(width=200).print(table)


if __name__ == "__main__":
    typer.run(main)
