"""Matches the inputs and outputs of a file with those of its source."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import TypeVar

import numpy as np

from yobx.frontend.protocols import RunnableModel
from yobx.frontend.runs import Sample
from yobx.frontend.signature import StatePorts
from yobx.parity.onnx_file import OnnxFile

_T = TypeVar("_T")


def _state_in_file(source: RunnableModel, file: OnnxFile) -> list[StatePorts]:
    """Returns the variables that the file has an input for: all if the number of inputs fits, otherwise by name."""
    names = {port.name for port in file.inputs}
    has_all = len(file.inputs) == len(source.signature.inputs) + len(source.signature.state)
    return [state for state in source.signature.state if has_all or state.input.name in names]


def mismatched_counts(source: RunnableModel, file: OnnxFile) -> Iterator[str]:
    """Yields a message if the file has another number of inputs than the source, and one for the outputs."""
    extra = len(_state_in_file(source, file))
    of_state = f" and {len(source.signature.state)} of state" if source.signature.state else ""
    for role, of_source, of_file in (
        ("inputs", source.signature.inputs, file.inputs),
        ("outputs", source.signature.output_names, file.output_names),
    ):
        if len(of_source) + extra != len(of_file):
            yield f"the file has {len(of_file)} {role}, and the source has {len(of_source)}{of_state}"


class Pairing:
    """The file's input or output for each of the source's. `mismatched_counts` must have found nothing."""

    def __init__(self, source: RunnableModel, file: OnnxFile) -> None:
        signature, state = source.signature, _state_in_file(source, file)
        self._file, self._all_state = file, signature.state
        #: The variables that the file treats as constants, which is right only if they never change.
        self.frozen = [ports for ports in signature.state if ports not in state]
        input_order = _match_names(
            [port.name for port in signature.inputs],
            [ports.input.name for ports in state],
            [port.name for port in file.inputs],
        )
        inputs = [file.inputs[index] for index in input_order]
        #: The file's input for each input of the source, without the state.
        self.inputs = inputs[: len(signature.inputs)]
        self._state_inputs = dict(zip(state, inputs[len(self.inputs) :], strict=True))
        output_order = _match_names(signature.output_names, [ports.output for ports in state], file.output_names)
        count = len(signature.output_names)
        state_outputs = dict(zip(state, output_order[count:], strict=True))
        #: The index among the file's outputs of each output and each next state. None for a frozen variable.
        self.outputs = [*output_order[:count], *map(state_outputs.get, signature.state)]
        self.notes = [
            *_notes_on_order("inputs", [port.name for port in signature.inputs], [port.name for port in inputs]),
            *_notes_on_order("outputs", signature.output_names, [file.output_names[i] for i in output_order]),
            *(
                f"the source assigns to a variable, and the file has no input {x.input.name} for it"
                for x in self.frozen
            ),
        ]

    def feed(self, sample: Sample) -> dict[str, np.ndarray]:
        """Returns the sample's inputs and state under the file's names."""
        feed = {port.name: x for port, x in zip(self.inputs, sample.feed, strict=True)}
        state = dict(zip(self._all_state, sample.state, strict=True))
        return feed | {port.name: state[ports] for ports, port in self._state_inputs.items()} | self._file.settings

    def in_source_order(self, of_file: Sequence[_T]) -> list[_T | None]:
        """Reorders one item for each output of the file. A frozen variable has no output there, and gets None."""
        return [None if index is None else of_file[index] for index in self.outputs]

    def run(self, sample: Sample, seconds: float | None) -> list[np.ndarray]:
        """Runs the file, and returns its results in the order of `sample.expected`."""
        results = self._file.run(self.feed(sample), seconds)
        unchanged = (x for ports, x in zip(self._all_state, sample.state, strict=True) if ports in self.frozen)
        return [next(unchanged) if index is None else results[index] for index in self.outputs]


def _match_names(names: Sequence[str], state_names: list[str], in_file: list[str]) -> list[int]:
    """Returns the index in the file of each of the source's `names`, and then of each of its `state_names`.

    Names that match are paired. The others are paired in order, which puts the state last.
    """
    in_source = [*names, *state_names]
    plain = [name if name in in_source else name.removesuffix(":0") for name in in_file]
    is_counted_from_one = all(
        pair == (f"output_{i}", f"output_{i + 1}") for i, pair in enumerate(zip(names, plain, strict=False))
    )
    if is_counted_from_one:  # Keras numbers unnamed outputs from 1, and yobx from 0.
        plain[: len(names)] = names
    by_name = {name: plain.index(name) for name in in_source if name in plain}
    rest = (index for index in range(len(in_file)) if index not in by_name.values())
    return [by_name[name] if name in by_name else next(rest) for name in in_source]


def _notes_on_order(role: str, names: Sequence[str], paired: Sequence[str]) -> Iterator[str]:
    """Yields a note if several names were paired by their order, since another pairing may have been meant."""
    pairs = zip(names, paired, strict=False)
    guessed = [f"{name} with {other}" for name, other in pairs if name not in (other, other.removesuffix(":0"))]
    if guessed and len(names) > 1:
        yield f"the file's {role} have other names, and were paired in order: {', '.join(guessed)}"
