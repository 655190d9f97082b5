"""Which captured variables are state: those that the function assigns to."""

from __future__ import annotations

import re
from dataclasses import dataclass
from typing import Any

import numpy as np
import tensorflow as tf

from yobx._errors import ConversionError
from yobx._signatures import state_names
from yobx._text import printable
from yobx.builder.lowering.distributions import Draws
from yobx.builder.lowering.terms import Term
from yobx.builder.protocol import GraphBuilderExtendedProtocol as Builder
from yobx.parity.reference import Port, StatePorts
from yobx.tensorflow.bindings import Resource, numpy_dtype, read_variable
from yobx.tensorflow.internals import variable_spec
from yobx.tensorflow.nesting import Aliases
from yobx.tensorflow.planning import Planner

#: The variables of Keras's `SeedGenerator` and of `tf.random.Generator`.
_GENERATOR = re.compile(r"(.*/)?(seed_generator_state|StateVar)")
#: What batch normalisation updates on the side.
_STATISTIC = re.compile(r"(.*/)?(moving_mean|moving_variance)")


@dataclass(frozen=True, eq=False)
class Assigned:
    """A variable that the function may assign to."""

    #: Among the inputs of the function's graph.
    position: int
    name: str
    handle: tf.Tensor
    spec: tf.TensorSpec

    def read(self) -> tf.Tensor:
        return read_variable(self.handle, self.spec.dtype)

    def value(self) -> np.ndarray:
        return np.array(self.read().numpy(), numpy_dtype(self.spec.dtype))

    def port(self, name: str) -> Port:
        shape = self.spec.shape if self.spec.shape.rank is not None else [None] * self.read().shape.rank
        try:
            return Port(name, numpy_dtype(self.spec.dtype), tuple(shape))
        except ConversionError as error:
            raise ConversionError(f"the function assigns to {self.name!r}, and {error}") from None


def capture_names(function: Any) -> list[str]:
    names = {id(variable.handle): variable.name.removesuffix(":0") for variable in function.graph.variables}
    placeholders = function.inputs[len(function.inputs) - len(function.captured_inputs) :]
    return [names.get(id(x)) or inner.op.name for x, inner in zip(function.captured_inputs, placeholders, strict=True)]


class ReseededGenerator(Resource):
    """A generator's variable, which starts each run of the file at a random state."""

    def __init__(self, g: Builder, variable: Assigned) -> None:
        super().__init__(variable.handle, variable.name)
        self._main_graph, self._variable = g, variable

    def captured_value(self, g: Builder, dtype: tf.DType) -> str:
        """Drawn once in the main graph, even if a loop or a branch is the first to read it."""
        if self._value is None:
            main = self._main_graph
            main.warn("A generator's state is random in each run: the file draws other values than TensorFlow.")
            shape = Term(main, main.constant(self._variable.value().shape, np.int64))
            self._value = (Draws().uniform(shape) * 2.0**31).cast(numpy_dtype(dtype)).name
        return self._value


def _unread(planner: Planner, graph: tf.Graph, variables: list[Assigned]) -> list[Assigned]:
    """The most of `variables` that no result needs, if the assignments to them are left out."""
    while variables:
        needed = planner.plan(graph, range(len(graph.outputs)), [variable.position for variable in variables]).needed
        unread = [variable for variable in variables if graph.inputs[variable.position].name not in needed]
        if len(unread) == len(variables):
            break
        variables = unread
    return variables


class Assignments:
    def __init__(self, function: Any, taken_names: list[str]) -> None:
        graph, captures, names = function.graph, function.captured_inputs, capture_names(function)
        first = len(graph.inputs) - len(captures)
        self.all = [
            Assigned(p, names[p - first], captures[p - first], variable_spec(graph.inputs[p]))
            for p in sorted(Aliases().assigned(graph))
            if p >= first
        ]
        generators = [variable for variable in self.all if _GENERATOR.fullmatch(variable.name)]
        statistics = [variable for variable in self.all if _STATISTIC.fullmatch(variable.name)]
        #: Generators and statistics that no result depends on. Their assignments are left out.
        self.ignored = _unread(Planner(()), graph, [*generators, *statistics])
        only_seeds = _unread(Planner((), follows_seeds=False), graph, [*{*generators, *self.ignored}])
        #: Generators that only seed random ops. Each run starts them at a random state, so they need no input.
        self.reseeded = set(only_seeds) - set(self.ignored)
        not_state = {*self.ignored, *self.reseeded}
        state = [variable for variable in self.all if variable not in not_state]
        pairs = zip(state, state_names([variable.name for variable in state], taken_names), strict=True)
        self.state = {variable: StatePorts(variable.port(name), output) for variable, (name, output) in pairs}

    def narrow(self, positions: set[int]) -> None:
        self.state = {variable: ports for variable, ports in self.state.items() if variable.position in positions}

    @property
    def warnings(self) -> list[str]:
        statistics = [variable.name for variable in self.ignored if _STATISTIC.fullmatch(variable.name)]
        if not statistics:
            return []
        first = printable(statistics[0])
        return [f"Dropped the updates of moving statistics ({len(statistics)}x, first {first}): no output reads them."]
