"""`Term`, an ONNX value with Python's operators, which lets a lowering read as its formula.

    x = Term(g, name)
    y = where(x < 0, x.exp() - 1, x)    # Adds Less, Exp, Sub and Where to `g`.
    return y.name

Each operator or method adds its nodes at once, so Python's order of evaluation is the order of the nodes. An operand
may be a Python number, a list or a NumPy array, which becomes a constant of the dtype that the ONNX operator needs.
Terms are never promoted: two terms of different dtypes need a `cast`.

`node` adds any ONNX operator, and `call` applies a function that is written on value names. `==` compares the Python
objects, so use `equals` for an Equal node.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from functools import reduce
from typing import Any

import numpy as np

from yobx.builder import axes
from yobx.builder.dtypes import BOOL, FLOAT32, FLOAT64, INT64, STRING, DType
from yobx.builder.protocol import GraphBuilderExtendedProtocol as Builder


def _unary(op_type: str) -> Callable[[Term], Term]:
    return lambda x: node(op_type, x)


def _binary(op_type: str) -> Callable[[Term, Any], Term]:
    return lambda x, y: node(op_type, x, y)


def _reflected(op_type: str) -> Callable[[Term, Any], Term]:
    """Returns a method such as `__rsub__`, whose term is the node's second operand."""
    return lambda x, y: node(op_type, y, x)


def _logical(op_type: str) -> Callable[..., Term]:
    """Returns a method that adds `op_type` for booleans, and its Bitwise counterpart for integers."""
    return lambda x, *y: node(op_type if x.dtype == BOOL else f"Bitwise{op_type}", x, *y)


