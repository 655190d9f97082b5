"""Asks, in turn, whether a converter, a pass, the file or the engine is at fault, and else blames rounding."""

from __future__ import annotations

from bisect import bisect_left
from collections.abc import Callable, Collection, Sequence
from contextlib import suppress
from functools import cache, cached_property
from typing import Any

import numpy as np

from yobx._errors import ConversionError
from yobx._runtime import LEVELS, open_session, run_session
from yobx.builder.export import ExportedModel, export
from yobx.builder.provenance import Mark
from yobx.builder.reading import read_model
from yobx.locating import blaming
from yobx.locating.describing import Blame, describe, layer_errors
from yobx.locating.drift import free_run, lasting
from yobx.locating.faults import Nature
from yobx.locating.findings import EXPLAINED, Finding, first_of, magnified_fault, relevant, survey_by_values
from yobx.locating.kernels import Failed, Kernels
from yobx.locating.probing import mark_at, survey_by_probes
from yobx.locating.recipe import Recipe
from yobx.locating.stepping import Stepper
from yobx.locating.survey import Survey, deviation
from yobx.output.saving import temporary_model
from yobx.parity.divergence import Divergence, LayerError
from yobx.parity.engines import ONNXRUNTIME
from yobx.parity.verification import Trial
from yobx.passes import NEEDED_PASSES

_Conclusion = tuple[Divergence | None, list[LayerError]]


