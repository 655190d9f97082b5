"""yobx's own conversion of the source, made again to see which converter or pass goes wrong."""

from __future__ import annotations

from bisect import bisect_left
from collections.abc import Collection
from functools import cache
from typing import Any

from yobx.builder.export import ExportedModel, export
from yobx.locating import blaming
from yobx.locating.describing import Blame
from yobx.locating.findings import Finding
from yobx.locating.kernels import Kernels
from yobx.locating.probing import mark_at, survey_by_probes
from yobx.locating.recipe import Recipe
from yobx.locating.stepping import Stepper
from yobx.parity.tape import Tape
from yobx.parity.trial import Trial
from yobx.passes import NEEDED_PASSES


class OwnConversion:
    def __init__(self, recipe: Recipe, trial: Trial, source: Tape, kernels: Kernels) -> None:
        """Raises `ConversionError` if the source does not convert."""
        self._recipe, self._trial, self._source, self._kernels = recipe, trial, source, kernels
        # Before converting, which may find that some variable is no state after all.
        reference, sample = trial.reference, trial.sample
        ports = [*reference.inputs, *(state.input for state in reference.state)]
        self._feed = {port.name: x for port, x in zip(ports, [*sample.feed, *sample.state], strict=True)}
        self._outputs = [*reference.output_names, *(state.output for state in reference.state)]
        model, self._marks = recipe.probed()
        #: Of the graph as the converters wrote it.
        self.survey = survey_by_probes(source, self._stepper(model), self._marks, trial.default_tolerance)

    def blame_for_op(self, finding: Finding) -> Blame:
        """For a finding in its own survey."""
        mark = mark_at(finding.link.site, self._marks)
        users = mark.converter if mark else blaming.users_converter(finding, self._marks)
        return blaming.kernel(finding, self._trial) or self._needed_pass(finding) or blaming.converter(finding, users)

    def blame_in_file(self, finding: Finding) -> Blame | None:
        """For a finding in the file, if this conversion accounts for it."""
        if names := self._wrong_passes():
            return blaming.optional_passes(names)
        users = blaming.users_converter(finding, self._marks)
        return None if users is None else blaming.converter(finding, users)

    def _stepper(self, model: ExportedModel) -> Stepper:
        present = {info.name for info in model.skeleton.graph.output}
        return Stepper(model, self._feed, [x if x in present else None for x in self._outputs], self._kernels)

    def _needed_pass(self, finding: Finding) -> Blame | None:
        """One of the passes that a probed graph has been through, if the op is right without it."""

        def is_right_without(names: Collection[str]) -> bool:
            model, marks = self._recipe.probed(names)
            if model.skeleton.graph.node == self.survey.stepper.model.graph.node:
                return False
            survey = survey_by_probes(self._source, self._stepper(model), marks, self.survey.tolerance)
            twins = [link.agrees for link in survey.links if link.theirs is finding.link.theirs]
            return bool(twins) and all(twins)

        if finding.link.agrees or not is_right_without(NEEDED_PASSES):
            return None
        return next((blaming.needed_pass(name) for name in NEEDED_PASSES if is_right_without([name])), None)

    def _wrong_passes(self) -> list[str]:
        """Those to leave out for a right result, if the conversion has the file's fault."""
        recipe, trial, names = self._recipe, self._trial, list[str]()

        @cache
        def without(*skipped: str) -> list[Any]:
            return [value.data for value in self._stepper(export(recipe.build(skipped))).run().outputs]

        if not trial.resembles(without()) or trial.is_wrong(without(*recipe.passes)):
            return []
        while trial.is_wrong(without(*names)):
            left = [name for name in recipe.passes if name not in names]
            first = bisect_left(range(len(left)), True, key=lambda i: trial.is_wrong(without(*names, *left[i + 1 :])))
            names.append(left[first])
        return names
