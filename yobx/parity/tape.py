"""One run of a source or of an ONNX graph, op by op, with its loops unrolled and every value kept."""

from __future__ import annotations

from collections.abc import Callable, Collection, Hashable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any, TypeAlias

import numpy as np

from yobx._errors import ConversionError
from yobx.builder.provenance import Origin

MOST_STEPS = 300_000
#: Up to three tapes live at once.
_MOST_BYTES = 4 << 30

#: Runs an op again, on other data.
Compute: TypeAlias = Callable[[list[Any]], Sequence[Any]]
#: For each loop around an op, the number of its iteration.
Iterations: TypeAlias = tuple[int, ...]


class TooLong(ConversionError):
    """A run has more steps than are worth keeping."""


@dataclass(eq=False, slots=True)
class Value:
    #: An array, or something else for what is no tensor. None where an op failed.
    data: Any
    step: Step | None = None
    #: Whether it follows from the inputs, and whether from a random op.
    varies: bool = False
    is_random: bool = False
    #: The framework's own form of it.
    held: Any = None

    @property
    def is_array(self) -> bool:
        return isinstance(self.data, np.ndarray)


@dataclass(eq=False, slots=True)
class Step:
    number: int
    origin: Origin
    iterations: Iterations
    inputs: list[Value]
    compute: Compute
    #: Whether it draws random values itself.
    draws: bool
    outputs: list[Value] = field(default_factory=list)


class Tape:
    def __init__(self, most_steps: int = MOST_STEPS) -> None:
        self._most_steps, self._bytes = most_steps, 0
        self.steps: list[Step] = []
        self.inputs: list[Value] = []
        self.outputs: list[Value] = []
        #: A source's results, by the key of their `Mark`.
        self.marked: dict[tuple[Hashable, Iterations], Value] = {}
        self.iterations: Iterations = ()

    def add(
        self, origin: Origin, inputs: list[Value], compute: Compute, results: Iterable[Any], draws: bool = False
    ) -> Step:
        """Records an op that has run."""
        if len(self.steps) == self._most_steps:
            raise TooLong(f"the run takes more than {self._most_steps:,} steps, so give shorter feeds")
        step = Step(len(self.steps), origin, self.iterations, inputs, compute, draws)
        varies, is_random = any(x.varies for x in inputs), draws or any(x.is_random for x in inputs)
        step.outputs = [Value(data, step, varies, is_random) for data in results]
        self._bytes += sum(value.data.nbytes for value in step.outputs if varies and value.is_array)
        if self._bytes > _MOST_BYTES:
            raise ConversionError(f"the run's values take more than {_MOST_BYTES >> 30} GiB, so give smaller feeds")
        self.steps.append(step)
        return step

    def run(self, origin: Origin, inputs: list[Value], compute: Compute) -> Step:
        return self.add(origin, inputs, compute, compute([value.data for value in inputs]))

    def hand_on(self, origin: Origin, value: Value, conditions: Sequence[Value]) -> Value:
        """Records that a loop or a branch gives this value as its result. A wrong one may come from its conditions."""
        (result,) = self.run(origin, [value, *conditions], lambda data: data[:1]).outputs
        result.held = value.held
        return result

    def rule_out_draws(self) -> None:
        """For a comparison with a graph that draws nothing, where no result may pass as random."""
        for step in self.steps:
            step.draws = False
            for value in step.outputs:
                value.is_random = False

    def mark(self, key: Hashable, value: Value) -> None:
        self.marked[key, self.iterations] = value

    @contextmanager
    def iteration(self, number: int) -> Iterator[None]:
        self.iterations += (number,)
        try:
            yield
        finally:
            self.iterations = self.iterations[:-1]


def steps_behind(values: Iterable[Value], known: Collection[Value] = ()) -> list[Step]:
    """In order, the steps that lead to these values from the `known` ones."""
    found: set[Step] = set()
    pending = [value.step for value in values]
    while pending:
        if (step := pending.pop()) is not None and step not in found:
            found.add(step)
            pending += (value.step for value in step.inputs if value not in known)
    return sorted(found, key=lambda step: step.number)


def operands_of(steps: Collection[Step]) -> list[Value]:
    """What these steps read and do not compute."""
    inside = set(steps)
    return list(dict.fromkeys(value for step in steps for value in step.inputs if value.step not in inside))


def replay(steps: Iterable[Step], changed: Mapping[Value, Any]) -> dict[Value, Any]:
    """The data of `changed`, and what the steps that read it give with it."""
    data = dict(changed)
    for step in steps:
        if any(value in data for value in step.inputs):
            results = step.compute([data.get(value, value.data) for value in step.inputs])
            data.update(zip(step.outputs, results, strict=False))
    return data
