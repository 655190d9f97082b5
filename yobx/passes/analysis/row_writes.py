"""Finds a carried value of which each iteration replaces the next row. TFLite's converter writes a TensorList so:

stack = Concat(stack[:t], row, stack[t + 1 :])
"""

from __future__ import annotations

from collections.abc import Collection
from contextlib import suppress
from typing import TypeAlias

from yobx.builder import editor
from yobx.builder.axes import END
from yobx.builder.dtypes import INT32, INT64
from yobx.builder.graph_builder import GraphBuilder
from yobx.passes.analysis.patterns import NoMatch

_MAX_DEPTH = 8
#: The slope and the offset of an integer that is `slope * t + offset` in iteration t.
_Line: TypeAlias = tuple[int, int]


def written_row(body: GraphBuilder, old: str, new: str, counters: Collection[str]) -> str | None:
    """Returns the row that makes `new` of `old`, if nothing else reads either. `counters` hold the iteration number."""
    concat = editor.sole_producer(body, new, "Concat")
    if concat is None or concat.settings["axis"] != 0 or len(concat.operands) != 3:
        return None
    head, row, tail = concat.operands
    rest = [((0, 0), (0, END))] * ((body.get_rank(old) or 0) - 1)
    with suppress(NoMatch):
        bounds = [_bounds(body, part, old, counters) for part in (head, tail)]
        is_write = bounds == [[((0, 0), (1, 0)), *rest], [((1, 1), (0, END)), *rest]]
        return row if is_write and len(editor.consumers(body, old)) == 2 else None
    return None


def _bounds(g: GraphBuilder, part: str, whole: str, counters: Collection[str]) -> list[tuple[_Line, _Line]]:
    """Matches a Slice of `whole` that has a start and an end for every axis, and returns those."""
    node, rank = editor.sole_producer(g, part, "Slice"), g.get_rank(whole)
    if node is None or node.operands[0] != whole or any(node.operands[3:]) or not rank:
        raise NoMatch
    starts, ends = node.operands[1:3]
    if g.get_shape(starts) != (rank,):
        raise NoMatch
    return [(_line(g, starts, axis, counters), _line(g, ends, axis, counters)) for axis in range(rank)]


def _line(g: GraphBuilder, name: str, index: int, counters: Collection[str], depth: int = _MAX_DEPTH) -> _Line:
    """Returns how one element of a scalar or a vector depends on the iteration. A flag counts as 0 or 1."""
    fact, node = editor.fact(g, name), editor.producer(g, name)
    index = 0 if fact.size == 1 else index
    if name in counters:
        return 1, 0
    if fact.dtype not in (INT32, INT64, bool) or fact.shape is None or len(fact.shape) > 1 or not depth:
        raise NoMatch
    if fact.array is not None:
        return 0, int(fact.array.flat[index])
    if node is None:
        raise NoMatch

    def operand(position: int, at: int = index) -> _Line:
        return _line(g, node.operands[position], at, counters, depth - 1)

    if node.kind in ("Reshape", "Unsqueeze") or (node.kind == "Cast" and fact.dtype == INT64):
        return operand(0)
    if node.kind == "Add":
        (slope, offset), (other_slope, other_offset) = operand(0), operand(1)
        return slope + other_slope, offset + other_offset
    if node.kind == "Less" and operand(1) == (0, 0):
        slope, offset = operand(0)
        if slope == 0 or offset >= 0:  # No slope is negative, so the outcome is the same in each iteration.
            return 0, int(offset < 0)
    if node.kind == "Where":
        return operand(1 if operand(0) == (0, 1) else 2)
    if node.kind == "Concat":
        for position, part in enumerate(node.operands):
            if (size := editor.fact(g, part).size) is None:
                break
            if index < size:
                return operand(position, index)
            index -= size
    raise NoMatch
