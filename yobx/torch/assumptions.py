"""Checks the assumptions about sizes under which a model was traced.

A trace follows one path through Python code, such as `if x.shape[0] == 1`, and PyTorch records the condition. Most
conditions come from inside its own ops and change nothing. So each is broken on purpose, and the source is compared
with the traced graph at those sizes.
"""

from __future__ import annotations

import math
import re
from collections.abc import Callable, Hashable, Iterator, Mapping
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import sympy
import torch
from torch._guards import detect_fake_mode
from torch.fx import GraphModule, Node

from yobx._errors import ConversionError
from yobx._text import printable
from yobx._timing import FIRST_SECONDS
from yobx.parity.comparison import Tolerance, compare
from yobx.parity.reference import SourceError
from yobx.torch.arguments import example_sizes, resized
from yobx.torch.graphs import user_inputs
from yobx.torch.program import Program
from yobx.torch.running import as_source
from yobx.torch.tensors import as_array

Sizes = dict[Hashable, int]

_TORCH = str(Path(torch.__file__).parent)
#: The most elements that a trial's inputs may have, unless the examples have more.
_MOST_ELEMENTS = 1 << 21
_MOST_REJECTIONS = 16


@dataclass(frozen=True)
class _Condition:
    text: str
    variables: list[Hashable]
    holds: Callable[[Sizes], bool]
    #: The numbers in it, near which it is likely to break.
    numbers: list[int]
    #: The "file:line" outside PyTorch that asked.
    line: str | None = None


def check_assumptions(program: Program, replaced: Mapping[Node, GraphModule]) -> list[str]:
    """Raises where the traced graph is wrong at a size that the file would accept. Returns warnings."""
    return list(_Trials(program, replaced).warnings()) if example_sizes(program.arguments.leaves) else []


