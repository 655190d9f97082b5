"""What is known of the values that one input of a model takes."""

from __future__ import annotations

from collections.abc import Hashable
from dataclasses import dataclass, field
from typing import TypeAlias

import numpy as np

from yobx.frontend.operand_roles import Need

#: The lowest and the highest valid id, for each position on the input's last axis. The key None stands for all.
IdRanges: TypeAlias = dict[int | None, tuple[float, float]]


@dataclass
class InputProfile:
    """What the survey has learnt of one input: its valid ids, its keys, and the values that ops test it for."""

    name: str
    example: np.ndarray | None
    #: For each op that takes ids from the input, the ranges that it allows.
    ranges_by_op: dict[Hashable, IdRanges] = field(default_factory=dict)
    #: The keys of the tables in which the input is looked up.
    keys: list[np.ndarray] = field(default_factory=list)
    #: The values at which an op changes what it does.
    thresholds: set[float] = field(default_factory=set)
    #: Those of the `thresholds` that are compared with a reduction of the input, such as its mean, or with a scalar.
    overall_thresholds: set[float] = field(default_factory=set)
    #: The values that an op tests for equality, such as a padding id.
    sentinels: set[float] = field(default_factory=set)
    #: NaN and the infinities, if an op tests for them.
    not_finite: list[float] = field(default_factory=list)
    #: Whether an op compares the input with positions along an axis, and whether one divides it into whole parts.
    is_length: bool = False
    is_dividend: bool = False
    need: Need | None = None
    #: Whether integers are the levels of a quantised tensor, which span their dtype.
    holds_levels: bool = False

    @property
    def id_ranges(self) -> IdRanges:
        """The ranges that all ops allow."""
        merged: IdRanges = {}
        for ranges in self.ranges_by_op.values():
            for column, (low, high) in ranges.items():
                known = merged.get(column, (low, high))
                merged[column] = max(low, known[0]), min(high, known[1])
        low, high = merged.get(None, (-np.inf, np.inf))
        narrowed = {column: (max(low, own[0]), min(high, own[1])) for column, own in merged.items()}
        return dict(sorted(((c, r) for c, r in narrowed.items() if r[0] <= r[1]), key=lambda item: item[0] is not None))

    @property
    def vocabulary(self) -> np.ndarray | None:
        return np.concatenate(self.keys) if self.keys else None

    @property
    def is_mask(self) -> bool:
        return "mask" in self.name.lower()
