"""Decides whether a node's result is known at build time: as one of its operands, as a constant, or as symbolic sizes.

A library's folding pass would run on the finished model, which is too late. A converter needs the contents of a shape
or an axis as soon as it has added the nodes that compute them. `evaluators` says why `onnx.reference` is not used.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from itertools import accumulate, pairwise
from typing import Any

import numpy as np

from yobx.builder.dtypes import FLOAT16, FLOAT32, FLOAT64, INT32, INT64, STRING, DType
from yobx.builder.evaluators import DATA_MOVEMENT, EVALUATORS, evaluate
from yobx.builder.facts import MAX_TRACKED_ELEMENTS, Call, Fact, Unknown, static_size
from yobx.builder.protocol import SMALL_CONSTANT_SIZE
from yobx.builder.shape_inference import ValueType
from yobx.builder.symbols import Size, Sizes, Symbols

#: A result with more elements than this is folded only if the operands have at least as many.
_ALWAYS_FOLDED_SIZE = 1024
#: Arithmetic on sizes is tracked only while its coefficients stay this small, so that int32 and int64 agree on it.
_LARGEST_COEFFICIENT = 2**24
#: The most operators that may run to compute one deferred constant.
_MAX_DEFERRED_COST = 32
#: The operators whose evaluators never raise `Unknown` on floats. A deferred fold runs when its node is already gone,
#: so it must not fail.
_ALWAYS_DEFINED = frozenset({"Abs", "Add", "Cast", "Div", "Mul", "Neg", "Reciprocal", "Sqrt", "Sub"})
#: The neutral element of each binary operator.
_NEUTRAL = {"Add": 0, "Sub": 0, "Mul": 1, "Div": 1, "And": True, "Or": False}


def unchanged_operand(call: Call, result: ValueType) -> Fact | None:
    """Returns the operand that equals the result if the node is a no-op, and None otherwise."""
    first = call.inputs[0] if call.inputs else None
    if first is None:
        return None
    op_type = call.op_type
    if op_type == "Identity" or (op_type in ("Concat", "Max", "Min", "Sum") and len(call.inputs) == 1):
        return first
    if op_type == "Cast":
        return first if first.dtype is not None and first.dtype == result[0] else None
    if op_type in _NEUTRAL:
        return _other_than_neutral(call, result)
    if first.shape is None or first.shape != result[1]:
        return None
    if op_type == "Transpose":
        same = call.attributes.get("perm") == tuple(range(len(first.shape)))
    elif op_type == "Slice":
        same = not call.has(4) or set(call.fact(4).elements() or [0]) == {1}
    elif op_type == "Pad":
        same = set(call.fact(1).elements() or [1]) == {0}
    else:
        same = op_type in ("Reshape", "Expand", "Tile", "Squeeze")
    return first if same else None


def _other_than_neutral(call: Call, result: ValueType) -> Fact | None:
    """Returns `x` for `x + 0`, `1 * x` and the like, unless broadcasting changes its shape."""
    x, y = call.given
    orders = [(x, y)] if call.op_type in ("Sub", "Div") else [(x, y), (y, x)]
    for kept, other in orders:
        is_neutral = other.size == 1 and other.array is not None and other.array.item() == _NEUTRAL[call.op_type]
        if is_neutral and kept.shape is not None and kept.shape == result[1]:
            return kept
    return None


def constant_result(call: Call, result: ValueType) -> np.ndarray | Callable[[], np.ndarray] | None:
    """Folds a node whose operands are all constant, or returns None if the node must stay.

    A small result is returned as an array. A large result is deferred: it is returned as a function, which runs when
    the weight is written.
    """
    dtype, shape = result
    given = call.given
    size = static_size(shape)
    if call.op_type not in EVALUATORS or dtype is None or size is None or not all(f.is_constant for f in given):
        return None
    if size > max(_ALWAYS_FOLDED_SIZE, sum(fact.size or 0 for fact in set(given))):
        return None
    if any(fact.dtype == STRING for fact in given) and call.op_type not in DATA_MOVEMENT:
        return None  # A string may be held as text or as bytes, which compare unequal.
    readers = [fact.reader() if fact else None for fact in call.inputs]
    compute = _Computation(call, readers, dtype)
    if size > SMALL_CONSTANT_SIZE:
        return compute if _can_defer(call, dtype) and compute.cost <= _MAX_DEFERRED_COST else None
    try:
        return compute()
    except Unknown:
        return None


def _can_defer(call: Call, dtype: DType) -> bool:
    """Whether the fold is sure to succeed later. A Gather is not, since an index may be out of range."""
    if call.op_type in DATA_MOVEMENT:
        return call.op_type != "Gather" and dtype != STRING
    return call.op_type in _ALWAYS_DEFINED and dtype in (FLOAT16, FLOAT32, FLOAT64) and call.fact(0).dtype != STRING


class _Computation:
    """A function that evaluates one node on constants. Its operands may themselves be computations."""

    def __init__(self, call: Call, readers: list[Callable[[], np.ndarray] | None], dtype: DType) -> None:
        self._evaluate = partial(evaluate, call.op_type, attributes=call.attributes, marks=call.marks)
        self._readers = readers
        self._dtype = dtype
        #: How many operators one call runs. Nothing is cached, so a shared step counts once for each use.
        self.cost: int = 1 + sum(reader.cost for reader in readers if isinstance(reader, _Computation))

    def __call__(self) -> np.ndarray:
        operands = [None if reader is None else reader() for reader in self._readers]
        return self._evaluate(operands).astype(self._dtype, copy=False)


def split_as_slices(call: Call, results: list[ValueType]) -> list[tuple[int, int]]:
    """Returns the (start, end) of each piece if the call is a Split of a vector of known sizes, and [] otherwise.

    Only nodes with one result fold, so the caller adds a Slice for each piece to keep its elements known.
    """
    if call.op_type != "Split" or call.domain or not call.has(1) or call.fact(0).elements() is None:
        return []
    lengths = [shape[0] for _, shape in results if shape and len(shape) == 1 and isinstance(shape[0], int)]
    return list(pairwise(accumulate(lengths, initial=0))) if len(lengths) == len(results) else []


def symbolic_result(call: Call, result: ValueType) -> Sizes | None:
    """Returns the flattened elements of a small integer result that is computed from sizes, or None if unknown."""
    dtype, shape = result
    size = static_size(shape)
    if dtype not in (INT32, INT64) or shape is None or len(shape) > 2 or size is None or size > MAX_TRACKED_ELEMENTS:
        return None
    try:
        elements = _symbolic_elements(call)
    except Unknown:
        return None
    largest = max(map(call.symbols.largest_coefficient, elements), default=0)
    return elements if largest <= _LARGEST_COEFFICIENT or call.op_type in DATA_MOVEMENT else None


def _symbolic_elements(call: Call) -> Sizes:
    op_type, symbols = call.op_type, call.symbols
    if op_type == "Shape":
        return call.shape(0)[call.attributes.get("start", 0) : call.attributes.get("end")]
    if op_type == "Size":
        return (symbols.product(call.shape(0)),)
    if op_type == "Cast":
        return call.elements(0)
    if op_type == "ReduceProd" and len(call.shape(0)) < 2 and not call.attributes.get("noop_with_empty_axes"):
        return (symbols.product(call.elements(0)),)
    if call.attributes.get("fmod") and not all(map(symbols.is_size, call.elements(0))):
        raise Unknown
    if op_type in _ARITHMETIC and len(call.inputs) == 2:
        pairs = np.broadcast(_object_array(call, 0), _object_array(call, 1))
        return tuple(_ARITHMETIC[op_type](symbols, a, b) for a, b in pairs)
    if op_type not in DATA_MOVEMENT:
        raise Unknown
    data_count = len(call.inputs) if op_type == "Concat" else 1
    parameters = call.inputs[data_count:]  # Indices, axes and the like, which must be numbers.
    if any(fact is not None and fact.array is None for fact in parameters):
        raise Unknown
    arrays = [
        *(_object_array(call, index) for index in range(data_count)),
        *(fact.array if fact else None for fact in parameters),
    ]
    return tuple(evaluate(op_type, arrays, call.attributes).reshape(-1).tolist())


def _object_array(call: Call, index: int) -> np.ndarray:
    """Returns an operand as an array of numbers and symbols, which NumPy can broadcast and rearrange."""
    return np.array(call.elements(index), object).reshape([int(size) for size in call.shape(index)])


def _divide(symbols: Symbols, a: Size, b: Size) -> Size:
    if b == 0 or not (symbols.is_size(a) and symbols.is_size(b)):
        raise Unknown
    return symbols.floor_quotient(a, b)


def _remainder(symbols: Symbols, a: Size, b: Size) -> Size:
    """Returns `a % b`, which has the sign of `b`. Only a positive, constant `b` is supported."""
    if not isinstance(b, int) or b <= 0:
        raise Unknown
    remainder = symbols.remainder(a, b)
    return symbols.derived("%", a, b) if remainder is None else remainder


def _ordered(symbols: Symbols, a: Size, b: Size) -> tuple[Size, Size]:
    """Returns the smaller and the larger value, if their difference proves the order."""
    for low, high in ((a, b), (b, a)):
        if symbols.is_size(symbols.difference(high, low)):
            return low, high
    raise Unknown


def _minimum(symbols: Symbols, a: Size, b: Size) -> Size:
    smaller, _ = _ordered(symbols, a, b)
    return smaller


def _maximum(symbols: Symbols, a: Size, b: Size) -> Size:
    _, larger = _ordered(symbols, a, b)
    return larger


_ARITHMETIC: dict[str, Callable[[Symbols, Any, Any], Size]] = {
    "Add": lambda symbols, a, b: symbols.sum([a, b]),
    "Sub": Symbols.difference,
    "Mul": lambda symbols, a, b: symbols.product([a, b]),
    "Div": _divide,
    "Mod": _remainder,
    "Min": _minimum,
    "Max": _maximum,
}
