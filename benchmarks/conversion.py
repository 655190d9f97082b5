"""Times yobx beside tf2onnx, from a built model to a saved file: `python -m benchmarks.conversion [MODEL ...]`."""

from __future__ import annotations

import math
import sys
import tempfile
from pathlib import Path
from statistics import geometric_mean
from typing import Annotated, Any

import typer
from rich import box
from rich.console import Console
from rich.table import Table

from benchmarks.models import MODELS, SCALING
from benchmarks.processes import measure

#: A run of fewer seconds than LONG is at the mercy of the machine's other work, so it is repeated.
ROUNDS, LONG = 3, 10
COLUMNS = ("Tracing (s)", "yobx (s)", "tf2onnx (s)", "Speed-up", "File (MB)", "yobx (MB)", "Limit (MB)", "tf2onnx (MB)")


def cell(result: dict[str, Any], key: str) -> str:
    if key not in result:
        return result["failure"]
    mark = "*" if key == "seconds" and result.get("loads") is False else ""
    return f"{result[key]:.2f}{mark}" if key == "seconds" else f"{result[key] / 1e6:.0f}"


def typical_runs(name: str, folder: Path) -> list[dict[str, Any]]:
    """Each tool's run of median time. The tools take turns, and a long or failed run is not repeated."""
    runs: dict[str, list[dict[str, Any]]] = {"tracing": [], "yobx": [], "tf2onnx": []}
    for _ in range(ROUNDS):
        for tool, own in runs.items():
            if not own or own[0].get("seconds", LONG) < LONG:
                own.append(measure(tool, name, folder / tool))
    return [sorted(own, key=lambda run: run.get("seconds", math.inf))[len(own) // 2] for own in runs.values()]


def main(
    models: Annotated[list[str] | None, typer.Argument(help=f"Any of {', '.join(MODELS | SCALING)}.")] = None,
    keep: Annotated[Path | None, typer.Option(help="A folder for the files, which the latency run can use.")] = None,
) -> None:
    table, ratios = Table("Model", *COLUMNS, box=box.MARKDOWN), []
    for name in models or (*MODELS, "blocks_100", "blocks_1000", "heavy"):
        print(f"Measuring {name}", file=sys.stderr)
        with tempfile.TemporaryDirectory() as scratch:
            tracing, ours, peer = typical_runs(name, Path(keep or scratch, name))
        ratio = peer["seconds"] / ours["seconds"] if "seconds" in peer and "seconds" in ours else None
        ratios += [ratio] if ratio and name in MODELS else []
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
