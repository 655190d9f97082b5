"""A wrapper that renames a model's inputs and outputs, or makes them channels-first, whatever its front end."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any, TypeAlias, cast

import numpy as np

from yobx._errors import ArgumentError
from yobx.builder.protocol import GraphBuilderExtendedProtocol as Builder
from yobx.builder.protocol import Shape
from yobx.builder.provenance import Origin
from yobx.frontend import capabilities
from yobx.frontend.fixed_draws import FixedDraws
from yobx.frontend.port_names import as_names, position_of
from yobx.frontend.protocols import RunnableModel, SourceModel
from yobx.frontend.runs import Sample
from yobx.frontend.signature import Port, Signature
from yobx.frontend.tape import Tape

#: A list of new names in the order of the old ones, or a dict from old names to new ones.
NewNames: TypeAlias = Sequence[str] | Mapping[str, str] | None
_TO_NCHW, _TO_NHWC = (0, 3, 1, 2), (0, 2, 3, 1)


class RemappedSource:
    """A `SourceModel` with the names and layouts that the file should have. It passes on the source's capabilities."""

    def __init__(
        self, source: SourceModel, input_names: NewNames, output_names: NewNames, channels_first: Sequence[str]
    ) -> None:
        self._source, self._structure, own = source, capabilities.input_structure(source), source.signature
        self._remapping = input_names, output_names, channels_first
        old_inputs, count = [port.name for port in own.inputs], len(own.inputs)
        old = [*old_inputs, *own.output_names]
        new = [*_renamed(old_inputs, input_names, "input"), *_renamed(own.output_names, output_names, "output")]
        _check_distinct([*new, *(name for ports in own.state for name in (ports.input.name, ports.output))])
        transposed = {
            new.index(name) if name in new else position_of(name, old, "input or output")
            for name in as_names(channels_first)
        }
        #: The positions of the inputs and of the outputs that are channels-first in the file.
        self._nchw_inputs = {position for position in transposed if position < count}
        self._nchw_outputs = {position - count for position in transposed if position >= count}
        inputs = [_remapped_port(port, new[i], i in self._nchw_inputs) for i, port in enumerate(own.inputs)]
        self.signature = Signature(inputs, new[count:], own.state)
        self.examples = _transposed(self._structure.examples, self._nchw_inputs, _TO_NCHW)

    def build(self, g: Builder, inputs: Sequence[str]) -> list[str]:
        """The `layout` pass later cancels the Transposes that this adds against the model's own."""
        own_inputs = [g.op.Transpose(x, perm=_TO_NHWC) if i in self._nchw_inputs else x for i, x in enumerate(inputs)]
        results = self._source.build(g, own_inputs)
        for position in sorted(self._nchw_outputs):
            _check_image(self.signature.output_names[position], g.get_rank(results[position]))
            results[position] = g.op.Transpose(results[position], perm=_TO_NCHW)
        return results

    def run(
        self, feed: Sequence[np.ndarray], state: Sequence[np.ndarray], seconds: float | None = None
    ) -> list[np.ndarray]:
        results = self._source.run(_transposed(feed, self._nchw_inputs, _TO_NHWC), state, seconds)
        return _transposed(results, self._nchw_outputs, _TO_NCHW)

    def run_perturbed(self, sample: Sample, epsilon: float, rng: np.random.Generator) -> list[np.ndarray]:
        results = capabilities.run_perturbed(self._source, self._for_source(sample), epsilon, rng)
        return _transposed(results, self._nchw_outputs, _TO_NCHW)

    def record(self, sample: Sample) -> Tape:
        tape = capabilities.record(self._source, self._for_source(sample))
        for position in self._nchw_outputs:
            origin = Origin("Transpose", self.signature.output_names[position])
            step = tape.run(origin, [tape.outputs[position]], lambda arrays: _transposed(arrays, {0}, _TO_NCHW))
            step.outputs[0].grid = step.inputs[0].grid
            tape.outputs[position] = step.outputs[0]
        return tape

    def with_fixed_draws(self, draws: FixedDraws) -> RunnableModel:
        return self._around(capabilities.with_fixed_draws(self._source, draws))

    def with_seed(self, seed: int) -> RunnableModel:
        return self._around(capabilities.with_seed(self._source, seed))

    def kernel_variants(self) -> capabilities.KernelVariants | None:
        if (found := capabilities.kernel_variants(self._source)) is None:
            return None
        return found._replace(reference=self._around(found.reference), others=[*map(self._around, found.others)])

    def _around(self, variant: RunnableModel) -> RunnableModel:
        """Returns the same remapping of a variant of the source, which is only run and never built."""
        return RemappedSource(cast(SourceModel, variant), *self._remapping)

    def flatten(self, feed: Any) -> list[Any]:
        return list(feed) if self._nchw_inputs else self._structure.flatten(feed)

    def make_valid(self, feed: list[np.ndarray], rng: np.random.Generator) -> list[np.ndarray] | None:
        return self._structure.make_valid(feed, rng)

    def likely_shapes(self) -> Iterator[list[Shape]]:
        for shapes in capabilities.likely_shapes(self._source):
            yield [(None,) * 4 if i in self._nchw_inputs else shape for i, shape in enumerate(shapes)]

    def current_state(self) -> list[np.ndarray]:
        return capabilities.current_state(self._source)

    def traits(self) -> capabilities.Traits:
        return capabilities.traits(self._source)

    def metadata(self, signature: Signature) -> capabilities.Metadata:
        return capabilities.metadata(self._source, signature)

    def _for_source(self, sample: Sample) -> Sample:
        return replace(sample, feed=_transposed(sample.feed, self._nchw_inputs, _TO_NHWC))


def _renamed(names: Sequence[str], wanted: NewNames, role: str) -> list[str]:
    if wanted is None or isinstance(wanted, Mapping):
        changes = {position_of(old, names, role): new for old, new in (wanted or {}).items()}
    else:
        changes = dict(enumerate(as_names(wanted)))
    if len(changes) > len(names):
        raise ArgumentError(f"there are {len(changes)} new names for the {role}s {list(names)}")
    return [changes.get(position, name) for position, name in enumerate(names)]


def _check_distinct(names: Sequence[str]) -> None:
    for name, times in Counter(names).items():
        if times > 1 or not name:
            raise ArgumentError(f"each input and output needs a name of its own, which {name!r} is not")


def _remapped_port(port: Port, name: str, is_nchw: bool) -> Port:
    if not is_nchw:
        return replace(port, name=name)
    shape = (None,) * 4 if port.shape is None else port.shape
    _check_image(name, len(shape))
    return Port(name, port.dtype, port.shape and tuple(shape[axis] for axis in _TO_NCHW))


def _check_image(name: str, rank: int | None) -> None:
    if rank not in (4, None):
        raise ArgumentError(f"{name!r} cannot be channels-first: it has {rank} axes, and a batch of images has 4")


def _transposed(arrays: Sequence[Any], positions: set[int], perm: Sequence[int]) -> list[Any]:
    """Transposes the images at these positions. An array of another rank is left for the source to reject."""
    return [x.transpose(perm).copy() if i in positions and np.ndim(x) == 4 else x for i, x in enumerate(arrays)]
