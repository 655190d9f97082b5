"""Runs yobx's files in other runtimes, beside tf2onnx's and torch.onnx's: `python -m benchmarks.runtimes [MODEL ...]`.

`make benchmark-runtimes` installs the runtimes first. The exit status is 1 if one of yobx's files gives a wrong answer,
or if `portable` fails where the peer's file works.
"""

from __future__ import annotations

import subprocess
import sys
import tempfile
from collections import Counter
from collections.abc import Iterator
from itertools import product
from pathlib import Path
from typing import Annotated

import typer
from rich import box
from rich.console import Console
from rich.table import Table

from benchmarks.deployment.cells import Cell, Outcome, graph_figures, measure
from benchmarks.deployment.export import PEER, SIZINGS
from benchmarks.deployment.runners import RUNTIMES

#: The columns of the summary. "fitted" is the target that is named after the runtime.
FILES = (PEER, "onnxruntime", "portable", "fitted")
_MARKS = {Outcome.RIGHT: "+", Outcome.REFUSED: "r", Outcome.FAILS: "-", Outcome.WRONG: "W"}
#: The cells, by model, sizing, runtime and file.
Cells = dict[tuple[str, str, str, str], Cell]


def all_models() -> list[str]:
    from benchmarks import models
    from benchmarks.deployment import torch_models

    return [*models.MODELS, *torch_models.MODELS]


def measure_model(name: str, folder: Path) -> Cells:
    cells: Cells = {}
    for sizing, (runtime, (target, run)) in product(SIZINGS, RUNTIMES.items()):
        for file in FILES[:-1] if target == "onnxruntime" else FILES:
            path = folder / sizing / f"{target if file == 'fitted' else file}.onnx"
            cells[name, sizing, runtime, file] = measure(path, run)
    return cells


def faults(cells: Cells) -> Iterator[str]:
    for (name, sizing, runtime, file), cell in cells.items():
        is_behind = cell.outcome != Outcome.RIGHT and cells[name, sizing, runtime, PEER].outcome == Outcome.RIGHT
        if (file != PEER and cell.outcome == Outcome.WRONG) or (file == "portable" and is_behind):
            yield f"{name}, {sizing}, in {runtime}: the {file} file, {cell.outcome}: {cell.detail}"


def table_of_cells(cells: Cells, names: list[str]) -> Table:
    table = Table("Model", "Sizes", *RUNTIMES, box=box.MARKDOWN)
    table.caption = f"Files: {', '.join(FILES)}. {', '.join(f'{mark} {outcome}' for outcome, mark in _MARKS.items())}."
    for name, sizing in product(names, SIZINGS):
        rows = ([cells.get((name, sizing, runtime, file)) for file in FILES] for runtime in RUNTIMES)
        table.add_row(name, sizing, *(" ".join(_MARKS[cell.outcome] for cell in row if cell) for row in rows))
    return table


def table_of_totals(cells: Cells) -> Table:
    table = Table("Right (wrong)", *FILES, box=box.MARKDOWN)
    counts = Counter((runtime, file, cell.outcome) for (_, _, runtime, file), cell in cells.items())
    for runtime in RUNTIMES:
        pairs = ((counts[runtime, file, Outcome.RIGHT], counts[runtime, file, Outcome.WRONG]) for file in FILES)
        table.add_row(runtime, *(f"{right} ({wrong})" if right or wrong else "" for right, wrong in pairs))
    return table


def table_of_graphs(folder: Path, names: list[str]) -> Table:
    table = Table("portable / peer", "Sizes", "Nodes", "NNAPI", "Core ML network", "ML Program", box=box.MARKDOWN)
    for name, sizing in product(names, SIZINGS):
        figures = (graph_figures(folder / name / sizing / f"{file}.onnx") or "----" for file in ("portable", PEER))
        table.add_row(name, sizing, *(f"{ours} / {theirs}" for ours, theirs in zip(*figures, strict=True)))
    return table


def main(
    models: Annotated[list[str] | None, typer.Argument(help="By default, all of them.")] = None,
    keep: Annotated[Path | None, typer.Option(help="Keep the files here, and reuse the peer's.")] = None,
) -> None:
    names, cells = models or all_models(), {}
    targets = ["portable", *dict.fromkeys(target for target, _ in RUNTIMES.values())]
    with tempfile.TemporaryDirectory() as temporary:
        folder = keep or Path(temporary)
        for name in names:
            print(f"Measuring {name}", file=sys.stderr)
            converters = targets if any((folder / name).glob(f"static/{PEER}.*")) else [PEER, *targets]
            command = [sys.executable, "-m", "benchmarks.deployment.export", name, str(folder / name), *converters]
            subprocess.run(command, check=True, capture_output=True)
            cells |= measure_model(name, folder / name)
        Console(width=200).print(table_of_cells(cells, names), table_of_totals(cells), table_of_graphs(folder, names))
    if found := list(faults(cells)):
        sys.exit("\n".join(found))


if __name__ == "__main__":
    typer.run(main)
