"""What parity needs of a source model."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np

from yobx.builder.dtypes import DType, is_float
from yobx.builder.protocol import Shape
from yobx.parity.tape import Tape


@dataclass(frozen=True)
class Port:
    """An input or an output. Axes with the same name have the same size."""

    name: str
    dtype: DType
    shape: Shape | None


@dataclass(frozen=True)
class StatePorts:
    """The input that brings a variable's value to a call, and the name of the output that has it afterwards."""

    input: Port
    output: str


@dataclass(frozen=True)
class Sample:
    """One call of the source."""

    feed: list[np.ndarray]
    state: list[np.ndarray]
    #: The outputs, followed by the next state.
    expected: list[np.ndarray]

    @property
    def next_state(self) -> list[np.ndarray]:
        return self.expected[len(self.expected) - len(self.state) :]

    @property
    def is_telling(self) -> bool:
        """Whether a wrong model could fail on it: something came out, and no output is all NaN or infinite."""
        filled = [y for y in self.expected if y.size]
        return bool(filled) and all(np.isfinite(y).any() for y in filled if is_float(y.dtype))


def perturbed(array: np.ndarray, epsilon: float, rng: np.random.Generator) -> np.ndarray:
    """Each float scaled by up to `1 ± epsilon`, as if it had been rounded another way. Whole numbers never were."""
    if not is_float(array.dtype):
        return array
    change = epsilon * (2 * rng.random(array.shape, np.float32) - 1)
    with np.errstate(invalid="ignore"):
        return np.where(array == np.floor(array), array, array + array * change).astype(array.dtype)


class SourceError(Exception):
    """The source does not accept these inputs."""


class SourceTimeout(SourceError):
    """The source did not finish on these inputs."""


class Reference(Protocol):
    inputs: list[Port]
    output_names: list[str]
    #: The arrays that the user gave in place of a signature, by position; None for an input that had none.
    examples: list[np.ndarray | None]

    @property
    def state(self) -> list[StatePorts]:
        """One entry for each variable that it assigns to."""

    def current_state(self) -> list[np.ndarray]: ...

    def flatten(self, feed: Any) -> list[Any]:
        """One call's arguments, which may be nested, as one item per input."""

    def make_valid(self, feed: list[np.ndarray], rng: np.random.Generator) -> list[np.ndarray] | None:
        """Random inputs, where those that form a ragged or sparse tensor fit together. None if they cannot."""

    def run(
        self, feed: Sequence[np.ndarray], state: Sequence[np.ndarray], seconds: float | None = None
    ) -> list[np.ndarray]:
        """The flattened outputs, then the next state. It leaves the source as it is, and raises `SourceError`."""

    def run_perturbed(self, sample: Sample, epsilon: float, rng: np.random.Generator) -> list[np.ndarray]:
        """As `run`, with `perturbed` inputs and `perturbed` copies of the weights."""

    def record(self, sample: Sample) -> Tape:
        """Runs it op by op. The tape's outputs are in the order of `sample.expected`."""

    def float_dtypes(self) -> set[DType]:
        """The floating-point dtypes that it computes in. The coarsest bounds its precision."""

    def is_random(self) -> bool:
        """Whether it draws random values anywhere."""

    def may_run_forever(self) -> bool:
        """Whether it has a loop that only its data ends."""
