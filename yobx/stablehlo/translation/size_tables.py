"""Compares and simplifies formulas for sizes, by tabulating their values.

JAX writes the height after a strided convolution as `(h + padding - 3) // 2 + 1`, with the padding's formula inside,
and each further layer nests deeper. From some `h` on, such a formula repeats with a period and grows by the same amount
in each period. So its values up to two periods past that point settle all the others.
"""

from __future__ import annotations

import math
from fractions import Fraction
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from yobx.stablehlo.translation.sizes import Atom, Formula, Size, atoms_of, larger, size_from, terms_of

_LONGEST_TABLE, _LARGEST_GRID = 1 << 16, 1 << 22


class _Trend(NamedTuple):
    """From `start` on, a formula grows by `slope * period` in each `period`."""

    start: int
    period: int
    slope: Fraction


def tabulate(*sizes: Size) -> list[np.ndarray] | None:
    """Returns the values of each size where its axis is 0, 1, 2 and so on, as far as is needed to compare them.

    Returns None unless the sizes depend on the same one axis, and grow no faster than it does by a constant factor.
    """
    if len(_leaves(*sizes)) > 1 or (length := _length([*map(_trend, sizes)])) is None:
        return None
    return [_values(size, length) for size in sizes]


def simplified(size: Size) -> Size:
    """Returns an equal size in the form `(a * axis + b) // c` or `max(that, 0)`, if there is one."""
    if not isinstance(size, Formula) or all(atom.kind not in ("//", "max") for atom in atoms_of(size)):
        return size
    if (tables := tabulate(size)) is None or (trend := _trend(size)) is None:
        return size
    (values,), (axis,), (rise, run) = tables, _leaves(size), trend.slope.as_integer_ratio()
    steps = np.arange(len(values))
    offset = int((run * values - rise * steps)[trend.start :].max())
    line, formula = (rise * steps + offset) // run, (rise * size_from(axis) + offset) // run
    if np.array_equal(values, line):
        return formula
    return larger(formula, 0) if np.array_equal(values, np.maximum(line, 0)) and line[-1] >= 0 <= rise else size


def always_equal(a: Size, b: Size) -> bool:
    """Whether two sizes are known to be equal wherever no axis is empty. They may depend on several axes.

    Along each axis their difference is a polynomial for each place in the period, so it has only as many roots as its
    degree unless it is 0 throughout.
    """
    difference = a - b
    if not isinstance(difference, Formula):
        return difference == 0
    by_axis: dict[Atom, set[Atom]] = {}
    for atom in {atom for atoms in difference.terms for atom in atoms}:
        by_axis.setdefault(min(_leaves(size_from(atom))), set()).add(atom)
    degree = max(map(len, difference.terms))
    values: dict[Atom, Any] = {}
    for position, atoms in enumerate(by_axis.values()):
        sizes = [*map(size_from, atoms)]
        length = _length([*map(_trend, sizes)], degree + 1) if len(_leaves(*sizes)) == 1 else None
        if length is None or length ** len(by_axis) > _LARGEST_GRID or length**degree > 1 << 40:
            return False
        values |= {atom: _values_of_atom(atom, length)[1:].reshape(-1, *[1] * position) for atom in atoms}
    return not np.any(
        sum(factor * math.prod(map(values.__getitem__, atoms)) for atoms, factor in difference.terms.items())
    )


def _leaves(*sizes: Size) -> set[Atom]:
    return {atom for size in sizes for atom in atoms_of(size) if atom.kind not in ("//", "max")}


def _length(trends: list[_Trend | None], periods: int = 2) -> int | None:
    known = [trend for trend in trends if trend is not None]
    if len(known) < len(trends):
        return None
    length = max(trend.start for trend in known) + periods * math.lcm(*(trend.period for trend in known)) + 1
    return length if length <= _LONGEST_TABLE else None


@lru_cache(4096)
def _trend(size: Size) -> _Trend | None:
    total = _Trend(0, 1, Fraction(0))
    for atoms, factor in terms_of(size).items():
        if atoms:
            if len(atoms) > 1 or (part := _trend_of_atom(atoms[0])) is None:
                return None
            start, period = max(total.start, part.start), math.lcm(total.period, part.period)
            total = _Trend(start, period, total.slope + factor * part.slope)
    return total


def _trend_of_atom(atom: Atom) -> _Trend | None:
    if atom.kind not in ("//", "max"):
        return _Trend(0, 1, Fraction(1)) if atom.kind == "axis" else None
    left, right = map(_trend, atom.operands)
    if left is None or right is None or (length := _length([left, right])) is None:
        return None
    if atom.kind == "//":
        slope = left.slope / atom.operands[1]
        return _Trend(left.start, math.lcm(left.period, slope.denominator), slope)
    start, period = max(left.start, right.start), math.lcm(left.period, right.period)
    if left.slope != right.slope:  # The steeper one wins once it has made up the largest gap.
        gap = int(abs(_values(atom.operands[0] - atom.operands[1], length)[start : start + period]).max())
        start += period * math.ceil(gap / abs(left.slope - right.slope) / period)
    return _Trend(start, period, max(left.slope, right.slope))


def _values(size: Size, length: int) -> np.ndarray:
    total = np.zeros(length, np.int64)
    for atoms, factor in terms_of(size).items():
        total += factor * (_values_of_atom(atoms[0], length) if atoms else 1)
    return total


def _values_of_atom(atom: Atom, length: int) -> np.ndarray:
    if atom.kind == "axis":
        return np.arange(length)
    function = np.floor_divide if atom.kind == "//" else np.maximum
    return function(*(_values(operand, length) for operand in atom.operands))
