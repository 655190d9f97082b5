"""Finds the axes of a `squeeze` whose size may or may not be 1, so that the result's rank depends on it."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping
from typing import Any, NamedTuple

import sympy
from torch.fx import Node

from yobx.torch.analysis.node_arguments import arguments_of, inferred_value
from yobx.torch.analysis.tensors import size_expression
from yobx.torch.internals.symbolic import ValueRanges, bound_sympy, int_oo
from yobx.torch.registry import functional_name, op_name, overloads

SQUEEZES = "squeeze.default,dim,dims squeeze_copy.default,dim,dims"


class SqueezedAxis(NamedTuple):
    """One of the axes that a `squeeze` looks at."""

    axis: int
    #: The size as a SymPy expression, in the trace's symbols.
    size: Any
    #: Whether the trace took the size to be 1.
    is_dropped: bool

    def may_vary(self, ranges: Mapping[Any, Any]) -> bool:
        """Whether the size is dynamic and can be 1, if its symbols keep to these ranges."""
        bounds = {symbol: ranges.get(symbol, ValueRanges(0, int_oo)) for symbol in self.size.free_symbols}
        return bool(bounds) and sympy.S.One in bound_sympy(self.size, bounds)


def squeezed_axes(node: Node) -> list[SqueezedAxis]:
    """Lists the axes that the node would drop at size 1. For a node that is no `squeeze`, there are none."""
    if node.op != "call_function" or functional_name(op_name(node.target)) not in overloads(SQUEEZES):
        return []
    operand, *dims = arguments_of(node)
    before, after = ([*map(size_expression, inferred_value(x).shape)] for x in (operand, node))
    chosen = range(len(before)) if not dims else dims[0] if isinstance(dims[0], list | tuple) else dims
    dropped = Counter(before) - Counter(after)
    axes = sorted({dim % len(before) for dim in chosen}) if before else []
    return [SqueezedAxis(axis, before[axis], before[axis] == 1 or before[axis] in dropped) for axis in axes]
