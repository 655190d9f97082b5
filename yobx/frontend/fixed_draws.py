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
    #: Whether the quantile only sets the state of the source's generators, whose seeded ops then run as they are.
    sets_generators: bool = False

    @property
    def normal(self) -> float:
        return NormalDist().inv_cdf(self.quantile)

    @property
    def truncated_normal(self) -> float:
        """The draw from a standard normal distribution that is cut off at two deviations."""
        tail = NormalDist().cdf(-2)
        return NormalDist().inv_cdf(tail + (1 - 2 * tail) * self.quantile)
