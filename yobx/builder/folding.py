"""Decides what a node's result is known to be before it runs: an operand, a constant, or sizes."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from itertools import accumulate, pairwise
from typing import Any

import numpy as np

from yobx.builder.dtypes import FLOAT16, FLOAT32, FLOAT64, INT32, INT64, STRING, DType
from yobx.builder.evaluators import EVALUATORS, MOVERS, evaluate
from yobx.builder.facts import SMALL, Call, Fact, Unknown, static_size
from yobx.builder.inference import Type
from yobx.builder.symbols import Size, Sizes, Symbols

#: A fold may give this many elements even where its operands had fewer.
_FREE_GROWTH = 1024
#: Arithmetic on sizes is followed while its numbers stay this small, so that int32 and int64 agree on it.
_LARGEST_COEFFICIENT = 2**24
_MAX_RECIPE_DEPTH = 32
#: Float operators that always have a result, so that it can be computed after the graph was written.
_TOTAL = frozenset({"Abs", "Add", "Cast", "Div", "Mul", "Neg", "Reciprocal", "Sqrt", "Sub"})
_NEUTRAL = {"Add": 0, "Sub": 0, "Mul": 1, "Div": 1, "And": True, "Or": False}


def unchanged_operand(call: Call, result: Type) -> Fact | None:
    """The operand that this node would merely hand on, if there is one."""
    first = call.inputs[0] if call.inputs else None
    if first is None:
        return None
    op_type = call.op_type
    if op_type == "Identity" or (op_type in ("Concat", "Max", "Min", "Sum") and len(call.inputs) == 1):
        return first
    if op_type == "Cast":
        return first if first.dtype is not None and first.dtype == result[0] else None
    if op_type in _NEUTRAL:
        return _beside_neutral(call, result)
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


def _beside_neutral(call: Call, result: Type) -> Fact | None:
    x, y = call.given
    for kept, other in [(x, y), (y, x)] if call.op_type not in ("Sub", "Div") else [(x, y)]:
        is_neutral = other.size == 1 and other.array is not None and other.array.item() == _NEUTRAL[call.op_type]
        if is_neutral and kept.shape is not None and kept.shape == result[1]:
            return kept
    return None


def constant_result(call: Call, result: Type) -> np.ndarray | Callable[[], np.ndarray] | None:
    """A small result as an array; a large one as a recipe, which runs when the weight is written."""
    (dtype, shape), given = result, call.given
    size = static_size(shape)
    if call.op_type not in EVALUATORS or dtype is None or size is None or not all(f.is_constant for f in given):
        return None
    if size > max(_FREE_GROWTH, sum(fact.size or 0 for fact in set(given))):
        return None
    if any(fact.dtype == STRING for fact in given) and call.op_type not in MOVERS:
        return None  # A string may be held as text or as bytes, which compare unequal.
    readers = [fact.reader() if fact else None for fact in call.inputs]
    recipe = _Recipe(call.op_type, readers, call.attributes, dtype)
    if size > SMALL:
        return recipe if _can_wait(call, dtype) and recipe.cost <= _MAX_RECIPE_DEPTH else None
    try:
        return recipe()
    except Unknown:
        return None


def _can_wait(call: Call, dtype: DType) -> bool:
    if call.op_type in MOVERS:
        return call.op_type != "Gather" and dtype != STRING
    return call.op_type in _TOTAL and dtype in (FLOAT16, FLOAT32, FLOAT64) and call.fact(0).dtype != STRING


class _Recipe:
    def __init__(
        self, op_type: str, readers: list[Callable[[], np.ndarray] | None], attributes: dict[str, Any], dtype: DType
    ) -> None:
        self._evaluate = partial(evaluate, op_type, attributes=attributes)
        self._readers = readers
        self._dtype = dtype
        #: How many operators one call runs. Nothing is cached, so shared steps count twice.
        self.cost: int = 1 + sum(reader.cost for reader in readers if isinstance(reader, _Recipe))

    def __call__(self) -> np.ndarray:
        return self._evaluate([reader and reader() for reader in self._readers]).astype(self._dtype, copy=False)


def pieces_of_sizes(call: Call, results: list[Type]) -> list[tuple[int, int]]:
    """Where a Split cuts a vector of known sizes. As Slices, the pieces stay known."""
    if call.op_type != "Split" or call.domain or not call.has(1) or call.fact(0).elements() is None:
        return []
    lengths = [shape[0] for _, shape in results if shape and len(shape) == 1 and isinstance(shape[0], int)]
    return list(pairwise(accumulate(lengths, initial=0))) if len(lengths) == len(results) else []


def symbolic_result(call: Call, result: Type) -> Sizes | None:
    """The elements of a small integer matrix, vector or scalar that follows from sizes."""
    dtype, shape = result
    size = static_size(shape)
    if dtype not in (INT32, INT64) or shape is None or len(shape) > 2 or size is None or size > 64:
        return None
    try:
        elements = _symbolic_elements(call)
    except Unknown:
        return None
    largest = max(map(call.symbols.largest_coefficient, elements), default=0)
    return elements if largest <= _LARGEST_COEFFICIENT or call.op_type in MOVERS else None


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
        pairs = np.broadcast(_objects(call, 0), _objects(call, 1))
        return tuple(_ARITHMETIC[op_type](symbols, a, b) for a, b in pairs)
    if op_type not in MOVERS:
        raise Unknown
    data_count = len(call.inputs) if op_type == "Concat" else 1
    settings = call.inputs[data_count:]
    if any(fact is not None and fact.array is None for fact in settings):
        raise Unknown
    arrays = [
        *(_objects(call, index) for index in range(data_count)),
        *(fact.array if fact else None for fact in settings),
    ]
    return tuple(evaluate(op_type, arrays, call.attributes).reshape(-1).tolist())


def _objects(call: Call, index: int) -> np.ndarray:
    return np.array(call.elements(index), object).reshape([int(size) for size in call.shape(index)])


def _divide(symbols: Symbols, a: Size, b: Size) -> Size:
    if b == 0 or not (symbols.is_size(a) and symbols.is_size(b)):
        raise Unknown
    return symbols.floor_quotient(a, b)


def _remainder(symbols: Symbols, a: Size, b: Size) -> Size:
    """With the sign of `b`."""
    if not isinstance(b, int) or b <= 0:
        raise Unknown
    remainder = symbols.remainder(a, b)
    return symbols.derived("%", a, b) if remainder is None else remainder


def _ordered(symbols: Symbols, a: Size, b: Size) -> tuple[Size, Size]:
    """The smaller and the larger, where one is the other plus a size."""
    for low, high in ((a, b), (b, a)):
        if symbols.is_size(symbols.difference(high, low)):
            return low, high
    raise Unknown


_ARITHMETIC: dict[str, Callable[[Symbols, Any, Any], Size]] = {
    "Add": lambda symbols, a, b: symbols.sum([a, b]),
    "Sub": Symbols.difference,
    "Mul": lambda symbols, a, b: symbols.product([a, b]),
    "Div": _divide,
    "Mod": _remainder,
    "Min": lambda symbols, a, b: _ordered(symbols, a, b)[0],
    "Max": lambda symbols, a, b: _ordered(symbols, a, b)[1],
}
