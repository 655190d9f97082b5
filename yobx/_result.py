"""The result of a conversion."""

from __future__ import annotations

import os
import tempfile
from collections.abc import Collection, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import onnx

from yobx.builder import editor
from yobx.builder.dtypes import as_texts
from yobx.builder.export import ExportedModel, export
from yobx.builder.graph_builder import GraphBuilder
from yobx.output.checking import check_model
from yobx.output.saving import save_model
from yobx.parity import Reference, Report, verify_file
from yobx.parity.onnx_file import OnnxFile
from yobx.passes import run_passes


class ConvertedModel:
    """An ONNX model that has passed the checks. Training the source further does not change it."""

    def __init__(self, model: ExportedModel, warnings: list[str], reference: Reference) -> None:
        self._model = model
        self._reference = reference
        #: Every way in which the model knowingly differs from its source.
        self.warnings = warnings
        #: For each variable that the source assigns to, the name of its input and its value at conversion.
        self.initial_state: dict[str, np.ndarray] = {
            ports.input.name: as_texts(value)
            for ports, value in zip(reference.state, reference.current_state(), strict=True)
        }

    @cached_property
    def proto(self) -> onnx.ModelProto:
        """The model as protobuf, built on first use. It copies the weights, and `save` ignores edits to it."""
        return self._model.to_proto()

    def save(self, path: str | os.PathLike[str], *, external_data: bool | None = None) -> None:
        """Writes the model atomically. Weights go to a file beside it past 2 GB, or if `external_data` is true."""
        save_model(self._model, Path(path), external_data)

    def verify(
        self, feeds: Sequence[Sequence[Any]] | None = None, *, rtol: float | None = None, atol: float | None = None
    ) -> Report:
        """Compares onnxruntime with the source as it is now, on `feeds` (a list of input lists) or generated ones."""
        with tempfile.TemporaryDirectory(prefix="yobx-") as folder:
            path = Path(folder, "model.onnx")
            self.save(path)
            return verify_file(self._reference, OnnxFile(path), feeds, rtol=rtol, atol=atol)


def finish(g: GraphBuilder, reference: Reference, opset: int, skip_passes: Collection[str]) -> ConvertedModel:
    """Everything after a front end's walk: passes, export and checks."""
    run_passes(g, opset, skip_passes)
    model = export(g)
    return ConvertedModel(model, editor.warnings(g) + check_model(model), reference)
