"""The `SourceModel` for Keras on a back end other than TensorFlow."""

from __future__ import annotations

import math
from collections.abc import Sequence
from copy import copy
from dataclasses import replace
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from yobx.builder.protocol import GraphBuilderExtendedProtocol as Builder
from yobx.frontend import capabilities
from yobx.frontend.fixed_draws import FixedDraws
from yobx.frontend.port_names import distinct_names, state_names
from yobx.frontend.protocols import RunnableModel, SourceModel
from yobx.frontend.runs import Sample
from yobx.frontend.signature import Signature, StatePorts
from yobx.frontend.tape import Tape
from yobx.frontend.translation import translate
from yobx.keras.data_flow import inputs_behind, may_be_integers
from yobx.keras.flat_call import FlatCall, without_backend_tensors
from yobx.keras.tied_axes import TiedAxes
from yobx.lowering.distributions import Draws
from yobx.lowering.terms import Term
from yobx.tensorflow.tracing.arguments import flatten_feed
from yobx.tensorflow.tracing.state import GENERATOR, GENERATOR_STATES, STATISTIC, dropped_statistics


class KerasModel:
    """Wraps `traced`, the back end's model of a `FlatCall`, which knows neither the names nor what is state."""

    def __init__(self, call: FlatCall, traced: SourceModel) -> None:
        self.source, self._call, self._traced = call.source, call, traced
        #: What `run` runs. It differs from `traced` in the copies that `with_fixed_draws` and `with_seed` return.
        self.runner: RunnableModel = traced
        count = len(call.inputs)
        self._ties = TiedAxes(call.ports, traced)
        pairs = zip(call.inputs, traced.signature.inputs, strict=False)
        # PyTorch's front end may have fixed an axis at the size of the user's example.
        inputs = [own.port() if self._ties else replace(own.port(), shape=port.shape) for own, port in pairs]
        taken = [port.name for port in inputs]
        output_names = distinct_names(call.output_names, taken)
        names = state_names([variable.path for variable in call.state], taken + output_names)
        carried = zip(call.ports[count:], names, strict=False)
        state = [StatePorts(replace(port, name=name), output) for port, (name, output) in carried]
        # The traced model's own state is the buffers of PyTorch modules inside the Keras model.
        self.signature = Signature(inputs, output_names, [*state, *traced.signature.state])
        self.examples = [x.example for x in call.inputs]
        #: The values at which `run` starts the random generators.
        self.seeds = [_value_of(variable) for variable in call.seeds]
        self.has_fixed_draws = False

    def build(self, g: Builder, inputs: Sequence[str]) -> list[str]:
        for warning in (*self.source.warnings, *self._ties.warnings):
            g.warn(warning)
        if self.seeds:
            g.warn("A generator's state is random in each run: the file draws other values than Keras.")
        shapes = (Term(g, g.constant(seed.shape, np.int64)) for seed in self.seeds)
        seeds = [(Draws().uniform(shape) * float(GENERATOR_STATES)).name for shape in shapes]
        count = len(self._call.inputs) + len(self._call.state)
        arguments = self._ties.expanded([Term(g, x) for x in (*inputs[:count], *seeds)])
        pairs = zip(arguments, self._traced.signature.inputs, strict=True)
        # Where JAX computes in 32 bits, it narrows a wider input as the model is called.
        return self._traced.build(g, [*(x.cast(port.dtype).name for x, port in pairs), *inputs[count:]])

    def call_with_less_state(self) -> FlatCall | None:
        """Returns a call whose state lacks the generators, and the statistics that no result reads.

        A generator that a result reads becomes one of the call's seeds. The result is None for a model whose state has
        no generators and no statistics.
        """
        state, count = self._call.state, len(self.signature.output_names)
        generators = {i for i, variable in enumerate(state) if GENERATOR.fullmatch(variable.path)}
        statistics = {i for i, variable in enumerate(state) if STATISTIC.fullmatch(variable.path)}
        if not generators and not statistics:
            return None
        g, kept = translate(self), set(range(len(state))) - generators - statistics
        while True:
            results = [*range(count), *(count + i for i in kept)]
            read = {position - len(self.signature.inputs) for position in inputs_behind(g, results)}
            if read & statistics <= kept:
                break
            kept |= read & statistics
        self.source.warnings.extend(dropped_statistics([state[i].path for i in sorted(statistics - kept)]))
        seeds = [state[i] for i in sorted(generators & read)]
        return replace(self._call, state=[state[i] for i in sorted(kept)], seeds=seeds)

    def may_take_integers(self) -> bool:
        return may_be_integers(translate(self), len(self.signature.inputs))

    def current_state(self) -> list[np.ndarray]:
        return [_value_of(variable) for variable in self._call.state] + capabilities.current_state(self._traced)

    def run(
        self, feed: Sequence[np.ndarray], state: Sequence[np.ndarray], seconds: float | None = None
    ) -> list[np.ndarray]:
        return self.runner.run(*self._for_traced(feed, state), seconds)

    def run_perturbed(self, sample: Sample, epsilon: float, rng: np.random.Generator) -> list[np.ndarray]:
        return capabilities.run_perturbed(self.runner, self._sample_for_traced(sample), epsilon, rng)

    def record(self, sample: Sample) -> Tape:
        tape = capabilities.record(self.runner, self._sample_for_traced(sample))
        first = len(self._call.inputs) + len(self._call.state)
        for seed in tape.inputs[first : first + len(self.seeds)]:
            seed.is_random = not self.has_fixed_draws
        del tape.inputs[first : first + len(self.seeds)]
        for step in tape.steps if self.seeds else ():
            for result in step.outputs:
                result.is_random |= any(x.is_random for x in step.inputs)
        return tape

    def _sample_for_traced(self, sample: Sample) -> Sample:
        feed, state = self._for_traced(sample.feed, sample.state)
        return replace(sample, feed=feed, state=state)

    def _for_traced(
        self, feed: Sequence[np.ndarray], state: Sequence[np.ndarray]
    ) -> tuple[list[np.ndarray], list[np.ndarray]]:
        """Returns the traced model's feed, which has the Keras variables too, and its state."""
        count = len(self._call.state)
        self._ties.check(arguments := [*feed, *state[:count], *self.seeds])
        pairs = zip(arguments, self._traced.signature.inputs, strict=True)
        return [x.astype(port.dtype, copy=False) for x, port in pairs], list(state[count:])

    def with_fixed_draws(self, draws: FixedDraws) -> KerasModel:
        variant = copy(self)
        variant.has_fixed_draws = True
        variant.runner = capabilities.with_fixed_draws(self.runner, draws)
        variant.seeds = [np.full_like(seed, draws.quantile * GENERATOR_STATES) for seed in self.seeds]
        return variant

    def with_seed(self, seed: int) -> KerasModel:
        variant, rng = copy(self), np.random.default_rng(seed)
        variant.runner = capabilities.with_seed(self.runner, seed)
        variant.seeds = [rng.integers(GENERATOR_STATES, size=own.shape).astype(own.dtype) for own in self.seeds]
        return variant

    def flatten(self, feed: Any) -> list[Any]:
        return flatten_feed(self.source, tf.nest.flatten(self._call.arguments), without_backend_tensors(list(feed)))

    def make_valid(self, feed: list[np.ndarray], rng: np.random.Generator) -> list[np.ndarray] | None:
        return feed

    def traits(self) -> capabilities.Traits:
        own = capabilities.traits(self._traced)
        return replace(own, is_random=own.is_random or bool(self.seeds))

    def inventory(self) -> capabilities.Inventory:
        own = capabilities.inventory(self._traced)
        assert own is not None
        outputs = [replace(y, name=name) for y, name in zip(own.outputs, self.signature.output_names, strict=False)]
        return capabilities.Inventory(outputs, own.ops, sum(math.prod(x.shape) for x in self.source.layer.weights))


def _value_of(variable: keras.Variable) -> np.ndarray:
    return np.array(keras.ops.convert_to_numpy(variable), variable.dtype)
