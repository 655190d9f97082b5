"""The `recurrent` pass: a Loop that steps a standard cell over a sequence becomes one LSTM, GRU or RNN node.

    Loop(T, h, c) { x = X[i];  h, c = Where(mask[i], cell(x, h, c), (h, c));  scan h }    becomes   LSTM(X, h, c)

The Loop may read its rows in any order, and its states may lack the batch axis. The pass matches the arithmetic alone,
so a loop that computes or returns anything else stays as it is.
"""

from __future__ import annotations

from contextlib import suppress
from functools import partial
from itertools import permutations
from typing import TypeAlias

from yobx.builder import editor
from yobx.builder.axes import as_int64, size_of, vector
from yobx.builder.dtypes import FLOAT64, is_float
from yobx.builder.facts import Node
from yobx.builder.graph_builder import GraphBuilder
from yobx.builder.liveness import nodes_of
from yobx.lowering.control_flow import choose
from yobx.lowering.recurrent import Cell, at_all_steps, reverse_in_time, run_cell, steps_seen, unmasked_steps
from yobx.passes.analysis.loop_bodies import LoopReader
from yobx.passes.analysis.patterns import NoMatch
from yobx.passes.analysis.stack_readers import last_row_reads, picks_per_row
from yobx.passes.analysis.views import View, view_of
from yobx.passes.fusion.recurrent_cells import CellMatcher

#: Limits on the loops that are tried. No standard cell is larger, and the search time grows faster than the loop.
_MAX_NODES, _MAX_CARRIED = 200, 8

#: For a graph, a sequence and its mask, the `unmasked_steps` that an earlier loop has computed.
_Unmasked: TypeAlias = dict[tuple[GraphBuilder, View, View], tuple[str, str]]


def fuse_recurrent_loops(g: GraphBuilder) -> None:
    editor.sweep(g, partial(_fuse_loop, {}))


def _fuse_loop(unmasked: _Unmasked, g: GraphBuilder, node: Node) -> list[str] | None:
    if node.kind != "Loop" or len(node.operands) > 2 + _MAX_CARRIED:
        return None
    if len(nodes_of(node.settings["body"])) > _MAX_NODES or not editor.is_counted_loop(g, node):
        return None
    with suppress(NoMatch):
        return _FusedLoop(g, node, unmasked).results()
    return None


