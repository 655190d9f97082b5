"""Keeps track of the branches, clips and comparisons that the recorded runs have not exercised."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from yobx.builder.provenance import Origin
from yobx.frontend.operand_roles import Threshold
from yobx.frontend.tape import Value
from yobx.parity.inputs.dependencies import Dependencies, numbers_in


@dataclass
class _Gap:
    origin: Origin
    #: What the op has not been seen to do yet.
    missing: list[str]


class Coverage:
    """The sides of each branch and each threshold that no recorded run has reached yet."""

    def __init__(self) -> None:
        self._branches: dict[str, _Gap] = {}
        self._thresholds: dict[tuple[str, int], _Gap] = {}

    @property
    def lacks_branches(self) -> bool:
        return any(gap.missing for gap in self._branches.values())

    @property
    def has_gaps(self) -> bool:
        return self.lacks_branches or any(gap.missing for gap in self._thresholds.values())

    def add(self, run: Dependencies) -> None:
        for branch in run.tape.branches:
            if branch.selector.varies:
                names = ["true", "false"] if branch.selector.data.dtype == np.bool_ else range(branch.count)
                sides = [f"take the branch for {name}" for name in names]
                gap = self._branches.setdefault(branch.origin.path, _Gap(branch.origin, sides))
                gap.missing = [side for side in gap.missing if side != sides[branch.taken]]
        for use in run.uses:
            role, known = use.role, self._thresholds.get(use.key)
            is_open = known is None or known.missing
            if is_open and isinstance(role, Threshold) and run.inputs_of(role.operand) and not run.inputs_of(role.at):
                reached = _sides_reached(role)
                gap = self._thresholds.setdefault(use.key, _Gap(use.step.origin, list(reached)))
                gap.missing = [side for side in gap.missing if not reached.get(side)]

    def notes(self) -> Iterator[str]:
        for gaps, others in ((self._branches, "branches"), (self._thresholds, "clips and comparisons")):
            if open_gaps := [gap for gap in gaps.values() if gap.missing]:
                first, more = open_gaps[0], f" (one of {len(open_gaps)} such {others})" if len(open_gaps) > 1 else ""
                yield f"{first.origin.op_type} at {first.origin.path} was never seen to {first.missing[0]}{more}"


def _sides_reached(role: Threshold) -> dict[str, bool]:
    """Returns, for each side of a threshold, whether some element of the operand is on it."""
    x, at = numbers_in(role.operand), numbers_in(role.at)
    if x is None or at is None or not np.isfinite(at).any():
        return {}
    with np.errstate(invalid="ignore"):
        sides = {"equal to": x == at, "other than": x != at} if role.is_equality else {"below": x < at, "above": x > at}
    is_operand = isinstance(role.at, Value)
    if is_operand and not at.any():  # Frameworks guard ids and variances against negative values that cannot occur.
        sides.pop("below", None)
    level = f"{float(at.item()):g}" if at.size == 1 and not (is_operand and role.at.varies) else "its threshold"
    return {f"get a value {side} {level}": bool(hits.any()) for side, hits in sides.items()}
