"""Limits on how deep a file may nest and how far it may expand. A few bytes can describe more than fits in memory."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from graphlib import CycleError, TopologicalSorter
from typing import TypeVar

from yobx._errors import ConversionError
from yobx.builder.dtypes import DType
from yobx.builder.protocol import Shape

MAX_DEPTH = 50
MAX_OPS = 1_000_000
#: The number of bytes by which a model may expand beyond what its file stores.
MAX_GROWTH = 2 << 30

_Name = TypeVar("_Name", str, int)


def check_depth(depth: int, what: str) -> None:
    if depth > MAX_DEPTH:
        raise ConversionError(f"the model nests {what} more than {MAX_DEPTH} deep, which is yobx's limit")


def check_op_count(count: int, what: str) -> None:
    if count > MAX_OPS:
        raise ConversionError(f"{what} expands to more than {MAX_OPS:,} ops, which is yobx's limit")


def check_calls(calls: Mapping[_Name, Sequence[_Name]], count_own_ops: Callable[[_Name], int], kind: str) -> None:
    """Raises if functions call themselves, nest too deep or inline to too many ops.

    `calls` lists each function's callees, once for each call. `kind` is the format's word for a function. A caller
    whose name is empty is the top-level graph, and only its depth is checked.
    """
    depths, counts = dict[_Name, int](), dict[_Name, int]()
    try:
        order = list(TopologicalSorter(calls).static_order())
    except CycleError as error:
        raise ConversionError(f"the {kind} {error.args[1][0]!r} calls itself, which ONNX cannot") from None
    for name in order:
        counts[name] = count_own_ops(name) + sum(counts[callee] for callee in calls[name])
        depths[name] = max((depths[callee] + 1 for callee in calls[name]), default=0)
        check_depth(depths[name], f"{kind}s")
        if name != "":
            check_op_count(counts[name], f"the {kind} {name!r}")


def size_in_bytes(shape: Shape, dtype: DType) -> int:
    """Returns what a tensor takes if each of its dynamic sizes is 1."""
    return math.prod(size for size in shape if isinstance(size, int)) * dtype.itemsize


def check_growth(size: int, what: str) -> None:
    if size > MAX_GROWTH:
        raise ConversionError(
            f"{what} would expand by {size / 2**30:,.1f} GiB beyond what the file stores, and yobx's limit is"
            f" {MAX_GROWTH >> 30} GiB"
        )
