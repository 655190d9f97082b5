"""Finds the sizes that a function takes for each dynamic axis, by tracing it at fixed sizes."""

from __future__ import annotations

from bisect import bisect_left
from collections.abc import Callable, Iterator, Mapping
from functools import cache
from itertools import chain, combinations, islice
from typing import NamedTuple

import jax

from yobx._errors import ConversionError
from yobx.stablehlo.tracing.arguments import Arguments
from yobx.stablehlo.tracing.functions import Function, trace, trace_refusal

#: A function that takes this size is taken to have no upper bound.
_UNBOUNDED = 1 << 17
#: By how many equations or constant elements a trace may grow at another size.
_SLACK = 100
#: Where the user gave no example, the sizes to try for the axes after the first.
_GUESSES = (32, 224, 256, 8, 2)
_MOST_GROUPS = 32


class TraceGrows(Exception):
    """The function loops over a size in Python, or computes with it in NumPy. No constraint would help."""


class Range(NamedTuple):
    """The multiples of `step` from `low` to `high`."""

    step: int = 1
    low: int = 1
    high: int | None = None

    def __str__(self) -> str:
        parts = [f"a multiple of {self.step}"] if self.step > 1 else []
        parts += [f"at least {self.low}"] if self.low > self.step else []
        return " and ".join([*parts, *([f"at most {self.high}"] if self.high else [])])


class RangeSearch:
    """Searches the axes for which the user has given no symbolic size of JAX's."""

    def __init__(self, function: Function, arguments: Arguments, needs_elements: bool = False) -> None:
        """With `needs_elements`, a size at which an inner array is empty counts as one that the function rejects."""
        self._function, self._arguments, self._needs_elements = function, arguments, needs_elements
        self._expressions, self._constraints = arguments.symbolic_sizes()
        self._example_sizes = arguments.example_sizes()
        self._error_at = cache(self._try_sizes)
        #: The numbers of equations and of constant elements in the first trace that succeeded.
        self._first_extent: tuple[int, int] | None = None

    def accepts(self, sizes: Mapping[str, int]) -> bool:
        return self._error_at(*sizes.values()) is None

    def accepted_start(self) -> dict[str, int]:
        """Returns sizes that the function takes: those of the examples, and guesses for the other axes."""
        leading = {x.shape[0] for x in self._arguments.inputs if x.shape}
        starts = [
            {a: size or (2 if a in leading else guess) for a, size in self._example_sizes.items()} for guess in _GUESSES
        ]
        for start in starts:
            if self.accepts(start):
                return start
        error = self._error_at(*starts[0].values())
        assert error is not None
        raise trace_refusal(error) from error

    def accepted_ranges(self, start: dict[str, int]) -> tuple[dict[str, Range], dict[str, str]]:
        """Returns the range of each axis around `start`, and for each tied axis the one that it must equal."""

        def range_of(*axes: str) -> Range | None:
            return _range_around(start[axes[0]], lambda size: self.accepts(start | dict.fromkeys(axes, size)))

        ranges = {axis: found for axis in start if (found := range_of(axis)) is not None}
        ties: dict[str, str] = {}
        for axis in start:
            if axis not in ranges and axis not in ties:
                free = [x for x in start if x not in {axis, *ranges, *ties} and start[x] == start[axis]]
                group = next((group for group in _groups_with(axis, free) if range_of(*group)), None)
                if group is None or (found := range_of(*group)) is None:
                    raise ConversionError(
                        f"the axis {axis!r} cannot be dynamic: the function takes the size {start[axis]} there, and no"
                        " range of sizes around it. Leave it static, or give one name to axes that must be equal"
                    )
                ranges[axis] = found
                ties |= dict.fromkeys(group[1:], axis)
        return ranges, ties

    def _try_sizes(self, *sizes: int) -> Exception | None:
        """Traces the function with a size for each searched axis, and returns its error, or None."""
        scope = jax.export.SymbolicScope(self._constraints)
        symbolic = {axis: jax.export.symbolic_shape(text, scope=scope)[0] for axis, text in self._expressions.items()}
        shapes = self._arguments.shapes_at(symbolic | dict(zip(self._example_sizes, sizes, strict=True)))
        try:
            closed = trace(self._function, self._arguments, shapes).closed
        except Exception as error:
            return error
        if self._needs_elements and any(0 in getattr(y.aval, "shape", ()) for x in closed.eqns for y in x.outvars):
            return ValueError("an inner array is empty")
        extent = len(closed.eqns), sum(x.size for x in closed.consts)
        self._first_extent = self._first_extent or extent
        if any(now > 2 * first + _SLACK for now, first in zip(extent, self._first_extent, strict=True)):
            raise TraceGrows
        return None


def _groups_with(axis: str, others: list[str]) -> Iterator[tuple[str, ...]]:
    """Yields the sets of axes that may have to be equal, the smallest first. Two inputs may each have a mask."""
    smaller = chain.from_iterable(combinations(others, count) for count in range(1, len(others)))
    return ((axis, *rest) for rest in chain(islice(smaller, _MOST_GROUPS), [others] if others else []))


def _divisors(number: int) -> Iterator[int]:
    return (divisor for divisor in range(1, number + 1) if number % divisor == 0)


def _range_around(start: int, accepts: Callable[[int], bool]) -> Range | None:
    """Returns the accepted sizes around `start`, or None if they do not form a `Range`."""

    def accepts_neighbour(step: int) -> bool:
        return accepts(start + step) or (start - step > 1 and accepts(start - step))  # A size of 1 broadcasts.

    step = next(filter(accepts_neighbour, _divisors(start)), None)
    if step is None or (step > 1 and any(accepts(start + offset) for offset in {1, -1, step // 2, step - 1})):
        return None
    low = step
    if not (accepts(step) and accepts(min(2 * step, start))):
        low += step * bisect_left(range(step, start, step), True, key=accepts)
    while accepts(2 * start):
        if (start := 2 * start) > _UNBOUNDED:
            return Range(step, low)
    above = range(start, 2 * start, step)
    return Range(step, low, above[bisect_left(above, True, key=lambda size: not accepts(size)) - 1])
