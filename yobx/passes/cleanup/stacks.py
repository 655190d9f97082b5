"""The `stacks` pass reads a row from the value that it was stacked from. Unrolled loops and lists leave such reads.

Gather(Concat(Unsqueeze(a), Unsqueeze(b)), 1)     becomes   b
Gather(Concat(a, b, c), the rows of c and of a)   becomes   Concat(c, a)
Unsqueeze(Gather(x, 0)), where x has one row      becomes   x
"""

from __future__ import annotations

from bisect import bisect_right
from itertools import accumulate

from yobx.builder import editor
from yobx.builder.facts import Node
from yobx.builder.graph_builder import GraphBuilder

#: A Concat with more operands than this is not searched, so that many reads of one stack take linear time.
_MOST_PIECES = 64


def bypass_stacks(g: GraphBuilder) -> None:
    editor.sweep(g, _rule)


def _rule(g: GraphBuilder, node: Node) -> str | None:
    if node.kind not in ("Gather", "Unsqueeze") or editor.fact(g, node.results[0]).symbolic is not None:
        return None
    if node.kind == "Unsqueeze":
        read = editor.producer(g, node.operands[0], "Gather")
        if read is None or not _adds_first_axis(g, node) or g.get_shape(read.operands[1]) != ():
            return None
        return read.operands[0] if _row_count(g, read.operands[0]) == 1 and _rows_read(g, read) else None
    rows, pieces = _rows_read(g, node), _pieces(g, node.operands[0])
    if not rows:
        return None
    starts = list(accumulate((_row_count(g, piece) or 0 for piece in pieces), initial=0))
    if g.get_rank(node.operands[1]) == 0:
        position = bisect_right(starts, rows[0]) - 1
        widening = editor.producer(g, pieces[position], "Unsqueeze")
        return widening.operands[0] if widening is not None and _adds_first_axis(g, widening) else None
    chosen: list[str] = []
    done = 0
    while done < len(rows) and len(chosen) < len(pieces):
        position = bisect_right(starts, rows[done]) - 1
        whole = list(range(starts[position], starts[position + 1]))
        if rows[done : done + len(whole)] != whole:
            return None
        chosen.append(pieces[position])
        done += len(whole)
    return g.op.Concat(*chosen, axis=0) if done == len(rows) else None


def _rows_read(g: GraphBuilder, gather: Node) -> list[int]:
    """Returns the rows that a Gather reads from the first axis, or [] unless they are known and in range."""
    indices, count = editor.fact(g, gather.operands[1]).array, _row_count(g, gather.operands[0])
    if indices is None or indices.ndim > 1 or not count or gather.settings.get("axis", 0) != 0:
        return []
    rows = indices.reshape(-1).tolist()
    return [row % count for row in rows] if all(-count <= row < count for row in rows) else []


def _pieces(g: GraphBuilder, stack: str) -> list[str]:
    """Returns the values that were joined along the first axis to give `stack`, at any depth."""
    pieces: list[str] = []
    pending = [stack]
    for _ in range(_MOST_PIECES):
        if not pending:
            break
        name = pending.pop()
        joining = editor.producer(g, name, "Concat")
        is_joined = joining is not None and joining.settings["axis"] == 0 and len(joining.operands) <= _MOST_PIECES
        if joining is not None and is_joined and all(_row_count(g, part) is not None for part in joining.operands):
            pending += reversed(joining.operands)
        else:
            pieces.append(name)
    return pieces + pending[::-1]


def _row_count(g: GraphBuilder, name: str) -> int | None:
    shape = g.get_shape(name)
    return shape[0] if shape and isinstance(shape[0], int) else None


def _adds_first_axis(g: GraphBuilder, unsqueeze: Node) -> bool:
    return editor.fact(g, unsqueeze.operands[1]).elements() == (0,)
