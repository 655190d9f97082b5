"""Conditions on the sizes of a program's inputs, and the sizes at which to test them."""

from __future__ import annotations

import math
import re
from collections.abc import Iterator, Sequence
from itertools import product
from pathlib import Path
from typing import Any, NamedTuple

import sympy
import torch
from torch.export import ExportedProgram

from yobx._text import printable
from yobx.frontend.signature import Port
from yobx.torch.analysis.graphs import user_inputs
from yobx.torch.analysis.tensors import size_expression
from yobx.torch.internals.symbolic import original_expression
from yobx.torch.internals.tensors import detect_fake_mode
from yobx.torch.tracing.arguments import Axis, Leaf, Sizes, example_sizes
from yobx.torch.tracing.size_sums import Sums, named_sums, sum_in, with_sums

_TORCH = str(Path(torch.__file__).parent)
#: This file of Transformers only chooses how to call an op, so its conditions count as those inside an op.
_ATTENTION_WRAPPER = str(Path("transformers", "integrations", "sdpa_attention.py"))


class InputAxis(NamedTuple):
    """A dynamic axis of one input."""

    #: The input's position among the leaves of the arguments, and the axis's position in its shape.
    leaf: int
    dimension: int
    axis: Axis
    #: The axis's name in the ONNX graph and in messages.
    label: str

    def size(self, sizes: Sizes) -> int:
        return self.axis.size_at(sizes[self.axis.variable])


class Condition(NamedTuple):
    """Something that a trace assumed of the input sizes."""

    #: A SymPy expression in the symbols of a `SizeSpace`.
    claim: Any
    #: The "file:line" of the user's code that tested it, or None if one of PyTorch's ops did.
    line: str | None = None


