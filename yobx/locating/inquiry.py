"""Asks, in turn, whether a converter, a pass, the file or the engine is at fault, and else blames rounding."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import suppress
from functools import cache, cached_property
from typing import Any

from yobx._errors import ConversionError
from yobx._runtime import LEVELS, open_session, run_session
from yobx.builder.export import ExportedModel
from yobx.builder.reading import read_model
from yobx.locating import blaming
from yobx.locating.describing import Blame, describe, layer_errors
from yobx.locating.drift import free_run, lasting
from yobx.locating.faults import Nature
from yobx.locating.findings import Finding, first_of, magnified_fault, relevant, survey_by_values
from yobx.locating.kernels import Kernels
from yobx.locating.own import OwnConversion
from yobx.locating.recipe import Recipe
from yobx.locating.stepping import Stepper
from yobx.locating.survey import Survey
from yobx.output.saving import temporary_model
from yobx.parity.divergence import Divergence, LayerError
from yobx.parity.engines import ONNXRUNTIME
from yobx.parity.trial import Trial

_Conclusion = tuple[Divergence | None, list[LayerError]]


class Inquiry:
    def __init__(self, trial: Trial, recipe: Recipe | None) -> None:
        self._trial, self._kernels = trial, Kernels(trial.file.engine)
        self._source, self._own = trial.reference.record(trial.sample), None
        if not any(trial.file.random_outputs):
            self._source.rule_out_draws()
        if recipe is not None:
            with suppress(ConversionError):  # The file needed converters that are not registered here.
                self._own = OwnConversion(recipe, trial, self._source, self._kernels)
        self._free = cache(lambda survey: free_run(survey, trial.tolerance))

    def conclude(self) -> _Conclusion:
        trial, own = self._trial, self._own
        if own is not None and trial.resembles(self._outputs_of(own.survey)):
            if conclusion := self._of(own.survey, own.blame_for_op):
                return conclusion
            if not trial.failing:
                return None, self._layers(own.survey)
        file = self._of_file
        if not trial.failing:
            return None, self._layers(file)
        if trial.is_wrong(self._outputs_of(file)) and (conclusion := self._of(file, self._blame_in_file)):
            return conclusion
        return self._after_the_optimiser() or (blaming.unplaced(trial, self._source), self._layers(file))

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
        if fault := first_of(Nature.FAULT, survey, relevant(survey, trial)):
            return self._conclusion(fault, blame(fault))
        drift = Finding(survey, serious[0], free[serious[0]])
        return self._conclusion(drift, blaming.drift(drift, free))

    def _layers(self, survey: Survey) -> list[LayerError]:
        return layer_errors(survey, self._free(survey), self._trial)

    def _conclusion(self, finding: Finding, blame: Blame) -> _Conclusion:
        return describe(finding, blame, self._trial), self._layers(finding.survey)

    @cached_property
    def _of_file(self) -> Survey:
        return self._by_values(read_model(self._trial.file.path))

    def _by_values(self, model: ExportedModel) -> Survey:
        trial = self._trial
        outputs = [None if index is None else trial.file.output_names[index] for index in trial.pairing.outputs]
        stepper = Stepper(model, trial.pairing.feed(trial.sample), outputs, self._kernels)
        if trial.is_endless:
            stepper.expect_about(self._source)
        return survey_by_values(self._source, stepper, trial)

    def _blame_in_file(self, finding: Finding) -> Blame:
        blame = blaming.kernel(finding, self._trial) or blaming.misplaced_output(finding, self._trial)
        return blame or (self._own.blame_in_file(finding) if self._own else None) or blaming.file(self._trial)

    def _after_the_optimiser(self) -> _Conclusion | None:
        """Surveys the graph that onnxruntime runs, at the lowest level of optimisation that is wrong."""
        trial = self._trial
        if trial.file.engine.name != ONNXRUNTIME:
            return None
        level = next((level for level in LEVELS if trial.is_wrong(self._run_at(level))), LEVELS[0])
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
        return [outputs.get(position) for position in range(len(self._source.outputs))]
