"""Holds a model's outputs to the spread between its framework's own kernels.

That matters most for a quantised model. Two right integer kernels may round a value to neighbouring levels. The
next layer then gets another input, so more of its values land on another level, and a deep network's outputs end
many steps apart.
"""

from __future__ import annotations

from collections.abc import Mapping
from contextlib import suppress
from typing import NamedTuple

import numpy as np

from yobx._errors import ConversionError
from yobx.frontend.capabilities import KernelVariants
from yobx.frontend.runs import SourceError
from yobx.parity.comparison import Allowed, absolute_errors, compare
from yobx.parity.trial import Trial

#: A few runs show only a part of the spread, so a file may be this many times as far from the source.
_MARGIN = 3
#: The excuse for a quantised output that is beyond the spread.
MAGNIFIED_STEPS = "some results are further off than that spread explains, and no fault: later ops magnify single steps"


class _Distance(NamedTuple):
    largest: float = 0.0
    rms: float = 0.0

    def at_least(self, other: _Distance) -> _Distance:
        return _Distance(max(self.largest, other.largest), max(self.rms, other.rms))


def _distance(got: np.ndarray, want: np.ndarray) -> _Distance | None:
    """Returns None if the two differ in dtype, in shape or in what is finite."""
    if (
        got.shape != want.shape
        or got.dtype != want.dtype
        or not np.isfinite(errors := absolute_errors(got, want)).all()
    ):
        return None
    return _Distance(float(errors.max(initial=0)), float(np.sqrt(np.square(errors).sum() / max(errors.size, 1))))


class KernelSpread:
    """Measures how far apart the framework's sets of kernels end, and says which outputs are within that."""

    def __init__(self, variants: KernelVariants, quantizes: bool) -> None:
        self._framework, self._quantizes = variants.framework, quantizes
        #: Reference kernels are slow, and on floats they show nothing that the others do not.
        self._variants = variants.fastest_first if quantizes else variants.others
        #: For each quantised output, the largest distance between the kernels in any run so far, in steps.
        self._in_steps: dict[int, _Distance] = {}
        self._steps_of_file = 0.0
        self._has_excused_floats = False
        #: For each output that a run left uncovered, the largest error of such a run, in steps.
        self._uncovered: dict[int, float] = {}

    def covered(self, trial: Trial, allowed: Mapping[int, Allowed], steps: Mapping[int, float]) -> set[int]:
        """Returns those of the `allowed` outputs that are within the spread.

        `steps` has the size of one step for each of them, or 0 for one that is not quantised.
        """
        results, expected = trial.results or [], trial.sample.expected
        errors = {i: error for i in allowed if (error := _distance(results[i], expected[i])) is not None}
        spreads = {i: _Distance(*(steps[i] * x for x in self._in_steps.get(i, _Distance()))) for i in errors}
        self._steps_of_file = max([self._steps_of_file, *(errors[i].largest / steps[i] for i in errors if steps[i])])

        def is_covered(i: int) -> bool:
            least = steps[i] + float(np.min(allowed[i], initial=np.inf))
            is_typical = errors[i].largest <= least or errors[i].rms <= _MARGIN * spreads[i].rms
            return is_typical and errors[i].largest <= least + _MARGIN * spreads[i].largest

        for variant in self._variants:
            is_measured = all(i in self._in_steps or not steps[i] for i in errors)
            if is_measured and all(map(is_covered, errors)):
                break
            with suppress(SourceError, ConversionError):
                theirs = variant.run(trial.sample.feed, trial.sample.state, trial.seconds)
                for i in errors:
                    spreads[i] = spreads[i].at_least(_distance(theirs[i], expected[i]) or _Distance())
                    if steps[i]:
                        self._in_steps[i] = _Distance(*(x / steps[i] for x in spreads[i]))
        covered = set(filter(is_covered, errors))
        self._has_excused_floats |= any(not steps[i] for i in covered)
        for i in allowed.keys() - covered:
            in_steps = errors[i].largest / steps[i] if i in errors and steps[i] else np.inf
            self._uncovered[i] = max(self._uncovered.get(i, 0), in_steps)
        return covered

    @property
    def covers_all_runs(self) -> bool:
        """Whether the largest errors are within the spread after all, as later runs have widened it."""
        return all(x <= 1 + _MARGIN * self._in_steps.get(i, _Distance()).largest for i, x in self._uncovered.items())

    @property
    def note(self) -> str | None:
        framework, spread = self._framework, max(self._in_steps.values(), default=_Distance()).largest
        cause = "right integer kernels round some values to neighbouring levels, and that adds up over the layers"
        if not self._quantizes:
            cause = "the model magnifies rounding errors"
        if self._steps_of_file:
            own = f"up to {_steps(spread)} apart" if spread else "alike"
            return (
                f"the outputs are up to {_steps(self._steps_of_file)} from {framework}'s, whose own kernels end {own}"
                f" on these inputs: {cause}"
            )
        if self._has_excused_floats:
            return f"{framework}'s own kernels differ about as much as the file does: {cause}"
        return None


def _steps(count: float) -> str:
    return "1 step" if round(count) == 1 else f"{count:.0f} steps"


def given_by_other_kernels(variants: KernelVariants, trial: Trial, allowed: Mapping[int, Allowed]) -> set[int]:
    """Returns those of the `allowed` outputs that another set of the framework's kernels gives as the file does."""
    found: set[int] = set()
    for variant in variants.fastest_first:
        with suppress(SourceError, ConversionError):
            if found != set(allowed):
                theirs = variant.run(trial.sample.feed, trial.sample.state, trial.seconds)
                limits = {i: trial.tolerance.allowed(theirs[i]) for i in allowed}
                found |= {i for i in allowed if not compare((trial.results or [])[i], theirs[i], limits[i]).problem}
    return found
