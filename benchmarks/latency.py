"""Times yobx's files beside tf2onnx's in onnxruntime: `python -m benchmarks.latency [MODEL ...]`."""

from __future__ import annotations

import tempfile
from functools import partial
from pathlib import Path
from typing import Annotated

import numpy as np
import onnxruntime
import tensorflow as tf
import typer
from rich import box
from rich.console import Console
from rich.table import Table

from benchmarks.models import MODELS, Subject, build, uniform
from benchmarks.timing import medians, session_for
from benchmarks.worker import converter

TOOLS = ("yobx", "tf2onnx")
APPENDS = (1_000, 4_000, 16_000)


def sessions(subject: Subject) -> list[onnxruntime.InferenceSession]:
    found = []
    for tool in TOOLS:
        with tempfile.TemporaryDirectory() as folder:
            converter(tool)(subject, path := Path(folder, "model.onnx"))
            found.append(session_for(path))
    return found


def add_rows(table: Table, name: str, subject: Subject) -> None:
    loaded, oracle = sessions(subject), tf.function(subject.call, input_signature=subject.signature)
    for feed in subject.feeds:
        runs = [partial(s.run, None, {i.name: x for i, x in zip(s.get_inputs(), feed, strict=True)}) for s in loaded]
        for run in runs:
            np.testing.assert_allclose(run()[0], oracle(*feed), rtol=1e-3, atol=1e-3)
        ours, peer = medians(runs)
        table.add_row(
            name, " x ".join(map(str, feed[0].shape)), f"{ours * 1e3:.2f}", f"{peer * 1e3:.2f}", f"{peer / ours:.1f}"
        )


class Appending(Subject):
    """A loop that appends one row to a TensorArray for each row of its input."""

    def __init__(self) -> None:
        super().__init__(self.call, [[uniform((count, 64))] for count in APPENDS])

    @property
    def signature(self) -> list[tf.TensorSpec]:
        return [tf.TensorSpec([None, 64], name="x")]

    def call(self, *inputs: tf.Tensor) -> tf.Tensor:
        rows = tf.TensorArray(tf.float32, 0, dynamic_size=True, element_shape=[64])
        for index in tf.range(tf.shape(inputs[0])[0]):
            rows = rows.write(index, tf.tanh(tf.gather(inputs[0], index)))
        return rows.stack()


def main(
    models: Annotated[list[str] | None, typer.Argument(help=f"Any of {', '.join(MODELS)}, or append.")] = None,
) -> None:
    table = Table("Model", "Input", "yobx (ms)", "tf2onnx (ms)", "Speed-up", box=box.MARKDOWN)
    for name in models or ("gru_forecaster", "bilstm_tagger", "append"):
        add_rows(table, name, Appending() if name == "append" else build(name))
    Console(width=200).print(table)


if __name__ == "__main__":
    typer.run(main)