class Term:
    """The value called `name` in the graph that `g` builds.

    `depth` counts the Loop and If bodies around that graph. A new node goes into the deepest graph among its operands,
    so whatever does not change from one iteration to the next is computed once, outside the loop.
    """

    __array_ufunc__ = None  # Makes NumPy leave `array * term` to `__rmul__`.
    __iter__ = None  # Python would otherwise iterate through `__getitem__`, and never stop.

    def __init__(self, g: Builder, name: str, depth: int = 0) -> None:
        self.g, self.name, self.depth = g, name, depth

    def __bool__(self) -> bool:
        raise TypeError("a term has no value until run time")

    __add__, __sub__, __mul__, __pow__ = _binary("Add"), _binary("Sub"), _binary("Mul"), _binary("Pow")
    __radd__, __rsub__, __rmul__ = _reflected("Add"), _reflected("Sub"), _reflected("Mul")
    #: For integers, `/` rounds towards zero and the result of `%` has the divisor's sign.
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
        """The number of axes. Reading it raises `ConversionError` unless it is known at conversion time."""
        return axes.known_rank(self.g, self.name)

    @property
    def known(self) -> np.ndarray | None:
        """The contents, or None unless they are known at conversion time."""
        return self.g.get_constant(self.name)

    @property
    def shape(self) -> Term:
        """The shape, as an int64 vector."""
        return node("Shape", self)

    @property
    def count(self) -> Term:
        """The number of elements, as an int64 scalar."""
        return node("Size", self)

    @property
    def sizes(self) -> list[Term]:
        """The size of each axis, as an int64 scalar."""
        return [self.size(axis) for axis in range(self.rank)]

    def size(self, axis: int) -> Term:
        """Returns the size of one axis, as an int64 scalar."""
        return call(axes.size_of, self, axis)

    def static_size(self, axis: int) -> int | None:
        """Returns the size of one axis, or None unless it is known at conversion time."""
        return axes.static_size_of(self.g, self.name, axis)

    def known_ints(self, what: str) -> list[int]:
        """Returns the elements of a constant. For any other term, raises a `ConversionError` that calls it `what`."""
        return axes.known_ints(self.g, self.name, what)

    def constant(self, value: Any, dtype: Any = None) -> Term:
        """Returns a constant in this term's graph, by default of this term's dtype."""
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
        """Reshapes to `sizes`, each of which is a number, an integer scalar or an integer vector.

        A 0 means an empty axis, as in NumPy. A -1 is safe only where no other size can be 0.
        """
        return self._apply_shape(axes.reshape, sizes)

    def expand(self, *sizes: Any) -> Term:
        """Broadcasts against the shape that `sizes` make up. They are given as for `reshape`."""
        return self._apply_shape(lambda g, x, shape: g.op.Expand(x, shape), sizes)

    def _apply_shape(self, function: Callable[..., str], sizes: Sequence[Any]) -> Term:
        """Applies `function(g, x, shape)`, with `sizes` joined into one shape vector."""
        shape = call(lambda g, x, items: axes.vector(g, items), self, sizes)
        result = call(function, self, shape)
        rank = shape.static_size(0)
        if rank is not None and result.g.get_rank(result.name) is None and function is axes.reshape:
            result.g.annotate(result.name, shape=[None] * rank)
        return result

    def with_trailing_axes(self, count: int) -> Term:
        """Appends `count` axes of size 1, so that the term broadcasts against the leading axes of another."""
        return self[(..., *[None] * count)]

    def flat(self) -> Term:
        return self if self.g.get_rank(self.name) == 1 else self.reshape(self.count)

    def zeros(self, *sizes: Any) -> Term:
        """Returns a tensor of the given sizes and this term's dtype, filled with zeros or empty strings."""
        return self.constant("" if self.dtype == STRING else 0).expand(*sizes)

    def transpose(self, *perm: int) -> Term:
        return node("Transpose", self, perm=perm) if len(perm) > 1 else self

    def move(self, axis: int, to: int) -> Term:
        """Moves one axis to the position `to`, as `np.moveaxis` does."""
        perm = list(range(self.rank))
        perm.insert(to % self.rank, perm.pop(axis))
        return self.transpose(*perm)

    @property
    def T(self) -> Term:
        """This term with its last two axes swapped."""
        return self.move(-1, -2)

    def take(self, indices: Any, axis: int = 0) -> Term:
        """Adds a Gather, which works as `np.take` does."""
        return node("Gather", self, indices, axis=self._axis(axis))

    def pick(self, indices: Term, axis: int) -> Term:
        """Adds a GatherElements, which works as `np.take_along_axis` does. The result has the shape of `indices`."""
        return node("GatherElements", self, indices, axis=self._axis(axis))

    def cut(self, axis: int, start: Any = None, end: Any = None, step: Any = None) -> Term:
        """Slices one axis by `start:end:step`. Each is a number, a term or None. Only a number may step backwards."""
        if start is None and end is None and step is None:
            return self
        step = 1 if step is None else step
        is_backwards = not isinstance(step, Term) and step < 0
        if start is None:
            start = -1 if is_backwards else 0
        if end is None:
            end = axes.BEFORE_START if is_backwards else axes.END
        return call(_slice, self, start, end, self._axis(axis), step)

    def pad(self, axis: int, before: Any, after: Any, value: Any = None) -> Term:
        """Pads both ends of one axis with `value`, which is zero by default."""
        amounts: list[Any] = [0] * 2 * self.rank
        amounts[axis % self.rank] = before
        amounts[axis % self.rank + self.rank] = after
        return call(_pad, self, amounts, value)

    def __getitem__(self, key: Any) -> Term:
        """Indexes as NumPy does, except that several index arrays each gather along their own axis."""
        items = list(key) if isinstance(key, tuple) else [key]
        ellipsis = items.index(...) if ... in items else len(items)
        x, axis = self, 0
        for item in items[:ellipsis]:
            x = _index_axis(x, axis, item)
            axis += _axes_left_by(item)
        axis = -1  # The items after an ellipsis count their axes from the end.
        for item in reversed(items[ellipsis + 1 :]):
            x = _index_axis(x, axis, item)
            axis -= _axes_left_by(item)
        return x

    def sum(self, *over: int, keepdims: bool = False) -> Term:
        """Sums over the given axes, or over all axes if none is given.

        This method and the reductions below add only the plain ONNX node. Use `reductions` where NaN, an empty input
        or the low bits of a large integer matter.
        """
        return self._reduce("ReduceSum", over, keepdims)

    def prod(self, *over: int, keepdims: bool = False) -> Term:
        return self._reduce("ReduceProd", over, keepdims)

    def max(self, *over: int, keepdims: bool = False) -> Term:
        return self._reduce("ReduceMax", over, keepdims)

    def min(self, *over: int, keepdims: bool = False) -> Term:
        return self._reduce("ReduceMin", over, keepdims)

    def any(self, *over: int, keepdims: bool = False) -> Term:
        return self.cast(np.int32).sum(*over, keepdims=keepdims) > 0

    def argmax(self, axis: int, keepdims: bool = False) -> Term:
        return node("ArgMax", self, axis=self._axis(axis), keepdims=keepdims)

    def cumsum(self, axis: int = 0, exclusive: bool = False, reverse: bool = False) -> Term:
        return node("CumSum", self, self._axis(axis), exclusive=exclusive, reverse=reverse)

    def nonzero(self) -> Term:
        """Returns the indices at which a boolean vector is true."""
        return node("NonZero", self)[0]

    def _reduce(self, op_type: str, over: Sequence[int], keepdims: bool) -> Term:
        return node(op_type, self, [self._axis(axis) for axis in over] or None, keepdims=keepdims)

    def _axis(self, axis: int) -> int:
        return axes.positive_axis(self.g, self.name, axis)


