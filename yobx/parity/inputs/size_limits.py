"""Finds the input sizes at which a size inside the model reaches a constant that it is compared or sliced with."""

from __future__ import annotations

import math
from collections.abc import Hashable
from typing import NamedTuple

import numpy as np

from yobx.builder.provenance import Origin
from yobx.frontend.operand_roles import Cut, Index, Threshold
from yobx.parity.inputs.dependencies import Dependencies, numbers_in

#: A larger constant stands for "to the end".
_MAX_SIZE = 2**24


class SizeLimit(NamedTuple):
    """The size of an input's axis at which the op `origin` starts to act differently."""

    size: int
    #: How much the input's size must grow for the inner size to grow by 1, as after a stride.
    stride: int
    origin: Origin

    @property
    def sizes_around(self) -> list[int]:
        """The sizes to try, starting with one that is past the limit. After a stride, the limit is only an estimate."""
        if self.stride == 1:
            return [self.size + 1, self.size, self.size - 1]
        return [math.ceil(1.25 * self.size) + 2 * self.stride, self.size + self.stride, self.size]


def margins_of(run: Dependencies) -> dict[Hashable, tuple[float, Origin]]:
    """Returns, for each use of a size, by how much it exceeds what it is compared with."""
    margins: dict[Hashable, tuple[float, Origin]] = {}
    for use in run.uses:
        role = use.role
        if isinstance(role, Cut):
            margin = float(role.size) - float(role.at)
        elif isinstance(role, Index | Threshold) and getattr(role.operand, "varies", False):
            other = role.at if isinstance(role, Threshold) else np.asarray(role.size) - 1
            x, at = numbers_in(role.operand), numbers_in(other)
            if x is None or at is None or run.inputs_of(role.operand) or run.inputs_of(other):
                continue
            margin = float(x.max()) - float(at.max())
        else:
            continue
        margins[use.key] = max(margin, margins.get(use.key, (margin,))[0]), use.step.origin
    return margins


def size_limits(
    size: int, margins: dict[Hashable, tuple[float, Origin]], other_size: int, other: Dependencies
) -> list[SizeLimit]:
    """Compares the margins at two sizes of some axes, and returns the sizes at which one would be 0."""
    limits = {}
    for key, (there, origin) in margins_of(other).items():
        if key in margins and (slope := (there - margins[key][0]) / (other_size - size)):
            root = size - margins[key][0] / slope
            if 2 <= root <= _MAX_SIZE:
                limits[round(root)] = SizeLimit(round(root), math.ceil(1 / abs(slope)), origin)
    return [limits[root] for root in sorted(limits)]
