"""Which input and output of a file stands for which of its source."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from yobx.parity.onnx_file import OnnxFile
from yobx.parity.reference import Reference, Sample, StatePorts


def _state_in_file(reference: Reference, file: OnnxFile) -> list[StatePorts]:
    """All of the state if the file has that many more inputs, and else what it has by name."""
    names = {port.name for port in file.inputs}
    has_all = len(file.inputs) == len(reference.inputs) + len(reference.state)
    return [state for state in reference.state if has_all or state.input.name in names]


def mismatched_counts(reference: Reference, file: OnnxFile) -> Iterator[str]:
    extra = len(_state_in_file(reference, file))
    of_state = f" and {len(reference.state)} of state" if reference.state else ""
    for what, ours, theirs in (
        ("inputs", reference.inputs, file.inputs),
        ("outputs", reference.output_names, file.output_names),
    ):
        if len(ours) + extra != len(theirs):
            yield f"the file has {len(theirs)} {what}, and the source has {len(ours)}{of_state}"


class Pairing:
    """For a file whose counts match."""

    def __init__(self, reference: Reference, file: OnnxFile) -> None:
        self._file, self._all_state, state = file, reference.state, _state_in_file(reference, file)
        #: The variables that the file treats as constants, which is right only if they never change.
        self.frozen = [ports for ports in reference.state if ports not in state]
        ours = [port.name for port in reference.inputs], [ports.input.name for ports in state]
        inputs = [file.inputs[i] for i in _pair(*ours, [port.name for port in file.inputs])]
        #: The file's input for each of the source's own.
        self.inputs = inputs[: len(reference.inputs)]
        self._state_inputs = dict(zip(state, inputs[len(self.inputs) :], strict=True))
        order = _pair(reference.output_names, [ports.output for ports in state], file.output_names)
        own = len(reference.output_names)
        state_outputs = dict(zip(state, order[own:], strict=True))
        #: The position of each output and each next state among the file's outputs.
        self.outputs = [*order[:own], *map(state_outputs.get, reference.state)]

    def feed(self, sample: Sample) -> dict[str, np.ndarray]:
        feed = {port.name: x for port, x in zip(self.inputs, sample.feed, strict=True)}
        state = dict(zip(self._all_state, sample.state, strict=True))
        return feed | {port.name: state[ports] for ports, port in self._state_inputs.items()}

    def run(self, sample: Sample, seconds: float | None) -> list[np.ndarray]:
        """What the file gives for `sample.expected`."""
        results = self._file.run(self.feed(sample), seconds)
        unchanged = (x for ports, x in zip(self._all_state, sample.state, strict=True) if ports in self.frozen)
        return [next(unchanged) if index is None else results[index] for index in self.outputs]


def _pair(own: list[str], state: list[str], theirs: list[str]) -> list[int]:
    """For each of our names, its position among theirs: by name where all names match, and else in order."""
    ours = own + state
    plain = [name if name in ours else name.removesuffix(":0") for name in theirs]
    if sorted(ours) == sorted(plain):
        return [plain.index(name) for name in ours]
    first = _pair(own, [], theirs[: len(own)]) if state else range(len(own))
    return [*first, *range(len(own), len(ours))]
