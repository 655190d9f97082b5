"""The builder's records: `Fact` for a value, `Node` for a node, and `Call` for a node that is about to be added."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import onnx_ir as ir

from yobx.builder.dtypes import INT32, INT64, DType
from yobx.builder.marks import Mark
from yobx.builder.provenance import Origin
from yobx.builder.schemas import Schema
from yobx.builder.symbols import Sizes, Symbols

#: The elements of an integer tensor are tracked one by one, as possible sizes, if it has at most this many.
MAX_TRACKED_ELEMENTS = 64
#: The kind of a node that observes a value, so that a diagnosis can compare it with the source. No saved file has one.
PROBE = "yobx::Probe"


class Variable(NamedTuple):
    """The source's variable that a constant derives from. `variables` says how it is tracked."""

    name: str
    #: How many arithmetic operators lead from the variable to the constant.
    steps: int = 0

    def after_arithmetic(self) -> Variable:
        return Variable(self.name, self.steps + 1)


@dataclass(slots=True, eq=False)
class Fact:
    """What is known of a value at build time: dtype, shape and constant contents."""

    name: str
    value: ir.Value
    dtype: DType | None
    shape: Sizes | None
    #: The contents of a constant that is in memory.
    array: np.ndarray | None = None
    #: A function that computes the contents of a large constant from other constants, such as a transposed weight.
    deferred: Callable[[], np.ndarray] | None = None
    #: The elements, as numbers and symbols, of a small integer tensor of rank 2 or less that was computed from sizes.
    symbolic: Sizes | None = None
    #: The value that a pass replaced this value with.
    successor: Fact | None = None
    #: The variable that a constant derives from, or None for a literal.
    variable: Variable | None = None
    #: Whether the builder made the name up, so that the file may have a better one.
    has_generated_name: bool = False

    @property
    def is_constant(self) -> bool:
        return self.array is not None or self.deferred is not None

    @property
    def size(self) -> int | None:
        """The number of elements, or None if the shape is not static."""
        return static_size(self.shape)

    @property
    def nbytes(self) -> int:
        """The bytes of the elements, or 0 if the shape or the dtype is not known."""
        return (self.size or 0) * (self.dtype.itemsize if self.dtype is not None else 0)

    def reader(self) -> Callable[[], np.ndarray]:
        """Returns a function that gives this constant's contents, and keeps no other part of the graph alive."""
        return self.deferred if self.deferred is not None else self.array.view  # type: ignore[union-attr]

    def elements(self) -> Sizes | None:
        """Returns the flattened elements of a small integer tensor as numbers and symbols, or None if unknown."""
        array = self.array
        if (
            array is not None
            and array.ndim <= 2
            and array.size <= MAX_TRACKED_ELEMENTS
            and array.dtype in (INT32, INT64)
        ):
            return tuple(array.reshape(-1).tolist())
        return self.symbolic


def static_size(shape: Sequence[int | str | None] | None) -> int | None:
    """Returns the number of elements in a tensor of this shape, or None if any size is not a number."""
    numbers = [size for size in shape or () if isinstance(size, int)]
    return math.prod(numbers) if shape is not None and len(numbers) == len(shape) else None


class Node(ir.Node):
    """An onnx-ir node, with its source op and with its attributes in the form that passes read."""

    __slots__ = ("bodies", "given_name", "kind", "marks", "origin", "settings")
    #: The op type. Outside the default domain it is "domain::op_type", so that it matches no standard operator.
    kind: str
    origin: Origin | None
    marks: Mark
    #: The node name that a converter chose, such as the message of a run-time check. `editor.repeat_node` keeps it.
    given_name: str | None
    #: The attributes as Python values, with a `GraphBuilder` for each subgraph.
    settings: dict[str, Any]
    #: The `GraphBuilder` of each subgraph, in the order of `settings`. To name that type here would be an import cycle.
    bodies: list[Any]

    @property
    def operands(self) -> list[str]:
        """The names of the inputs, with "" for an optional input that is left out."""
        return [(value and value.name) or "" for value in self.inputs]

    @property
    def results(self) -> list[str]:
        """The names of the outputs."""
        return [value.name or "" for value in self.outputs]


class Unknown(Exception):
    """Raised by a shape rule or an evaluator that cannot determine a result at build time."""


@dataclass(slots=True)
class Call:
    """An operator with its operands and attributes, in the form that shape inference and folding take.

    `fact`, `shape`, `elements` and `ints` describe the operand at an index, and raise `Unknown` if they cannot.
    """

    op_type: str
    domain: str
    inputs: list[Fact | None]
    attributes: dict[str, Any]
    #: The number of results.
    count: int
    schema: Schema | None
    symbols: Symbols
    marks: Mark = Mark.NONE

    @property
    def given(self) -> list[Fact]:
        """The operands that are not left out."""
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
        """Returns a constant operand, or the `attribute` that older opsets use for it, or None if both are absent."""
        if not self.has(index):
            return list(self.attributes[attribute]) if attribute in self.attributes else None
        array = self.fact(index).array
        if array is None:
            raise Unknown
        return list(array.reshape(-1).tolist())
