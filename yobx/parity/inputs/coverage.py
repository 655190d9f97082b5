"""Keeps track of the branches, clips and comparisons that the recorded runs have not exercised."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from yobx.builder.provenance import Origin
from yobx.frontend.operand_roles import Threshold
from yobx.parity.inputs.dependencies import Dependencies, numbers_in


@dataclass
class _Gap:
    origin: Origin
    #: What no run has done yet, each as the end of a sentence.
    missing: list[str]


class Coverage:
    def __init__(self) -> None:
        self._branches: dict[str, _Gap] = {}
        self._thresholds: dict[tuple[str, int], _Gap] = {}

    @property
    def has_gaps(self) -> bool:
        return any(gap.missing for gaps in (self._branches, self._thresholds) for gap in gaps.values())

    def add(self, run: Dependencies) -> None:
        for branch in run.tape.branches:
            if branch.selector.varies:
                names = ["true", "false"] if branch.selector.data.dtype == np.bool_ else range(branch.count)
                sides = [f"take the branch for {name}" for name in names]
                gap = self._branches.setdefault(branch.origin.path, _Gap(branch.origin, sides))
                gap.missing = [side for side in gap.missing if side != sides[branch.taken]]
        for use in run.uses:
            role, known = use.role, self._thresholds.get(use.key)
            if not isinstance(role, Threshold) or (known is not None and not known.missing):
                continue
            x, at = numbers_in(role.operand), numbers_in(role.at)
            if x is None or at is None or not run.inputs_of(role.operand) or run.inputs_of(role.at):
                continue
            is_fixed = at.size == 1 and not getattr(role.at, "varies", False)
            level = f"{float(at.item()):g}" if is_fixed else "its threshold"
            with np.errstate(invalid="ignore"):
                tests = (
                    {"equal to": x == at, "other than": x != at}
                    if role.is_equality
                    else {"below": x < at, "above": x > at}
                )
            reached = {f"get a value {relation} {level}": bool(hits.any()) for relation, hits in tests.items()}
            gap = self._thresholds.setdefault(
                use.key, _Gap(use.step.origin, list(reached) if np.isfinite(at).any() else [])
            )
            gap.missing = [side for side in gap.missing if not reached.get(side)]

    def notes(self) -> Iterator[str]:
        for gaps, others in ((self._branches, "branches"), (self._thresholds, "clips and comparisons")):
            if open_gaps := [gap for gap in gaps.values() if gap.missing]:
                first, more = open_gaps[0], f" (one of {len(open_gaps)} such {others})" if len(open_gaps) > 1 else ""
                yield f"in no run did {first.origin.op_type} at {first.origin.path} {first.missing[0]}{more}"
