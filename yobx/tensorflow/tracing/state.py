"""Finds a function's state: the captured variables that it assigns to."""

from __future__ import annotations

import re
from dataclasses import dataclass
from typing import Any

import numpy as np
import tensorflow as tf

from yobx._errors import ConversionError
from yobx._text import printable
from yobx.builder.protocol import GraphBuilderExtendedProtocol as Builder
from yobx.frontend.port_names import state_names
from yobx.frontend.signature import Port, StatePorts
from yobx.lowering.distributions import Draws
from yobx.lowering.terms import Term
from yobx.tensorflow.analysis.nested_functions import Aliases
from yobx.tensorflow.analysis.planner import Planner
from yobx.tensorflow.internals import variable_spec
from yobx.tensorflow.translation.bindings import Resource, numpy_dtype, read_variable

#: The variables of Keras's `SeedGenerator` and of `tf.random.Generator`.
GENERATOR = re.compile(r"(.*/)?(seed_generator_state|StateVar)")
#: The variables that batch normalisation updates as a side effect.
STATISTIC = re.compile(r"(.*/)?(moving_mean|moving_variance)")
#: Each word of a generator's random state is below this.
GENERATOR_STATES = 2**31


@dataclass(frozen=True, eq=False)
class AssignedVariable:
    """A variable that the function may assign to."""

    #: The variable's position among the inputs of the function's graph.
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
    """Returns a name for each value that a concrete function captures: a variable's own, or its placeholder's."""
    names = {id(variable.handle): variable.name.removesuffix(":0") for variable in function.graph.variables}
    placeholders = function.inputs[len(function.inputs) - len(function.captured_inputs) :]
    # An eager tensor's placeholder is named by a counter of the whole process, which would change the file's bytes.
    others = [f"captured_{i}" if inner.op.name.isdigit() else inner.op.name for i, inner in enumerate(placeholders)]
    return [names.get(id(x)) or other for x, other in zip(function.captured_inputs, others, strict=True)]


class ReseededGenerator(Resource):
    """A random generator's variable, which starts at a random state in each run of the ONNX model."""

    def __init__(self, g: Builder, variable: AssignedVariable) -> None:
        super().__init__(variable.handle, variable.name)
        self._main_graph, self._variable = g, variable

    def captured_value(self, g: Builder, dtype: tf.DType) -> str:
        """Draws the state once, in the main graph, even if a loop or a branch is the first to read it."""
        if self._value is None:
            main = self._main_graph
            main.warn("A generator's state is random in each run: the file draws other values than TensorFlow.")
            shape = Term(main, main.constant(self._variable.value().shape, np.int64))
            self._value = (Draws().uniform(shape) * float(GENERATOR_STATES)).cast(numpy_dtype(dtype)).name
        return self._value


def _unread_variables(planner: Planner, graph: tf.Graph, variables: list[AssignedVariable]) -> list[AssignedVariable]:
    """Returns the largest subset of `variables` that no result needs once the assignments to it are left out."""
    while variables:
        needed = planner.plan(graph, range(len(graph.outputs)), [variable.position for variable in variables]).needed
        unread = [variable for variable in variables if graph.inputs[variable.position].name not in needed]
        if len(unread) == len(variables):
            break
        variables = unread
    return variables


class Assignments:
    """Sorts the variables that a function assigns to into three groups: `ignored`, `reseeded` and `state`.

    `taken_names` are the names of the other inputs and outputs, which the names of the state must avoid.
    """

    def __init__(self, function: Any, taken_names: list[str]) -> None:
        graph, captures = function.graph, function.captured_inputs
        names = capture_names(function)
        first = len(graph.inputs) - len(captures)
        self.all = [
            AssignedVariable(p, names[p - first], captures[p - first], variable_spec(graph.inputs[p]))
            for p in sorted(Aliases().assigned(graph))
            if p >= first
        ]
        changed = Aliases(counts_only_changes=True).assigned(graph)
        generators, statistics = (
            [variable for variable in self.all if kind.fullmatch(variable.name) and variable.position in changed]
            for kind in (GENERATOR, STATISTIC)
        )
        self._unread = _unread_variables(Planner(()), graph, [*generators, *statistics])
        #: Variables that keep their values, and generators and statistics that no result depends on. Their assignments
        #: are left out.
        self.ignored = [*self._unread, *(variable for variable in self.all if variable.position not in changed)]
        only_read_as_seeds = _unread_variables(Planner((), follows_seeds=False), graph, [*{*generators, *self._unread}])
        #: Generators that only seed random ops. Each run starts them at a random state, so they need no input.
        self.reseeded = set(only_read_as_seeds) - set(self.ignored)
        not_state = {*self.ignored, *self.reseeded}
        state = [variable for variable in self.all if variable not in not_state]
        pairs = zip(state, state_names([variable.name for variable in state], taken_names), strict=True)
        self.state = {variable: StatePorts(variable.port(name), output) for variable, (name, output) in pairs}

    def narrow(self, positions: set[int]) -> None:
        """Keeps in `state` only the variables at these positions among the graph's inputs."""
        self.state = {variable: ports for variable, ports in self.state.items() if variable.position in positions}

    @property
    def warnings(self) -> list[str]:
        return dropped_statistics([variable.name for variable in self._unread if STATISTIC.fullmatch(variable.name)])


def dropped_statistics(names: list[str]) -> list[str]:
    """Returns the warning, if any, for moving statistics whose updates are left out."""
    if not names:
        return []
    first = printable(names[0])
    return [f"Dropped the updates of moving statistics ({len(names)}x, first {first}): no output reads them."]
