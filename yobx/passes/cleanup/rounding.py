"""What rounding to float16 does to a constant, and where in a graph the last bit of a float16 value matters."""

from __future__ import annotations

from collections.abc import Callable, Iterable

import numpy as np

from yobx.builder import editor
from yobx.builder.dtypes import FLOAT16, is_float
from yobx.builder.facts import Node
from yobx.builder.graph_builder import GraphBuilder
from yobx.builder.schemas import ELEMENTWISE, REARRANGING
from yobx.passes.analysis.patterns import number

LARGEST = float(np.finfo(FLOAT16).max)
#: Below this magnitude a float16 is subnormal, and has fewer digits.
SMALLEST_NORMAL = float(np.finfo(FLOAT16).smallest_normal)
#: Rounding an offset of this size to float16 costs an absolute error of at most 4e-3.
LARGEST_ROUNDED_OFFSET = 16

COMPARISONS = frozenset({"Equal", "Greater", "GreaterOrEqual", "Less", "LessOrEqual"})
_JUMPING = COMPARISONS | {"Ceil", "Floor", "IsInf", "Mod", "Round", "Sign", "Unique"}
#: Source and runtime compute these alike, to the last bit or nearly. A sum of many terms differs in any case.
_REPRODUCIBLE = ELEMENTWISE | REARRANGING | {"Concat", "Identity", "ReduceMax", "ReduceMin"}


def is_exact(array: np.ndarray) -> bool:
    """Whether float16 holds every element."""
    with np.errstate(over="ignore"):
        return np.array_equal(array.astype(FLOAT16), array, equal_nan=True)


def fits_as_scale(array: np.ndarray) -> bool:
    """Whether every element keeps float16's full relative precision when it is rounded."""
    magnitudes = np.abs(array)
    return is_exact(array[(magnitudes < SMALLEST_NORMAL) | (magnitudes > LARGEST)])


def fits_as_offset(array: np.ndarray) -> bool:
    """Whether rounding the elements changes a sum of ordinary size only in its last digits."""
    return is_exact(array[np.abs(array) > LARGEST_ROUNDED_OFFSET])


def values_leading_to(g: GraphBuilder, critical_operands: Callable[[GraphBuilder, Node], Iterable[str]]) -> set[str]:
    """Returns the critical operands of all nodes, and the floats that they are computed from element by element."""
    found: set[str] = set()
    for _, node in reversed(list(editor.walk(g))):
        is_on_the_way = node.kind in _REPRODUCIBLE and not found.isdisjoint(node.results)
        for name in node.operands if is_on_the_way else critical_operands(g, node):
            if name and (dtype := editor.fact(g, name).dtype) is not None and is_float(dtype):
                found.add(name)
    return found


def operands_of_jump(g: GraphBuilder, node: Node) -> list[str]:
    """Returns the node's operands if their last bit may decide its result, as for Floor."""
    if node.kind == "Cast":
        dtype = editor.fact(g, node.results[0]).dtype
        return node.operands if dtype is not None and not is_float(dtype) else []
    if node.kind not in _JUMPING or (node.kind == "Equal" and len(set(node.operands)) == 1):  # That tests for NaN.
        return []
    # Guards compare with -inf. Activations test signs, and are continuous at zero.
    coarse = (-np.inf,) if node.kind == "Equal" else (-np.inf, 0)
    is_coarse = node.kind in COMPARISONS and any(number(g, x) in coarse for x in node.operands)
    return [] if is_coarse else node.operands


def is_reproducible(node: Node) -> bool:
    """Whether `values_leading_to` follows the node back to its operands."""
    return node.kind in _REPRODUCIBLE
