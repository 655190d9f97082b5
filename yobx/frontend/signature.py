"""The inputs, outputs and state of a model."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from yobx.builder.dtypes import DType
from yobx.builder.protocol import Shape


@dataclass(frozen=True)
class Port:
    """The name, dtype and shape of a tensor, such as a model's input. Axes with the same name have the same size."""

    name: str
    dtype: DType
    shape: Shape | None


@dataclass(frozen=True)
class StatePorts:
    """A variable that the source assigns to. The file takes its value as an input, and returns its next value."""

    input: Port
    output: str


@dataclass(frozen=True)
class Signature:
    inputs: Sequence[Port]
    output_names: Sequence[str]
    state: Sequence[StatePorts] = ()

    @property
    def all_inputs(self) -> list[Port]:
        """The file's inputs: those of the source, followed by the state."""
        return [*self.inputs, *(ports.input for ports in self.state)]

    @property
    def all_output_names(self) -> list[str]:
        """The file's outputs: those of the source, followed by the next state."""
        return [*self.output_names, *(ports.output for ports in self.state)]
