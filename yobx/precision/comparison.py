"""Compares a lossy file with its source, by the share of each output's norm that it gets wrong."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field
from itertools import repeat

import numpy as np

from yobx._text import format_shape, percent
from yobx._timeouts import AdaptiveTimeout
from yobx.builder.dtypes import is_float
from yobx.builder.onnx_io.reader import read_model
from yobx.frontend.capabilities import traits, with_fixed_draws
from yobx.frontend.fixed_draws import FixedDraws
from yobx.frontend.protocols import RunnableModel
from yobx.frontend.runs import Sample
from yobx.output.model_writer import save_model, temporary_model
from yobx.parity.comparison import Tolerance
from yobx.parity.engines.engine import Engine, RunError
from yobx.parity.onnx_file import OnnxFile
from yobx.parity.port_pairs import Pairing
from yobx.parity.random_nodes import draw_inputs, fix_draws
from yobx.parity.report import OutputReport, Report
from yobx.precision.claims import Claim
from yobx.precision.float16_twin import float16_twin
from yobx.precision.loss import OutputLoss
from yobx.precision.request import FLOAT16
from yobx.precision.typical_inputs import range_of

#: Every random op draws this quantile on both sides. A dropout at any usual rate then keeps its input.
_QUANTILE = 0.875


def without_draws(source: RunnableModel, as_converted: bool = True) -> RunnableModel:
    """Returns the source with fixed values in place of its random draws."""
    return with_fixed_draws(source, FixedDraws(_QUANTILE, as_converted)) if traits(source).is_random else source


@dataclass
class Comparison:
    """Runs one file beside a source that is `without_draws`."""

    source: RunnableModel
    claim: Claim
    timeout: AdaptiveTimeout
    #: Generated inputs come in several ranges, of which the user's may be any. So each range is judged by itself.
    are_generated: bool
    #: If the user has set it, it takes the place of the claim's `max_error`.
    tolerance: Tolerance = field(default_factory=Tolerance)
    #: The error of each run, on its worst output. It is filled in by `run`.
    run_errors: list[float] = field(default_factory=list)

    def variants(self, file: OnnxFile, files: ExitStack) -> list[OnnxFile]:
        """Returns the files that must be within the error: this one, and then its `float16_twin` if that is needed."""
        if any(file.random_outputs):
            file = file.rewritten(fix_draws, draw_inputs(FixedDraws(_QUANTILE)), files)
        hides_rounding = self.claim.precision == FLOAT16 and (file.engine == Engine() or file.engine.is_external)
        if not hides_rounding or (twin := float16_twin(read_model(file.path))) is None:
            return [file]
        save_model(twin, path := files.enter_context(temporary_model()))
        return [file, OnnxFile(path, Engine(), file.settings)]

    def run(self, variants: Sequence[OnnxFile], samples: Iterable[Sample], report: Report) -> None:
        names = self.source.signature.all_output_names
        pairings = [Pairing(self.source, file) for file in variants]
        losses = [[OutputLoss(self.tolerance) for _ in names] for _ in variants]
        self.run_errors = []
        for sample in samples:
            errors, kind = [0.0], (range_of(sample), sample.is_extreme) if self.are_generated else None
            try:
                for pairing, of_variant in zip(pairings, losses, strict=True):
                    results = pairing.run(as_declared(sample, pairing), self.timeout.for_file)
                    errors += map(OutputLoss.add, of_variant, results, sample.expected, repeat(kind))
                report.runs += 1
            except RunError as error:
                shapes = ", ".join(format_shape(x.shape) for x in sample.feed)
                report.problems.append(f"{variants[0].engine} fails on {shapes}, which the source accepts: {error}")
                errors.append(np.inf)
            self.run_errors.append(max(errors))
        report.precision, report.default_tolerance = self.claim.precision, self.claim.max_error
        report.allowed_error = self.claim.max_error if self.tolerance.is_default else None
        report.notes += pairings[0].notes
        report.outputs = [*map(self._output_report, names, zip(*losses, strict=True))]

    def _output_report(self, name: str, losses: Sequence[OutputLoss]) -> OutputReport:
        output, worst = OutputReport(name), max(losses, key=lambda loss: loss.error)
        worst.fill_in(output)
        arithmetic = "" if worst is losses[0] else "in true float16 arithmetic, "
        if worst.problem:
            output.problems.append(f"{arithmetic}{worst.problem}")
        elif not self.tolerance.is_default:
            output.problems += [loss.outside_tolerance for loss in losses if loss.outside_tolerance][:1]
        elif worst.error > self.claim.max_error:
            output.problems.append(f"{arithmetic}the error is {percent(worst.error)}")
        return output


def as_declared(sample: Sample, pairing: Pairing) -> Sample:
    """Casts the floats of a feed to the dtypes of the file's inputs, which some tools lower too."""
    pairs = zip(sample.feed, pairing.inputs, strict=True)
    with np.errstate(over="ignore"):
        feed = [
            x.astype(port.dtype, copy=False) if is_float(x.dtype) and is_float(port.dtype) else x for x, port in pairs
        ]
    return Sample(feed, sample.state, sample.expected)
