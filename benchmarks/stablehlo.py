"""Times a first conversion of Flax models beside jax2onnx's, and then their files: `python -m benchmarks.stablehlo`.

Each conversion runs in a fresh process. The clock starts once the model is built, and stops when the file is saved, so
it includes importing the converter. The batch is dynamic.
"""

from __future__ import annotations

import compileall
import multiprocessing
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path
from statistics import geometric_mean, median

import jax
import numpy as np
import typer
from rich import box
from rich.console import Console
from rich.table import Table

from benchmarks.flax_models import MODELS

TOOLS = "yobx", "jax2onnx"
COLUMNS = "yobx (s)", "jax2onnx (s)", "Speed-up", "yobx's file (ms)", "jax2onnx's file (ms)", "Speed-up"


def convert(tool: str, name: str, file: Path) -> float:
    module, dtype, (shape, _) = MODELS[name]()
    start = time.perf_counter()
    if tool == "yobx":
        import yobx

        yobx.to_onnx(module, [jax.ShapeDtypeStruct(shape, dtype)], dynamic_shapes=({0: "B"},)).save(file)
    else:
        import jax2onnx

        inputs = [jax.ShapeDtypeStruct(("B", *shape[1:]), dtype)]
        jax2onnx.to_onnx(module, inputs, return_mode="file", output_path=str(file))
    return time.perf_counter() - start


def in_fresh_process(tool: str, name: str, file: Path) -> float:
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(convert, tool, name, file).result()


def latencies(name: str, files: list[Path]) -> list[float]:
    """It raises unless each file gives JAX's answer at both sizes."""
    from benchmarks.timing import medians, session_for  # A fresh process must not have imported onnxruntime.

    (module, dtype, shapes), rng, runs = MODELS[name](), np.random.default_rng(0), []
    feeds = [(rng.random(shape) * (1 if dtype == "float32" else 4000)).astype(dtype) for shape in shapes]
    for session in map(session_for, files):
        calls = [partial(session.run, None, {session.get_inputs()[0].name: x}) for x in feeds]
        for call, x in zip(calls, feeds, strict=True):
            np.testing.assert_allclose(call()[0], module(x), rtol=1e-3, atol=1e-4)
        runs.append(calls[0])
    return medians(runs)


def main(repeats: int = 3) -> None:
    compileall.compile_dir(Path(__file__).parents[1] / "yobx", quiet=1)  # pip has done this for the peer.
    table, gains = Table("Model", *COLUMNS, box=box.MARKDOWN), []
    with tempfile.TemporaryDirectory() as folder:
        for name in MODELS:
            files = {tool: Path(folder, f"{name}.{tool}.onnx") for tool in TOOLS}
            rounds = [[in_fresh_process(tool, name, files[tool]) for tool in TOOLS] for _ in range(repeats)]
            (ours, theirs), calls = map(median, zip(*rounds, strict=True)), latencies(name, list(files.values()))
            gains.append((theirs / ours, calls[1] / calls[0]))
            figures = ours, theirs, gains[-1][0], calls[0] * 1e3, calls[1] * 1e3, gains[-1][1]
            table.add_row(name, *(f"{figure:.2f}" for figure in figures))
    converting, running = (f"{geometric_mean(column):.2f}" for column in zip(*gains, strict=True))
    table.add_row("Geometric mean", "", "", converting, "", "", running)
    Console(width=200).print(table)


if __name__ == "__main__":
    typer.run(main)
