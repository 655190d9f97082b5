"""Gathers the samples on which the error is measured, and meanwhile calibrates on the other inputs."""

from __future__ import annotations

import logging
from itertools import count

import numpy as np

from yobx._errors import ArgumentError, ConversionError
from yobx._timeouts import AdaptiveTimeout
from yobx.frontend.capabilities import current_state
from yobx.frontend.protocols import RunnableModel
from yobx.frontend.runs import Sample, SourceError
from yobx.parity.report import Report
from yobx.precision.activations import Activations
from yobx.precision.calibration_data import CalibrationData, Feed
from yobx.precision.typical_inputs import plausible, spreads_of, typical_samples

_log = logging.getLogger(__name__)


def generated_measuring_samples(
    source: RunnableModel, timeout: AdaptiveTimeout, activations: Activations | None
) -> list[Sample]:
    _log.info("Generating inputs to measure the error on")
    report = Report()
    generated = list(typical_samples(source, list(source.signature.inputs), report, timeout, {}))
    samples = plausible(source, generated)
    if not any(sample.is_meaningful for sample in samples):
        reason = "".join(f" ({problem.partition(': ')[2]})" for problem in report.problems)
        raise ConversionError(f"yobx found no inputs to measure the error on{reason}: give calibration data")
    if activations is not None:
        for sample in generated:
            activations.add_run(_named(source, sample.feed, sample.state), any(sample is x for x in samples))
    return samples


def held_out_samples(
    source: RunnableModel, data: CalibrationData, timeout: AdaptiveTimeout, activations: Activations | None
) -> list[Sample]:
    """Calibrates on the data, and returns the source's runs on the held-out part.

    A model with state runs on the inputs in their order, each time on the state that the run before left.
    """
    state, numbers = current_state(source), count(1)

    def run(feed: Feed) -> Sample:
        nonlocal state
        try:
            with timeout.timing():
                sample = Sample(feed, state, source.run(feed, state))
        except SourceError as error:
            raise ArgumentError(f"the source rejects the calibration data: {error}") from error
        state = sample.next_state
        return sample

    def calibrate(feed: Feed) -> None:
        if activations is not None:
            _log.info("Calibrating: run %d", next(numbers))
            has_run = activations.add_run(_named(source, feed, state))
            if state or not has_run:
                run(feed)

    samples = [*map(run, data.stream(calibrate))]
    if not any(sample.is_meaningful for sample in samples):
        raise ArgumentError("on the calibration data, the source's results are empty or not finite")
    return samples


def try_other_ids(
    source: RunnableModel, samples: list[Sample], timeout: AdaptiveTimeout, activations: Activations
) -> None:
    """Runs generated inputs that are spread like the `samples`, to reach the rows of tables that those do not read."""
    ports = list(source.signature.inputs)
    spreads = spreads_of(ports, samples)
    if any(port.name not in spreads or spreads[port.name].is_whole for port in ports):
        _log.info("Generating inputs with other ids")
        for sample in typical_samples(source, ports, Report(), timeout, spreads):
            activations.add_run(_named(source, sample.feed, sample.state), is_typical=False)


def _named(source: RunnableModel, feed: Feed, state: Feed) -> dict[str, np.ndarray]:
    return {port.name: x for port, x in zip(source.signature.all_inputs, [*feed, *state], strict=True)}
