"""Makes a random model repeatable, so that its values can be compared with a file's."""

from __future__ import annotations

from dataclasses import dataclass
from statistics import NormalDist


@dataclass(frozen=True)
class FixedDraws:
    """Each element that a random op draws is the same `quantile` of the op's distribution.

    One value for all elements does not depend on the layout or the order in which either side draws.
    """

    quantile: float
    #: Whether to follow yobx's converters. A generator then starts at a state that the quantile sets, and its seeded
    #: ops run as they are. A class is drawn at the quantile of the cumulative weights, and a shuffle changes nothing.
    as_converted: bool = False

    @property
    def normal(self) -> float:
        return NormalDist().inv_cdf(self.quantile)

    @property
    def truncated_normal(self) -> float:
        """The draw from a standard normal distribution that is cut off at two deviations."""
        tail = NormalDist().cdf(-2)
        return NormalDist().inv_cdf(tail + (1 - 2 * tail) * self.quantile)
