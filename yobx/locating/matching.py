"""Surveys any converter's graph. Names are a poor guide there, so values are paired by their contents."""

from __future__ import annotations

import re
from collections.abc import Collection, Iterator, Mapping
from itertools import islice

import numpy as np

from yobx.builder.dtypes import is_float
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
        self._paired: dict[Value, Value] = {}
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
                self._paired[ours] = self.survey.link(site, ours, *found).theirs
                self.survey.known.update(self._stock.take(found[0].data))

    def next_pin(self, failing: Collection[int]) -> Pins:
        """The first unpaired value that some value of the source, put in its place, makes later ones agree again."""
        survey = self.survey
        wrong = [x for x in survey.links if x.site.node is None and x.site.position in failing and not x.agrees]
        cleared = cleared_by([link.ours for link in survey.links if link.agrees], survey.anchors)
        ours = _suspects([link.ours for link in wrong], survey.anchors, cleared)
        theirs = _suspects([link.theirs for link in wrong], survey.known)
        ours = [value for value in ours if value in self._sites]
        ranked = [(i, a, b) for i, a in enumerate(ours) for b in self._changed_by(a, theirs)]
        ranked += ((i + j, a, b) for i, a in enumerate(ours) for j, b in enumerate(theirs))
        pairs = (entry[1:] for entry in sorted(ranked, key=lambda entry: entry[0]))  # The earliest on both sides first.
        likely = ((a, b, view) for a, b in pairs if _same_sizes(a.data, b.data) for view in views(b.data, a.data))
        for a, b, view in islice(likely, _TRIALS):
            if self._heals(a, b, view):
                return {self._sites[a]: (b, view)}
        return {}

    def _changed_by(self, ours: Value, later: list[Value]) -> list[Value]:
        """The paired values that it follows from. The nodes since then may be ones too many."""
        assert ours.step is not None
        if ours.step.origin.op_type in _MOVERS or any(is_named_after(ours.step, x.step) for x in later if x.step):
            return []
        operands = operands_of(steps_behind([ours], self.survey.anchors))
        return [before_identities(self._paired[value]) for value in operands if value in self._paired]

    def _heals(self, ours: Value, theirs: Value, view: View) -> bool:
        data = {ours: np.asarray(view(theirs.data), order="C")}
        for step in islice(_readers(self._tape.steps, ours, data), _REACH):
            results = step.compute([data.get(x, x.data) for x in step.inputs])
            for value, array in zip(step.outputs, results, strict=True):
                if not isinstance(array, np.ndarray) or (is_float(ours.data.dtype) and not is_float(array.dtype)):
                    continue  # What follows from an ArgMax agrees by chance.
                data[value] = array
                found = self._stock.find(array) if _is_telling(array) else None
                if found is not None and not _is_rearranged(found[0].data, theirs.data):
                    return True
        return False


def _suspects(values: list[Value], known: Collection[Value], cleared: Collection[Step] = ()) -> list[Value]:
    steps = (step for step in steps_behind(values, known) if step not in cleared)
    return [*islice((y for step in steps for y in step.outputs if y.varies and y.is_array), _SUSPECTS)]


def cleared_by(right: list[Value], known: set[Value]) -> set[Step]:
    """The steps that these right values vouch for. A size, a flag or a fill is right whatever it came from."""
    telling = [x for x in right if x.varies and _holds_floats(x) and _is_telling(x.data)]
    operands = (value for step in steps_behind(telling, known) for value in step.inputs)
    return set(steps_behind(telling, known | {value for value in operands if not _holds_floats(value)}))


def _holds_floats(value: Value) -> bool:
    return value.is_array and is_float(value.data.dtype)


def before_identities(value: Value) -> Value:
    while value.step is not None and value.step.origin.op_type == "Identity":
        value = value.step.inputs[0]
    return value


def is_named_after(node: Step, op: Step) -> bool:
    """As yobx and tf2onnx name their nodes."""
    names = node.origin.path, re.sub(r"_+\d+$", "", node.origin.path)
    return any(f"/{name}".endswith(f"/{op.origin.path}") for name in names)


def _readers(steps: list[Step], first: Value, values: Collection[Value]) -> Iterator[Step]:
    later = islice(steps, first.step.number if first.step else 0, None)
    return (step for step in later if any(value in values for value in step.inputs))


def _same_sizes(one: np.ndarray, other: np.ndarray) -> bool:
    """In any order. A matrix may also be a tensor whose leading axes were merged."""
    a, b = one.squeeze().shape, other.squeeze().shape
    return sorted(a) == sorted(b) or a[-1:] == b[-1:]


def _is_telling(array: np.ndarray) -> bool:
    """Sizes, flags and fills agree by chance."""
    if not array.size or array.dtype.kind in "bO":
        return False
    return bool((array != np.round(array)).any()) if array.size <= 8 else bool((array != array.flat[0]).any())


def _is_rearranged(one: np.ndarray, other: np.ndarray) -> bool:
    return one.size == other.size and np.array_equal(np.sort(one, None), np.sort(other, None))
