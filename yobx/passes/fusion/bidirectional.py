"""The `bidirectional` pass: two recurrent nodes that read one sequence in opposite directions become one node.

    a = LSTM(x, w1);  b = Reverse(LSTM(Reverse(x), w2))    becomes   y = LSTM(x, Concat(w1, w2));  a, b = Split(y)
    Concat(a, b, axis=-1)                                  becomes   Reshape(Transpose(y))

The first sweep only replaces the two nodes, so it reverses the backward half of y. The second sweep cancels that with
the source's own reversal, if there is one. `recurrent_pairs` finds the nodes.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from yobx.builder import editor
from yobx.builder.axes import as_int64, static_size_of
from yobx.builder.facts import Node
from yobx.builder.graph_builder import GraphBuilder
from yobx.lowering.recurrent import reverse_in_time
from yobx.passes.analysis.views import View, view_of, write_view
from yobx.passes.fusion.recurrent_pairs import LENGTHS, LISTS_BY_DIRECTION, Pair, find_pairs, row_reversal


def fuse_directions(g: GraphBuilder, may_join: Callable[[Node], bool] = lambda node: True) -> None:
    """With `may_join`, a target keeps apart the nodes that its runtime runs only in one direction."""
    if pairs := find_pairs(g, may_join):
        writer = _Writer(pairs)
        editor.sweep(g, writer.join)
        editor.remove_dead_nodes(g)
        editor.sweep(g, writer.tidy)


class _Writer:
    def __init__(self, pairs: list[Pair]) -> None:
        self._pairs = {node: pair for pair in pairs for node in (pair.forward, pair.backward)}
        self._results: dict[Pair, list[str]] = {}
        #: For one direction of a new node's result: that result, its axis of directions, and the index on that axis.
        self._halves: dict[str, tuple[str, int, int]] = {}

    def join(self, g: GraphBuilder, node: Node) -> list[str] | None:
        if (pair := self._pairs.get(node)) is None:
            return None
        if pair not in self._results:
            self._results[pair] = _bidirectional_node(g, pair)
        index = int(node is pair.backward)
        wholes = zip(self._results[pair][: len(node.results)], (1, 0, 0), strict=False)
        y, *finals = (self._half(g, whole, axis, index) for whole, axis in wholes)
        if index and node.settings.get("direction") != "reverse":
            lengths = pair.lengths and as_int64(g, editor.successor(g, pair.lengths))
            y = g.op.Unsqueeze(reverse_in_time(g, g.op.Squeeze(y, [1]), lengths), [1])
        return [y, *finals]

    def _half(self, g: GraphBuilder, whole: str, axis: int, index: int) -> str:
        half = g.op.Slice(whole, [index], [index + 1], [axis])
        self._halves[half] = whole, axis, index
        return half

    def tidy(self, g: GraphBuilder, node: Node) -> str | None:
        if node.kind == "Concat" and len(node.operands) == 2:
            return self._side_by_side(g, node)
        if node.kind == "ReverseSequence":
            return _reversed_twice(g, node)
        if node.kind not in ("Gather", "Slice") or node.results[0] in self._halves:
            return None
        view = view_of(g, node.results[0])
        return write_view(g, view) if view.source in self._halves else None

    def _plain_order(self, g: GraphBuilder, view: View) -> list[int] | None:
        """Returns the axes of a view that only drops a half's axis of directions, and reorders the others."""
        if view.source not in self._halves or not view.only_moves_axes:
            return None
        others = set(range(g.get_rank(view.source) or 0)) - {self._halves[view.source][1]}
        return [axis for axis in view.axes if axis is not None] if set(view.axes) == others else None

    def _side_by_side(self, g: GraphBuilder, concat: Node) -> str | None:
        """Matches a Concat of the two directions along their units."""
        first, second = (view_of(g, name) for name in concat.operands)
        if not (order := self._plain_order(g, first)) or order != self._plain_order(g, second):
            return None
        whole, axis, index = self._halves[first.source]
        units, last = static_size_of(g, whole, -1), len(order)
        if index or self._halves[second.source] != (whole, axis, 1) or units is None:
            return None
        if order[-1] != last or concat.settings["axis"] not in (-1, last - 1):
            return None
        # The next recurrent layer wants time first again. Its Transpose cancels with one that comes after the Reshape.
        is_turned = any(reader.kind == "Transpose" for reader in editor.consumers(g, concat.results[0]))
        stored = sorted(order) if is_turned else order
        y = g.op.Reshape(g.op.Transpose(whole, perm=[*stored[:-1], axis, last]), [*[0] * (last - 1), 2 * units])
        return g.op.Transpose(y, perm=[stored.index(each) for each in order])


def _bidirectional_node(g: GraphBuilder, pair: Pair) -> list[str]:
    forward, backward = pair.forward, pair.backward
    operands = [
        one and (one if position in (0, LENGTHS) else g.op.Concat(one, other, axis=0))
        for position, (one, other) in enumerate(zip(forward.operands, backward.operands, strict=True))
    ]
    lists = {key: [*value, *value] for key, value in forward.settings.items() if key in LISTS_BY_DIRECTION}
    settings: dict[str, Any] = forward.settings | lists | {"direction": "bidirectional"}
    count = max(len(forward.results), len(backward.results))
    with g.originating_from(forward.origin), g.marking(forward.marks):
        results = g.make_node(forward.op_type, [name or None for name in operands], count, **settings)
    return [results] if isinstance(results, str) else list(results)


def _reversed_twice(g: GraphBuilder, node: Node) -> str | None:
    outer = row_reversal(g, view_of(g, node.results[0]))
    inner = outer and row_reversal(g, outer[0])
    return write_view(g, inner[0]) if outer and inner and outer[1] == inner[1] else None
