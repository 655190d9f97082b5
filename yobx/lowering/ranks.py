"""Converts an op that needs the rank of its operand, where that rank is known only at run time.

op(x)    becomes   If(rank(x) < 3, If(rank(x) < 2, op(x as rank 1), op(x as rank 2)), ...)
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import TypeAlias

import numpy as np

from yobx._errors import ConversionError
from yobx.builder.axes import rank_of, reshape
from yobx.builder.protocol import GraphBuilderExtendedProtocol as Builder
from yobx.lowering.checks import require
from yobx.lowering.control_flow import join_branches

#: The ranks that get a branch. The file fails on a tensor with more axes.
RANKS = range(7)

#: Adds the op to a graph, given its operand with a known rank, and returns its results.
Lower: TypeAlias = Callable[[Builder, str], Sequence[str]]


def for_each_rank(g: Builder, x: str, ranks: Sequence[int], lower: Lower) -> list[str]:
    """Returns `lower(g, x)` for the rank that `x` has at run time.

    The file fails if that is not among `ranks`, or is one for which `lower` raises `ConversionError`.
    """
    possible = []
    for candidate in ranks:
        with suppress(ConversionError):
            trial = g.make_subgraph()
            lower(trial, _with_rank(trial, x, candidate))
            possible.append(candidate)
    if not possible:
        raise ConversionError("it converts at no rank of its input")
    rank = rank_of(g, x)
    is_possible = g.op.Greater(g.op.ReduceSum(g.op.Cast(g.op.Equal(rank, possible), to=np.int64), keepdims=0), 0)
    checked = require(g, x, is_possible, f"the rank must be one of {possible}")

    def among(g: Builder, ranks: Sequence[int]) -> list[str]:
        if len(ranks) == 1:
            return list(lower(g, _with_rank(g, checked, ranks[0])))
        middle, branches = len(ranks) // 2, (g.make_subgraph(), g.make_subgraph())
        pairs = list(zip(among(branches[0], ranks[:middle]), among(branches[1], ranks[middle:]), strict=True))
        joined = join_branches(g, g.op.Less(rank, ranks[middle]), *branches, pairs)
        return [joined[pair] for pair in pairs]

    return among(g, possible)


def _with_rank(g: Builder, x: str, rank: int) -> str:
    result = reshape(g, x, g.op.Gather(g.op.Shape(x), np.arange(rank)) if rank else g.constant([], np.int64))
    g.annotate(result, shape=[None] * rank)
    return result
