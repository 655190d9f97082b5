"""Times the files of Keras models from JAX beside those from TensorFlow: `python -m benchmarks.keras_backends`.

Each model is built and saved on TensorFlow. A second process loads it on JAX, so both files have the same weights.
"""

from __future__ import annotations

import os
import subprocess
import sys
import tempfile
from collections import Counter
from functools import partial
from pathlib import Path
from statistics import geometric_mean
from typing import Annotated

import keras
import numpy as np
import onnx
import typer
from rich import box
from rich.console import Console
from rich.table import Table

import yobx
from benchmarks.models import MODELS, Positions, build
from benchmarks.timing import medians, session_for

BACKENDS = ("tensorflow", "jax")
#: These hold TensorFlow's own ops, or strings.
_ONLY_ON_TENSORFLOW = ("keyword_spotter", "tabular_ranker", "detector", "greedy_decoder")
NAMES = [name for name in MODELS if name not in _ONLY_ON_TENSORFLOW]
_Feeds = list[list[np.ndarray]]


def convert(model: keras.Model, folder: Path) -> None:
    print(f"Converting {folder.name} on {keras.backend.backend()}", file=sys.stderr)
    yobx.to_onnx(model).save(folder / f"{keras.backend.backend()}.onnx")


def write_on_tensorflow(name: str, folder: Path) -> _Feeds:
    subject = build(name)
    folder.mkdir(parents=True, exist_ok=True)
    subject.source.save(folder / "model.keras")
    convert(subject.source, folder)
    return subject.feeds


def op_counts(path: Path) -> Counter[str]:
    return Counter(node.op_type for node in onnx.load(path, load_external_data=False).graph.node)


def latencies(folder: Path, feeds: _Feeds) -> list[list[float]]:
    """For each feed, the time of each back end's file. Raises unless the files agree."""
    sessions, times = [session_for(folder / f"{backend}.onnx") for backend in BACKENDS], []
    for feed in feeds:
        named = ({port.name: x for port, x in zip(each.get_inputs(), feed, strict=True)} for each in sessions)
        runs = [partial(session.run, None, inputs) for session, inputs in zip(sessions, named, strict=True)]
        for one, other in zip(*(run() for run in runs), strict=True):
            np.testing.assert_allclose(one, other, rtol=1e-3, atol=1e-3)
        times.append(medians(list(runs), seconds=1.5))
    return times


def report(root: Path, feeds: dict[str, _Feeds]) -> None:
    columns = ("Input", "TensorFlow (ms)", "JAX (ms)", "Ratio")
    table, ratios = Table("Model", "Nodes", "Nodes from JAX", *columns, *columns, box=box.MARKDOWN), []
    for name in feeds:
        usual, found = (op_counts(root / name / f"{backend}.onnx") for backend in BACKENDS)
        changes = ", ".join(
            f"{kind} {found[kind] - usual[kind]:+}" for kind in usual | found if found[kind] != usual[kind]
        )
        print(f"Measuring {name}, which from JAX has {changes or 'the same operators'}", file=sys.stderr)
        cells = [str(usual.total()), str(found.total())]
        for feed, (first, second) in zip(feeds[name], latencies(root / name, feeds[name]), strict=True):
            ratios.append(second / first)
            cells += [" x ".join(map(str, feed[0].shape)), f"{first * 1e3:.3g}", f"{second * 1e3:.3g}"]
            cells += [f"{ratios[-1]:.2f}"]
        table.add_row(name, *cells)
    Console(width=200).print(table)
    print(
        f"Time from JAX over time from TensorFlow: {geometric_mean(ratios):.2f} on average, {max(ratios):.2f} at most"
    )


def main(
    models: Annotated[list[str] | None, typer.Argument(help=f"Any of {', '.join(NAMES)}.")] = None,
    keep: Annotated[Path | None, typer.Option(help="A folder for the files.")] = None,
    saved: Annotated[bool, typer.Option(hidden=True, help="Only convert the models that the folder holds.")] = False,
) -> None:
    names = models or NAMES
    if saved and keep is not None:
        for name in names:
            convert(keras.saving.load_model(keep / name / "model.keras", {"Positions": Positions}), keep / name)
        return
    if keras.backend.backend() != "tensorflow":
        raise typer.BadParameter("run it with KERAS_BACKEND=tensorflow; it starts JAX itself")
    with tempfile.TemporaryDirectory() as scratch:
        root = Path(keep or scratch)
        feeds = {name: write_on_tensorflow(name, root / name) for name in names}
        command = [sys.executable, "-m", "benchmarks.keras_backends", "--saved", "--keep", str(root), *names]
        subprocess.run(command, env=os.environ | {"KERAS_BACKEND": "jax"}, check=True)
        report(root, feeds)


if __name__ == "__main__":
    typer.run(main)
