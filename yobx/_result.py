"""The result of a conversion."""

from __future__ import annotations

import os
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import onnx

from yobx.builder import editor
from yobx.builder.dtypes import as_texts
from yobx.builder.export import export
from yobx.locating import Recipe, compare
from yobx.output.checking import check_model
from yobx.output.protection import check_inputs_survive
from yobx.output.saving import save_model, temporary_model
from yobx.parity import Reference, Report
from yobx.parity.comparison import Tolerance
from yobx.parity.engines import ONNXRUNTIME, choose_engine
from yobx.parity.onnx_file import OnnxFile


class ConvertedModel:
    """An ONNX model that has passed the checks. Training the source further does not change it."""

    def __init__(self, reference: Reference, recipe: Recipe, source_files: Sequence[Path] = ()) -> None:
        g = recipe.build()
        self._model, self._reference, self._recipe = export(g), reference, recipe
        self._source_files = source_files
        #: Every way in which the model knowingly differs from its source.
        self.warnings = editor.warnings(g) + check_model(self._model)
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
        check_inputs_survive(self._source_files, [Path(path)])
        save_model(self._model, Path(path), external_data)

    def verify(
        self,
        feeds: Sequence[Any] | None = None,
        *,
        rtol: float | None = None,
        atol: float | None = None,
        engine: str = ONNXRUNTIME,
        provider: str | None = None,
        locate: bool | None = None,
    ) -> Report:
        """Compares the model with the source as it is now. The arguments are as for `yobx.verify`."""
        tolerance, runner = Tolerance(rtol, atol), choose_engine(engine, provider)
        with temporary_model() as path:
            self.save(path)
            return compare(self._reference, OnnxFile(path, runner), feeds, tolerance, locate, self._recipe).report
