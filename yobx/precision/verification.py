"""`verify` for a lossy file: chooses the inputs, measures the error, and finds the layers that cause it."""

from __future__ import annotations

from collections.abc import Iterable
from contextlib import ExitStack

import numpy as np

from yobx._errors import ConversionError
from yobx._text import percent
from yobx._timeouts import AdaptiveTimeout
from yobx.builder.onnx_io.reader import read_model
from yobx.diagnosis.lossy_layers import find_lossy_layers
from yobx.diagnosis.node_runner import NodeRunner
from yobx.diagnosis.stepper import Stepper
from yobx.frontend.capabilities import traits
from yobx.frontend.protocols import RunnableModel
from yobx.frontend.runs import Sample, SourceError
from yobx.parity.comparison import Tolerance
from yobx.parity.engines.engine import Engine, RunError
from yobx.parity.inputs.given_feeds import Feeds, given_samples
from yobx.parity.onnx_file import OnnxFile
from yobx.parity.port_pairs import Pairing, mismatched_counts
from yobx.parity.report import Report
from yobx.precision.claims import Claim
from yobx.precision.comparison import Comparison, as_declared, without_draws
from yobx.precision.loss import OutputLoss
from yobx.precision.request import INT8
from yobx.precision.typical_inputs import plausible, typical_samples

_GENERATED = "the inputs were generated, and are not yours, so the error on your data may differ"


def verify_lossy(
    source: RunnableModel, file: OnnxFile, claim: Claim, feeds: Feeds | None, tolerance: Tolerance, locate: bool | None
) -> Report:
    """Compares the file with its source. Unless `locate` is false, the report also has the error of each layer."""
    report = Report()
    try:
        report.engine = file.engine.title(file.runner)
    except RunError as error:
        report.problems.append(f"{file.engine} cannot load the file: {error}")
    report.problems += mismatched_counts(source, file)
    if report.problems:
        return report
    source, inputs = without_draws(source, file.is_from_yobx), Pairing(source, file).inputs
    comparison = Comparison(source, claim, AdaptiveTimeout(traits(source).may_run_forever), feeds is None, tolerance)
    if feeds is None:
        samples: Iterable[Sample] = plausible(
            source, list(typical_samples(source, inputs, report, comparison.timeout, claim.spreads))
        )
        report.notes.append(f"{_GENERATED}: give feeds")
    else:
        samples = given_samples(source, inputs, feeds, report, comparison.timeout)
    worst = _WorstSample(comparison)
    with ExitStack() as files:
        variants = comparison.variants(file, files)
        comparison.run(variants, worst.watch(samples), report)
        if report.runs and not worst.has_meaningful_sample:
            report.problems.append("the source's results were all empty or not finite, so no error could be measured")
        if locate is not False and worst.sample is not None:
            _locate(source, variants[-1], worst.sample, worst.error, report)
    return report


class _WorstSample:
    """Keeps the sample with the largest error, so that the others need not stay in memory."""

    def __init__(self, comparison: Comparison) -> None:
        self._comparison = comparison
        self.sample: Sample | None = None
        self.error, self.has_meaningful_sample = -1.0, False

    def watch(self, samples: Iterable[Sample]) -> Iterable[Sample]:
        for sample in samples:
            yield sample
            self.has_meaningful_sample |= sample.is_meaningful
            if (error := self._comparison.run_errors[-1]) > self.error:
                self.error, self.sample = error, sample


def _locate(source: RunnableModel, file: OnnxFile, sample: Sample, error: float, report: Report) -> None:
    """Adds each layer's error to the report. `error` is what the file's session gave on this sample."""
    pairing = Pairing(source, file)
    outputs = [None if index is None else file.output_names[index] for index in pairing.outputs]
    try:
        feed = pairing.feed(as_declared(sample, pairing))
        tape = Stepper(read_model(file.path), feed, outputs, NodeRunner(Engine())).run()
        find_lossy_layers(report, source, sample, tape)
    except (ConversionError, SourceError) as failure:
        report.notes.append(f"could not compare the values inside the model: {failure}")
        return
    pairs = [(y.data, want) for y, want in zip(tape.outputs, sample.expected, strict=True) if y.is_array]
    unfused = max((OutputLoss(Tolerance()).add(got, want, None) for got, want in pairs), default=np.inf)
    if report.precision == INT8 and unfused < error / 2:
        report.notes.append(
            f"node by node the error is only {percent(unfused)}, so the rest is from {file.engine}'s integer kernels."
            " Their products of uint8 and int8 saturate on processors without VNNI: quantise the weights to uint8"
        )
