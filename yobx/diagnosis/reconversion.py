"""Converts the source again, with probes or with fewer passes, to find the converter or pass that is wrong."""

from __future__ import annotations

from bisect import bisect_left
from collections.abc import Collection
from functools import cache
from typing import Any, Protocol

from yobx.builder.export import ExportedModel, export
from yobx.builder.graph_builder import GraphBuilder
from yobx.builder.provenance import ProbePoint
from yobx.diagnosis import causes
from yobx.diagnosis.mismatches import Mismatch
from yobx.diagnosis.node_runner import NodeRunner
from yobx.diagnosis.probe_alignment import align_by_probes, probe_at
from yobx.diagnosis.report_entries import Cause
from yobx.diagnosis.stepper import Stepper
from yobx.frontend.tape import Tape
from yobx.parity.trial import Trial
from yobx.passes.runner import Pass


class RepeatableConversion(Protocol):
    """The part of the pipeline's `Conversion` that the diagnosis uses."""

    @property
    def passes(self) -> list[Pass]: ...

    def build_graph(self, skip: Collection[str] = (), probes: list[ProbePoint] | None = None) -> GraphBuilder: ...


class Reconversion:
    """The source, converted again with probes and without the optional passes."""

    def __init__(self, conversion: RepeatableConversion, trial: Trial, source: Tape, runner: NodeRunner) -> None:
        """Raises `ConversionError` if the source does not convert."""
        self._conversion, self._trial, self._source, self._runner = conversion, trial, source, runner
        self._optional = list(dict.fromkeys(step.name for step in conversion.passes if not step.required))
        self._required = [step.name for step in conversion.passes if step.required]
        signature, sample = trial.source.signature, trial.sample
        self._feed = {port.name: x for port, x in zip(signature.all_inputs, sample.feed + sample.state, strict=True)}
        self._outputs = signature.all_output_names
        model, self._probes = self._convert_with_probes()
        self.alignment = align_by_probes(source, self._stepper(model), self._probes, trial.default_tolerance)

    def cause_of(self, mismatch: Mismatch) -> Cause:
        """Explains a mismatch in `self.alignment`: a kernel, a required pass or a converter is at fault."""
        probe = probe_at(mismatch.pair.position, self._probes)
        users_converter = probe.converter if probe else causes.users_converter(mismatch, self._probes)
        return (
            causes.wrong_kernel(mismatch, self._trial)
            or self._wrong_required_pass(mismatch)
            or causes.wrong_converter(mismatch, users_converter)
        )

    def cause_in_file(self, mismatch: Mismatch) -> Cause | None:
        """Explains a mismatch in the file by an optional pass or a user's converter. None if neither is at fault."""
        if names := self._wrong_optional_passes():
            return causes.wrong_optional_passes(names)
        users_converter = causes.users_converter(mismatch, self._probes)
        return None if users_converter is None else causes.wrong_converter(mismatch, users_converter)

    def _convert_with_probes(self, also_skipped: Collection[str] = ()) -> tuple[ExportedModel, list[ProbePoint]]:
        """Converts without the optional passes, and with a Probe node on the result of each source op."""
        probes: list[ProbePoint] = []
        return export(self._conversion.build_graph([*self._optional, *also_skipped], probes)), probes

    def _stepper(self, model: ExportedModel) -> Stepper:
        present = {info.name for info in model.skeleton.graph.output}
        return Stepper(model, self._feed, [x if x in present else None for x in self._outputs], self._runner)

    def _wrong_required_pass(self, mismatch: Mismatch) -> Cause | None:
        """Names a required pass if the op is right without it."""

        def is_right_without(names: Collection[str]) -> bool:
            model, probes = self._convert_with_probes(names)
            if model.skeleton.graph.node == self.alignment.stepper.model.graph.node:
                return False
            alignment = align_by_probes(self._source, self._stepper(model), probes, self.alignment.tolerance)
            agreements = [pair.agrees for pair in alignment.pairs if pair.in_source is mismatch.pair.in_source]
            return bool(agreements) and all(agreements)

        if mismatch.pair.agrees or not is_right_without(self._required):
            return None
        return next((causes.wrong_required_pass(name) for name in self._required if is_right_without([name])), None)

    def _wrong_optional_passes(self) -> list[str]:
        """Finds by bisection the passes to skip for a right result. The list is empty if no pass causes the error."""
        trial = self._trial

        @cache
        def outputs_without(*skipped: str) -> list[Any]:
            model = export(self._conversion.build_graph(skipped))
            return [value.data for value in self._stepper(model).run().outputs]

        def fails_without(*skipped: str) -> bool:
            return trial.is_wrong(outputs_without(*skipped))

        def first_wrong_pass(skipped: list[str]) -> str:
            remaining = [name for name in self._optional if name not in skipped]

            def fails_when_run_up_to(last: int) -> bool:
                return fails_without(*skipped, *remaining[last + 1 :])

            return remaining[bisect_left(range(len(remaining)), True, key=fails_when_run_up_to)]

        if not trial.resembles_file(outputs_without()) or fails_without(*self._optional):
            return []
        wrong: list[str] = []
        while fails_without(*wrong):
            wrong.append(first_wrong_pass(wrong))
        return wrong
