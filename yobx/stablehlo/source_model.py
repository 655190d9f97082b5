"""The `SourceModel` for JAX, which converts a program's module, and runs the program in JAX."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from yobx._errors import ConversionError
from yobx._text import brief
from yobx._timeouts import FIRST_SECONDS, interrupting_after
from yobx.builder.dtypes import is_float
from yobx.builder.protocol import GraphBuilderExtendedProtocol as Builder
from yobx.frontend import Port, Signature
from yobx.frontend.capabilities import Inventory, Traits
from yobx.frontend.port_names import distinct_names, position_of, state_names
from yobx.frontend.runs import Sample, SourceError, SourceTimeout, perturbed
from yobx.frontend.signature import StatePorts
from yobx.frontend.tape import Tape, TooManySteps, Value
from yobx.stablehlo.graph import Block
from yobx.stablehlo.loading.modules import load_module
from yobx.stablehlo.loading.reader import has_effect
from yobx.stablehlo.registry import Converter
from yobx.stablehlo.running.op_behaviors import behavior_of
from yobx.stablehlo.running.recorder import BlockRecorder
from yobx.stablehlo.running.single_ops import OpRunner
from yobx.stablehlo.running.traits import traits_of
from yobx.stablehlo.tracing.arrays import for_file, for_jax, port_for
from yobx.stablehlo.tracing.programs import Program
from yobx.stablehlo.translation.scope import onnx_dtype, onnx_shape
from yobx.stablehlo.translation.walk import StableHloWalk


class StableHloModel:
    def __init__(
        self, program: Program, outputs: Sequence[str] | None, converters: Mapping[str, Converter], trust_code: bool
    ) -> None:
        """`outputs` are the names of the outputs to keep."""
        self._program, self._converters, exported = program, converters, program.exported
        inputs = [x.port for x in program.arguments.inputs]
        names = distinct_names(program.output_names, [port.name for port in inputs])
        self._kept = range(len(names)) if outputs is None else [position_of(x, names, "output") for x in outputs]
        self._module = load_module(
            exported.mlir_module_serialized, exported.platforms, lambda x: trust_code or x in converters
        )
        self._block, self._state = self._with_state(self._module.main)
        kept = [names[position] for position in self._kept]
        ports = state_names(self._state, [*(port.name for port in inputs), *kept])
        variables = (program.weights[name] for name in self._state)
        state = [StatePorts(port_for(x, v.dtype, v.shape), y) for (x, y), v in zip(ports, variables, strict=True)]
        self.signature = Signature(inputs, kept, state)
        self.examples = [x.example for x in program.arguments.inputs]
        self._runner = OpRunner(self._module.native.context)

    def _with_state(self, main: Block) -> tuple[Block, list[str]]:
        """Returns the block that computes the kept outputs and the next state, and the names of the state variables.

        A variable that changes is state only if the outputs depend on it, so a layer's unused seed is not.
        """
        program, exported = self._program, self._program.exported
        is_listed = all(0 <= index < len(exported.in_avals) for index in exported.module_kept_var_idx)
        counts = len(exported.module_kept_var_idx), len(exported.out_avals)
        if exported.ordered_effects or not is_listed or (len(main.inputs), len(main.outputs)) != counts:
            raise ConversionError(
                "the export has side effects, or its module does not take the arguments that it lists"
            )
        arguments = dict(zip(exported.module_kept_var_idx, main.inputs, strict=True))
        old = {name: arguments.get(position) for position, name in enumerate(program.weights)}
        new = dict(zip(program.changed, main.outputs[len(program.output_names) :], strict=True))
        new = {name: y for name, y in new.items() if y is not old[name]}  # Transformations pass variables through.
        state: list[str] = []
        while True:
            block = main.computing([*(main.outputs[i] for i in self._kept), *map(new.__getitem__, state)], has_effect)
            read = set(block.uses())
            if (needed := [name for name in new if old[name] in read]) == state:
                return block, state
            state = needed

    def _arguments(self, inputs: Sequence[Any], weight: Callable[[str, np.ndarray], Any]) -> list[Any]:
        """Returns an item for each input of the block, given one for each input of the file."""
        program, count = self._program, len(self.signature.inputs)
        state, weights = dict(zip(self._state, inputs[count:], strict=True)), list(program.weights.items())
        arguments = []
        for position in program.exported.module_kept_var_idx:
            if position >= len(weights):
                arguments.append(inputs[position - len(weights)])
            else:
                name, array = weights[position]
                arguments.append(state[name] if name in state else weight(name, for_file(array)))
        return arguments

    def build(self, g: Builder, inputs: Sequence[str]) -> list[str]:
        walk = StableHloWalk(self._converters)
        results = walk.run(g, self._block, self._arguments(inputs, g.make_initializer))
        walk.finish(g)
        for warning in self._program.warnings:
            g.warn(warning)
        return results

    def run(
        self, feed: Sequence[np.ndarray], state: Sequence[np.ndarray], seconds: float | None = None
    ) -> list[np.ndarray]:
        return self._run(feed, state, seconds, lambda weight: weight)

    def run_perturbed(self, sample: Sample, epsilon: float, rng: np.random.Generator) -> list[np.ndarray]:
        def change(x: Any) -> Any:
            return perturbed(np.asarray(x), epsilon, rng) if isinstance(x.dtype, np.dtype) else x

        seconds = FIRST_SECONDS if self.traits().may_run_forever else None
        return self._run([*map(change, sample.feed)], [*map(change, sample.state)], seconds, change)

    def _run(
        self,
        feed: Sequence[np.ndarray],
        state: Sequence[np.ndarray],
        seconds: float | None,
        change: Callable[[Any], Any],
    ) -> list[np.ndarray]:
        if seconds is not None:
            self._check_loops_end(feed, state, seconds)
        self._check_sizes(feed, state)
        program = self._program
        inputs = [for_jax(x, like) for x, like in zip(feed, program.arguments.inputs, strict=True)]
        variables = {name: for_jax(x, program.weights[name]) for name, x in zip(self._state, state, strict=True)}
        try:
            outputs, changed = program.run(inputs, variables, change)
            return [*(for_file(outputs[i]) for i in self._kept), *(for_file(changed[name]) for name in self._state)]
        except Exception as error:  # The user's code may raise anything.
            raise SourceError(f"{type(error).__name__}: {brief(error)}") from error

    def _check_loops_end(self, feed: Sequence[np.ndarray], state: Sequence[np.ndarray], seconds: float) -> None:
        """Raises `SourceTimeout` unless a run op by op ends in time. Nothing could stop a run in XLA."""
        try:
            with interrupting_after(seconds):
                self._record(self._block, feed, state)
        except (TimeoutError, TooManySteps) as error:
            raise SourceTimeout(str(error)) from None

    def _check_sizes(self, feed: Sequence[np.ndarray], state: Sequence[np.ndarray]) -> None:
        """Raises `SourceError` for sizes that the export rules out, even if the function itself runs at them."""
        arguments, least_sizes = self._program.arguments, self._program.least_sizes
        symbolic, _ = arguments.symbolic_sizes()
        if symbolic:  # The module asserts the user's constraints.
            self._record(self._block.computing([], has_effect), feed, state)
        for x, port in zip(feed, arguments.inputs, strict=True):
            for size, axis in zip(x.shape, port.shape, strict=False):
                if isinstance(axis, str) and size < (least := least_sizes.get(axis, 0)):
                    raise SourceError(f"the axis {axis!r} must be at least {least}")

    def record(self, sample: Sample) -> Tape:
        return self._record(self._block, sample.feed, sample.state)

    def _record(self, block: Block, feed: Sequence[np.ndarray], state: Sequence[np.ndarray]) -> Tape:
        tape = Tape(behavior_of)
        tape.inputs = [Value(np.asarray(x), varies=True) for x in (*feed, *state)]
        arguments = self._arguments(tape.inputs, lambda name, array: Value(array))
        tape.outputs = BlockRecorder(tape, self._runner).block(block, arguments)
        return tape

    def current_state(self) -> list[np.ndarray]:
        return [for_file(self._program.weights[name]) for name in self._state]

    def flatten(self, feed: Any) -> list[Any]:
        return self._program.arguments.flatten(feed)

    def make_valid(self, feed: list[np.ndarray], rng: np.random.Generator) -> list[np.ndarray] | None:
        return feed

    def traits(self) -> Traits:
        return traits_of(self._block)

    def inventory(self) -> Inventory:
        pairs = zip(self.signature.output_names, self._block.outputs, strict=False)
        ops = [op for op in self._block.all_ops() if not all(y.is_size for y in op.outputs)]
        read = {x for op in ops for x in op.inputs if x.rank and x.uniform_value is None}
        weights = [*self._program.weights.values(), *(x.constant for x in read if x.constant is not None)]
        return Inventory(
            [Port(name, onnx_dtype(y), onnx_shape(y)) for name, y in pairs],
            Counter(op.type for op in ops),
            sum(x.size for x in weights if isinstance(x.dtype, np.dtype) and is_float(x.dtype)),
        )
