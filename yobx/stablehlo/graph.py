"""A StableHLO module as plain objects: one block of ops, with its calls inlined and its constants on their tensors."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np

from yobx.builder.dtypes import DType
from yobx.builder.provenance import Origin

BROADCASTS = ("broadcast_in_dim", "dynamic_broadcast_in_dim")
IOTAS = ("iota", "dynamic_iota")
_MAX_SIZE_ELEMENTS = 64


@dataclass(eq=False)
class Tensor:
    name: str
    #: None for a token, a tuple, or a dtype that yobx does not know.
    dtype: DType | None
    #: A dynamic size is None.
    shape: tuple[int | None, ...]
    #: The type in MLIR.
    native: Any
    constant: np.ndarray | None = None
    producer: Op | None = field(default=None, repr=False)
    #: Whether the tensor is a few integers or flags that depend only on constants and on the sizes of tensors.
    is_size: bool = False

    @property
    def rank(self) -> int:
        return len(self.shape)

    @property
    def is_complex(self) -> bool:
        return self.dtype is not None and self.dtype.kind == "c"

    @property
    def may_hold_sizes(self) -> bool:
        count = math.prod(math.inf if size is None else size for size in self.shape)
        return self.dtype is not None and self.dtype.kind in "ib" and count <= _MAX_SIZE_ELEMENTS

    @property
    def uniform_value(self) -> np.ndarray | None:
        """The one value of a constant that is stored as a single element."""
        x = self.constant
        if x is None or not x.size or (x.size > 1 and any(x.strides)):
            return None
        return np.asarray(x.flat[0])

    def produced_by(self, *op_types: str) -> Op | None:
        """Returns the op that computes the tensor if it has one of these types, and otherwise None."""
        return self.producer if self.producer is not None and self.producer.type in op_types else None

    def before_broadcasts(self) -> Tensor:
        """Returns the tensor that a chain of broadcasts makes this one from, or else this one."""
        x = self
        while broadcast := x.produced_by(*BROADCASTS):
            x = broadcast.inputs[0]
        return x


@dataclass(eq=False)
class Op:
    #: The op's name without "stablehlo.", the name of a composite, or the target of a custom call.
    type: str
    inputs: list[Tensor]
    outputs: list[Tensor]
    #: A struct, such as the dimension numbers of a gather, is flattened into its fields.
    attributes: Mapping[str, Any]
    #: The op's regions, or the functions that a custom call names. Their ops may read any tensor around them.
    bodies: list[Block]
    path: str
    line: Callable[[], str | None]
    #: The op in MLIR.
    native: Any
    #: For a composite or an idiom, the simpler ops that compute the same outputs. That block has no inputs of its own.
    decomposition: Block | None = None

    @property
    def origin(self) -> Origin:
        return Origin(self.type, self.path, self.line)

    @property
    def blocks(self) -> list[Block]:
        return self.bodies if self.decomposition is None else [self.decomposition]

    @cached_property
    def tensors_read(self) -> list[Tensor]:
        """The inputs, and then the tensors from outside that the op's blocks read."""
        return [*self.inputs, *dict.fromkeys(x for block in self.blocks for x in block.free_tensors())]


@dataclass(eq=False)
class Block:
    inputs: list[Tensor]
    ops: list[Op]
    outputs: list[Tensor]

    def uses(self) -> list[Tensor]:
        """Returns the tensors that the block's ops read, and then its outputs. A tensor is listed for each use."""
        return [*(x for op in self.ops for x in op.tensors_read), *self.outputs]

    def free_tensors(self) -> list[Tensor]:
        """Returns the tensors that the block reads and does not define, including constants."""
        own = {*self.inputs, *(y for op in self.ops for y in op.outputs)}
        return [x for x in dict.fromkeys(self.uses()) if x not in own]

    def all_ops(self) -> Iterator[Op]:
        """Yields the ops, with those in their bodies. It does not enter decompositions."""
        for op in self.ops:
            yield op
            for body in op.bodies:
                yield from body.all_ops()

    def computing(self, outputs: list[Tensor], keeps: Callable[[Op], bool] = lambda op: False) -> Block:
        """Returns a block with only the ops that these outputs need, and the ops for which `keeps` is true."""
        needed, ops = set(outputs), []
        for op in reversed(self.ops):
            if keeps(op) or not needed.isdisjoint(op.outputs):
                needed.update(op.tensors_read)
                ops.append(op)
        return Block(self.inputs, ops[::-1], outputs)
