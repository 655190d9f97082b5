"""The scope of one ONNX graph, which holds an entry for each tensor that its converters can read.

An entry is the name of an ONNX value, or one of two things that have no nodes until a converter asks for the value:

- A `Broadcast`. StableHLO spells out every broadcast, and most ONNX operators need none.
- `Sizes`, a small array of formulas (`sizes.py`).

A complex tensor is one value with a last axis of 2.
"""

from __future__ import annotations

from collections import ChainMap
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import reduce
from typing import Any, Protocol, TypeAlias

import numpy as np

from yobx._errors import ConversionError
from yobx.builder import axes
from yobx.builder.dtypes import INT64, DType, as_pairs, real_dtype
from yobx.builder.protocol import GraphBuilderExtendedProtocol as Builder
from yobx.frontend.walk import Blocked
from yobx.lowering.arithmetic import floor_div
from yobx.lowering.complex_numbers import Complex
from yobx.lowering.terms import Term
from yobx.stablehlo.graph import Block, Op, Tensor
from yobx.stablehlo.translation.sizes import Atom, Formula, Size, is_natural, size_from


@dataclass(frozen=True)
class Broadcast:
    """`value`, broadcast to `shape` as NumPy would."""

    value: str
    shape: tuple[Size, ...]


@dataclass(frozen=True, eq=False)
class Sizes:
    #: An array of dtype object, whose elements are `Size`s.
    elements: np.ndarray


Entry: TypeAlias = str | Broadcast | Sizes | Blocked


class BlockConverter(Protocol):
    #: Pairs of a condition on the inputs' sizes, and the sentence that says what it requires.
    checks: list[tuple[str, str]]

    def convert_all(self, g: Builder, sts: Scope, ops: Sequence[Op]) -> None: ...


def onnx_dtype(tensor: Tensor) -> DType:
    if tensor.dtype is None:
        raise ConversionError(f"yobx has no ONNX type for {tensor.native}")
    return real_dtype(tensor.dtype)


def onnx_shape(tensor: Tensor) -> tuple[int | None, ...]:
    return (*tensor.shape, 2) if tensor.is_complex else tensor.shape