def _slice(g: Builder, x: str, start: Any, end: Any, axis: int, step: Any) -> str:
    return g.op.Slice(x, *(axes.vector(g, [item]) for item in (start, end, axis, step)))


def _pad(g: Builder, x: str, amounts: Sequence[Any], value: Any) -> str:
    return g.op.Pad(x, axes.vector(g, amounts), value)


def _index_axis(x: Term, axis: int, item: Any) -> Term:
    """Applies one item of a subscript at `axis`."""
    if item is None:
        return node("Unsqueeze", x, [axis])
    if isinstance(item, slice):
        return x.cut(axis, item.start, item.stop, item.step)
    return x.take(item, axis)


def _axes_left_by(item: Any) -> int:
    """Returns how many axes of the result one item of a subscript accounts for."""
    if item is None or isinstance(item, slice):
        return 1
    return item.rank if isinstance(item, Term) else np.ndim(item)


def _terms_in(operands: Any) -> Iterator[Term]:
    """Yields the terms among `operands`, including those in nested lists and tuples."""
    for operand in operands:
        if isinstance(operand, Term):
            yield operand
        elif isinstance(operand, list | tuple):
            yield from _terms_in(operand)


def innermost(*operands: Any) -> Term:
    """Returns the deepest term among `operands`. Its graph is the one that can read all of them."""
    return max(_terms_in(operands), key=lambda term: term.depth)


def names(operand: Any) -> Any:
    """Replaces each term with its value name, in nested lists and tuples too. Anything else stays as it is."""
    if isinstance(operand, list | tuple):
        return [names(item) for item in operand]
    return operand.name if isinstance(operand, Term) else operand


def call(function: Callable[..., str], *operands: Any) -> Term:
    """Applies a lowering that is written on value names, as `function(g, *names)`, and returns its result as a term."""
    deepest = innermost(operands)
    return Term(deepest.g, function(deepest.g, *names(operands)), deepest.depth)


def node(op_type: str, *operands: Any, **attributes: Any) -> Term:
    """Adds a node that has one result. At least one operand must be a term."""
    return call(lambda g, *inputs: g.make_node(op_type, inputs, **attributes), *operands)


def nodes(op_type: str, count: int, *operands: Any, **attributes: Any) -> list[Term]:
    """Adds a node that has `count` results."""
    deepest = innermost(operands)
    results = deepest.g.make_node(op_type, names(operands), count, **attributes)
    return [Term(deepest.g, name, deepest.depth) for name in results]


def where(*branches: Any) -> Term:
    """Chooses elementwise, like an if/elif/else chain.

    `where(a, x, b, y, z)` is x where a is true, else y where b is true, else z. A result of -0.0 may become 0.0.
    """
    *cases, result = branches
    conditions, values = cases[::2], cases[1::2]
    typed = next(_terms_in([*values, result]), None)  # The first term among the values gives the dtype.
    if typed is not None and not isinstance(result, Term):
        result = typed.constant(result)
    for condition, value in reversed(list(zip(conditions, values, strict=True))):
        if typed is not None and typed.dtype == BOOL:
            is_false = result.g.get_rank(result.name) == 0 and result.known is not None and not result.known
            result = condition & value if is_false else (condition & value) | (~condition & result)
        else:
            result = node("Where", condition, value, result)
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
    """Joins numbers, integer scalars and integer vectors into one int64 vector. At least one must be a term."""
    return call(axes.vector, items)


def arange(end: Term) -> Term:
    """Returns the int64 vector 0, 1, ..., end - 1."""
    return node("Range", 0, end.int64(), 1)


def in_float64(function: Callable[..., Any]) -> Callable[..., Any]:
    """Returns a function that casts its operands to float64 before it calls `function`. They may be `Complex`."""
    return lambda *operands: function(*(x.float64() for x in operands))


def product(factors: Sequence[Any]) -> Any:
    """Multiplies terms or numbers together. The product of no factors is the Python number 1."""
    return reduce(lambda a, b: a * b, factors) if factors else 1


def broadcast(*terms: Term) -> list[Term]:
    """Expands the terms to their common shape."""
    shape = reduce(lambda x, y: x.expand(y.shape), terms).shape
    return [term.expand(shape) for term in terms]
