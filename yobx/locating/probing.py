"""Surveys a conversion whose Probe nodes say which value stands for which."""

from __future__ import annotations

from collections.abc import Sequence

from yobx.builder.provenance import Mark
from yobx.locating.kernels import is_probe
from yobx.locating.stepping import Site, Stepper
from yobx.locating.survey import Survey
from yobx.parity.comparison import Tolerance
from yobx.parity.tape import Tape, Value


def survey_by_probes(source: Tape, stepper: Stepper, marks: Sequence[Mark], tolerance: Tolerance) -> Survey:
    survey = Survey(source, stepper, tolerance, is_exact=True)

    def observe(site: Site, ours: Value) -> None:
        if site.node is None:
            survey.link_output(site, ours)
        elif (mark := mark_at(site, marks)) is not None:
            theirs = source.marked.get((mark.key, site.iterations))
            if theirs is not None and theirs.is_array:
                survey.link(site, ours, theirs, lambda array: array if mark.part is None else array[..., mark.part])

    stepper.run(observe)
    return survey


def mark_at(site: Site, marks: Sequence[Mark]) -> Mark | None:
    return marks[site.node.proto.attribute[0].i] if site.node is not None and is_probe(site.node.proto) else None