class Scope(dict[str, Any]):
    """`sts[tensor.name]` is the tensor's ONNX value, as users' converters expect. Built-in ones use the methods."""

    def __init__(self, g: Builder, walk: BlockConverter) -> None:
        super().__init__()
        self.g, self.walk, self.main_graph = g, walk, g
        self._entries: ChainMap[Tensor, Entry] = ChainMap()
        self._values: ChainMap[Any, str] = ChainMap()
        #: The formula for each of the builder's symbols that has one.
        self._formulas: ChainMap[Any, Size] = ChainMap()
        #: For each size, a value and an axis that have it. Reading the size from there keeps the builder's own symbol.
        self._axes: ChainMap[Size, tuple[str, int]] = ChainMap()
        #: The real and the imaginary part of a complex value, so that the next op need not split it again.
        self._parts: ChainMap[str, Complex] = ChainMap()
        #: The indices that the loops around this scope run through, each with the size that it stays below.
        self.indices: ChainMap[Size, Size] = ChainMap()

    def inside(self, g: Builder | None = None) -> Scope:
        """Returns a scope for a body that goes into the subgraph `g`, or into this scope's own graph."""
        inner = Scope(self.g if g is None else g, self.walk)
        tables = {name: table.new_child() for name, table in vars(self).items() if isinstance(table, ChainMap)}
        vars(inner).update(tables, main_graph=self.main_graph)
        return inner

    def run(self, block: Block, inputs: Sequence[Entry | Term]) -> Scope:
        """Converts the block into this scope, and returns the scope, from which its outputs can be read."""
        for tensor, entry in zip(block.inputs, inputs, strict=True):
            self.bind(tensor, entry)
        self.walk.convert_all(self.g, self, block.ops)
        return self

    def bind(self, tensor: Tensor, entry: Entry | Term) -> None:
        self._entries[tensor] = entry.name if isinstance(entry, Term) else entry

    def entry(self, tensor: Tensor) -> Entry:
        if tensor in self._entries:
            return self._entries[tensor]
        assert tensor.constant is not None, "a tensor is read before it is computed"
        if tensor.rank and tensor.uniform_value is not None and not tensor.is_complex:
            return Broadcast(self.g.constant(tensor.uniform_value), tensor.constant.shape)
        if tensor not in self._values:
            self._values[tensor] = self.g.constant(as_pairs(tensor.constant))
        return self._values[tensor]

    def value(self, tensor: Tensor) -> str:
        """Returns the tensor as an ONNX value, and adds the nodes that this takes."""
        return self.value_of(self.entry(tensor), onnx_dtype(tensor))

    def value_of(self, entry: Entry, dtype: DType) -> str:
        if isinstance(entry, Blocked):
            raise ConversionError("it reads the result of a refused op")
        if isinstance(entry, str):
            return entry
        if (key := (entry, dtype)) not in self._values:
            self._values[key] = self._expanded(entry) if isinstance(entry, Broadcast) else self._array(entry, dtype)
        return self._values[key]

    def term(self, tensor: Tensor) -> Term:
        return Term(self.g, self.value(tensor))

    def terms(self, tensors: Sequence[Tensor]) -> list[Term]:
        return [self.term(tensor) for tensor in tensors]

    def parts(self, tensor: Tensor) -> Complex:
        if (name := self.value(tensor)) not in self._parts:
            self._parts[name] = Complex.from_slices(Term(self.g, name))
        return self._parts[name].map(lambda part: Term(self.g, part.name))

    def joined(self, parts: Complex) -> Term:
        """Returns the complex value that has these parts, whose shapes must be equal."""
        pairs = parts.pairs()
        self._parts[pairs.name] = parts
        return pairs

    def flipped(self, x: Term, axis: int) -> Term:
        """Reverses an axis. Doing so twice gives `x` again, as after a scan that runs backwards."""
        if (key := ("flipped", x.name, axis)) in self._values:
            return Term(self.g, self._values[key])
        y = x.cut(axis, step=-1)
        self._values["flipped", y.name, axis] = x.name
        return y

    def unbroadcast(self, tensor: Tensor) -> Term:
        """Returns the tensor, or a smaller one that broadcasts to it."""
        entry = self.entry(tensor)
        return Term(self.g, entry.value) if isinstance(entry, Broadcast) else self.term(tensor)

    def broadcast(self, x: Term, shape: Sequence[Size]) -> Entry:
        """Returns the entry for `x`, broadcast to `shape`."""
        return x.name if self.shape_of(x) == list(shape) else Broadcast(x.name, tuple(shape))

    def shape(self, tensor: Tensor) -> list[Size]:
        entry = self.entry(tensor)
        if isinstance(entry, Sizes):
            return list(entry.elements.shape)
        return list(entry.shape) if isinstance(entry, Broadcast) else self.shape_of(self.term(tensor))[: tensor.rank]

    def shape_of(self, x: Term) -> list[Size]:
        shape: list[Size] = []
        for axis, size in enumerate(self.g.get_shape(x.name) or ()):
            if not isinstance(size, int) and size not in self._formulas:
                self._formulas[size] = size_from(Atom(repr(size), "axis", (x.name, axis)))
            shape.append(size if isinstance(size, int) else self._formulas[size])
        return shape

    def with_shape(self, x: Term, shape: Sequence[Size]) -> Term:
        """Records that `x` has this shape, and returns it."""
        self.g.annotate(x.name, shape=[size if isinstance(size, int) else None for size in shape])
        for axis, (symbol, size) in enumerate(zip(self.g.get_shape(x.name) or (), shape, strict=True)):
            if isinstance(symbol, str) and isinstance(size, Formula):
                self._axes.setdefault(size, (x.name, axis))
                self._formulas.setdefault(symbol, size)
        return x

    def restate_axis(self, value: str, axis: int, size: Size) -> None:
        """Gives an axis, and all that share its symbol, another formula."""
        self._formulas[(self.g.get_shape(value) or ())[axis]] = size
        self._axes[size] = value, axis

    def has_size(self, x: Term, axis: int, size: Size) -> bool:
        """Whether an axis is known to have this size."""
        found = self.shape_of(x)[axis]
        if found == size or size not in self._axes:
            return found == size
        value, position = self._axes[size]
        return self.shape_of(Term(self.g, value))[position] == found

    def known_sizes(self, tensor: Tensor) -> np.ndarray | None:
        """Returns the elements as an array of sizes, if they are formulas or a few constant integers."""
        entry = self.entry(tensor)
        if isinstance(entry, Sizes):
            return entry.elements
        known = self.g.get_constant(self.value(tensor)) if tensor.may_hold_sizes else None
        return None if known is None else known.astype(object)

    def sizes(self, tensor: Tensor) -> list[Size]:
        """Returns the flattened elements of an integer tensor that has a static shape, such as a shape or an index."""
        if (known := self.known_sizes(tensor)) is not None:
            return list(known.flat)
        x = self.term(tensor).int64()
        scalars = [x[index] for index in np.ndindex(*(size or 0 for size in tensor.shape))]
        return [
            int(y.known) if y.known is not None else size_from(Atom(repr(y.name), "value", (y.name,))) for y in scalars
        ]

    def scalar(self, size: Size) -> Term:
        """Returns the size as an int64 scalar."""
        if not isinstance(size, Formula):
            return Term(self.g, self.g.constant(size, INT64))
        if size not in self._values:
            self._values[size] = axes.size_of(self.g, *self._axes[size]) if size in self._axes else self._computed(size)
        return Term(self.g, self._values[size])

    def vector(self, sizes: Sequence[Size]) -> Term:
        """Returns the sizes as an int64 vector."""
        return Term(self.g, axes.vector(self.g, [x if isinstance(x, int) else self.scalar(x).name for x in sizes]))

    def _computed(self, size: Formula) -> str:
        if (atom := size.atom) is not None:
            return self._atom(atom)
        total = None
        for atoms, factor in sorted(size.terms.items(), key=lambda term: (term[1] < 0, not term[0])):
            scale = factor if total is None else abs(factor)
            factors = [self.scalar(size_from(atom)) for atom in atoms]
            factors += [self.scalar(scale)] if scale != 1 or not atoms else []
            term = reduce(Term.__mul__, factors)
            total = term if total is None else total + term if factor > 0 else total - term
        assert total is not None
        return total.name

    def _atom(self, atom: Atom) -> str:
        g = self.g
        if atom.kind in ("axis", "step", "value"):
            return axes.size_of(g, *atom.operands) if atom.kind == "axis" else str(atom.operands[0])
        divide: Callable[..., str] = g.op.Div if is_natural(atom.operands[0]) else lambda a, b: floor_div(g, a, b)
        return (divide if atom.kind == "//" else g.op.Max)(*(self.scalar(x).name for x in atom.operands))

    def _expanded(self, entry: Broadcast) -> str:
        x = Term(self.g, entry.value)
        added = len(entry.shape) - x.rank
        if added and entry.shape == (*[1] * added, *self.shape_of(x)):  # Unlike Expand, this folds for any weight.
            return str(self.g.op.Unsqueeze(x.name, list(range(added))))
        # An axis that stays as it is keeps the builder's symbol for it, which another value of that size may lack.
        own = enumerate(zip([None] * added + self.shape_of(x), entry.shape, strict=True), start=-added)
        sizes = [x.size(axis) if old == new else self.scalar(new) for axis, (old, new) in own]
        return self.with_shape(x.expand(*sizes), entry.shape).name

    def _array(self, entry: Sizes, dtype: DType) -> str:
        elements = entry.elements
        x = self.vector(list(elements.flat)) if elements.ndim else self.scalar(elements.item())
        return (x.reshape(*elements.shape) if elements.ndim > 1 else x).cast(dtype).name
