"""How an op reacts to rounding and to sizes, and what it leaves undefined. This tells a fault from noise."""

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
    #: The op scales its first operand before it jumps, so its own rounding decides a value next to a boundary.
    QUANTIZES = auto()
    #: The op returns positions, as ArgMax does. Among equal floats any position is right, since rounding could decide.
    TIES = auto()
    #: The framework does not define the order of equal values, so among integers too any position is right.
    ANY_ORDER = auto()
    #: The op picks boxes by the scores in its second operand, and takes equal scores in any order.
    PICKS_BY_SCORE = auto()
    #: In this run the op has met equal scores, whose order the kernel leaves to its C++ library.
    MET_EQUAL_SCORES = auto()
    #: The op adds up many terms. They may cancel, while their rounding errors do not.
    SUMS = auto()
    #: The signs of the result's vectors are the kernel's choice, as in a QR factorisation.
    FREE_SIGNS = auto()
    #: The result is uninitialised memory.
    UNDEFINED = auto()
    #: The results after the third are the kernel's working space, as in TensorFlow's batch normalisation.
    WORKSPACE = auto()
    #: The op casts. From a float that an integer dtype cannot hold, any result is right.
    CASTS = auto()
    #: Kernels approximate the op with a small absolute error, which is large relative to a result near 0.
    APPROXIMATES = auto()
    #: The result stops changing as the operand grows, as in Sigmoid and Softmax.
    SATURATES = auto()
    #: The op interpolates at coordinates, whose rounding error grows with the size of the axis.
    INTERPOLATES = auto()
    #: The op slides a window, as Conv does. Its result means nothing unless one window fits.
    SLIDES = auto()
    #: The op factorises square matrices, so its work grows with the cube of their side.
    FACTORISES = auto()
    #: The result depends on the operand's shape, and not on its values.
    MEASURES = auto()


def behavior_table(table: Mapping[Behavior, str]) -> Callable[[str], Behavior]:
    """Makes the lookup for a table that lists op types for each behaviour. In an op type, * stands for any text."""
    by_patterns = {patterns: behavior for behavior, patterns in table.items()}
    return cache(lambda op_type: reduce(or_, entries_for(op_type, by_patterns), Behavior.SMOOTH))
