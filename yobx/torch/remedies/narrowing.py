"""Narrows dynamic axes so that a condition on their sizes holds, and keeps as many sizes as it can."""

from __future__ import annotations

import math
from collections.abc import Collection, Hashable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import sympy

from yobx.torch.tracing.arguments import Axis, Leaf
from yobx.torch.tracing.size_conditions import SizeSpace
from yobx.torch.tracing.size_sums import possible_sums

#: Up to this distance from the example each size is tried. Beyond it, a condition is taken to change only once.
_NEAR = 1024
_LARGEST_SIZE = 2**40


def without(leaves: Sequence[Leaf], variables: Collection[Hashable]) -> list[Leaf]:
    """Returns the leaves with the axes of these variables static."""
    return _changed(leaves, dict.fromkeys(variables))


def _changed(leaves: Sequence[Leaf], axes: Mapping[Hashable, Axis | None]) -> list[Leaf]:
    """Returns the leaves with another axis, or a static one, in place of each variable in `axes`."""

    def new_axes(leaf: Leaf) -> dict[int, Axis]:
        pairs = ((index, axes.get(axis.variable, axis)) for index, axis in leaf.axes.items())
        return {index: axis for index, axis in pairs if axis is not None}

    return [replace(leaf, axes=new_axes(leaf)) for leaf in leaves]


def narrowed(space: SizeSpace, claim: Any) -> list[Leaf]:
    """Returns the leaves with axes that rule out sizes at which `claim` is false."""
    places = space.input_axes.items()
    axes = {p.axis.variable: replace(p.axis, name=p.label, variable=p.label) for _, p in places}
    derived = {p.axis.variable for _, p in places if (p.axis.scale, p.axis.offset) != (1, 0)}
    *others, last = involved = [*dict.fromkeys(p.axis.variable for symbol, p in places if symbol in claim.free_symbols)]
    if derived.intersection(involved):
        return without(space.leaves, [last])
    if not others:
        return _changed(space.leaves, {last: _bounded(space, claim, last, axes[last])})
    if len(others) == 1 and space.example[others[0]] == space.example[last] and isinstance(claim, sympy.Eq):
        return _changed(space.leaves, dict.fromkeys(involved, axes[others[0]]))
    # Of several sums, the one with the last axes is the least likely to hold a batch.
    sizes = {v: size for v, size in reversed(space.example.items()) if v not in derived and v not in space.named_sums}
    for total, found in possible_sums(sizes):
        if total in involved and {total, *found.factors} >= {*involved}:
            terms = {variable: axis for variable, axis in axes.items() if variable in found.factors}
            name = "+".join([*(str(axis.name) for axis in terms.values()), *["1"] * found.offset])
            return _changed(space.leaves, {**terms, total: Axis(name, name)})
    return without(space.leaves, [last])


def _bounded(space: SizeSpace, claim: Any, variable: Hashable, axis: Axis) -> Axis | None:
    """Returns the axis with the widest bounds or the finest steps that satisfy the claim, or None for a static one."""
    own = space.example[variable]

    def holds(size: int) -> bool:
        is_allowed = axis.low <= size <= (axis.high or math.inf)
        return is_allowed and space.holds(claim, space.example | {variable: size})

    def last_holding(direction: int) -> int:
        good = own
        while abs(good - own) < _NEAR and holds(good + direction):
            good += direction
        bad = good + direction if abs(good - own) < _NEAR else _LARGEST_SIZE + 1 if direction > 0 else -1
        while abs(bad - good) > 1:
            middle = (good + bad) // 2
            good, bad = (middle, bad) if holds(middle) else (good, middle)
        return good

    if not holds(own):
        return None
    steps = [int(x.args[1]) for x in claim.atoms(sympy.Function) if "Mod" in type(x).__name__ and x.args[1].is_Integer]
    if (step := math.lcm(*steps)) > 1 and space.holds(claim, space.example | {variable: own + step}):
        high = axis.high and (axis.high - own % step) // step
        return replace(axis, low=max(-((own % step - axis.low) // step), 0), high=high, scale=step, offset=own % step)
    low, high = last_holding(-1), last_holding(1)
    return replace(axis, low=low, high=None if high == _LARGEST_SIZE else high) if low < high else None
