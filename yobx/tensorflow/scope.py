"""`sts`, the state of the function that is being walked."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, field
from typing import Any, TypeAlias

import tensorflow as tf

from yobx._errors import ConversionError
from yobx._walking import Findings
from yobx.builder.dtypes import DType
from yobx.builder.protocol import GraphBuilderExtendedProtocol as Builder
from yobx.tensorflow.bindings import Resource
from yobx.tensorflow.nesting import Aliases
from yobx.tensorflow.places import Place
from yobx.tensorflow.planning import Plan, Step

#: The value that each variable has at this point. One that is missing still has the value that was captured.
Variables: TypeAlias = dict[Resource, str]
#: The flag that `check_ops` hands on. A walk that drops the checks has none.
CHECKED = Resource(None, "checked")


@dataclass
class Shared:
    """What all the functions of one walk share."""

    aliases: Aliases
    follow: Callable[[Builder, Scope, Sequence[Any]], None]
    findings: Findings = field(default_factory=Findings)
    #: For each loop, what turned out to change between its iterations.
    changes: dict[tf.Operation, set[Hashable]] = field(default_factory=dict)
    #: The parts that each complex value was put together from, so that the next op need not take it apart.
    parts: dict[str, tuple[str, str]] = field(default_factory=dict)
    #: The tables that the function creates, by their container and shared name.
    tables: dict[tuple[str, str], Resource] = field(default_factory=dict)
    #: The values for which TensorFlow's inferred shape may be wrong.
    misinferred: set[str] = field(default_factory=set)


class Scope(dict[str, Any]):
    """Maps a tensor's name to its ONNX name or its binding."""

    #: What is being converted.
    step: Step

    def __init__(self, shared: Shared, plan: Plan, variables: Variables, place: Place) -> None:
        super().__init__()
        self.shared, self.plan, self.variables, self.place = shared, plan, variables, place
        #: False inside a branch or a loop.
        self.always_runs = True

    @property
    def results(self) -> list[Any]:
        return [self.get(tensor.name) for tensor in self.plan.graph.outputs]

    def path(self, op: tf.Operation) -> str:
        return self.place.path(op)

    def enter(self, g: Builder, plan: Plan, inputs: Sequence[Any], variables: Variables) -> Scope:
        """Converts a function of the current op into `g`. What it assigns goes into `variables`."""
        inner = Scope(self.shared, plan, variables, self.place.inside(self.step.op))
        inner.always_runs = self.always_runs and self.step.is_call
        self.shared.follow(g, inner, inputs)
        return inner

    def resource(self, handle: tf.Tensor) -> Resource:
        resource = self[handle.name]
        if not isinstance(resource, Resource):
            raise ConversionError("its variable or table must be one that the function captures")
        return resource

    def read(self, g: Builder, handle: tf.Tensor, dtype: tf.DType | DType) -> str:
        return current_value(g, self.variables, self.resource(handle), dtype)

    def assign(self, handle: tf.Tensor, value: str) -> None:
        resource = self.resource(handle)
        self.variables[resource], resource.was_assigned = value, True


def current_value(g: Builder, variables: Variables, resource: Resource, dtype: tf.DType | DType) -> str:
    return variables[resource] if resource in variables else resource.captured_value(g, tf.as_dtype(dtype))
