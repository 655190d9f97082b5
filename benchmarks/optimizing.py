"""Times other converters' files before and after `yobx optimize`: `python -m benchmarks.optimizing [MODEL ...]`."""

from __future__ import annotations

import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path
from typing import Annotated

import numpy as np
import typer
from huggingface_hub import hf_hub_download
from rich import box
from rich.console import Console
from rich.table import Table

from benchmarks.latency import patch_erfc
from benchmarks.models import build
from benchmarks.processes import measure
from benchmarks.timing import medians, session_for
from yobx.builder.onnx_io.reader import read_model
from yobx.cli.summaries import op_counts

PUBLISHED = "Xenova/all-MiniLM-L6-v2"
MODELS = (
    *("mobilenet_v3_small", "unet", "causal_decoder", "vision_transformer"),
    *("bilstm_tagger", "gru_forecaster", "greedy_decoder", PUBLISHED),
)


def original(name: str, folder: Path) -> tuple[Path, list[np.ndarray]]:
    """The file, and its inputs."""
    if name == PUBLISHED:
        return Path(hf_hub_download(name, "onnx/model.onnx")), [np.ones((1, 128), np.int64)] * 3
    measure("tf2onnx", name, folder)
    patch_erfc(folder / "model.onnx")
    return folder / "model.onnx", build(name).feeds[0]


def main(models: Annotated[list[str] | None, typer.Argument()] = None) -> None:
    table = Table("Model", "Nodes before", "Nodes after", "Before (ms)", "After (ms)", "Speed-up", box=box.MARKDOWN)
    for name in models or MODELS:
        print(f"Measuring {name}", file=sys.stderr)
        with tempfile.TemporaryDirectory() as folder:
            (before, feed), after = original(name, Path(folder)), Path(folder, "optimized.onnx")
            subprocess.run(
                [sys.executable, "-m", "yobx", "optimize", before, "-o", after], check=True, stdout=sys.stderr
            )
            sessions = [session_for(path) for path in (before, after)]
            named = {port.name: x for port, x in zip(sessions[0].get_inputs(), feed, strict=True)}
            times = medians([partial(session.run, None, named) for session in sessions])
            nodes = (str(op_counts(read_model(path)).total()) for path in (before, after))
            table.add_row(name, *nodes, *(f"{time * 1e3:.3g}" for time in times), f"{times[0] / times[1]:.2f}")
    Console(width=200).print(table)


if __name__ == "__main__":
    typer.run(main)
