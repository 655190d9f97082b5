"""Asks, in turn, whether a converter, a pass, the file or the engine is at fault, and otherwise names rounding."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import suppress
from functools import cache, cached_property, partial
from pathlib import Path
from typing import Any, TypeAlias

from yobx._errors import ConversionError
from yobx.builder.export import ExportedModel
from yobx.builder.onnx_io.reader import read_model
from yobx.diagnosis import causes
from yobx.diagnosis.alignment import Alignment
from yobx.diagnosis.error_kinds import ErrorKind
from yobx.diagnosis.error_propagation import accumulated_errors, persistent_errors
from yobx.diagnosis.mismatches import Mismatch, align_model, first_mismatch, magnified_fault, relevant_pairs
from yobx.diagnosis.node_runner import NodeRunner
from yobx.diagnosis.reconversion import Reconversion, RepeatableConversion
from yobx.diagnosis.report_entries import Cause, as_divergence, layer_errors, with_nodes_of_file
from yobx.frontend.capabilities import kernel_variants, record, traits
from yobx.output.model_writer import temporary_model
from yobx.parity.divergence import Divergence, LayerError
from yobx.parity.engines.engine import ONNXRUNTIME
from yobx.parity.engines.onnxruntime_sessions import OPTIMIZATION_LEVELS, open_session, run_session
from yobx.parity.trial import Trial

#: The report's `divergence` and `layers`.
_Conclusion: TypeAlias = tuple[Divergence | None, list[LayerError]]


class RootCauseSearch:
    """Examines up to three graphs, and stops at the first that reproduces the file's error.

    They are the source converted again with probes, the file itself, and the file after onnxruntime's optimiser.
    """

    def __init__(self, trial: Trial, conversion: RepeatableConversion | None) -> None:
        self._trial = trial
        self._runner = NodeRunner(trial.file.engine)
        variants = kernel_variants(trial.source) if traits(trial.source).quantizes else None
        self._source = record(trial.source if variants is None else variants.reference, trial.sample)
        if not any(trial.file.random_outputs):
            self._source.treat_as_deterministic()
        self._reconversion: Reconversion | None = None
        if conversion is not None:
            with suppress(ConversionError):  # The file may have needed converters that are not registered here.
                self._reconversion = Reconversion(conversion, trial, self._source, self._runner)
        self._accumulated = cache(partial(accumulated_errors, tolerance=trial.tolerance))

    def conclude(self) -> _Conclusion:
        trial, reconversion = self._trial, self._reconversion
        if reconversion is not None and trial.resembles_file(self._outputs_of(reconversion.alignment)):
            if conclusion := self._examine(reconversion.alignment, reconversion.cause_of):
                return conclusion
            if not trial.failing:
                return None, self._layers(reconversion.alignment)
        of_file = self._file_alignment
        if not trial.failing:
            return None, self._layers(of_file)
        if trial.is_wrong(self._outputs_of(of_file)) and (conclusion := self._examine(of_file, self._cause_in_file)):
            return conclusion
        if conclusion := self._examine_optimized_graph():
            return conclusion
        return causes.divergence_without_op(trial, self._source), self._layers(of_file)

    def _examine(self, alignment: Alignment, cause_of: Callable[[Mismatch], Cause]) -> _Conclusion | None:
        """Reports a faulty op, or else why the outputs differ without one. None if this graph shows neither."""
        trial, accumulated = self._trial, self._accumulated(alignment)
        persistent = persistent_errors(alignment, accumulated, trial.failing)
        if fault := first_mismatch(ErrorKind.FAULT, alignment, persistent or relevant_pairs(alignment, trial)):
            cause = cause_of(fault)
            return self._conclusion(fault, cause if trial.failing else causes.hidden(cause))
        if not persistent:
            return None
        if tie := first_mismatch(ErrorKind.TIE, alignment, persistent):
            return self._conclusion(tie, causes.EXACT_TIE)
        if fault := magnified_fault(alignment, accumulated, trial):
            return self._conclusion(fault, causes.magnified(cause_of(fault)))
        if fault := first_mismatch(ErrorKind.FAULT, alignment, relevant_pairs(alignment, trial)):
            return self._conclusion(fault, cause_of(fault))
        first = Mismatch(alignment, persistent[0], accumulated[persistent[0]])
        return self._conclusion(first, causes.accumulated_rounding(first, accumulated))

    def _layers(self, alignment: Alignment) -> list[LayerError]:
        return layer_errors(alignment, self._accumulated(alignment), self._trial)

    def _conclusion(self, mismatch: Mismatch, cause: Cause) -> _Conclusion:
        return as_divergence(mismatch, cause, self._trial), self._layers(mismatch.alignment)

    @cached_property
    def _file_alignment(self) -> Alignment:
        return self._align(read_model(self._trial.file.path))

    def _align(self, model: ExportedModel) -> Alignment:
        return align_model(self._source, model, self._runner, self._trial)

    def _cause_in_file(self, mismatch: Mismatch) -> Cause:
        cause = causes.wrong_kernel(mismatch, self._trial) or causes.misplaced_output(mismatch, self._trial)
        if cause is None and self._reconversion is not None:
            cause = self._reconversion.cause_in_file(mismatch)
        return cause or causes.wrong_file(self._trial)

    def _examine_optimized_graph(self) -> _Conclusion | None:
        """Examines the graph that onnxruntime runs, at the lowest level of optimisation that gives a wrong result."""
        trial = self._trial
        if trial.file.engine.name != ONNXRUNTIME:
            return None
        level = next((level for level in OPTIMIZATION_LEVELS if trial.is_wrong(self._run_at(level))), None)
        if level is None or level == "DISABLE_ALL":
            return None
        cause = causes.wrong_optimizer(level)
        with temporary_model() as path:
            self._open_at(level, save_to=path)
            alignment = self._align(read_model(path))
        if fault := first_mismatch(ErrorKind.FAULT, alignment, relevant_pairs(alignment, trial)):
            divergence = with_nodes_of_file(as_divergence(fault, cause, trial), fault, self._file_alignment)
            return divergence, self._layers(alignment)
        if conclusion := self._examine(alignment, lambda mismatch: cause):
            return conclusion
        return Divergence(cause.kind, cause.explanation, trial.input_shapes), self._layers(self._file_alignment)

    def _open_at(self, level: str, save_to: Path | None = None) -> Any:
        file = self._trial.file
        return open_session(str(file.path), level, file.engine.provider, save_to, fuses_pairs=file.engine.fuses_pairs)

    def _run_at(self, level: str) -> list[Any] | None:
        """Returns the file's outputs at this level of optimisation, in the source's order. None if the run fails."""
        trial = self._trial
        with suppress(Exception):  # onnxruntime's errors share no narrower base class.
            results = run_session(self._open_at(level), trial.pairing.feed(trial.sample), trial.seconds)
            return trial.pairing.in_source_order(results)
        return None

    def _outputs_of(self, alignment: Alignment) -> list[Any]:
        """Returns what the aligned graph computes on its own values. A random or missing output is None."""
        pairs = self._accumulated(alignment).values()
        outputs = {pair.position.output_index: pair.got for pair in pairs if pair.is_output}
        return [outputs.get(index) for index in range(len(self._source.outputs))]
