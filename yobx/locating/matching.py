"""Surveys any converter's graph. Names are a poor guide there, so values are paired by their contents."""

from __future__ import annotations

import re
from collections.abc import Collection, Iterator, Mapping
from itertools import islice

import numpy as np

from yobx.builder.schemas import REARRANGING
from yobx.locating.recognising import Stock, views
from yobx.locating.stepping import Site, Stepper
from yobx.locating.survey import Survey, View
from yobx.parity.comparison import Tolerance
from yobx.parity.tape import Step, Tape, Value, operands_of, steps_behind

_MOVERS = REARRANGING | {"Identity"}
#: Bounds on the search for where a graph goes wrong: steps of each side, pairs of them, and nodes run for one pair.
_SUSPECTS, _TRIALS, _REACH = 200, 300, 40

Pins = Mapping[Site, tuple[Value, View]]


class Matching:
    """`pins` pair values that do not agree."""

    def __init__(self, source: Tape, stepper: Stepper, tolerance: Tolerance, pins: Pins) -> None:
        self.survey, self._pins = Survey(source, stepper, tolerance), pins
        self._stock = Stock(source, tolerance)
        self._sites: dict[Value, Site] = {}
        for value in source.inputs:
            self.survey.known.update(self._stock.take(value.data) if value.is_array else ())
        self._tape = stepper.run(self._observe)

    def _observe(self, site: Site, ours: Value) -> None:
        if site.node is None:
            self.survey.link_output(site, ours)
        elif ours.is_array:
            self._sites[ours] = site
            # A Transpose with a wrong order holds the right elements too.
            found = self._pins.get(site) or self._stock.find(ours.data, site.node.proto.op_type not in _MOVERS)
            if found is not None:
                self.survey.link(site, ours, *found)
                self.survey.known.update(self._stock.take(found[0].data))

    def next_pin(self, failing: Collection[int]) -> Pins:
        """The first unpaired value that some value of the source, put in its place, makes later ones agree again."""
        survey = self.survey
        wrong = [x for x in survey.links if x.site.node is None and x.site.position in failing and not x.agrees]
        ours = _suspects([link.ours for link in wrong], survey.anchors)
        theirs = _suspects([link.theirs for link in wrong], survey.known)
        earlier = operands_of(steps_behind((link.theirs for link in wrong), survey.known))[:_SUSPECTS]
        pairs = ((a, b) for a in ours if a in self._sites for b in (*_continued_by(a, earlier), *theirs))
        likely = ((a, b, view) for a, b in pairs if _same_sizes(a.data, b.data) for view in views(b.data, a.data))
        for a, b, view in islice(likely, _TRIALS):
            if self._heals(a, b, view):
                return {self._sites[a]: (b, view)}
        return {}

    def _heals(self, ours: Value, theirs: Value, view: View) -> bool:
        data, later = {ours: np.asarray(view(theirs.data), order="C")}, _following(theirs, self.survey.source)
        for step in islice(_readers(self._tape.steps, ours, data), _REACH):
            data.update(zip(step.outputs, step.compute([data.get(x, x.data) for x in step.inputs]), strict=True))
            for array in (data[value] for value in step.outputs):
                found = self._stock.find(array) if _is_telling(array) else None
                if found is not None and found[0] in later and not _is_rearranged(found[0].data, theirs.data):
                    return True
        return False


def _suspects(values: list[Value], known: Collection[Value]) -> list[Value]:
    steps = steps_behind(values, known)
    return [*islice((y for step in steps for y in step.outputs if y.varies and y.is_array), _SUSPECTS)]


def _continued_by(ours: Value, paired: list[Value]) -> Iterator[Value]:
    """Those whose op a node is named after, though an earlier node gave that op's result: it does something more."""
    if ours.step is None or ours.step.origin.op_type in _MOVERS:
        return
    for value in paired:
        while value.step is not None and value.step.origin.op_type == "Identity":
            value = value.step.inputs[0]
        name = value.step and re.escape(value.step.origin.path)
        if name and value.varies and value.is_array and re.search(rf"(^|/){name}(_+\d+)?$", ours.step.origin.path):
            yield value


def _following(value: Value, tape: Tape) -> set[Value]:
    """What the next few of its readers, and of theirs, give."""
    found = {value}
    for step in islice(_readers(tape.steps, value, found), 20 * _REACH):
        found.update(step.outputs)
    return found


def _readers(steps: list[Step], first: Value, values: Collection[Value]) -> Iterator[Step]:
    return (step for step in islice(steps, first.step.number if first.step else 0, None) if _reads(step, values))


def _reads(step: Step, values: Collection[Value]) -> bool:
    return any(value in values for value in step.inputs)


def _same_sizes(one: np.ndarray, other: np.ndarray) -> bool:
    """In any order. A matrix may also be a tensor whose leading axes were merged."""
    a, b = one.squeeze().shape, other.squeeze().shape
    return sorted(a) == sorted(b) or a[-1:] == b[-1:]


def _is_telling(array: object) -> bool:
    """Sizes, flags and fills agree by chance."""
    if not isinstance(array, np.ndarray) or not array.size or array.dtype.kind in "bO":
        return False
    return bool((array != np.round(array)).any()) if array.size <= 8 else bool((array != array.flat[0]).any())


def _is_rearranged(one: np.ndarray, other: np.ndarray) -> bool:
    return one.size == other.size and np.array_equal(np.sort(one, None), np.sort(other, None))
