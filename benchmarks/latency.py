"""Times yobx's files beside the best of tf2onnx's in onnxruntime: `python -m benchmarks.latency [MODEL ...]`."""

from __future__ import annotations

import sys
import tempfile
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from pathlib import Path
from statistics import geometric_mean
from typing import Annotated

import numpy as np
import onnx
import typer
from rich import box
from rich.console import Console
from rich.table import Table

import yobx
from benchmarks.models import MODELS, build
from benchmarks.processes import measure
from benchmarks.subjects import Subject
from benchmarks.timing import medians, session_for

PEERS = ("tf2onnx", "tf2onnx_saved_model")
_Run = Callable[[], list[np.ndarray]]


def patch_erfc(path: Path) -> None:
    """ONNX has no Erfc, so a file that holds one does not load."""
    model, make_node = onnx.load(path), onnx.helper.make_node
    nodes = []
    for node in model.graph.node:
        if node.op_type != "Erfc":
            nodes.append(node)
            continue
        one, erf = f"{node.name}/one", f"{node.name}/erf"
        model.graph.initializer.append(onnx.numpy_helper.from_array(np.float32(1), one))
        nodes += [make_node("Erf", node.input, [erf]), make_node("Sub", [one, erf], node.output)]
    del model.graph.node[:]
    model.graph.node.extend(nodes)
    onnx.save(model, path)


def checked_runs(path: Path, subject: Subject, expected: list[list[np.ndarray]]) -> list[_Run]:
    """One call for each feed. Raises unless the file loads and gives TensorFlow's answers."""
    session, runs = session_for(path), []
    for feed, want in zip(subject.feeds, expected, strict=True):
        named = {port.name: feed[int(port.name.removeprefix("input_")[0])] for port in session.get_inputs()}
        runs.append(partial(session.run, None, named))
        for ours, theirs in zip(runs[-1](), want, strict=True):
            np.testing.assert_allclose(ours, theirs, rtol=1e-3, atol=1e-3)
    return runs


def latencies(name: str, subject: Subject, folder: Path) -> list[list[float]]:
    """For each feed, the time of yobx's file, and then that of each of tf2onnx's that is right."""
    expected = subject.expected()
    yobx.to_onnx(subject.source, subject.signature).save(folder / "yobx.onnx")
    files = [checked_runs(folder / "yobx.onnx", subject, expected)]
    for peer in PEERS:
        if not (folder / peer).exists():
            measure(peer, name, folder / peer)
        with suppress(Exception):  # The peer fails in many ways.
            patch_erfc(path := folder / peer / "model.onnx")
            files.append(checked_runs(path, subject, expected))
    return [medians(list(runs)) for runs in zip(*files, strict=True)]


def main(
    models: Annotated[list[str] | None, typer.Argument(help=f"Any of {', '.join(MODELS)}, or append.")] = None,
    keep: Annotated[Path | None, typer.Option(help="A folder for the files. tf2onnx's are used again.")] = None,
) -> None:
    columns = ("Input", "yobx (ms)", "tf2onnx (ms)", "Speed-up")
    table, ratios = Table("Model", *columns, *columns, box=box.MARKDOWN), []
    for name in models or (*MODELS, "append"):
        print(f"Measuring {name}", file=sys.stderr)
        with tempfile.TemporaryDirectory() as scratch:
            (folder := Path(keep or scratch, name)).mkdir(parents=True, exist_ok=True)
            times = latencies(name, subject := build(name), folder)
        cells = []
        for feed, (ours, *peers) in zip(subject.feeds, times, strict=True):
            cells += [" x ".join(map(str, feed[0].shape)), f"{ours * 1e3:.3g}"]
            cells += [f"{min(peers) * 1e3:.3g}", f"{min(peers) / ours:.2f}"] if peers else ["no file", ""]
        table.add_row(name, *cells)
        ratios += [[min(peers) / ours for ours, *peers in times]] if name in MODELS and times[0][1:] else []
    Console(width=200).print(table)
    for which, column in zip(("first", "second"), zip(*ratios, strict=True), strict=False):
        print(f"Geometric mean of the speed-up on the {which} input, over {len(ratios)}: {geometric_mean(column):.2f}")


if __name__ == "__main__":
    typer.run(main)
