"""Finds a small set of a model's parts to put back in float32, so that its error is small enough.

Parts are ranked by the error that each causes alone, which also works where several overflow. The shortest head of
that ranking that is enough is then found by bisection. A large model is ranked in groups first, so the number of
trials does not grow with the graph.
"""

from __future__ import annotations

import logging
from bisect import bisect_left
from collections.abc import Callable, Collection, Sequence
from itertools import chain

from yobx.precision.parts import Part

_MOST_GROUPS, _ROUNDS = 32, 3
_log = logging.getLogger(__name__)

#: Returns the error of the model in which the parts with these keys are lowered.
ErrorOf = Callable[[Collection[str]], float]


def lowered_without(parts: Sequence[Part], restored: Collection[Part]) -> set[str]:
    """Returns the keys of the parts that stay low. Putting back a weight also puts back the arithmetic with it."""
    keys = {part.key for part in restored}
    return {part.key for part in parts if part.key not in keys and keys.isdisjoint(part.weights)}


def parts_to_restore(parts: Sequence[Part], quick_error: ErrorOf, error: ErrorOf, aim: float) -> list[Part]:
    """Returns the parts to put back so that the error is within `aim`. `quick_error` serves only to rank them.

    The error must be above `aim` with all parts lowered, and within it with none.
    """
    restored = list(parts)
    for _ in range(_ROUNDS):
        groups = _groups(restored)
        ranked = _ranked(groups, parts, quick_error)

        def is_enough(count: int, ranked: list[list[Part]] = ranked) -> bool:
            head = list(chain(*ranked[:count]))
            found = error(lowered_without(parts, head))
            _log.info("Trying %d of %d parts in float32: the error would be %.2g%%", len(head), len(parts), 100 * found)
            return found <= aim

        count = bisect_left(range(len(ranked)), True, lo=1, key=is_enough)
        chosen = set(chain(*ranked[:count]))
        if len(chosen) == len(restored) > _MOST_GROUPS or all(len(group) == 1 for group in ranked[:count]):
            return [part for part in restored if part in chosen]
        restored = [part for part in restored if part in chosen]
    return restored


def _groups(parts: Sequence[Part]) -> list[list[Part]]:
    """Cuts the parts into runs of neighbours. Weights and arithmetic stay apart, since only weights cost bytes."""
    size = -(-len(parts) // _MOST_GROUPS)
    kinds = ([part for part in parts if part.is_weight is is_weight] for is_weight in (True, False))
    return [kind[start : start + size] for kind in kinds for start in range(0, len(kind), size)]


def _ranked(groups: list[list[Part]], parts: Sequence[Part], error: ErrorOf) -> list[list[Part]]:
    """Sorts the groups by the squared error that putting each back removes, for what that costs."""
    saved_bytes = sum(part.saved_bytes for part in parts) or 1
    scores = []
    for number, group in enumerate(groups, 1):
        _log.info("Ranking the layers by their error: %d of %d", number, len(groups))
        alone = error({key for part in group for key in (part.key, *part.weights)})
        cost = len(group) / len(parts) + 4 * sum(part.saved_bytes for part in group) / saved_bytes
        scores.append(alone**2 / cost)
    return [groups[number] for number in sorted(range(len(groups)), key=lambda number: -scores[number])]
