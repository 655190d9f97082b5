"""Lowers the precision of one model: calibrates, lowers every part, measures, and puts the worst parts back."""

from __future__ import annotations

import logging
import time
from collections.abc import Collection, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from statistics import median

import numpy as np

from yobx._errors import ConversionError
from yobx._text import percent, printable
from yobx._timeouts import AdaptiveTimeout
from yobx.builder.export import ExportedModel
from yobx.builder.metadata import add_metadata
from yobx.frontend.capabilities import traits
from yobx.frontend.protocols import RunnableModel
from yobx.frontend.runs import Sample
from yobx.output.model_writer import save_model, temporary_model
from yobx.parity.engines.engine import Engine
from yobx.parity.onnx_file import OnnxFile
from yobx.parity.port_pairs import Pairing
from yobx.parity.report import Report
from yobx.precision.activations import Activations
from yobx.precision.calibration_data import CalibrationData, Feed
from yobx.precision.claims import Claim
from yobx.precision.comparison import Comparison, without_draws
from yobx.precision.float16 import Float16
from yobx.precision.float16_twin import float16_twin
from yobx.precision.graph_index import GraphIndex
from yobx.precision.int8 import Int8, Int8Weights
from yobx.precision.parts import Part, Scheme
from yobx.precision.request import FLOAT16, INT8, PrecisionRequest
from yobx.precision.retyping import widened
from yobx.precision.sampling import generated_measuring_samples, held_out_samples, try_other_ids
from yobx.precision.search import lowered_without, parts_to_restore
from yobx.precision.summary import PrecisionSummary
from yobx.precision.typical_inputs import spreads_of
from yobx.targets import Target

#: The measured error must be within this share of `max_error`, which leaves room for inputs that were not tried.
_MARGIN = 0.85
#: A file must keep this share of the bytes that its precision could save.
_LEAST_GAIN = 0.1
#: If a precision could save fewer bytes than this, its Casts may outweigh that, so only the weights count.
_TINY_SAVING = 4096
_RANKING_SAMPLES = 2
_LATENCY_RUNS, _LATENCY_SECONDS = 25, 1.5
_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class LowPrecisionModel:
    """A model in float16 or int8, with what was measured of it."""

    model: ExportedModel
    summary: PrecisionSummary
    claim: Claim
    #: The user's inputs on which the error was measured. None if the inputs were generated.
    held_out: list[Feed] | None


