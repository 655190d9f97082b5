"""The `counted_loops` pass gives a Loop that only counts up to a limit a trip count, in place of its condition.

    Loop(0 < n, t = 0, y) { y[t] = f(x[t]);  t = t + 1;  go on if t < n }    becomes   Loop(n) { scan f(x[iteration]) }

The files of tf2onnx and of TFLite step through a sequence that way. `recurrent` and `unrolling` need the second form.
"""

from __future__ import annotations

from contextlib import suppress
from typing import cast

from yobx.builder import editor
from yobx.builder.axes import as_int64, reshape
from yobx.builder.dtypes import FLOAT32, FLOAT64, INT32, INT64
from yobx.builder.facts import Node
from yobx.builder.graph_builder import GraphBuilder
from yobx.lowering.control_flow import LoopBody, same_sizes
from yobx.passes.analysis.patterns import NoMatch, number
from yobx.passes.analysis.row_writes import written_row
from yobx.passes.copying import MISFITS, Copier, Copies

#: A condition is followed through at most this many And nodes.
_MAX_DEPTH = 3


def count_loops(g: GraphBuilder) -> None:
    editor.sweep_by_kind({"Loop": _rule}, g)


def _rule(g: GraphBuilder, loop: Node) -> list[str] | None:
    if any(loop.operands[1:2]) and not editor.is_counted_loop(g, loop):
        with suppress(NoMatch, *MISFITS):
            return _CountedLoop(g, loop).results()
    return None


class _CountedLoop:
    """The constructor raises `NoMatch` unless the Loop counts. A carried value goes by the body's input for it."""

    def __init__(self, g: GraphBuilder, loop: Node) -> None:
        self._g, self._loop, self._body = g, loop, loop.settings["body"]
        iteration, go_on, *carried = editor.inputs(self._body)
        if g.get_rank(iteration) != 0 or g.get_rank(go_on) != 0:
            raise NoMatch
        self._initial = dict(zip(carried, loop.operands[2:], strict=True))
        self._updates = dict(zip(carried, editor.outputs(self._body)[1:], strict=False))
        self._counters = [old for old in carried if self._is_counter(old)]
        self._count = self._trip_count(iteration)
        self._rows = {old: row for old in carried if (row := self._row_of(old))}

    def _is_counter(self, old: str) -> bool:
        g, add = self._g, editor.producer(self._g, self._updates[old], "Add")
        if add is None or add.operands[0] != old or editor.fact(g, old).dtype not in (INT32, INT64):
            return False
        return (_scalar(g, self._initial[old]), _scalar(g, add.operands[1])) == (0, 1)

    def _trip_count(self, iteration: str) -> str:
        g, following = self._g, [self._updates[old] for old in self._counters]
        first, later = (_comparisons(g, flag) for flag in (self._loop.operands[1], editor.outputs(self._body)[0]))
        if not (count := self._loop.operands[0]):
            count = next((limit for position, limit in later if position in following), "")
            if not count or self._body.graph_state.defines(editor.fact(g, count)) or g.get_rank(count) != 0:
                raise NoMatch
            if g.get_type(count) not in (INT32, INT64) or not (first or (number(g, count) or 0) > 0):
                raise NoMatch
        # None of these exceeds the number of the next iteration, so no comparison ends the loop before the count does.
        positions = {iteration, *self._counters, *following}
        are_below = all(x in positions for x, _ in later) and all(number(g, x) == 0 for x, _ in first)
        if not are_below or not all(_are_equal(g, limit, count) for _, limit in first + later):
            raise NoMatch
        return count

    def _row_of(self, old: str) -> str | None:
        """Returns what each iteration writes to a carried value, if the iterations together fill it."""
        g, row = self._g, written_row(self._body, old, self._updates[old], self._counters)
        shape = g.get_shape(self._initial[old])
        if row is None or not shape or editor.fact(g, self._count).elements() != tuple(shape[:1]):
            return None
        return row if same_sizes(g.get_shape(row), (1, *shape[1:])) else None

    def results(self) -> list[str]:
        g, loop = self._g, LoopBody(self._g)
        body = cast(GraphBuilder, loop.g)
        kept = [old for old in self._initial if old not in self._counters and old not in self._rows]
        values = {old: loop.carry(self._initial[old], g.get_shape(old)) for old in kept}
        values |= {old: body.op.Cast(loop.iteration, to=g.get_type(old)) for old in self._counters}
        arguments = [loop.iteration, g.constant(True), *(self._initial | values).values()]
        copies: Copies = {}
        _, *outputs = Copier().inline(body, self._body, arguments, copies)
        updates, scans = dict(zip(self._initial, outputs, strict=False)), outputs[len(self._initial) :]
        rows = [_without_first_axis(body, copies.get(row, row)) for row in self._rows.values()]
        count = as_int64(g, self._count)
        results = loop.close(count, None, [updates[old] for old in kept], [*rows, *scans])
        finals = dict(zip([*kept, *self._rows], results, strict=False))
        # Without any iteration, the sizes of a scan output are not defined.
        finals |= {old: reshape(g, finals[old], g.op.Shape(self._initial[old])) for old in self._rows}
        done = g.op.Max(g.op.Reshape(count, []), 0)
        finals |= {old: g.op.Cast(done, to=g.get_type(old)) for old in self._counters}
        return [*(finals[old] for old in self._initial), *results[len(kept) + len(rows) :]]


def _scalar(g: GraphBuilder, name: str) -> float | None:
    return number(g, name) if g.get_rank(name) == 0 else None


def _comparisons(g: GraphBuilder, flag: str, depth: int = _MAX_DEPTH) -> list[tuple[str, str]]:
    """Matches `a < b and c < d and ...`, and returns the pairs. There are none for a flag that is always true."""
    if number(g, flag):
        return []
    if (node := editor.producer(g, flag, "And", "Less")) is None or not depth:
        raise NoMatch
    if node.kind == "And":
        return [pair for part in node.operands for pair in _comparisons(g, part, depth - 1)]
    return [(_before_casts(g, node.operands[0]), _before_casts(g, node.operands[1]))]


def _are_equal(g: GraphBuilder, limit: str, count: str) -> bool:
    sizes, count = editor.fact(g, limit).elements(), _before_casts(g, count)
    return limit == count or (sizes is not None and sizes == editor.fact(g, count).elements())


def _before_casts(g: GraphBuilder, name: str) -> str:
    """Looks through the Casts that keep a count. tf2onnx compares in float32, which does so for 2**24 iterations."""
    while node := editor.producer(g, name, "Cast"):
        before, after = (editor.fact(g, value).dtype for value in (node.operands[0], name))
        if before not in (INT32, INT64) or after not in (INT64, FLOAT32, FLOAT64):
            break
        name = node.operands[0]
    return name


def _without_first_axis(g: GraphBuilder, row: str) -> str:
    node = editor.producer(g, row, "Reshape", "Unsqueeze")
    is_added = node is not None and same_sizes(g.get_shape(node.operands[0]), (g.get_shape(row) or ())[1:])
    return node.operands[0] if node and is_added else g.op.Squeeze(row, [0])
