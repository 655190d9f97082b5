"""The builder's records: what it knows of a value, a node, and a node that is about to be added."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
import onnx_ir as ir

from yobx.builder.dtypes import INT32, INT64, DType
from yobx.builder.provenance import Origin
from yobx.builder.schemas import Schema
from yobx.builder.symbols import Sizes, Symbols

if TYPE_CHECKING:
    from yobx.builder.graph_builder import GraphBuilder

#: A constant with more elements is a weight: it is never copied or hashed, and it is computed only when written.
SMALL = 4096
_MAX_RANK = 64
#: The kind of a node that reads a source op's result, to compare it with the source. No file holds one.
PROBE = "yobx::Probe"


@dataclass(slots=True, eq=False)
class Fact:
    """One value."""

    name: str
    value: ir.Value
    dtype: DType | None
    shape: Sizes | None
    #: The contents, where they are in memory.
    array: np.ndarray | None = None
    #: Computes the contents of a weight that follows from other weights.
    recipe: Callable[[], np.ndarray] | None = None
    #: The elements of a small integer matrix, vector or scalar that was computed from sizes.
    symbolic: Sizes | None = None
    #: What a pass put in its place.
    successor: Fact | None = None

    @property
    def is_constant(self) -> bool:
        return self.array is not None or self.recipe is not None

    @property
    def size(self) -> int | None:
        return static_size(self.shape)

    def reader(self) -> Callable[[], np.ndarray]:
        """A function that gives this constant's contents, and holds on to nothing else of the graph."""
        return self.recipe if self.recipe is not None else self.array.view  # type: ignore[union-attr]

    def elements(self) -> Sizes | None:
        """The elements of a small integer matrix, vector or scalar, as numbers and symbols."""
        array = self.array
        if array is not None and array.ndim <= 2 and array.size <= _MAX_RANK and array.dtype in (INT32, INT64):
            return tuple(array.reshape(-1).tolist())
        return self.symbolic


def static_size(shape: Sequence[int | str | None] | None) -> int | None:
    numbers = [size for size in shape or () if isinstance(size, int)]
    return math.prod(numbers) if shape is not None and len(numbers) == len(shape) else None


class Node(ir.Node):
    """An onnx-ir node that knows its source op."""

    __slots__ = ("bodies", "given_name", "kind", "origin", "settings")
    #: The op type, qualified outside the default domain so that it matches no standard operator.
    kind: str
    origin: Origin | None
    #: The name that a converter chose, such as the reason of a check. A pass's copy of the node keeps it.
    given_name: str | None
    #: The attributes as Python values, with a builder for each subgraph.
    settings: dict[str, Any]
    bodies: list[GraphBuilder]

    @property
    def operands(self) -> list[str]:
        return [(value and value.name) or "" for value in self.inputs]

    @property
    def results(self) -> list[str]:
        return [value.name or "" for value in self.outputs]


class Unknown(Exception):
    """A rule needs something that is known only at run time."""


@dataclass(slots=True)
class Call:
    """An operator with its operands, as inference and folding see it."""

    op_type: str
    domain: str
    inputs: list[Fact | None]
    attributes: dict[str, Any]
    count: int
    schema: Schema | None
    symbols: Symbols

    @property
    def given(self) -> list[Fact]:
        return [fact for fact in self.inputs if fact is not None]

    def has(self, index: int) -> bool:
        return index < len(self.inputs) and self.inputs[index] is not None

    def fact(self, index: int) -> Fact:
        fact = self.inputs[index] if index < len(self.inputs) else None
        if fact is None:
            raise Unknown
        return fact

    def shape(self, index: int) -> Sizes:
        shape = self.fact(index).shape
        if shape is None:
            raise Unknown
        return shape

    def elements(self, index: int) -> Sizes:
        elements = self.fact(index).elements()
        if elements is None:
            raise Unknown
        return elements

    def ints(self, index: int, attribute: str = "") -> list[int] | None:
        """A constant operand, or the attribute that older opsets have in its place. None if neither is given."""
        if not self.has(index):
            return list(self.attributes[attribute]) if attribute in self.attributes else None
        array = self.fact(index).array
        if array is None:
            raise Unknown
        return list(array.reshape(-1).tolist())