class PrecisionTuner:
    """Lowers the precision of one source's model, as far as the requested error allows."""

    def __init__(self, source: RunnableModel, request: PrecisionRequest, target: Target) -> None:
        """Checks the calibration data, which needs only the source. `run` does the work."""
        self._source, self._request, self._target = without_draws(source), request, target
        self._timeout = AdaptiveTimeout(traits(source).may_run_forever)
        given, is_int8 = request.calibration, request.precision == INT8
        self._data = None if given is None else CalibrationData(source, given, needs_spare_examples=is_int8)
        self._samples: list[Sample] = []
        claim = Claim(request.precision, _MARGIN * request.max_error)
        self._comparison = Comparison(self._source, claim, self._timeout, are_generated=given is None)

    @property
    def loses_nan(self) -> bool:
        """Whether the file rounds its activations to integers, which have no NaN and no infinity."""
        return self._request.precision == INT8

    def run(self, model: ExportedModel, before: ExportedModel) -> LowPrecisionModel | None:
        """Returns `model` in the lower precision, or None if it has nothing to lower.

        It raises `ConversionError` if no lower form is within the error. The summary compares the result with `before`.
        """
        request, scheme = self._request, self._calibrated_scheme(model)
        if not _keeps_enough_weights(scheme, {part.key for part in scheme.parts}):
            names = ", ".join(printable(part.layer) for part in scheme.left_out if part.is_weight)
            advice = "Choose int8-weights, or leave the precision as it is."
            raise ConversionError(
                f"nothing is gained in float16: the weights of {names} are out of its range. {advice}"
            )
        if not scheme.parts:
            return None
        _log.info("Measuring the error in %s", request.precision)
        lowered = {part.key for part in scheme.parts}
        report = self._measure(result := scheme.write(lowered))
        if not report.ok:
            lowered = lowered_without(scheme.parts, self._parts_to_restore(scheme, model))
            smallest, result = result, scheme.write(lowered)
            most_saved, saved = before.nbytes - smallest.nbytes, before.nbytes - result.nbytes
            is_smaller = most_saved < _TINY_SAVING or saved >= _LEAST_GAIN * most_saved
            if not (lowered and is_smaller and _keeps_enough_weights(scheme, lowered)):
                raise self._no_gain(report)
            if not (report := self._measure(result)).ok:
                raise ConversionError(f"in {request.precision}, the file's error changes from run to run\n{report}")
        spreads = spreads_of(self._source.signature.inputs, self._samples) if self._data else {}
        claim = Claim(request.precision, request.max_error, spreads)
        add_metadata(result.skeleton, claim.metadata)
        held_out = [sample.feed for sample in self._samples] if self._data else None
        return LowPrecisionModel(result, self._summary(scheme, lowered, before, result, report), claim, held_out)

    def _calibrated_scheme(self, model: ExportedModel) -> Scheme:
        request, index, form = self._request, GraphIndex(model), self._target.int8_form
        state = [(ports.input.name, ports.output) for ports in self._source.signature.state]
        if request.precision == FLOAT16:
            self._collect_samples(activations := Activations(model))
            if self._data is not None:
                try_other_ids(self._source, self._samples, self._timeout, activations)
            return Float16(index, activations, state)
        if request.precision == INT8:
            if np.float16 in index.dtypes.values():
                index = GraphIndex(widened(model))
            scheme = Int8(index, form, state, request.max_error)
            self._collect_samples(scheme.activations)
            return scheme
        self._collect_samples(None)
        return Int8Weights(index, form)

    def _collect_samples(self, activations: Activations | None) -> None:
        """Finds the samples to measure on, and shows runs to `activations`."""
        if self._data is None:
            self._samples = generated_measuring_samples(self._source, self._timeout, activations)
        else:
            self._samples = held_out_samples(self._source, self._data, self._timeout, activations)

    def _parts_to_restore(self, scheme: Scheme, model: ExportedModel) -> list[Part]:
        by_error = sorted(zip(self._comparison.run_errors, self._samples, strict=True), key=lambda pair: -pair[0])
        exact = self._measure(model)
        # On very long inputs, rounding alone may carry a float32 model far from its source.
        errors = zip(self._samples, self._comparison.run_errors, strict=True)
        self._samples = [x for x, error in errors if not x.is_extreme or error <= self._comparison.claim.max_error / 4]
        if not exact.ok and not (exact := self._measure(model)).ok:
            raise ConversionError(f"even in the source's own precision, the file is not within max_error\n{exact}")
        if len(self._samples) < len(by_error) and self._measure(scheme.write({x.key for x in scheme.parts})).ok:
            return []
        worst = [sample for _, sample in by_error if any(sample is kept for kept in self._samples)][:_RANKING_SAMPLES]

        def error(lowered: Collection[str]) -> float:
            return _error(self._measure(scheme.write(lowered)))

        def quick_error(lowered: Collection[str]) -> float:
            trial = scheme.write(lowered)
            if self._request.precision == FLOAT16 and not self._engine.is_external:  # Then the twin is the worse one.
                trial = float16_twin(trial) or trial
            return _error(self._measure(trial, worst))

        aim = self._comparison.claim.max_error
        return parts_to_restore(scheme.parts, quick_error, error, aim)

    def _no_gain(self, all_lowered: Report) -> ConversionError:
        request, error = self._request, _error(all_lowered)
        problems = [*all_lowered.problems, *(f"{y.name}: {text}" for y in all_lowered.outputs for text in y.problems)]
        remedies = []
        if error < _MARGIN - 0.01:  # A `max_error` must stay below 1.
            remedies.append(f"allow a max_error of {error / _MARGIN + 0.001:.2g}")
        if request.precision != FLOAT16:
            remedies.append("choose float16")
        if self._data is None:
            remedies.append("give your own inputs as calibration data")
        return ConversionError(
            f"nothing is gained in {request.precision}: to be within an error of {percent(request.max_error)}, nearly"
            f" every layer must stay in float32.\nWith all lowered, {problems[0]}, on {self._measured_on}.\nYou can"
            f" {', or '.join([*remedies, 'leave the precision as it is'])}."
        )

    @contextmanager
    def _opened(self, model: ExportedModel) -> Iterator[list[OnnxFile]]:
        with temporary_model() as path, ExitStack() as files:
            save_model(model, path)
            yield self._comparison.variants(OnnxFile(path, self._engine), files)

    @property
    def _engine(self) -> Engine:
        return self._target.installed_engine

    def _measure(self, model: ExportedModel, samples: Sequence[Sample] | None = None) -> Report:
        report = Report()
        with self._opened(model) as variants:
            self._comparison.run(variants, samples or self._samples, report)
        return report

    @property
    def _measured_on(self) -> str:
        if self._data is None:
            return f"{len(self._samples)} runs of generated inputs, and not on your own data"
        return self._data.describe([sample.feed for sample in self._samples])

    def _summary(
        self, scheme: Scheme, lowered: Collection[str], before: ExportedModel, after: ExportedModel, report: Report
    ) -> PrecisionSummary:
        _log.info("Measuring the latency")
        kept = [*(part for part in scheme.parts if part.key not in lowered), *scheme.left_out]
        layers = dict.fromkeys(part.layer for part in kept if part.is_weight)
        engine, latencies = self._latencies(before, after)
        return PrecisionSummary(
            self._request.precision,
            self._request.max_error,
            before.nbytes,
            after.nbytes,
            *latencies,
            engine=engine,
            outputs=report.outputs,
            measured_on=self._measured_on,
            inputs_were_generated=self._data is None,
            kept_layers=list(layers),
            kept_arithmetic=[name for name in dict.fromkeys(part.layer for part in kept) if name not in layers],
        )

    def _latencies(self, before: ExportedModel, after: ExportedModel) -> tuple[str, tuple[float, float]]:
        """Times the two models in turn on the first sample. Returns the engine's title, and the medians."""
        times: tuple[list[float], list[float]] = [], []
        with self._opened(before) as (first, *_), self._opened(after) as (second, *_):
            pairings = [Pairing(self._source, file) for file in (first, second)]
            end = time.monotonic() + _LATENCY_SECONDS
            while len(times[0]) < 3 or (len(times[0]) < _LATENCY_RUNS and time.monotonic() < end):
                for pairing, own in zip(pairings, times, strict=True):
                    start = time.perf_counter()
                    pairing.run(self._samples[0], None)
                    own.append(time.perf_counter() - start)
            # The first run loads the file.
            return self._engine.title(first.runner), (median(times[0][1:]), median(times[1][1:]))


def _keeps_enough_weights(scheme: Scheme, lowered: Collection[str]) -> bool:
    saved = sum(part.saved_bytes for part in scheme.parts if part.key in lowered)
    return saved >= _LEAST_GAIN * sum(part.saved_bytes for part in (*scheme.parts, *scheme.left_out))


def _error(report: Report) -> float:
    """Returns the worst output's error. It is infinite if the file did not run."""
    return np.inf if report.problems else max(output.relative_error or 0.0 for output in report.outputs)
