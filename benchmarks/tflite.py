"""Times the command beside tf2onnx's on MediaPipe's models, and then their files: `python -m benchmarks.tflite`.

The models come from the wheel of MediaPipe (Apache-2.0), which pip downloads.
"""

from __future__ import annotations

import compileall
import subprocess
import sys
import tempfile
import zipfile
from functools import partial
from pathlib import Path
from statistics import geometric_mean, median
from typing import Annotated

import numpy as np
import typer
from ai_edge_litert.interpreter import Interpreter
from rich import box
from rich.console import Console
from rich.table import Table

import yobx
from benchmarks.processes import seconds_for
from benchmarks.timing import medians, session_for

WHEEL = "mediapipe==0.10.21"
#: LiteRT lacks this model's custom ops.
NOT_RUNNABLE = "face_landmark_with_attention"
COLUMNS = "yobx (s)", "tf2onnx (s)", "Speed-up", "yobx's file (ms)", "tf2onnx's file (ms)", "Speed-up"


def mediapipe_models(folder: Path) -> dict[str, Path]:
    subprocess.run([sys.executable, "-m", "pip", "download", "--quiet", "--no-deps", "-d", folder, WHEEL], check=True)
    with zipfile.ZipFile(next(folder.glob("*.whl"))) as wheel:
        paths = [Path(wheel.extract(name, folder)) for name in wheel.namelist() if name.endswith(".tflite")]
    return {path.stem: path for path in sorted(paths, key=lambda path: path.name) if path.stem != NOT_RUNNABLE}


def latencies(model: Path, files: list[Path]) -> list[float]:
    """Leaves out a file that does not load, or that is not LiteRT's answer. yobx's, which is first, must be."""
    interpreter = Interpreter(str(model))
    interpreter.allocate_tensors()
    (details,) = interpreter.get_input_details()
    image = np.random.default_rng(0).random(details["shape"], np.float32)
    interpreter.set_tensor(details["index"], image)
    interpreter.invoke()
    expected = [interpreter.get_tensor(y["index"]) for y in interpreter.get_output_details()]
    runs = []
    for file in files:
        try:
            session = session_for(file)
            run = partial(session.run, None, {session.get_inputs()[0].name: image})
            for got, want in zip(run(), expected, strict=True):
                np.testing.assert_allclose(got, want, rtol=1e-3, atol=1e-3 * max(np.abs(want).max(), 1))
            runs.append(run)
        except Exception:
            if file == files[0]:
                raise
    return medians(runs)


def main(
    models: Annotated[list[str] | None, typer.Argument(help="Names, such as hand_landmark_full.")] = None,
    repeats: int = 3,
) -> None:
    compileall.compile_dir(Path(yobx.__file__).parent, quiet=1)  # pip has done so for tf2onnx.
    table, gains = Table("Model", *COLUMNS, box=box.MARKDOWN), []
    with tempfile.TemporaryDirectory() as folder:
        for name, model in mediapipe_models(Path(folder)).items():
            if models and name not in models:
                continue
            print(f"Measuring {name}", file=sys.stderr)
            files = [Path(folder, f"{name}.{tool}.onnx") for tool in ("yobx", "tf2onnx")]
            commands = [
                ("yobx", "convert", model, "-o", files[0]),
                ("tf2onnx.convert", "--tflite", model, "--output", files[1]),
            ]
            rounds = [[seconds_for(*command) for command in commands] for _ in range(repeats)]
            ours, theirs = (None if None in times else median(times) for times in zip(*rounds, strict=True))
            if ours is None:
                sys.exit(f"yobx does not convert {name}")
            calls = latencies(model, files)
            if len(calls) < 2 or theirs is None:
                table.add_row(name, f"{ours:.2f}", "no right file", "", f"{calls[0] * 1e3:.2f}")
                continue
            gains.append((theirs / ours, calls[1] / calls[0]))
            figures = ours, theirs, gains[-1][0], calls[0] * 1e3, calls[1] * 1e3, gains[-1][1]
            table.add_row(name, *(f"{figure:.2f}" for figure in figures))
    if gains:
        converting, running = (f"{geometric_mean(column):.2f}" for column in zip(*gains, strict=True))
        table.add_row("Geometric mean", "", "", converting, "", "", running)
    Console(width=200).print(table)


if __name__ == "__main__":
    typer.run(main)
