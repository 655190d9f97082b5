"""The `sts` argument of the built-in converters, which holds the state of the function that is being converted."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, TypeAlias

import tensorflow as tf

from yobx._errors import ConversionError
from yobx.builder.dtypes import DType
from yobx.builder.protocol import GraphBuilderExtendedProtocol as Builder
from yobx.frontend.refusal_log import RefusalLog
from yobx.frontend.walk import Scope
from yobx.tensorflow.analysis.nested_functions import Aliases
from yobx.tensorflow.analysis.op_paths import Place
from yobx.tensorflow.analysis.planner import Plan, PlannedOp
from yobx.tensorflow.translation.bindings import Resource

#: The value that each variable has at this point. A variable that is missing still has its captured value.
Variables: TypeAlias = dict[Resource, str]
#: The key in `Variables` of the flag that passes from one assertion to the next; see `ops.check_ops`. The key is
#: missing in a walk that drops the assertions.
CHECKED = Resource(None, "checked")


@dataclass
class Shared:
    """The state that all functions of one walk share."""

    aliases: Aliases
    convert_function: Callable[[Builder, FunctionScope, Sequence[Any]], None]
    refusals: RefusalLog
    user_converters: Mapping[str, Callable[..., Any]]
    #: For each loop, the assumptions that its body has disproved; see `loop_variables`.
    changes: dict[tf.Operation, set[Hashable]] = field(default_factory=dict)
    #: The real and imaginary parts that each complex value was built from, so that the next op need not split it.
    parts: dict[str, tuple[str, str]] = field(default_factory=dict)
    #: The tables that the function creates, by their container and shared name.
    tables: dict[tuple[str, str], Resource] = field(default_factory=dict)
    #: The values for which TensorFlow's inferred shape may be wrong.
    misinferred: set[str] = field(default_factory=set)


class FunctionScope(Scope):
    """Maps the name of each tensor of one function to its ONNX value or its `Binding`."""

    #: The op that is being converted.
    step: PlannedOp

    def __init__(self, shared: Shared, plan: Plan, variables: Variables, place: Place) -> None:
        super().__init__()
        self.shared = shared
        self.plan = plan
        self.variables = variables
        self.place = place
        #: False inside a branch or a loop.
        self.always_runs = True

    @property
    def results(self) -> list[Any]:
        return [self.get(tensor.name) for tensor in self.plan.graph.outputs]

    def path(self, op: tf.Operation) -> str:
        return self.place.path(op)

    def enter(self, g: Builder, plan: Plan, inputs: Sequence[Any], variables: Variables) -> FunctionScope:
        """Converts a function of the current op into `g`, and returns its scope. Its assignments go to `variables`."""
        inner = FunctionScope(self.shared, plan, variables, self.place.inside(self.step.op))
        inner.always_runs = self.always_runs and self.step.is_call
        self.shared.convert_function(g, inner, inputs)
        return inner

    def resource(self, handle: tf.Tensor) -> Resource:
        resource = self[handle.name]
        if not isinstance(resource, Resource):
            raise ConversionError("its variable or table must be one that the function captures")
        return resource

    def read(self, g: Builder, handle: tf.Tensor, dtype: tf.DType | DType) -> str:
        """Returns the current value of the variable behind `handle`."""
        return current_value(g, self.variables, self.resource(handle), dtype)

    def assign(self, handle: tf.Tensor, value: str) -> None:
        resource = self.resource(handle)
        self.variables[resource] = value
        resource.was_assigned = True


def current_value(g: Builder, variables: Variables, resource: Resource, dtype: tf.DType | DType) -> str:
    """Returns the value that was last assigned to a variable, or else the value that the function captured."""
    return variables[resource] if resource in variables else resource.captured_value(g, tf.as_dtype(dtype))