class _FusedLoop:
    """The recurrent node that replaces one Loop. The constructor adds it, or raises `NoMatch`.

    A value that the loop carries is identified by the body's input for it, which the methods call `old`.
    """

    def __init__(self, g: GraphBuilder, node: Node, unmasked: _Unmasked) -> None:
        self._g, self._node = g, node
        self._loop = loop = LoopReader(g, node)
        self._initial = dict(zip(loop.inputs[2:], node.operands[2:], strict=True))
        self._updates = dict(zip(loop.inputs[2:], loop.outputs[1:], strict=False))
        self._count = loop.count
        self._cell, step, self._states = self._find_cell()
        self._whole_mask, self._new_output = self._split_update(self._states[0])
        self._has_batch = g.get_rank(step) == 2
        self._x, self._starts, self._mask = self._aligned(loop.sequence(step))
        if self._mask is None:
            self._outputs, finals = run_cell(g, self._cell, self._x, self._starts)
        else:
            x, lengths = self._unmasked_steps(self._mask, unmasked)
            y, finals = run_cell(g, self._cell, x, self._starts, lengths)
            self._outputs = at_all_steps(g, y, self._starts[0], self._mask)
        if not self._has_batch:
            self._outputs, finals = g.op.Squeeze(self._outputs, [1]), [g.op.Squeeze(final, [0]) for final in finals]
        #: For the indices of each pick, the states at those steps.
        self._stopped: dict[str, list[str]] = {}
        self._finals = dict(zip(self._states, finals, strict=True))

    def results(self) -> list[str]:
        """Returns a replacement for each result of the Loop, or "" for a result that nothing reads."""
        carried, scans = list(self._initial), self._loop.outputs[1 + len(self._initial) :]
        stacks = list(zip(self._node.results[len(carried) :], scans, strict=True))
        picks = self._picked_states(stacks)
        readers = [self._after_loop] * len(carried) + [self._at_each_step] * len(scans)
        parts = zip(self._node.results, readers, carried + scans, strict=True)
        # The nodes between a stack and its picks are dead, so any value of the same shape can stand for that stack.
        results = [
            self._outputs if name in picks else read(value) if editor.consumers(self._g, name) else ""
            for name, read, value in parts
        ]
        last_rows = [
            (gather, self._at_last_step(value)) for name, value in stacks for gather in last_row_reads(self._g, name)
        ]
        for gather, row in last_rows:
            editor.replace_value(self._g, gather.results[0], row)
        for name, value in stacks:
            for gather in picks.get(name, ()):
                self._replace_pick(gather, value)
        return results

    def _unmasked_steps(self, mask: str, earlier: _Unmasked) -> tuple[str, str]:
        """The second direction of a layer reverses the steps of the first, so that `bidirectional` can pair them."""
        g, steps, flags = self._g, view_of(self._g, self._x), view_of(self._g, mask)
        if opposite := earlier.get((g, steps.reversed(0), flags.reversed(0))):
            x, lengths = opposite
            return reverse_in_time(g, x, lengths), lengths
        earlier[g, steps, flags] = unmasked_steps(g, self._x, mask)
        return earlier[g, steps, flags]

    def _picked_states(self, stacks: list[tuple[str, str]]) -> dict[str, list[Node]]:
        """Returns the Gathers that take one step's state for each row, as Flax does for its `seq_lengths`.

        An LSTM gives its cell state only after the last step, so a second one must stop at those steps.
        """
        updates = [self._updates[old] for old in self._states]
        if self._mask is not None or not self._has_batch or len(updates) < 2:
            return {}
        batch = (self._g.get_shape(self._starts[0]) or ())[0]
        picks = {name: picks_per_row(self._g, name, batch) for name, value in stacks if value in updates}
        is_needed = any(picks.get(name) for name, value in stacks if value == updates[1])
        return {name: gathers for name, gathers in picks.items() if gathers and is_needed}

    def _replace_pick(self, gather: Node, value: str) -> None:
        g, indices = self._g, gather.operands[1]
        if indices not in self._stopped:
            with editor.inserting_before(g, gather):
                batch = g.op.Max(size_of(g, self._x, 1), 1)  # A divisor must not be 0, even for no indices.
                places = g.op.Mod(as_int64(g, indices), g.op.Max(g.op.Mul(self._count, batch), 1))
                rows, lengths = g.op.Mod(places, batch), g.op.Add(g.op.Div(places, batch), 1)
                starts = [g.op.Gather(start, rows) for start in self._starts]
                self._stopped[indices] = run_cell(g, self._cell, g.op.Gather(self._x, rows, axis=1), starts, lengths)[1]
        position = [self._updates[old] for old in self._states].index(value)
        editor.replace_value(g, gather.results[0], self._stopped[indices][position])

    def _find_cell(self) -> tuple[Cell, str, list[str]]:
        """Returns the cell, its input for one step, and the body's inputs that are its states: [h] or [h, c]."""
        g, matcher = self._g, CellMatcher(self._loop)
        # A float64 LSTM, GRU or RNN is valid ONNX, but runtimes have no kernels for it, so such a loop stays a Loop.
        floats = [old for old in self._initial if is_float(g.get_type(old)) and g.get_type(old) != FLOAT64]
        updates = {old: self._split_update(old) for old in floats if g.get_rank(old) in (1, 2)}
        for h, c in permutations(updates, 2):
            (h_mask, new_h), (c_mask, new_c) = updates[h], updates[c]
            if h_mask == c_mask and g.get_rank(h) == g.get_rank(c):
                with suppress(NoMatch):
                    return *matcher.lstm(new_h, new_c, h, c), [h, c]
        for h, (_, new) in updates.items():
            for match in (matcher.gru, matcher.simple):
                with suppress(NoMatch):
                    return *match(new, h), [h]
        raise NoMatch

    def _split_update(self, old: str) -> tuple[str | None, str]:
        """Returns the mask that decides whether a carried value changes, or None, and the value that it changes to."""
        for mask, new, kept in self._selections(self._updates[old]):
            if kept == old and self._g.get_rank(old) == 2:
                return mask, new
        return None, self._updates[old]

    def _selections(self, value: str) -> list[tuple[str, str, str]]:
        """Returns both ways to read a Where: as a mask, the value where that is true, and the value elsewhere."""
        with suppress(NoMatch):
            condition, first, second = self._loop.operands(value, "Where")
            mask = self._mask_behind(condition)
            return [(mask, first, second), (self._g.op.Not(mask), second, first)]
        return []

    def _mask_behind(self, condition: str) -> str:
        """Returns the [time, batch] mask from which `condition` takes the current step's flag for each row."""
        g, loop = self._g, self._loop
        with suppress(NoMatch):
            column, repeats = loop.operands(condition, "Tile")
            condition = column if loop.ints(repeats)[:-1] == [1] else condition
        if g.get_rank(condition) != 2 or loop.width(condition) != 1:
            raise NoMatch
        with suppress(NoMatch):
            flags, axes = loop.operands(condition, "Unsqueeze")
            if loop.ints(axes) in ([1], [-1]):
                return loop.sequence(flags)
        return g.op.Squeeze(loop.sequence(condition), [2])

    def _aligned(self, x: str) -> tuple[str, list[str], str | None]:
        """Returns the sequence, the initial states and the mask, broadcast to one batch."""
        g, mask = self._g, self._whole_mask
        starts = [self._initial[old] for old in self._states]
        if not self._has_batch:
            if self._loop.ones:  # They would broadcast the features.
                raise NoMatch
            return g.op.Unsqueeze(x, [1]), [g.op.Unsqueeze(start, [0]) for start in starts], None
        batch_axes = [(value, 0) for value in (*starts, *map(self._loop.outside, self._loop.ones))]
        if mask:
            batch_axes.append((mask, 1))
        for value, axis in batch_axes:
            x = g.op.Expand(x, vector(g, [1, size_of(g, value, axis), 1]))
        batch = size_of(g, x, 1)
        starts = [g.op.Expand(start, vector(g, [batch, self._cell.units])) for start in starts]
        if mask is not None:
            mask = g.op.Expand(mask, vector(g, [1, batch]))
        return x, starts, mask

    def _at_each_step(self, value: str) -> str:
        """Returns the Loop's scan output for the body's output `value`."""
        g = self._g
        if value == self._updates[self._states[0]]:
            return self._outputs
        is_output, otherwise = self._masked_output(value)
        return g.op.Where(g.op.Unsqueeze(is_output, [2]), self._outputs, otherwise)

    def _after_loop(self, old: str) -> str:
        """Returns the final value of a carried value, which is its initial value if the loop never runs."""
        g, initial = self._g, self._initial[old]
        if old in self._finals and g.get_shape(initial) == g.get_shape(self._finals[old]):
            return self._finals[old]
        return choose(g, g.op.Greater(self._count, 0), self._at_last_step(self._updates[old]), initial)

    def _at_last_step(self, value: str) -> str:
        """Returns what the body's `value` holds in the last iteration."""
        g = self._g
        for old, final in self._finals.items():
            if value == self._updates[old]:
                return final
        with suppress(NoMatch):
            inner, axes = self._loop.operands(value, "Unsqueeze")
            return g.op.Unsqueeze(self._at_last_step(inner), self._loop.ints(axes))
        if (node := self._loop.node(value)) is not None and node.kind == "Reshape":
            inner, shape = self._loop.operands(value, "Reshape")
            return editor.repeat_node(g, node, [self._at_last_step(inner), self._loop.outside(shape)])[0]
        is_output, otherwise = self._masked_output(value)
        last = g.op.Gather(g.op.Pad(is_output, [1, 0, 0, 0]), -1)
        return g.op.Where(g.op.Unsqueeze(last, [1]), self._finals[self._states[0]], otherwise)

    def _masked_output(self, value: str) -> tuple[str, str]:
        """Matches a `value` that is the cell's output at some steps, and one fixed value at the others.

        Returns the [time, batch] mask of the former steps, and the fixed value.
        """
        choices = [choice for mask, *choice in self._selections(value) if mask == self._whole_mask]
        if self._mask is None or not choices or self._g.get_rank(value) != 2:
            raise NoMatch
        new, other = choices[0]
        if new not in (self._new_output, self._updates[self._states[0]]) or self._loop.width(value) != self._cell.units:
            raise NoMatch
        if self._updates.get(other) == value:  # Masked steps repeat the last real output, once there is one.
            return self._g.op.Greater(steps_seen(self._g, self._mask), 0), self._initial[other]
        return self._mask, self._loop.outside(other)
