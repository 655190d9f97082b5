"""Traces a function with symbolic sizes for its dynamic axes.

JAX must prove that each op fits at every size. Where the function itself takes only some sizes, as with a table of 512
positions or an image that is halved four times, that proof fails. yobx then finds the sizes that the function takes, by
tracing it at fixed ones, and gives them to JAX as constraints. The file fails at the other sizes, as the function does.
"""

from __future__ import annotations

import re
import traceback
from bisect import bisect_left
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cache, partial
from itertools import chain, combinations, islice
from typing import Any, NamedTuple

import jax

from yobx._errors import ConversionError
from yobx._text import brief, printable
from yobx.frontend.user_lines import users_line
from yobx.stablehlo.internals import WatchedScope
from yobx.stablehlo.tracing.arguments import Arguments
from yobx.stablehlo.tracing.functions import Function, Trace, trace
from yobx.stablehlo.tracing.size_tests import SizeTests

#: A function that takes this size is taken to have no upper bound.
_UNBOUNDED = 1 << 17
#: By how many equations or constant elements a trace may grow at another size.
_SLACK = 100
#: Where the user gave no example, the sizes to try for the axes after the first.
_GUESSES = (32, 224, 256, 8, 2)
_MOST_GROUPS = 32
#: JAX's sentences about the function that it traces, which is yobx's wrapper.
_OWN_FUNCTION = re.compile(r"The error occurred while tracing the function flat .*")
_ADVICE = (
    "jax.export needs code that works on symbolic sizes: int(), len(), range(), NumPy and most comparisons do not,"
    " and docs/jax.md has rewrites. Or leave that axis static, or give jax.ShapeDtypeStruct inputs whose sizes come"
    " from jax.export.symbolic_shape, with the constraints that the code needs."
)


class _TraceGrows(Exception):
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


@dataclass
class SymbolicTrace:
    trace: Trace
    #: The user's, in which axes that must be equal have one name.
    arguments: Arguments
    #: The symbolic shape of each input.
    shapes: list[tuple[Any, ...]]
    #: A value for each of JAX's size variables, where one is known.
    start: dict[str, int]
    tests: SizeTests
    #: For each axis at which the function takes only some sizes, those sizes.
    ranges: dict[str, Range]

    @property
    def warnings(self) -> list[str]:
        return [
            printable(f"The axis {axis!r} must be {found}. The file fails at other sizes.")
            for axis, found in self.ranges.items()
        ]


def trace_symbolically(function: Function, arguments: Arguments) -> SymbolicTrace:
    sizes = _Sizes(function, arguments)
    for attempt in _attempts(sizes, _Sizes(function, arguments, needs_elements=True)):
        try:
            return attempt()
        except ConversionError:
            raise
        except Exception as error:  # The user's code may raise anything.
            failure = error
    if not sizes.given and not sizes.expressions:
        raise _refusal("JAX cannot trace the function", failure, "") from failure
    raise _refusal("JAX cannot trace the function with dynamic sizes", failure, _ADVICE) from failure


def _attempts(sizes: _Sizes, with_elements: _Sizes) -> Iterator[Callable[[], SymbolicTrace]]:
    """Yields ways to trace the function, which ask ever more of its sizes."""
    yield partial(sizes.traced, {}, {}, unifies_quotients=False)
    if sizes.given or sizes.expressions:
        yield partial(sizes.traced, {}, {})
    if not sizes.given:
        return
    start = sizes.accepted_start()
    with suppress(_TraceGrows):
        ranges, ties = sizes.accepted_ranges(start)
        if ties or any(found != Range() for found in ranges.values()):
            yield partial(sizes.traced, ranges, ties, start)
        # JAX cannot reason about a size that is a maximum with 0, as behind a window that may not fit.
        with suppress(ConversionError):
            start = with_elements.accepted_start()
            if (narrower := with_elements.accepted_ranges(start)) != (ranges, ties):
                yield partial(sizes.traced, *narrower, start)


def _refusal(problem: str, error: Exception, advice: str) -> ConversionError:
    if "trace level" in str(error):
        advice = "The function changes an NNX module that it closes over. Pass the module itself, or a partial of it."
    message = _OWN_FUNCTION.sub("", str(error))
    frames = reversed(traceback.extract_tb(error.__traceback__))
    line = users_line(((frame.filename, frame.lineno or 0) for frame in frames), ())
    return ConversionError(
        f"{problem}{f' ({line})' if line else ''}: {type(error).__name__}: {brief(message)}\n{advice}".strip()
    )


