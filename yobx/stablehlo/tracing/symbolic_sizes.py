"""Traces a function with symbolic sizes for its dynamic axes.

JAX must prove that each op fits at every size. Where the function itself takes only some sizes, as with a table of 512
positions or an image that is halved four times, that proof fails. `size_ranges` then finds the sizes that the function
takes, and this module gives them to JAX as constraints. The file fails at the other sizes, as the function does.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import jax

from yobx._errors import ConversionError
from yobx._text import printable
from yobx.stablehlo.internals import WatchedScope
from yobx.stablehlo.tracing.arguments import Arguments
from yobx.stablehlo.tracing.functions import Function, Trace, trace, trace_refusal
from yobx.stablehlo.tracing.size_ranges import Range, RangeSearch, TraceGrows
from yobx.stablehlo.tracing.size_tests import SizeTests

#: These words mean something else in the expression of a symbolic size.
_RESERVED_NAMES = ("_", "max", "min", "mod", "floordiv")
_ADVICE = (
    "jax.export needs code that works on symbolic sizes: int(), len(), range(), NumPy and most comparisons do not,"
    " and docs/jax.md has rewrites. Or leave that axis static, or give jax.ShapeDtypeStruct inputs whose sizes come"
    " from jax.export.symbolic_shape, with the constraints that the code needs."
)


@dataclass
class SymbolicTrace:
    trace: Trace
    #: The user's arguments, with one name for axes that must be equal.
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
    for attempt in _attempts(function, arguments):
        try:
            return attempt()
        except ConversionError:
            raise
        except Exception as error:  # The user's code may raise anything.
            failure = error
    if not arguments.has_dynamic_axes:
        raise trace_refusal(failure) from failure
    raise trace_refusal(failure, "JAX cannot trace the function with dynamic sizes", _ADVICE) from failure


def _attempts(function: Function, arguments: Arguments) -> Iterator[Callable[[], SymbolicTrace]]:
    """Yields ways to trace the function. Each one constrains the sizes more than the one before."""
    traced = partial(_trace_within, function, arguments)
    yield partial(traced, {}, {}, unifies_quotients=False)
    if arguments.has_dynamic_axes:
        yield partial(traced, {}, {})
    if not arguments.example_sizes():
        return
    search = RangeSearch(function, arguments)

    def constrained(ranges: Mapping[str, Range], ties: Mapping[str, str], start: Mapping[str, int]) -> SymbolicTrace:
        if not function.may_tie_axes:
            _check_ties(search, ties, start)
        return traced(ranges, ties, start)

    start = search.accepted_start()
    with suppress(TraceGrows):
        ranges, ties = search.accepted_ranges(start)
        if ties or any(found != Range() for found in ranges.values()):
            yield partial(constrained, ranges, ties, start)
        # JAX cannot reason about a size that is a maximum with 0, as behind a window that may not fit.
        with suppress(ConversionError):
            with_elements = RangeSearch(function, arguments, needs_elements=True)
            start = with_elements.accepted_start()
            if (narrower := with_elements.accepted_ranges(start)) != (ranges, ties):
                yield partial(constrained, *narrower, start)


def _check_ties(search: RangeSearch, ties: Mapping[str, str], start: Mapping[str, int]) -> None:
    for pair in ties.items():
        if any(search.accepts({**start, axis: 1}) for axis in pair):
            raise ConversionError(
                f"JAX can trace the axes {pair[1]!r} and {pair[0]!r} only as equal, but the function also takes"
                " one of size 1, which it broadcasts. Give them one name, or make one static at size 1"
            )


def _trace_within(
    function: Function,
    arguments: Arguments,
    ranges: Mapping[str, Range],
    ties: Mapping[str, str],
    start: Mapping[str, int] | None = None,
    unifies_quotients: bool = True,
) -> SymbolicTrace:
    """Traces the function with the `ranges` as constraints. `ties` maps an axis to another that it must equal.

    `start` has a size for each axis that the function takes. It defaults to the sizes of the examples.
    """
    expressions, constraints = arguments.symbolic_sizes()
    values = {}
    for index, (axis, typical) in enumerate((start or arguments.example_sizes()).items()):
        if axis not in ties:
            is_plain = axis.isidentifier() and axis.isascii() and axis not in _RESERVED_NAMES
            variable, (step, low, high) = axis if is_plain else f"size_{index}", ranges.get(axis, Range())
            expressions[axis], values[variable] = f"{step}*{variable}", (typical or 2 * low) // step
            constraints += [f"{variable} >= {low // step}"] if low > step else []
            constraints += [f"{variable} <= {high // step}"] if high else []
    tests = SizeTests()
    scope = WatchedScope(constraints, tests.report, unifies_quotients)
    sizes = {axis: jax.export.symbolic_shape(text, scope=scope)[0] for axis, text in expressions.items()}
    shapes = arguments.shapes_at(sizes | {axis: sizes[other] for axis, other in ties.items()})
    with tests.listening():
        traced = trace(function, arguments, shapes)
    names: dict[Any, str] = dict(ties)
    limited = {axis: found for axis, found in ranges.items() if found != Range()}
    inputs = [replace(x, shape=tuple(names.get(n, n) for n in x.shape)) for x in arguments.inputs]
    return SymbolicTrace(traced, replace(arguments, inputs=inputs), shapes, values, tests, limited)
