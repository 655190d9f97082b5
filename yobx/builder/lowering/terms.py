"""Values with Python's operators, for lowerings that are formulas. Each operator adds the ONNX node of its name."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from functools import reduce
from typing import Any

import numpy as np

from yobx.builder.dtypes import BOOL, FLOAT32, FLOAT64, INT64, STRING, DType
from yobx.builder.lowering import axes
from yobx.builder.protocol import GraphBuilderExtendedProtocol as Builder


def _unary(op_type: str) -> Callable[[Term], Term]:
    return lambda x: node(op_type, x)


def _binary(op_type: str) -> Callable[[Term, Any], Term]:
    return lambda x, y: node(op_type, x, y)


def _reflected(op_type: str) -> Callable[[Term, Any], Term]:
    return lambda x, y: node(op_type, y, x)


def _logical(op_type: str) -> Callable[..., Term]:
    return lambda x, *y: node(op_type if x.dtype == BOOL else f"Bitwise{op_type}", x, *y)


class Term:
    """A node goes into the innermost graph among its operands, so what a loop does not change stays outside it."""

    __array_ufunc__ = None  # So that `array * term` comes here.
    __iter__ = None

    def __init__(self, g: Builder, name: str, depth: int = 0) -> None:
        self.g, self.name, self.depth = g, name, depth

    def __bool__(self) -> bool:
        raise TypeError("a term has no value until run time")

    __add__, __sub__, __mul__, __pow__ = _binary("Add"), _binary("Sub"), _binary("Mul"), _binary("Pow")
    __radd__, __rsub__, __rmul__ = _reflected("Add"), _reflected("Sub"), _reflected("Mul")
    #: Integers divide towards zero, and their remainder has the divisor's sign.
    __truediv__, __rtruediv__, __mod__ = _binary("Div"), _reflected("Div"), _binary("Mod")
    __matmul__, __neg__, __abs__ = _binary("MatMul"), _unary("Neg"), _unary("Abs")
    __lt__, __le__ = _binary("Less"), _binary("LessOrEqual")
    __gt__, __ge__ = _binary("Greater"), _binary("GreaterOrEqual")
    __and__, __or__, __xor__, __invert__ = _logical("And"), _logical("Or"), _logical("Xor"), _logical("Not")
    equals, is_nan, is_inf = _binary("Equal"), _unary("IsNaN"), _unary("IsInf")
    exp, log, sqrt, sin, cos = _unary("Exp"), _unary("Log"), _unary("Sqrt"), _unary("Sin"), _unary("Cos")
    floor, ceil, round, sign = _unary("Floor"), _unary("Ceil"), _unary("Round"), _unary("Sign")

    @property
    def dtype(self) -> DType:
        return self.g.get_type(self.name)

    @property
    def rank(self) -> int:
        return axes.known_rank(self.g, self.name)

    @property
    def known(self) -> np.ndarray | None:
        return self.g.get_constant(self.name)

    @property
    def shape(self) -> Term:
        return node("Shape", self)

    @property
    def count(self) -> Term:
        return node("Size", self)

    @property
    def sizes(self) -> list[Term]:
        return [self.size(axis) for axis in range(self.rank)]

    def size(self, axis: int) -> Term:
        return call(axes.size_of, self, axis)

    def static_size(self, axis: int) -> int | None:
        return axes.static_size_of(self.g, self.name, axis)

    def known_ints(self, what: str) -> list[int]:
        return axes.known_ints(self.g, self.name, what)

    def constant(self, value: Any, dtype: Any = None) -> Term:
        """A constant, by default of this term's dtype."""
        return Term(self.g, self.g.constant(value, self.dtype if dtype is None else dtype), self.depth)

    def cast(self, dtype: Any) -> Term:
        return node("Cast", self, to=dtype)

    def int64(self) -> Term:
        return self.cast(INT64)

    def float32(self) -> Term:
        return self.cast(FLOAT32)

    def float64(self) -> Term:
        return self.cast(FLOAT64)

    def clip(self, low: Any, high: Any) -> Term:
        return maximum(minimum(self, high), low)

    def reshape(self, *sizes: Any) -> Term:
        """Each of `sizes` is a number, or an integer scalar or vector. A -1 is safe only where no other may be 0."""
        return self._shaped(axes.reshape, sizes)

    def expand(self, *sizes: Any) -> Term:
        return self._shaped(lambda g, x, shape: g.op.Expand(x, shape), sizes)

    def _shaped(self, function: Callable[..., str], sizes: Sequence[Any]) -> Term:
        shape = call(lambda g, x, items: axes.vector(g, items), self, sizes)
        result, rank = call(function, self, shape), shape.static_size(0)
        if rank is not None and result.g.get_rank(result.name) is None and function is axes.reshape:
            result.g.annotate(result.name, shape=[None] * rank)
        return result

    def flat(self) -> Term:
        return self if self.g.get_rank(self.name) == 1 else self.reshape(self.count)

    def zeros(self, *sizes: Any) -> Term:
        """Zeros or empty strings, of this term's dtype."""
        return self.constant("" if self.dtype == STRING else 0).expand(*sizes)

    def transpose(self, *perm: int) -> Term:
        return node("Transpose", self, perm=perm) if len(perm) > 1 else self

    def move(self, axis: int, to: int) -> Term:
        perm = list(range(self.rank))
        perm.insert(to % self.rank, perm.pop(axis))
        return self.transpose(*perm)

    @property
    def T(self) -> Term:
        """Each matrix transposed."""
        return self.move(-1, -2)

    def take(self, indices: Any, axis: int = 0) -> Term:
        return node("Gather", self, indices, axis=self._axis(axis))

    def pick(self, indices: Term, axis: int) -> Term:
        """For each place of `indices`, the element at that place, with the index as its coordinate on `axis`."""
        return node("GatherElements", self, indices, axis=self._axis(axis))

    def cut(self, axis: int, start: Any = None, end: Any = None, step: Any = None) -> Term:
        if start is None and end is None and step is None:
            return self
        step = 1 if step is None else step  # One that is a term must be positive.
        first, last = (-1, axes.BEFORE_START) if not isinstance(step, Term) and step < 0 else (0, axes.END)
        bounds = [first if start is None else start, last if end is None else end, self._axis(axis), step]
        return call(lambda g, x, items: g.op.Slice(x, *(axes.vector(g, [item]) for item in items)), self, bounds)

    def pad(self, axis: int, before: Any, after: Any, value: Any = None) -> Term:
        amounts: list[Any] = [0] * 2 * self.rank
        amounts[axis % self.rank :: self.rank] = before, after
        return call(lambda g, x, items, fill: g.op.Pad(x, axes.vector(g, items), fill), self, amounts, value)

    def __getitem__(self, key: Any) -> Term:
        """As in NumPy, except that several arrays of indices each pick along their own axis."""
        items = list(key) if isinstance(key, tuple) else [key]
        split = items.index(...) if ... in items else len(items)
        x = self
        for subscripts, axis, direction in ((items[:split], 0, 1), (items[:split:-1], -1, -1)):
            for item in subscripts:
                if item is None:
                    x = node("Unsqueeze", x, [axis])
                else:
                    x = x.cut(axis, item.start, item.stop, item.step) if isinstance(item, slice) else x.take(item, axis)
                width = item.rank if isinstance(item, Term) else 1 if item is None else np.ndim(item)
                axis += direction * (1 if isinstance(item, slice) else width)
        return x

    def sum(self, *over: int, keepdims: bool = False) -> Term:
        """Over all axes if none is given. These are the plain kernels, whose faults `reductions` describes."""
        return self._reduce("ReduceSum", over, keepdims)

    def prod(self, *over: int, keepdims: bool = False) -> Term:
        return self._reduce("ReduceProd", over, keepdims)

    def max(self, *over: int, keepdims: bool = False) -> Term:
        return self._reduce("ReduceMax", over, keepdims)

    def min(self, *over: int, keepdims: bool = False) -> Term:
        return self._reduce("ReduceMin", over, keepdims)

    def any(self, *over: int, keepdims: bool = False) -> Term:
        return self.cast(np.uint8).max(*over, keepdims=keepdims).cast(BOOL)

    def argmax(self, axis: int, keepdims: bool = False) -> Term:
        return node("ArgMax", self, axis=self._axis(axis), keepdims=keepdims)

    def cumsum(self, axis: int = 0, exclusive: bool = False, reverse: bool = False) -> Term:
        return node("CumSum", self, self._axis(axis), exclusive=exclusive, reverse=reverse)

    def nonzero(self) -> Term:
        """The places at which a vector of booleans holds."""
        return node("NonZero", self)[0]

    def _reduce(self, op_type: str, over: Sequence[int], keepdims: bool) -> Term:
        return node(op_type, self, [self._axis(axis) for axis in over] or None, keepdims=keepdims)

    def _axis(self, axis: int) -> int:
        return axes.positive_axis(self.g, self.name, axis)