class SizeSpace:
    """The dynamic axes of the inputs. Each has a symbol, so that the conditions of several traces can be combined."""

    def __init__(self, leaves: Sequence[Leaf], ports: Sequence[Port]) -> None:
        tensors = [(position, leaf) for position, leaf in enumerate(leaves) if torch.is_tensor(leaf.value)]
        self.leaves, self.example = leaves, example_sizes(leaves)
        self.input_axes = {
            sympy.Symbol(f"size_{position}_{index}", integer=True, nonnegative=True): InputAxis(
                position, index, axis, str((port.shape or ())[index])
            )
            for (position, leaf), port in zip(tensors, ports, strict=True)
            for index, axis in leaf.axes.items()
        }
        #: The sums that the user gave as the names of axes.
        self.named_sums = named_sums(leaves)
        #: Those, and the sums that `find_sums` has found. The ops of the trace need `needed_sums` among them.
        self.sums, self.needed_sums = dict(self.named_sums), Sums()

    def find_sums(self, trace: ExportedProgram) -> None:
        """Notes the linear equations between sizes that the trace relies on, so that other sizes can satisfy them."""
        unknowns = {variable: sympy.Dummy() for variable in self.example}
        sizes = {s: p.axis.size_at(unknowns[p.axis.variable]) for s, p in self.input_axes.items()}
        conditions = self.conditions_of(trace) if len(unknowns) > 1 else []
        for claim, line in sorted(conditions, key=lambda condition: not condition.line):
            if not isinstance(claim, sympy.Eq):
                continue
            found = sum_in(self._without_extremes(claim.lhs - claim.rhs).xreplace(sizes), unknowns)
            if not any(self.sums.keys() & {total, *terms.factors} for total, terms in found.items()):
                self.sums |= found
                self.needed_sums |= {} if line else found

    def _without_extremes(self, size: Any) -> Any:
        """Replaces each Min and Max, which slices bring in, by the operand that wins in the example."""
        if not size.args:
            return size
        operands = [*map(self._without_extremes, size.args)]
        choose = {"Min": min, "Max": max}.get(type(size).__name__)
        example = {symbol: sympy.Integer(place.size(self.example)) for symbol, place in self.input_axes.items()}
        return choose(operands, key=lambda x: x.xreplace(example)) if choose else size.func(*operands)

    def claim_of(self, sums: Sums) -> Any:
        """Returns the condition that these sums hold."""
        values = {p.axis.variable: (s - p.axis.offset) / p.axis.scale for s, p in reversed(self.input_axes.items())}
        return sympy.And(*(sympy.Eq(values[total], terms.value(values)) for total, terms in sums.items()))

    def conditions_of(self, trace: ExportedProgram) -> list[Condition]:
        """Returns what PyTorch assumed of the input sizes while it made the trace."""
        sizes = self._sizes_in(trace)
        # From the trace's symbols to those of this space.
        symbols = {original_expression(size): symbol for symbol, size in sizes if not isinstance(size, int)}
        tied = [(symbol, size_expression(size)) for symbol, size in sizes]  # What the trace found each axis equal to.
        mode = detect_fake_mode(user_inputs(trace))
        assert mode is not None and mode.shape_env is not None
        found = [(guard.expr, _users_line(guard.sloc.framework_loc)) for guard in mode.shape_env.guards]
        found += [(sympy.Eq(symbol, size, evaluate=False), None) for symbol, size in tied]
        conditions = []
        for claim, line in found:
            if not claim.xreplace(symbols).free_symbols <= self.input_axes.keys():
                claim = mode.shape_env.replace(claim)
            claim = claim.xreplace(symbols)
            if claim.free_symbols and claim.free_symbols <= self.input_axes.keys():
                conditions.append(Condition(claim, line))
        distinct = {(c.claim, bool(c.line)): c for c in reversed(conditions)}  # The earliest line is kept.
        return list(reversed(distinct.values()))

    def _sizes_in(self, trace: ExportedProgram) -> list[tuple[Any, Any]]:
        """Pairs each symbol with its size in the trace, the last axis first."""
        inferred = user_inputs(trace)
        return [(symbol, inferred[p.leaf].shape[p.dimension]) for symbol, p in reversed(self.input_axes.items())]

    def in_own_symbols(self, trace: ExportedProgram, size: Any) -> Any:
        """Rewrites a size of the trace, or returns None if it depends on data. Axes of one name get one symbol."""
        first = {place.axis: symbol for symbol, place in reversed(self.input_axes.items())}
        pairs = ((size_expression(x), first[self.input_axes[symbol].axis]) for symbol, x in self._sizes_in(trace))
        size = size.xreplace({theirs: symbol for theirs, symbol in pairs if not theirs.is_number})
        return size if size.free_symbols <= self.input_axes.keys() else None

    def traced_sizes(self, trace: ExportedProgram) -> Sizes:
        """Returns the sizes at which yobx made the trace, which may be larger than those of the examples."""
        sizes = ((self.input_axes[s].axis, x if isinstance(x, int) else x.node.hint) for s, x in self._sizes_in(trace))
        return self.example | {axis.variable: axis.variable_at(size) for axis, size in sizes}

    def sizes_of(self, feed: Sequence[Any]) -> Sizes:
        """Returns the sizes of a feed, which has an array for each input."""
        pairs = zip((leaf for leaf in self.leaves if torch.is_tensor(leaf.value)), feed, strict=True)
        return {a.variable: a.variable_at(x.shape[i]) for leaf, x in pairs for i, a in leaf.axes.items()}

    def holds(self, claim: Any, sizes: Sizes) -> bool:
        """Whether a SymPy condition is true at these sizes. A condition that is undefined there counts as true."""
        try:
            return bool(claim.xreplace({s: sympy.Integer(place.size(sizes)) for s, place in self.input_axes.items()}))
        except (ZeroDivisionError, AssertionError, TypeError):  # The claim divides by a size that is 0 here.
            return True

    def is_declared(self, sizes: Sizes) -> bool:
        """Whether the sizes lie within the bounds that the user gave."""
        return all(p.axis.low <= sizes[p.axis.variable] <= (p.axis.high or math.inf) for p in self.input_axes.values())

    def candidates(self, condition: Condition, start: Sizes, direction: int) -> list[Sizes]:
        """Lists positive sizes at which to test the condition, the nearest to `start` first.

        They lie below `start` for a `direction` of -1, and above it for 1. A condition in the user's code gets more of
        them than one inside an op. Those that break one of the `sums` come last.
        """
        symbols = sorted(condition.claim.free_symbols, key=str)
        variables = list(dict.fromkeys(self.input_axes[symbol].axis.variable for symbol in symbols))
        # The variables of one group change together.
        groups = [[variable] for variable in variables]
        if len(variables) > 1:
            groups.append(variables)
        # Axes of one size often must stay equal, though the user did not say so.
        groups += [[v for v, size in start.items() if size == start[group[0]]] for group in groups]
        numbers = [abs(int(number)) for number in condition.claim.atoms(sympy.Number) if number.is_finite]
        near = {n + step for n in (*numbers, *start.values(), 2) for step in (-1, 0, 1)}
        reach, stride = (64, 1) if condition.line else (2, 5)
        found: dict[tuple[int, ...], tuple[tuple[bool, int], Sizes]] = {}
        for group in groups:
            own = start[group[0]]
            doubled = [own << shift for shift in range(1, 21, stride)]
            for size in {*near, *range(own - reach, own + reach + 1), *doubled, own // 2, own // 4}:
                changed = start | dict.fromkeys(group, size)
                fitting = with_sums(self.sums, changed, group)
                for sizes in (fitting, changed) if size > 0 and (size - own) * direction >= 0 else ():
                    if all(p.size(sizes) > 0 for p in self.input_axes.values()):
                        found.setdefault(tuple(sizes.values()), ((sizes is not fitting, abs(size - own)), sizes))
        return [sizes for _, sizes in sorted(found.values(), key=lambda pair: pair[0])]

    def always_holds(self, claim: Any) -> bool:
        """Whether the claim provably holds for all positive sizes.

        The proof needs each comparison to be linear in one variable. It then tests the sizes around each root.
        """
        points = {variable: {1} for variable in self.example}
        for comparison in claim.atoms(sympy.Rel):
            difference = comparison.lhs - comparison.rhs
            symbol, *others = comparison.free_symbols
            if others or difference.atoms(sympy.Function) or not difference.diff(symbol).is_number:
                return False
            axis = self.input_axes[symbol].axis
            root = (-difference.subs(symbol, 0) / difference.diff(symbol) - axis.offset) / axis.scale
            points[axis.variable].update(max(math.floor(root) + step, 1) for step in (-1, 0, 1))
        return all(self.holds(claim, dict(zip(points, sizes, strict=True))) for sizes in product(*points.values()))

    def shapes(self, sizes: Sizes) -> Iterator[list[int]]:
        """Yields the shape, at these sizes, of each input that has a dynamic axis."""
        for leaf in self.leaves:
            if leaf.axes:
                yield self.shape(leaf, sizes)

    def shape(self, leaf: Leaf, sizes: Sizes) -> list[int]:
        axes = ((leaf.axes.get(index), size) for index, size in enumerate(leaf.value.shape))
        return [size if axis is None else axis.size_at(sizes[axis.variable]) for axis, size in axes]

    def text(self, claim: Any) -> str:
        """Formats a condition for a message, with the axes' names in place of the symbols."""
        if isinstance(claim, sympy.And | sympy.Or):
            parts = (f"({self.text(x)})" if isinstance(x, sympy.And | sympy.Or) else self.text(x) for x in claim.args)
            return f" {type(claim).__name__.lower()} ".join(parts)
        labels = {str(symbol): place.label for symbol, place in self.input_axes.items()}
        text = f"{claim.lhs} {claim.rel_op} {claim.rhs}" if claim.is_Relational else str(claim)
        return printable(re.sub(r"\w+", lambda word: labels.get(word[0], word[0]), text))

    def sizes_text(self, sizes: Sizes) -> str:
        return printable(", ".join(dict.fromkeys(f"{p.label} = {p.size(sizes)}" for p in self.input_axes.values())))


def _users_line(frame: Any) -> str | None:
    """Returns the "file:line" of a stack frame, or None if the frame is in PyTorch or in generated code."""
    is_users = hasattr(frame, "filename") and not frame.filename.startswith((_TORCH, "<"))
    is_users = is_users and not frame.filename.endswith(_ATTENTION_WRAPPER)
    return printable(f"{Path(frame.filename).name}:{frame.lineno}") if is_users else None