class Inquiry:
    def __init__(self, trial: Trial, recipe: Recipe | None) -> None:
        self._trial, self._recipe, self._kernels = trial, recipe, Kernels(trial.file.engine)
        reference, sample = trial.reference, trial.sample
        self._source = reference.record(sample)
        ports = [*reference.inputs, *(state.input for state in reference.state)]
        self._own_feed = {port.name: x for port, x in zip(ports, [*sample.feed, *sample.state], strict=True)}
        self._own_outputs = [*reference.output_names, *(state.output for state in reference.state)]
        self._marks: list[Mark] = []
        self._free = cache(lambda survey: free_run(survey, trial.tolerance))

    def conclude(self) -> _Conclusion:
        own = self._probed
        if own is not None and self._resembles_the_file(self._outputs_of(own)):
            if conclusion := self._of(own, self._blame_for_op):
                return conclusion
            if not self._trial.failing:
                return None, self._layers(own)
        file = self._of_file
        if not self._trial.failing:
            return None, self._layers(file)
        if self._is_wrong(self._outputs_of(file)) and (conclusion := self._of(file, self._blame_in_file)):
            return conclusion
        return self._after_the_optimiser() or (blaming.unplaced(self._trial, self._source), self._layers(file))

    def _of(self, survey: Survey, blame: Callable[[Finding], Blame]) -> _Conclusion | None:
        """What the survey shows: a fault, or else why the outputs differ though no op leaves the tolerance."""
        trial, free = self._trial, self._free(survey)
        serious = lasting(survey, free, trial.failing)
        if fault := first_of(Nature.FAULT, survey, serious or relevant(survey, trial)):
            return self._conclusion(fault, blame(fault) if trial.failing else blaming.hidden(blame(fault)))
        if not serious:
            return None
        if tie := first_of(Nature.TIE, survey, serious):
            return self._conclusion(tie, blaming.EXACT_TIE)
        if fault := magnified_fault(survey, free, trial):
            return self._conclusion(fault, blaming.magnified(blame(fault)))
        drift = Finding(survey, serious[0], free[serious[0]])
        return self._conclusion(drift, blaming.drift(drift, free))

    def _layers(self, survey: Survey) -> list[LayerError]:
        return layer_errors(survey, self._free(survey), self._trial)

    def _conclusion(self, finding: Finding, blame: Blame) -> _Conclusion:
        return describe(finding, blame, self._trial), self._layers(finding.survey)

    @cached_property
    def _probed(self) -> Survey | None:
        """Of yobx's own conversion, as the converters wrote it."""
        if self._recipe is None:
            return None
        try:
            model, self._marks = self._recipe.probed()
        except ConversionError:  # The file needed converters that are not registered here.
            return None
        return survey_by_probes(self._source, self._own(model), self._marks, self._trial.default_tolerance)

    @cached_property
    def _of_file(self) -> Survey:
        return self._by_values(read_model(self._trial.file.path))

    def _own(self, model: ExportedModel) -> Stepper:
        present = {info.name for info in model.skeleton.graph.output}
        return Stepper(model, self._own_feed, [x if x in present else None for x in self._own_outputs], self._kernels)

    def _by_values(self, model: ExportedModel) -> Survey:
        trial = self._trial
        outputs = [None if index is None else trial.file.output_names[index] for index in trial.pairing.outputs]
        stepper = Stepper(model, trial.pairing.feed(trial.sample), outputs, self._kernels)
        return survey_by_values(self._source, stepper, trial)

    def _blame_for_op(self, finding: Finding) -> Blame:
        mark = mark_at(finding.link.site, self._marks)
        converter = mark.converter if mark else blaming.users_converter(finding, self._marks)
        return (
            blaming.kernel(finding, self._trial) or self._needed_pass(finding) or blaming.converter(finding, converter)
        )

    def _needed_pass(self, finding: Finding) -> Blame | None:
        """One of the passes that a probed graph has been through, if the op is right without it."""
        recipe, link = self._recipe, finding.link

        def is_right_without(names: Collection[str]) -> bool:
            assert recipe is not None
            model, marks = recipe.probed(names)
            if model.skeleton.graph.node == finding.survey.stepper.model.graph.node:
                return False
            survey = survey_by_probes(self._source, self._own(model), marks, finding.survey.tolerance)
            twins = [other.agrees for other in survey.links if other.theirs is link.theirs]
            return bool(twins) and all(twins)

        if link.agrees or not is_right_without(NEEDED_PASSES):
            return None
        return next((blaming.needed_pass(name) for name in NEEDED_PASSES if is_right_without([name])), None)

    def _blame_in_file(self, finding: Finding) -> Blame:
        if blame := blaming.kernel(finding, self._trial) or blaming.misplaced_output(finding, self._trial):
            return blame
        if self._probed is not None and (names := self._wrong_passes()):
            return blaming.optional_passes(names)
        converter = blaming.users_converter(finding, self._marks)
        return blaming.converter(finding, converter) if converter else blaming.file(self._trial)

    def _wrong_passes(self) -> list[str]:
        """Those to leave out for a right result. None if yobx's conversion does not have the file's fault."""
        recipe, names = self._recipe, list[str]()
        assert recipe is not None

        @cache
        def results(*skipped: str) -> list[Any]:
            return [value.data for value in self._own(export(recipe.build(skipped))).run().outputs]

        if not self._resembles_the_file(results()) or self._is_wrong(results(*recipe.passes)):
            return []
        while self._is_wrong(results(*names)):
            left = [name for name in recipe.passes if name not in names]
            first = bisect_left(range(len(left)), True, key=lambda i: self._is_wrong(results(*names, *left[i + 1 :])))
            names.append(left[first])
        return names

    def _after_the_optimiser(self) -> _Conclusion | None:
        """Surveys the graph that onnxruntime runs, at the lowest level of optimisation that is wrong."""
        trial = self._trial
        if trial.file.engine.name != ONNXRUNTIME:
            return None
        level = next((level for level in LEVELS if self._is_wrong(self._run_at(level))), LEVELS[0])
        if level == LEVELS[0]:
            return None
        blame = blaming.optimiser(level)
        with temporary_model() as path:
            open_session(str(trial.file.path), level, trial.file.engine.provider, path)
            survey = self._by_values(read_model(path))
        if (finding := first_of(Nature.FAULT, survey, relevant(survey, trial))) is not None:
            found = blaming.with_the_files_nodes(describe(finding, blame, trial), finding, self._of_file)
            return found, self._layers(survey)
        unplaced = Divergence(blame.cause, blame.text, trial.where)
        return self._of(survey, lambda finding: blame) or (unplaced, self._layers(self._of_file))

    def _run_at(self, level: str) -> list[Any] | None:
        trial = self._trial
        with suppress(Exception):  # onnxruntime's errors share no narrower base class.
            session = open_session(str(trial.file.path), level, trial.file.engine.provider)
            results = run_session(session, trial.pairing.feed(trial.sample), trial.seconds)
            return [None if index is None else results[index] for index in trial.pairing.outputs]
        return None

    def _outputs_of(self, survey: Survey) -> list[Any]:
        outputs = {link.site.position: link.got for link in self._free(survey).values() if link.site.node is None}
        return [outputs.get(position) for position in range(len(self._own_outputs))]

    def _resembles_the_file(self, results: Sequence[Any]) -> bool:
        """Whether a graph is as wrong as the file, and in the same way; or as right, where rounding is all."""
        trial = self._trial
        if trial.results is None:
            return any(isinstance(y, Failed) for y in results)
        return self._are_near(results, trial.results, 0.5 if trial.failing else 1 / EXPLAINED)

    def _is_wrong(self, results: Sequence[Any] | None) -> bool:
        return results is None or not self._are_near(results, self._trial.sample.expected, EXPLAINED)

    def _are_near(self, results: Sequence[Any], targets: Sequence[np.ndarray], share: float) -> bool:
        """Within the tolerance, or within this share of the file's own error."""
        trial, expected = self._trial, self._trial.sample.expected
        for position in trial.failing or range(len(targets)):
            if results[position] is not None:
                error, agrees = deviation(results[position], targets[position], trial.tolerance)
                own = deviation(trial.results[position], expected[position], trial.tolerance)[0] if trial.results else 0
                if not agrees and not error < share * own < np.inf:
                    return False
        return True
