"""The result of a conversion."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from types import MappingProxyType
from typing import Protocol

import numpy as np
import onnx

from yobx._pipeline import CheckedModel, Conversion, lower_precision, verify_file
from yobx.builder.dtypes import as_texts
from yobx.builder.export import ExportedModel
from yobx.frontend.capabilities import current_state
from yobx.frontend.protocols import RunnableModel, SourceModel
from yobx.frontend.registry import frameworks_prepared
from yobx.output.model_writer import save_model, temporary_model
from yobx.output.protection import check_inputs_survive
from yobx.parity import Report
from yobx.parity.comparison import Tolerance
from yobx.parity.engines.engine import Engine, choose_engine
from yobx.parity.inputs.given_feeds import Feeds
from yobx.parity.onnx_file import OnnxFile
from yobx.precision import LowPrecisionModel, PrecisionSummary, PrecisionTuner
from yobx.precision.verification import verify_lossy


class Original(Protocol):
    """What a result was made from: a source model, or an ONNX file."""

    def opened(self) -> AbstractContextManager[RunnableModel]: ...

    def compare(
        self,
        model: ExportedModel,
        conversion: Conversion,
        engine: Engine,
        feeds: Feeds | None,
        tolerance: Tolerance,
        locate: bool | None,
    ) -> Report:
        """Verifies a model that should give the very same answers."""


@dataclass(frozen=True)
class OriginalSource:
    source: SourceModel

    def opened(self) -> AbstractContextManager[RunnableModel]:
        return nullcontext(self.source)

    def compare(
        self,
        model: ExportedModel,
        conversion: Conversion,
        engine: Engine,
        feeds: Feeds | None,
        tolerance: Tolerance,
        locate: bool | None,
    ) -> Report:
        with temporary_model() as path:
            save_model(model, path)
            file, has_own_feeds = OnnxFile(path, engine, saved=model), feeds is not None
            return verify_file(self.source, file, feeds, tolerance, locate, conversion, has_own_feeds).report

    @property
    def initial_state(self) -> dict[str, np.ndarray]:
        pairs = zip(self.source.signature.state, current_state(self.source), strict=True)
        return {ports.input.name: as_texts(value) for ports, value in pairs}


class ConvertedModel:
    """A model that ONNX's checker accepts and its target loads. Training the source further does not change it."""

    def __init__(
        self,
        checked: CheckedModel,
        conversion: Conversion,
        original: Original,
        source_files: Sequence[Path],
        initial_state: Mapping[str, np.ndarray] = MappingProxyType({}),
    ) -> None:
        self._conversion, self._original = conversion, original
        self._lowered: LowPrecisionModel | None = None
        #: Every way in which the model knowingly differs from its source.
        self.warnings = checked.warnings
        #: For each variable that the source assigns to, the name of its input and its value at conversion.
        self.initial_state = dict(initial_state)
        #: If the precision was lowered: its figures, and the result from before.
        self.precision: PrecisionSummary | None = None
        self.full_precision: ConvertedModel | None = None
        #: For yobx's commands: the graph with its weights kept apart, and the files that no output may replace.
        self.exported_model, self.source_files = checked.model, source_files

    def in_lower_precision(self, tuner: PrecisionTuner) -> ConvertedModel:
        """For yobx's own use: returns the model in a lower precision."""
        lowered = lower_precision(self.exported_model, self._conversion, tuner)
        if lowered is None:
            self.warnings.append("The precision is as it was, since the model has nothing that can be lowered.")
            return self
        checked = CheckedModel(lowered.model, [*self.warnings, *lowered.summary.warnings])
        result = ConvertedModel(checked, self._conversion, self._original, self.source_files, self.initial_state)
        result._lowered, result.precision, result.full_precision = lowered, lowered.summary, self
        return result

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

        The arguments are as for `yobx.verify`. With calibration data, the default `feeds` are its held-out examples.
        """
        tolerance = Tolerance(rtol, atol)
        runner = choose_engine(engine, provider, self._conversion.target.installed_engine)
        if self._lowered is None:
            return self._original.compare(self.exported_model, self._conversion, runner, feeds, tolerance, locate)
        with temporary_model() as path, self._original.opened() as source:
            self.save(path)
            feeds = self._lowered.held_out if feeds is None else feeds
            return verify_lossy(source, OnnxFile(path, runner), self._lowered.claim, feeds, tolerance, locate)
