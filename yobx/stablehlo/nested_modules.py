"""A module that is one op of another front end's graph, as in TensorFlow's XlaCallModule."""

from __future__ import annotations

from collections.abc import Callable, Collection, Hashable, Mapping, Sequence

from yobx._errors import ConversionError
from yobx.builder.protocol import GraphBuilderExtendedProtocol as Builder
from yobx.frontend.capabilities import Traits
from yobx.frontend.refusal_log import RefusalLog
from yobx.frontend.tape import Tape, Value
from yobx.stablehlo import ops  # noqa: F401  (Importing it registers the built-in converters.)
from yobx.stablehlo.loading.modules import load_module
from yobx.stablehlo.loading.reader import has_effect, parse
from yobx.stablehlo.loading.vetting import check_intact, vet
from yobx.stablehlo.registry import USER, Converter
from yobx.stablehlo.running.recorder import BlockRecorder
from yobx.stablehlo.running.single_ops import OpRunner
from yobx.stablehlo.running.traits import traits_of
from yobx.stablehlo.translation.walk import StableHloWalk


def vet_serialized(serialized: bytes, trusts: Callable[[str], bool], path: str) -> None:
    """Raises unless a stored module is intact, and does nothing but compute."""
    check_intact(serialized)
    vet(parse(serialized), lambda target: target in USER or trusts(target), path)


class NestedModule:
    """Converts and records a module that another graph calls.

    A `key` tells one call of the module from the others. `build` and `record` must get the same key for one call.
    """

    def __init__(self, serialized: bytes, platforms: Sequence[str], path: str, inputs: int, outputs: int) -> None:
        """Loads a module that is vetted already. `inputs` and `outputs` are the counts that the calling op has."""
        self._module = load_module(serialized, platforms, lambda target: True, path)
        self._block, self._runner = self._module.main, OpRunner(self._module.native.context)
        if (len(self._block.inputs), len(self._block.outputs)) != (inputs, outputs):
            raise ConversionError("the StableHLO module has side effects, or other inputs and outputs than its op")

    @property
    def traits(self) -> Traits:
        return traits_of(self._block)

    def input_behind(self, output: int) -> int | None:
        """Returns the position of the input that an output is an unchanged copy of, or None."""
        y, inputs = self._block.outputs[output], self._block.inputs
        return inputs.index(y) if y in inputs else None

    def build(
        self,
        g: Builder,
        inputs: Sequence[str],
        needed: Collection[int],
        converters: Mapping[str, Converter],
        refusals: RefusalLog,
        key: Hashable,
    ) -> list[str | None]:
        """Returns a value for each of the `needed` outputs, and None for the others."""
        walk, outputs = StableHloWalk({**USER, **converters}, key), self._block.outputs
        walk.refusals = refusals
        results = walk.run(g, self._block.computing([outputs[i] for i in needed], has_effect), inputs)
        return list(map(dict(zip(needed, results, strict=True)).get, range(len(outputs))))

    def record(self, tape: Tape, inputs: Sequence[Value], key: Hashable) -> list[Value]:
        return BlockRecorder(tape, self._runner, key).block(self._block, inputs)
