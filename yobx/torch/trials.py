"""Runs a source and its traced graph at other sizes than the example's, and compares them."""

from __future__ import annotations

import math
from collections.abc import Mapping
from enum import Enum, auto
from typing import Any

import torch
from torch.fx import GraphModule, Node

from yobx._timing import FIRST_SECONDS
from yobx.parity.comparison import Tolerance, compare
from yobx.parity.reference import SourceError
from yobx.torch.arguments import resized
from yobx.torch.conditions import Sizes
from yobx.torch.program import Program
from yobx.torch.running import OtherCount, as_source
from yobx.torch.tensors import as_array

#: The most elements that a trial's inputs may have, unless the examples have more.
_MOST_ELEMENTS = 1 << 21


class Outcome(Enum):
    AGREES = auto()
    DIFFERS = auto()
    #: The source raises an error.
    REJECTED = auto()
    #: The inputs are too large to run, or an op gives another number of results, which values need not show.
    UNSETTLED = auto()


class Trials:
    def __init__(self, program: Program, replaced: Mapping[Node, GraphModule]) -> None:
        self._program, self._space, self._replaced = program, program.space, replaced
        self._outcomes: dict[tuple[int, ...], Outcome] = {}
        self._draws, self.has_decompositions = False, bool(replaced)

    def outcome(self, sizes: Sizes) -> Outcome:
        key = tuple(sizes.values())
        if key not in self._outcomes:
            self._outcomes[key] = Outcome.UNSETTLED if self.is_too_large(sizes) else self._compare(sizes)
        return self._outcomes[key]

    def is_rejected(self, sizes: Sizes) -> bool:
        return not self.is_too_large(sizes) and self._run(sizes, None) is None

    def is_too_large(self, sizes: Sizes) -> bool:
        return self._elements(sizes) > max(_MOST_ELEMENTS, 2 * self._elements(self._space.example))

    def _elements(self, sizes: Sizes) -> int:
        # A model's memory may grow with the square of a length, as in attention.
        return max((max(math.prod(shape), max(shape) ** 2 // 16) for shape in self._space.shapes(sizes)), default=0)

    def _compare(self, sizes: Sizes) -> Outcome:
        if (expected := self._run(sizes, None)) is None:
            return Outcome.REJECTED
        try:
            results = self._run(sizes, self._replaced)
        except OtherCount:
            return Outcome.UNSETTLED
        # Where PyTorch's own ops reject an empty input, so may the file. Some of them give None for a result there.
        if 0 in sizes.values() and (results is None or len(results) != len(expected)):
            return Outcome.REJECTED
        return Outcome.AGREES if results is not None and self._agree(results, expected) else Outcome.DIFFERS

    def _run(self, sizes: Sizes, replaced: Mapping[Node, GraphModule] | None) -> list[Any] | None:
        try:
            with as_source(FIRST_SECONDS if self._program.may_run_forever() else None):
                torch.default_generator.manual_seed(0)
                values = [_telling(resized(leaf, sizes)) for leaf in self._space.leaves]
                before = torch.get_rng_state()
                results = self._program.call(values, {}, replaced)
                self._draws |= not torch.equal(before, torch.get_rng_state())
                return [*map(as_array, results)]
        except SourceError as error:
            if isinstance(error.__cause__, OtherCount):
                raise error.__cause__ from None
            return None

    def _agree(self, results: list[Any], expected: list[Any]) -> bool:
        if len(results) != len(expected):
            return False
        if all(compare(a, b, 0.0).problem is None for a, b in zip(results, expected, strict=True)):
            return True
        # Another layout in memory, or a decomposition, draws in another order and rounds in another way.
        if self._draws:
            return all((a.dtype, a.shape) == (b.dtype, b.shape) for a, b in zip(results, expected, strict=True))
        allowed = Tolerance(precisions=self._program.float_dtypes()).allowed
        return all(compare(a, b, 10 * allowed(b)).problem is None for a, b in zip(results, expected, strict=True))


def _telling(value: Any) -> Any:
    """An example of all zeros or all ones may give equal results on both paths."""
    if torch.is_tensor(value) and value.is_floating_point() and value.numel() > 1 and value.min() == value.max():
        return value + torch.rand_like(value) if not value.min() else value * torch.rand_like(value)
    return value
