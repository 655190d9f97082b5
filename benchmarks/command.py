"""Times `yobx convert` beside tf2onnx's command, from start to exit: `python -m benchmarks.command [MODEL ...]`."""

from __future__ import annotations

import compileall
import sys
import tempfile
from pathlib import Path
from statistics import geometric_mean, median
from typing import Annotated

import typer
from rich import box
from rich.console import Console
from rich.table import Table

import yobx
from benchmarks.models import MODELS, build
from benchmarks.processes import seconds_for
from benchmarks.worker import PEER_OPSET

DEFAULT_MODELS = "resnet50", "efficientnet_b0", "vision_transformer"
COLUMNS = "tf2onnx (s)", "yobx (s)", "Speed-up", "`--no-verify` (s)", "Speed-up", "From `.keras` (s)"
QUICK_COMMANDS = ("--help",), ("convert",), ("convert", "missing.keras", "-o", "out.onnx")


def median_seconds(commands: list[tuple[str | Path, ...]], repeats: int, must_succeed: bool = True) -> list[float]:
    """The commands take turns, so that a change in the machine's speed hits them alike."""
    rounds = [[seconds_for(*command, must_succeed=must_succeed) for command in commands] for _ in range(repeats)]
    medians = []
    for command, times in zip(commands, zip(*rounds, strict=True), strict=True):
        if None in times:
            sys.exit(f"this command failed: {' '.join(map(str, command))}")
        medians.append(median(times))
    return medians


def commands_for(name: str, folder: Path) -> list[tuple[str | Path, ...]]:
    model, saved, archive, output = build(name).source, folder / "saved", folder / "model.keras", folder / "out.onnx"
    model.export(saved, verbose=False)
    model.save(archive)
    return [
        ("tf2onnx.convert", "--saved-model", saved, "--output", output, "--opset", str(PEER_OPSET)),
        ("yobx", "convert", saved, "-o", output),
        ("yobx", "convert", saved, "-o", output, "--no-verify"),
        ("yobx", "convert", archive, "-o", output, *(["--import", "benchmarks/models.py"] * has_own_layers(model))),
    ]


def has_own_layers(model: object) -> bool:
    return any(type(layer).__module__.startswith("benchmarks") for layer in getattr(model, "layers", ()))


def main(
    models: Annotated[list[str] | None, typer.Argument(help=f"Keras models among {', '.join(MODELS)}.")] = None,
    repeats: int = 3,
) -> None:
    compileall.compile_dir(Path(yobx.__file__).parent, quiet=1)  # pip has done so for tf2onnx.
    table, gains = Table("Model", *COLUMNS, box=box.MARKDOWN), []
    for name in models or DEFAULT_MODELS:
        print(f"Measuring {name}", file=sys.stderr)
        with tempfile.TemporaryDirectory() as folder:
            peer, checked, unchecked, from_keras = median_seconds(commands_for(name, Path(folder)), repeats)
        gains.append((peer / checked, peer / unchecked))
        figures = peer, checked, gains[-1][0], unchecked, gains[-1][1], from_keras
        table.add_row(name, *(f"{figure:.2f}" for figure in figures))
    with_check, without_check = (f"{geometric_mean(column):.2f}" for column in zip(*gains, strict=True))
    table.add_row("Geometric mean", "", "", with_check, "", without_check)
    Console(width=200).print(table)
    quick = median_seconds([("yobx", *words) for words in QUICK_COMMANDS], 3 * repeats, must_succeed=False)
    print("Help, a usage error and a missing file (s):", ", ".join(f"{seconds:.2f}" for seconds in quick))


if __name__ == "__main__":
    typer.run(main)
