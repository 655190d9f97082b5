"""How an op reacts to rounding, and what it leaves undefined. The diagnosis needs this to tell a fault from noise."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from enum import Flag, auto
from functools import cache, reduce
from operator import or_

from yobx.frontend.op_catalog import entries_for


class Behavior(Flag):
    SMOOTH = 0
    #: The last bit of an operand can move the result by a whole step, as in Floor.
    JUMPS = auto()
    #: The op returns positions, and among equal values any position is right, as in ArgMax.
    TIES = auto()
    #: The op adds up many terms. They may cancel, while their rounding errors do not.
    SUMS = auto()
    #: The signs of the result's vectors are the kernel's choice, as in a QR factorisation.
    FREE_SIGNS = auto()
    #: The result is uninitialised memory.
    UNDEFINED = auto()
    #: The results after the third are the kernel's working space, as in TensorFlow's batch normalisation.
    WORKSPACE = auto()


def behavior_table(table: Mapping[Behavior, str]) -> Callable[[str], Behavior]:
    """Makes the lookup for a table that lists op types for each behaviour. In an op type, * stands for any text."""
    by_patterns = {patterns: behavior for behavior, patterns in table.items()}
    return cache(lambda op_type: reduce(or_, entries_for(op_type, by_patterns), Behavior.SMOOTH))