class _Trials:
    def __init__(self, program: Program, replaced: Mapping[Node, GraphModule]) -> None:
        self._program, self._replaced, self._leaves = program, replaced, program.arguments.leaves
        self._example = example_sizes(self._leaves)
        tensors = [
            pair
            for pair in zip(self._leaves, user_inputs(program.exported), strict=True)
            if torch.is_tensor(pair[0].value)
        ]
        places = [(port, x, like, i) for port, (x, like) in zip(program.inputs, tensors, strict=True) for i in x.axes]
        #: Each dynamic axis, with the size that PyTorch gave it.
        self._axes = [(x.axes[i], like.shape[i].node.expr) for _, x, like, i in places]
        self._labels = {x.axes[i]: str((port.shape or ())[i]) for port, x, _, i in places}
        self._symbols = {size: axis for axis, size in reversed(self._axes) if size.is_Symbol}
        #: For the sizes that were tried, whether the source accepted them.
        self._tried: dict[tuple[int, ...], bool] = {}
        self._draws, self._is_module = False, isinstance(program.source, torch.nn.Module)

    def warnings(self) -> Iterator[str]:
        for condition in self._conditions():
            is_settled = [self._try_outwards(condition, direction) for direction in (-1, 1)]
            if condition.line and not all(is_settled):
                where = f"{condition.text} ({condition.line})"
                yield f"The model was traced where {where}. Sizes too large to try may take another path."
        yield from self._on_empty_inputs() if self._is_module else ()

    def _try_outwards(self, condition: _Condition, direction: int) -> bool:
        """Breaks it as near to the example as the source accepts. False if only sizes too large to run break it."""
        # Two paths may agree where they meet, so one in the user's code is tried further out too.
        wanted, patience = (3, _MOST_REJECTIONS) if condition.line else (1, 3)
        accepted, rejected, least, most = 0, 0, 0, max(_MOST_ELEMENTS, 2 * self._elements(self._example))
        for distance, sizes in self._candidates(condition, direction):
            if distance < least or condition.holds(sizes):
                continue
            if self._elements(sizes) > most:
                return accepted + rejected > 0
            if self._is_accepted(sizes, condition):
                accepted, least = accepted + 1, 2 * distance + 1
            else:
                rejected += 1
            if accepted == wanted or rejected == patience:
                break
        return True

    def _on_empty_inputs(self) -> Iterator[str]:
        """PyTorch keeps no record of a test for emptiness. Where its own ops reject an empty input, so may the file."""
        for axis in {axis.variable: axis for axis in self._labels if not axis.low and axis.offset >= 0}.values():
            sizes = self._example | {axis.variable: 0}
            expected = self._run(sizes, None)
            results = None if expected is None else self._run(sizes, self._replaced)
            if expected is not None and results is not None and not self._agree(results, expected):
                label = printable(self._labels[axis])
                yield f"At {label} = 0 the model takes another path than the one that the file holds."

    def _conditions(self) -> Iterator[_Condition]:
        mode = detect_fake_mode(user_inputs(self._program.exported))
        assert mode is not None and mode.shape_env is not None
        seen = set()
        for guard in mode.shape_env.guards:
            claim, frame = guard.expr, guard.sloc.framework_loc
            claim = claim if claim.free_symbols <= self._symbols.keys() else mode.shape_env.replace(claim)
            is_users = hasattr(frame, "filename") and not frame.filename.startswith((_TORCH, "<"))
            if claim.free_symbols and claim.free_symbols <= self._symbols.keys() and (claim, is_users) not in seen:
                seen.add((claim, is_users))
                line = printable(f"{Path(frame.filename).name}:{frame.lineno}") if is_users else None
                numbers = [abs(int(number)) for number in claim.atoms(sympy.Number) if number.is_finite]
                yield _Condition(self._text(claim), self._variables(claim), partial(self._value, claim), numbers, line)
        for axis, size in self._axes:
            if self._symbols.get(size) != axis and size.free_symbols <= self._symbols.keys():
                variables = [axis.variable, *self._variables(size)]
                holds = partial(
                    lambda a, size, sizes: self._value(size, sizes) == a.scale * sizes[a.variable] + a.offset,
                    axis,
                    size,
                )
                yield _Condition(f"{self._labels[axis]} == {self._text(size)}", variables, holds, [])
        # The user's own export took this for granted, and so did the decompositions, without a record.
        for axis in self._labels if self._replaced and not self._is_module else ():
            holds = partial(lambda variable, sizes: sizes[variable] != 1, axis.variable)
            yield _Condition(f"{self._labels[axis]} != 1", [axis.variable], holds, [])

    def _variables(self, expression: Any) -> list[Hashable]:
        return list(
            dict.fromkeys(self._symbols[symbol].variable for symbol in sorted(expression.free_symbols, key=str))
        )

    def _text(self, expression: Any) -> str:
        labels = {str(symbol): self._labels[axis] for symbol, axis in self._symbols.items()}
        text = f"{expression.lhs} {expression.rel_op} {expression.rhs}" if expression.is_Relational else str(expression)
        return printable(re.sub(r"\w+", lambda word: labels.get(word[0], word[0]), text))

    def _value(self, expression: Any, sizes: Sizes) -> Any:
        values = {s: sympy.Integer(a.scale * sizes[a.variable] + a.offset) for s, a in self._symbols.items()}
        try:
            return expression.xreplace(values)
        except (ZeroDivisionError, AssertionError, TypeError):  # It divides by a size that is 0 here.
            return True

    def _candidates(self, condition: _Condition, direction: int) -> list[tuple[int, Sizes]]:
        """Sizes below or above the example's, by their distance. Conditions in the user's code get more of them."""
        groups = [[variable] for variable in condition.variables]
        groups += [condition.variables] * (len(groups) > 1)
        # Axes of one size often must stay equal, though the user did not say so.
        groups += [[v for v, size in self._example.items() if size == self._example[g[0]]] for g in groups]
        near = {n + step for n in (*condition.numbers, *self._example.values(), 2) for step in (-1, 0, 1)}
        reach, stride, least = (64, 1, 0) if condition.line else (2, 5, 1)
        found: dict[tuple[int, ...], tuple[int, Sizes]] = {}
        for group in groups:
            own = self._example[group[0]]
            doubled = [own << shift for shift in range(1, 21, stride)]
            for size in {*near, *range(own - reach, own + reach + 1), *doubled, own // 2, own // 4, least}:
                sizes = self._example | dict.fromkeys(group, size)
                is_allowed = all(a.low <= sizes[a.variable] <= (a.high or math.inf) for a, _ in self._axes)
                if is_allowed and size >= least and (size - own) * direction >= 0:
                    found.setdefault(tuple(sizes.values()), (abs(size - own), sizes))
        return sorted(found.values(), key=lambda pair: pair[0])

    def _elements(self, sizes: Sizes) -> int:
        shapes = (
            [x.axes[i].scale * sizes[x.axes[i].variable] if i in x.axes else n for i, n in enumerate(x.value.shape)]
            for x in self._leaves
            if x.axes
        )
        # A model's memory may grow with the square of a length, as in attention.
        return max(max(math.prod(shape), max(shape) ** 2 // 16) for shape in shapes)

    def _is_accepted(self, sizes: Sizes, condition: _Condition) -> bool:
        key = tuple(sizes.values())
        if key not in self._tried:
            expected = self._run(sizes, None)
            self._tried[key] = expected is not None
            if expected is not None and not self._agree(self._run(sizes, self._replaced), expected):
                at = ", ".join(
                    dict.fromkeys(
                        f"{self._labels[a]} = {a.scale * sizes[a.variable] + a.offset}" for a, _ in self._axes
                    )
                )
                line = f" ({condition.line})" if condition.line else ""
                raise ConversionError(
                    f"torch.export followed the model where {condition.text}{line}, and at {printable(at)} the model"
                    " does something else. Branch with torch.cond, or rule such sizes out with"
                    " torch.export.Dim(name, min=..., max=...), or give axes that are always equal one name."
                )
        return self._tried[key]

    def _run(self, sizes: Sizes, replaced: Mapping[Node, GraphModule] | None) -> list[Any] | None:
        try:
            with as_source(FIRST_SECONDS if self._program.may_run_forever() else None):
                torch.default_generator.manual_seed(0)
                values, before = [_telling(resized(leaf, sizes)) for leaf in self._leaves], torch.get_rng_state()
                results = self._program.call(values, {}, replaced)
                self._draws |= not torch.equal(before, torch.get_rng_state())
                return [*map(as_array, results)]
        except SourceError:
            return None

    def _agree(self, results: list[Any] | None, expected: list[Any]) -> bool:
        if results is None or len(results) != len(expected):
            return False
        if all(compare(a, b, 0.0).problem is None for a, b in zip(results, expected, strict=True)):
            return True
        # Another layout in memory, or a decomposition, rounds in another way and draws in another order.
        allowed = Tolerance(precisions=self._program.float_dtypes()).allowed
        return all(
            compare(a, b, math.inf if self._draws else 10 * allowed(b)).problem is None
            for a, b in zip(results, expected, strict=True)
        )


def _telling(value: Any) -> Any:
    """An example of all zeros or all ones may give equal results on both paths."""
    if torch.is_tensor(value) and value.is_floating_point() and value.numel() > 1 and value.min() == value.max():
        return value + torch.rand_like(value) if not value.min() else value * torch.rand_like(value)
    return value
