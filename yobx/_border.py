"""Inputs and outputs under other names, or channels-first, for any front end."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, TypeAlias

import numpy as np

from yobx._choice import as_names, position_of
from yobx._errors import ArgumentError
from yobx.builder.graph_builder import GraphBuilder
from yobx.builder.protocol import Dim
from yobx.builder.provenance import Origin
from yobx.parity.reference import Port, Reference, Sample
from yobx.parity.tape import Tape

#: A name for each in turn, or a new name for some by their old ones.
NewNames: TypeAlias = Sequence[str] | Mapping[str, str] | None
_TO_FIRST, _TO_LAST = (0, 3, 1, 2), (0, 2, 3, 1)


class Bordered:
    """A source as the file presents it. Implements `yobx.parity.Reference`."""

    def __init__(
        self, source: Reference, input_names: NewNames, output_names: NewNames, channels_first: Sequence[str]
    ) -> None:
        self._source, count = source, len(source.inputs)
        inputs = [port.name for port in source.inputs]
        old = [*inputs, *source.output_names]
        new = [*_renamed(inputs, input_names, "input"), *_renamed(source.output_names, output_names, "output")]
        state = [name for ports in source.state for name in (ports.input.name, ports.output)]
        for name, times in Counter([*new, *state]).items():
            if times > 1 or not name:
                raise ArgumentError(f"each input and output needs a name of its own, which {name!r} is not")
        moved = {
            new.index(name) if name in new else position_of(name, old, "input or output")
            for name in as_names(channels_first)
        }
        self._moves_input, self._moves_output = {i for i in moved if i < count}, {i - count for i in moved}
        #: By the source's name of each input and output: the file's, and whether its channels come first there.
        self.plan = {name: (new[i], i in moved) for i, name in enumerate(old)}
        self.inputs = [_port(port, *self.plan[port.name]) for port in source.inputs]
        self.output_names = new[count:]
        self.examples = _permuted(source.examples, self._moves_input, _TO_FIRST)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._source, name)

    def flatten(self, feed: Any) -> list[Any]:
        return list(feed) if self._moves_input else self._source.flatten(feed)

    def run(
        self, feed: Sequence[np.ndarray], state: Sequence[np.ndarray], seconds: float | None = None
    ) -> list[np.ndarray]:
        results = self._source.run(_permuted(feed, self._moves_input, _TO_LAST), state, seconds)
        return _permuted(results, self._moves_output, _TO_FIRST)

    def run_perturbed(self, sample: Sample, epsilon: float, rng: np.random.Generator) -> list[np.ndarray]:
        own = replace(sample, feed=_permuted(sample.feed, self._moves_input, _TO_LAST))
        return _permuted(self._source.run_perturbed(own, epsilon, rng), self._moves_output, _TO_FIRST)

    def record(self, sample: Sample) -> Tape:
        tape = self._source.record(replace(sample, feed=_permuted(sample.feed, self._moves_input, _TO_LAST)))
        for position in self._moves_output & set(range(len(self.output_names))):
            origin, value = Origin("Transpose", self.output_names[position]), tape.outputs[position]
            step = tape.run(origin, [value], lambda arrays: _permuted(arrays, {0}, _TO_FIRST))
            tape.outputs[position] = step.outputs[0]
        return tape


class BorderedBuilder(GraphBuilder):
    """Lets a front end write the source's own border. The layout pass cancels the Transposes that this adds."""

    def __init__(self, border: Bordered) -> None:
        super().__init__()
        self._plan = border.plan
        for port in border.inputs:
            super().make_tensor_input(port.name, port.dtype, port.shape)

    def make_tensor_input(self, name: str, dtype: Any, shape: Sequence[Dim] | None) -> str:
        if name not in self._plan:
            return super().make_tensor_input(name, dtype, shape)
        name, moves = self._plan[name]
        return self.op.Transpose(name, perm=_TO_LAST) if moves else name

    def make_tensor_output(self, value: str, *, name: str | None = None) -> str:
        name, moves = self._plan.get(name or value, (name or value, False))
        if moves:
            _check_image(name, self.get_rank(value))
            value = self.op.Transpose(value, perm=_TO_FIRST)
        return super().make_tensor_output(value, name=name)


def _renamed(names: list[str], wanted: NewNames, role: str) -> list[str]:
    if wanted is None or isinstance(wanted, Mapping):
        changes = {position_of(old, names, role): new for old, new in (wanted or {}).items()}
    else:
        changes = dict(enumerate(as_names(wanted)))
    if len(changes) > len(names):
        raise ArgumentError(f"there are {len(changes)} new names for the {role}s {names}")
    return [changes.get(position, name) for position, name in enumerate(names)]


def _port(port: Port, name: str, moves: bool) -> Port:
    shape = port.shape or ()
    if moves:
        _check_image(name, len(shape))
    return replace(port, name=name, shape=tuple(shape[axis] for axis in _TO_FIRST) if moves else port.shape)


def _check_image(name: str, rank: int | None) -> None:
    if rank != 4:
        raise ArgumentError(f"{name!r} cannot be channels-first: it has {rank} axes, and a batch of images has 4")


def _permuted(arrays: Sequence[Any], positions: set[int], order: Sequence[int]) -> list[Any]:
    return [x.transpose(order).copy() if i in positions and np.ndim(x) == 4 else x for i, x in enumerate(arrays)]
