"""The result of a conversion."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from functools import cached_property
from pathlib import Path

import numpy as np
import onnx

from yobx._pipeline import Conversion, verify_file
from yobx.builder.dtypes import as_texts
from yobx.builder.metadata import add_metadata
from yobx.frontend.capabilities import current_state
from yobx.frontend.protocols import SourceModel
from yobx.frontend.registry import frameworks_prepared
from yobx.output.model_writer import save_model, temporary_model
from yobx.output.protection import check_inputs_survive
from yobx.parity import Report
from yobx.parity.comparison import Tolerance
from yobx.parity.engines.engine import choose_engine
from yobx.parity.inputs.given_feeds import Feeds
from yobx.parity.onnx_file import OnnxFile


class ConvertedModel:
    """A model that ONNX's checker accepts and its target loads. Training the source further does not change it."""

    def __init__(
        self, source: SourceModel, conversion: Conversion, source_files: Sequence[Path], metadata: Mapping[str, str]
    ) -> None:
        self._source, self._conversion = source, conversion
        checked = conversion.run()
        add_metadata(checked.model.skeleton, metadata)
        #: Every way in which the model knowingly differs from its source.
        self.warnings = checked.warnings
        #: For each variable that the source assigns to, the name of its input and its value at conversion.
        self.initial_state: dict[str, np.ndarray] = {
            ports.input.name: as_texts(value)
            for ports, value in zip(source.signature.state, current_state(source), strict=True)
        }
        #: For yobx's commands: the graph with its weights kept apart, and the files that no output may replace.
        self.exported_model, self.source_files = checked.model, source_files

    @cached_property
    def proto(self) -> onnx.ModelProto:
        """The model as protobuf, built on first use. It copies the weights, and `save` ignores edits to it."""
        return self.exported_model.to_proto()

    def save(self, path: str | os.PathLike[str], *, external_data: bool | None = None) -> None:
        """Writes the model atomically. Weights go to a file beside it past 2 GB, or if `external_data` is true."""
        check_inputs_survive(self.source_files, [Path(path)])
        save_model(self.exported_model, Path(path), external_data)

    @frameworks_prepared()
    def verify(
        self,
        feeds: Feeds | None = None,
        *,
        rtol: float | None = None,
        atol: float | None = None,
        engine: str | None = None,
        provider: str | None = None,
        locate: bool | None = None,
    ) -> Report:
        """Compares the model with the source as the source is now, by default on the target's engine.

        The arguments are as for `yobx.verify`.
        """
        tolerance = Tolerance(rtol, atol)
        runner = choose_engine(engine, provider, self._conversion.target.installed_engine)
        with temporary_model() as path:
            self.save(path)
            file, has_own_feeds = OnnxFile(path, runner), feeds is not None
            verification = verify_file(
                self._source, file, feeds, tolerance, locate, self._conversion, allows_special_feeds=has_own_feeds
            )
            return verification.report
