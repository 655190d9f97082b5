"""Picks from a survey the link that explains a failure."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from itertools import islice

import numpy as np

from yobx.locating.drift import free_run
from yobx.locating.faults import Nature, exceeds_rounding, nature_of
from yobx.locating.matching import Matching, Pins
from yobx.locating.stepping import Stepper
from yobx.locating.survey import Link, Survey
from yobx.parity.tape import Tape, steps_behind
from yobx.parity.trial import EXPLAINED, Trial

#: How often a graph is surveyed again, and how many links are looked at closely.
_ROUNDS, _MOST_DOUBTED = 4, 2000


@dataclass(frozen=True)
class Finding:
    survey: Survey
    link: Link
    #: For a tie or for rounding, what the link is in a run on the graph's own values.
    drifted: Link | None = None


def relevant(survey: Survey, trial: Trial) -> list[Link]:
    """The links that lead to an output that differs, or all if none does."""
    if not trial.failing:
        return survey.links
    outputs = [survey.source.outputs[position] for position in trial.failing]
    steps = set(steps_behind(outputs))
    return [x for x in survey.links if (x.theirs.step in steps if x.site.node else x.site.position in trial.failing)]


def first_of(nature: Nature, survey: Survey, links: Iterable[Link]) -> Finding | None:
    doubted = islice((link for link in links if not link.agrees), _MOST_DOUBTED)
    return next((Finding(survey, link) for link in doubted if nature_of(survey, link) is nature), None)


def survey_by_values(source: Tape, stepper: Stepper, trial: Trial) -> Survey:
    """Goes on past each place where the graph differs and is not wrong, and past the first where it is."""
    pins: Pins = {}
    for _ in range(_ROUNDS):
        matching = Matching(source, stepper, trial.default_tolerance, pins)
        fault = first_of(Nature.FAULT, matching.survey, relevant(matching.survey, trial))
        if (fault is not None and fault.link.site.node is not None) or not (more := matching.next_pin(trial.failing)):
            break
        pins = {**pins, **more}
    return matching.survey


def magnified_fault(survey: Survey, free: Mapping[Link, Link], trial: Trial) -> Finding | None:
    """An op whose error is no rounding, though small or short-lived, if the outputs are right without such errors."""
    inexact = islice(
        (link for link in relevant(survey, trial) if link.error and not link.theirs.is_random), _MOST_DOUBTED
    )
    suspects = dict.fromkeys(link for link in inexact if exceeds_rounding(survey, link))
    if not suspects:
        return None
    before = _worst_output(free, trial)

    def explain(links: list[Link]) -> bool:
        after = _worst_output(free_run(survey, trial.tolerance, set(links)), trial)
        return bool(np.isfinite(after)) and after <= EXPLAINED * before

    links = list(suspects)
    if not explain(links):
        return None
    while len(links) > 1:  # Where neither half will do, all share the blame, and the first stands for them.
        halves = links[: len(links) // 2], links[len(links) // 2 :]
        links = next(filter(explain, halves), links[:1])
    return Finding(survey, links[0])


def _worst_output(free: Mapping[Link, Link], trial: Trial) -> float:
    outputs = (x for x in free.values() if x.site.node is None and x.site.position in trial.failing)
    return max((0.0 if link.agrees else link.error for link in outputs), default=np.inf)
