"""Runs a source and its traced graph at other sizes than the example's, and compares them."""

from __future__ import annotations

import math
from collections.abc import Mapping
from enum import Enum, auto
from typing import Any

import torch
from torch.fx import GraphModule, Node

from yobx._timeouts import FIRST_SECONDS
from yobx.frontend.runs import SourceError
from yobx.parity.comparison import Tolerance, compare
from yobx.torch.analysis.tensors import as_array
from yobx.torch.tracing.arguments import Sizes, resized
from yobx.torch.tracing.runner import RankChanged, ResultCountChanged, running_source
from yobx.torch.tracing.traced_program import TracedProgram

#: The most elements that a trial's inputs may have, unless the examples have more.
_MOST_ELEMENTS = 1 << 21


class Outcome(Enum):
    AGREES = auto()
    DIFFERS = auto()
    #: The source raises an error, or a `squeeze` leads to another trace.
    REJECTED = auto()
    #: The trial proves nothing: the inputs are too large to run, or an op returns another number of results than
    #: in the trace, which the values may not reveal.
    UNSETTLED = auto()


class Trials:
    """Runs the trials of one program, and caches their outcomes. `replaced` maps nodes to their decompositions."""

    def __init__(self, program: TracedProgram, replaced: Mapping[Node, GraphModule]) -> None:
        self._program, self._space, self._replaced = program, program.space, replaced
        self._outcomes: dict[tuple[int, ...], Outcome] = {}
        self._is_random = False
        self.has_decompositions = bool(replaced)

    def outcome(self, sizes: Sizes) -> Outcome:
        key = tuple(sizes.values())
        if key not in self._outcomes:
            self._outcomes[key] = Outcome.UNSETTLED if self.is_too_large(sizes) else self._compare(sizes)
        return self._outcomes[key]

    def is_rejected(self, sizes: Sizes) -> bool:
        """Whether the source raises an error at these sizes. Sizes that are too large to run are not rejected."""
        return not self.is_too_large(sizes) and self._run(sizes, None) is None

    def is_too_large(self, sizes: Sizes) -> bool:
        return self._elements(sizes) > max(_MOST_ELEMENTS, 2 * self._elements(self._space.example))

    def _elements(self, sizes: Sizes) -> int:
        """Estimates the cost of a run, as a number of elements in its largest tensor."""
        # A model's memory may grow with the square of a length, as in attention.
        return max((max(math.prod(shape), max(shape) ** 2 // 16) for shape in self._space.shapes(sizes)), default=0)

    def _compare(self, sizes: Sizes) -> Outcome:
        if (expected := self._run(sizes, None)) is None:
            return Outcome.REJECTED
        try:
            results = self._run(sizes, self._replaced)
        except ResultCountChanged:
            return Outcome.UNSETTLED
        except RankChanged:
            return Outcome.REJECTED
        # Where PyTorch's own ops reject an empty input, the file may too. Some return None as a result instead.
        if 0 in sizes.values() and (results is None or len(results) != len(expected)):
            return Outcome.REJECTED
        return Outcome.AGREES if results is not None and self._agree(results, expected) else Outcome.DIFFERS

    def _run(self, sizes: Sizes, replaced: Mapping[Node, GraphModule] | None) -> list[Any] | None:
        """Runs the source, or with `replaced` the graph as it is converted. Returns None if the run fails."""
        try:
            with running_source(FIRST_SECONDS if self._program.traits().may_run_forever else None):
                torch.default_generator.manual_seed(0)
                values = [_with_varied_values(resized(leaf, sizes)) for leaf in self._space.leaves]
                before = torch.get_rng_state()
                results = self._program.call(values, {}, replaced)
                self._is_random |= not torch.equal(before, torch.get_rng_state())
                return [*map(as_array, results)]
        except SourceError as error:
            if isinstance(error.__cause__, ResultCountChanged | RankChanged):
                raise error.__cause__ from None
            return None

    def _agree(self, results: list[Any], expected: list[Any]) -> bool:
        if len(results) != len(expected):
            return False
        if all(compare(a, b, 0.0).problem is None for a, b in zip(results, expected, strict=True)):
            return True
        # Another layout in memory, or a decomposition, changes the order of random numbers and the rounding.
        if self._is_random:
            return all((a.dtype, a.shape) == (b.dtype, b.shape) for a, b in zip(results, expected, strict=True))
        allowed = Tolerance(precisions=self._program.traits().float_dtypes).allowed_overall
        return all(compare(a, b, 10 * allowed(b)).problem is None for a, b in zip(results, expected, strict=True))


def _with_varied_values(value: Any) -> Any:
    """Randomises a float tensor whose elements are all equal, since two paths may agree on all zeros or all ones."""
    if torch.is_tensor(value) and value.is_floating_point() and value.numel() > 1 and value.min() == value.max():
        return value + torch.rand_like(value) if value.min() == 0 else value * torch.rand_like(value)
    return value
