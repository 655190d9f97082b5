"""What a built-in converter gets as `sts`."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from yobx._errors import ConversionError
from yobx.builder.protocol import GraphBuilderExtendedProtocol as Builder
from yobx.builder.protocol import Shape
from yobx.frontend.refusal_log import RefusalLog
from yobx.tflite.graph import Graph, Model, Op, Tensor


@dataclass(frozen=True)
class Handle:
    """The entry of `sts` for a variable's or a table's handle, which exists only at conversion time."""

    key: Hashable


@dataclass(frozen=True)
class Context:
    """What the scopes of all of a model's subgraphs share."""

    model: Model
    refusals: RefusalLog
    #: Converts a subgraph, given its inputs and the variables, which it updates. Returns its outputs.
    call: Callable[[Builder, Graph, Sequence[Any], dict[Hashable, str]], list[Any]]
    #: The builder of the main graph, which holds all weights.
    outermost: Builder
    #: The initializer for each array, by its id, since tensors may share one. Holding the array keeps the id its own.
    weights: dict[int, tuple[str, np.ndarray]]
    #: The keys and the values of each table.
    tables: dict[Hashable, tuple[np.ndarray, str]]
    #: The subgraphs that a CALL_ONCE has run.
    initialized: set[int]
    #: For each loop, the positions of the values that it changes, and their shapes.
    loop_shapes: dict[Op, dict[int, Shape | None]] = field(default_factory=dict)


class GraphScope(dict[str, Any]):
    """Maps the names of a subgraph's tensors to ONNX values or `Handle`s. A quantised tensor's value has its levels."""

    def __init__(self, context: Context, variables: dict[Hashable, str]) -> None:
        super().__init__()
        self.context = context
        #: The current value of each variable, by the key of its handle.
        self.variables = variables
        #: The op that computes each tensor.
        self.producers: dict[Tensor, Op] = {}

    def value_of(self, tensor: Tensor) -> Any:
        """Returns the tensor's entry. A constant is stored when it is first read."""
        if tensor.name in self:
            return self[tensor.name]
        if tensor.constant is None:
            raise ConversionError(f"it keeps state in {tensor.name!r}, which only an op of the main graph can")
        g, weights = self.context.outermost, self.context.weights
        if (key := id(tensor.constant)) not in weights:
            name = g.unique_name(tensor.name.partition(";")[0])
            weights[key] = g.make_initializer(name, tensor.constant), tensor.constant
        return weights[key][0]

    def handle_of(self, tensor: Tensor) -> Handle:
        if not isinstance(handle := self.value_of(tensor), Handle):
            raise ConversionError(f"cannot tell before the model runs which variable or table {tensor.name!r} is")
        return handle