class _Sizes:
    def __init__(self, function: Function, arguments: Arguments, needs_elements: bool = False) -> None:
        """With `needs_elements`, a size at which an inner array is empty counts as one that the function rejects."""
        self._function, self._arguments, self._needs_elements = function, arguments, needs_elements
        self.expressions, self._constraints = arguments.symbolic_sizes()
        #: For each other dynamic axis, its size in the user's example, or None.
        self.given: dict[str, int | None] = {}
        for x in arguments.inputs:
            for axis, size in zip(x.shape, x.given_shape, strict=True):
                if isinstance(axis, str) and axis not in self.expressions:
                    self.given[axis] = self.given.get(axis) or size or None
        self._error_at = cache(self._error_at_sizes)
        self._first_extent: tuple[int, int] | None = None

    def traced(
        self,
        ranges: Mapping[str, Range],
        ties: Mapping[str, str],
        start: Mapping[str, int] | None = None,
        unifies_quotients: bool = True,
    ) -> SymbolicTrace:
        """`ties` maps an axis to another that it must equal."""
        if start is not None and not self._function.may_tie_axes:
            self._check_ties(ties, start)
        tests, constraints, texts, values = SizeTests(), list(self._constraints), dict(self.expressions), {}
        for index, axis in enumerate(self.given):
            if axis not in ties:
                is_plain = axis.isidentifier() and axis.isascii() and axis not in ("_", "max", "min", "mod", "floordiv")
                variable, (step, low, high) = axis if is_plain else f"size_{index}", ranges.get(axis, Range())
                texts[axis], values[variable] = f"{step}*{variable}", ((start or self.given)[axis] or 2 * low) // step
                constraints += [f"{variable} >= {low // step}"] if low > step else []
                constraints += [f"{variable} <= {high // step}"] if high else []
        scope = WatchedScope(constraints, tests.report, unifies_quotients)
        sizes = {axis: jax.export.symbolic_shape(text, scope=scope)[0] for axis, text in texts.items()}
        shapes = self._shapes(sizes | {axis: sizes[other] for axis, other in ties.items()})
        with tests.listening():
            traced = trace(self._function, self._arguments, shapes)
        names: dict[Any, str] = dict(ties)
        limited = {axis: found for axis, found in ranges.items() if found != Range()}
        inputs = [replace(x, shape=tuple(names.get(n, n) for n in x.shape)) for x in self._arguments.inputs]
        return SymbolicTrace(traced, replace(self._arguments, inputs=inputs), shapes, values, tests, limited)

    def _check_ties(self, ties: Mapping[str, str], start: Mapping[str, int]) -> None:
        for pair in ties.items():
            if any(self._accepts({**start, axis: 1}) for axis in pair):
                raise ConversionError(
                    f"JAX can trace the axes {pair[1]!r} and {pair[0]!r} only as equal, but the function also takes"
                    " one of size 1, which it broadcasts. Give them one name, or make one static at size 1"
                )

    def _shapes(self, sizes: Mapping[str, Any]) -> list[tuple[Any, ...]]:
        return [tuple(sizes[n] if isinstance(n, str) else n for n in x.shape) for x in self._arguments.inputs]

    def _error_at_sizes(self, *sizes: int) -> Exception | None:
        scope = jax.export.SymbolicScope(self._constraints)
        own = {axis: jax.export.symbolic_shape(text, scope=scope)[0] for axis, text in self.expressions.items()}
        shapes = self._shapes(own | dict(zip(self.given, sizes, strict=True)))
        try:
            closed = trace(self._function, self._arguments, shapes).closed
        except Exception as error:
            return error
        if self._needs_elements and any(0 in getattr(y.aval, "shape", ()) for x in closed.eqns for y in x.outvars):
            return ValueError("an inner array is empty")
        extent = len(closed.eqns), sum(x.size for x in closed.consts)
        self._first_extent = self._first_extent or extent
        if any(now > 2 * first + _SLACK for now, first in zip(extent, self._first_extent, strict=True)):
            raise _TraceGrows
        return None

    def _accepts(self, sizes: Mapping[str, int]) -> bool:
        return self._error_at(*sizes.values()) is None

    def accepted_start(self) -> dict[str, int]:
        leading = {x.shape[0] for x in self._arguments.inputs if x.shape}
        starts = [{a: size or (2 if a in leading else guess) for a, size in self.given.items()} for guess in _GUESSES]
        for start in starts:
            if self._accepts(start):
                return start
        error = self._error_at(*starts[0].values())
        assert error is not None
        raise _refusal("JAX cannot trace the function", error, "") from error

    def accepted_ranges(self, start: dict[str, int]) -> tuple[dict[str, Range], dict[str, str]]:
        def range_of(*axes: str) -> Range | None:
            return _range_around(start[axes[0]], lambda size: self._accepts(start | dict.fromkeys(axes, size)))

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


def _groups_with(axis: str, others: list[str]) -> Iterator[tuple[str, ...]]:
    """Yields the sets of axes that may have to be equal, the smallest first. Two inputs may each have a mask."""
    smaller = chain.from_iterable(combinations(others, count) for count in range(1, len(others)))
    return ((axis, *rest) for rest in chain(islice(smaller, _MOST_GROUPS), [others] if others else []))


def _divisors(number: int) -> Iterator[int]:
    return (divisor for divisor in range(1, number + 1) if number % divisor == 0)


def _range_around(start: int, accepts: Callable[[int], bool]) -> Range | None:
    """Returns the range that the function takes, or None unless that is the form of the sizes that it takes."""

    def goes_on(step: int) -> bool:
        return accepts(start + step) or (start - step > 1 and accepts(start - step))  # A size of 1 broadcasts.

    step = next(filter(goes_on, _divisors(start)), None)
    if step is None or (step > 1 and any(accepts(start + offset) for offset in {1, -1, step // 2, step - 1})):
        return None
    low = (
        step
        if accepts(step) and accepts(min(2 * step, start))
        else step + step * bisect_left(range(step, start, step), True, key=accepts)
    )
    while accepts(2 * start):
        if (start := 2 * start) > _UNBOUNDED:
            return Range(step, low)
    above = range(start, 2 * start, step)
    return Range(step, low, above[bisect_left(above, True, key=lambda size: not accepts(size)) - 1])
