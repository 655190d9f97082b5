"""Times yobx beside tf2onnx, from a built model to a saved file: `python -m benchmarks.conversion [MODEL ...]`."""

from __future__ import annotations

import json
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from statistics import geometric_mean
from typing import Annotated, Any

import psutil
import typer
from rich import box
from rich.console import Console
from rich.table import Table

from benchmarks.models import MODELS

MEMORY_LIMIT, TIME_LIMIT = 12e9, 600
COLUMNS = ("Tracing (s)", "yobx (s)", "tf2onnx (s)", "Speed-up", "File (MB)", "yobx (MB)", "Limit (MB)", "tf2onnx (MB)")


def measure(tool: str, name: str) -> dict[str, Any]:
    """The worker's figures, or {"failure": why}."""
    with tempfile.TemporaryDirectory() as folder:
        command = [sys.executable, "-m", "benchmarks.worker", tool, name, folder]
        worker, start = psutil.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL), time.monotonic()
        while worker.poll() is None:
            if worker.memory_info().rss > MEMORY_LIMIT or time.monotonic() - start > TIME_LIMIT:
                worker.kill()
                worker.wait()
                return {"failure": "stopped"}
            time.sleep(0.2)
        result = Path(folder, "result.json")
        return json.loads(result.read_text()) if result.exists() else {"failure": "failed"}


def cell(result: dict[str, Any], key: str) -> str:
    if key not in result:
        return result["failure"]
    mark = "*" if key == "seconds" and result.get("loads") is False else ""
    return f"{result[key]:.2f}{mark}" if key == "seconds" else f"{result[key] / 1e6:.0f}"


def main(models: Annotated[list[str] | None, typer.Argument(help=f"Any of {', '.join(MODELS)}.")] = None) -> None:
    table, ratios = Table("Model", *COLUMNS, box=box.MARKDOWN), []
    for name in models or MODELS:
        print(f"Measuring {name}", file=sys.stderr)
        tracing, ours, peer = (measure(tool, name) for tool in ("tracing", "yobx", "tf2onnx"))
        ratio = peer["seconds"] / ours["seconds"] if "seconds" in peer and "seconds" in ours else None
        ratios += [ratio] if ratio else []
        limit = f"{2.5 * ours['file_bytes'] / 1e6 + 100:.0f}" if "file_bytes" in ours else ""
        times = [cell(result, "seconds") for result in (tracing, ours, peer)]
        sizes = [cell(ours, "file_bytes"), cell(ours, "extra_bytes"), limit, cell(peer, "extra_bytes")]
        table.add_row(name, *times, f"{ratio:.1f}" if ratio else "", *sizes)
    Console(width=200).print(table)
    print("* The file does not load in onnxruntime.")
    if ratios:
        print(f"Geometric mean of the speed-up, over {len(ratios)} models: {geometric_mean(ratios):.1f}")


if __name__ == "__main__":
    typer.run(main)