def _terms_in(operands: Any) -> Iterator[Term]:
    for operand in operands:
        if isinstance(operand, Term):
            yield operand
        elif isinstance(operand, list | tuple):
            yield from _terms_in(operand)


def innermost(*operands: Any) -> Term:
    return max(_terms_in(operands), key=lambda term: term.depth)


def names(operand: Any) -> Any:
    if isinstance(operand, list | tuple):
        return [names(item) for item in operand]
    return operand.name if isinstance(operand, Term) else operand


def call(function: Callable[..., str], *operands: Any) -> Term:
    """Applies `function(g, *names)`, a lowering that is written on value names."""
    host = innermost(operands)
    return Term(host.g, function(host.g, *names(operands)), host.depth)


def node(op_type: str, *operands: Any, **attributes: Any) -> Term:
    return call(lambda g, *inputs: g.make_node(op_type, inputs, **attributes), *operands)


def nodes(op_type: str, count: int, *operands: Any, **attributes: Any) -> list[Term]:
    """A node with several results."""
    host = innermost(operands)
    return [Term(host.g, name, host.depth) for name in host.g.make_node(op_type, names(operands), count, **attributes)]


def where(*branches: Any) -> Term:
    """`where(a, x, b, y, z)` is x where a holds, else y where b holds, else z. It may turn -0.0 into 0.0."""
    *cases, result = branches
    typed = next(_terms_in([*cases[1::2], result]), None)
    if typed is not None and not isinstance(result, Term):
        result = typed.constant(result)
    for condition, value in reversed(list(zip(cases[::2], cases[1::2], strict=True))):
        is_boolean = typed is not None and typed.dtype == BOOL
        result = (condition & value) | (~condition & result) if is_boolean else node("Where", condition, value, result)
    return result


def maximum(*operands: Any) -> Term:
    return node("Max", *operands)


def minimum(*operands: Any) -> Term:
    return node("Min", *operands)


def concat(parts: Sequence[Any], axis: int = 0) -> Term:
    return node("Concat", *parts, axis=axis)


def stack(parts: Sequence[Term], axis: int = 0) -> Term:
    return concat([node("Unsqueeze", part, [axis]) for part in parts], axis)


def vector(*items: Any) -> Term:
    return call(axes.vector, items)


def arange(end: Term) -> Term:
    return node("Range", 0, end.int64(), 1)


def product(factors: Sequence[Any]) -> Any:
    return reduce(lambda a, b: a * b, factors) if factors else 1


def broadcast(*terms: Term) -> list[Term]:
    shape = reduce(lambda x, y: x.expand(y.shape), terms).shape
    return [term.expand(shape) for term in terms]
