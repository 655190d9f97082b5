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
from yobx.parity.reference import Port, StatePorts
from yobx.tensorflow.bindings import numpy_dtype, read_variable
from yobx.tensorflow.internals import variable_spec
from yobx.tensorflow.nesting import Aliases
from yobx.tensorflow.planning import Planner

#: What Keras and `tf.random.Generator` update on the side. It is state only if a result depends on it.
_BOOKKEEPING = re.compile(r"(.*/)?(seed_generator_state|StateVar|moving_mean|moving_variance)")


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


class Assignments:
    def __init__(self, function: Any, taken_names: list[str]) -> None:
        graph, captures, names = function.graph, function.captured_inputs, capture_names(function)
        first = len(graph.inputs) - len(captures)
        self.all = [
            Assigned(p, names[p - first], captures[p - first], variable_spec(graph.inputs[p]))
            for p in sorted(Aliases().assigned(graph))
            if p >= first
        ]
        #: Bookkeeping that no result depends on. Its assignments are left out.
        self.ignored = [variable for variable in self.all if _BOOKKEEPING.fullmatch(variable.name)]
        while self.ignored:
            needed = Planner(()).plan(graph, range(len(graph.outputs)), [v.position for v in self.ignored]).needed
            unread = [variable for variable in self.ignored if graph.inputs[variable.position].name not in needed]
            if len(unread) == len(self.ignored):
                break
            self.ignored = unread
        ignored = set(self.ignored)
        state = [variable for variable in self.all if variable not in ignored]
        pairs = zip(state, state_names([variable.name for variable in state], taken_names), strict=True)
        self.state = {variable: StatePorts(variable.port(name), output) for variable, (name, output) in pairs}

    def narrow(self, positions: set[int]) -> None:
        self.state = {variable: ports for variable, ports in self.state.items() if variable.position in positions}

    @property
    def warnings(self) -> list[str]:
        statistics = [variable.name for variable in self.ignored if "moving_" in variable.name.rpartition("/")[2]]
        if not statistics:
            return []
        first = printable(statistics[0])
        return [f"Dropped the updates of moving statistics ({len(statistics)}x, first {first}): no output reads them."]
