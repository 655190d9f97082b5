"""How each kind of loop variable passes through an ONNX Loop.

A body is first converted under optimistic assumptions: sizes and variables do not change, and lists are written but
never read. If the body disproves an assumption, yobx records that in `changes` and converts the body again. The
assumptions that survive one conversion of the body hold for every iteration, by induction.
"""

from __future__ import annotations

from collections.abc import Collection, Hashable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from yobx._errors import ConversionError
from yobx.builder.axes import END, known_rank, reshape, size_of, vector
from yobx.builder.protocol import GraphBuilderExtendedProtocol as Builder
from yobx.builder.protocol import Shape
from yobx.frontend.walk import Blocked
from yobx.lowering.control_flow import LoopBody, OuterSizes
from yobx.tensorflow.translation.tensor_lists import Outside, TensorList, Write, joined

#: An entry of `changes` which says that no size may be assumed fixed.
ALL_SIZES = "all sizes"
_LARGEST_GUESSED_RANK = 5


@dataclass
class Attempt:
    """One conversion of a loop's body, under the assumptions that `changes` has not ruled out."""

    outer: Builder
    sizes: OuterSizes
    changes: set[Hashable]
    body: LoopBody
    #: Whether the body has kept all assumptions so far.
    holds: bool = True
    #: The loop-carried values, in the order of the body's inputs.
    carried: list[Carried] = field(default_factory=list)
    scans: list[str] = field(default_factory=list)
    #: Maps each value in `scans` to its stacked output, once the Loop node has been added.
    stacks: Mapping[str, str] = field(default_factory=dict)

    def note(self, change: Hashable) -> None:
        """Records that the body has disproved an assumption, so that it must be converted again."""
        self.changes.add(change)
        self.holds = False


class Carried:
    """A loop variable that is one ONNX value. It is `inner` in the body, and `final` after the loop.

    `key` identifies the variable in `changes`. With `may_stay`, it is assumed to be invariant, and the Loop carries it
    only once a body has changed it.
    """

    def __init__(self, attempt: Attempt, key: Hashable, initial: str, *, may_stay: bool = False) -> None:
        self._attempt, self._key = attempt, key
        self.inner = self.update = self.final = initial
        changes, shape = attempt.changes, attempt.outer.get_shape(initial)
        self._is_invariant = may_stay and (key, "value") not in changes
        self._shape: Shape | None = None
        if shape is not None and (key, "rank") not in changes:
            self._shape = tuple(None if changes & {ALL_SIZES, (key, a)} else size for a, size in enumerate(shape))
        if not self._is_invariant:
            self.inner = attempt.body.carry(initial, self._shape)
            attempt.carried.append(self)

    def leave(self, update: str) -> None:
        """Takes the value at the end of the body, and notes each assumption that it disproves."""
        self.update = update
        note = self._attempt.note
        if self._is_invariant and update != self.inner:
            note((self._key, "value"))
        shape = self._attempt.body.g.get_shape(update)
        if self._shape is not None and (shape is None or len(shape) != len(self._shape)):
            note((self._key, "rank"))
        elif self._shape is not None and shape is not None:
            for axis, (before, after) in enumerate(zip(self._shape, shape, strict=True)):
                if before is not None and before != after and update != self.inner:
                    note((self._key, axis))


class LoopList:
    """A TensorList that a loop's body changes.

    If the body only writes to the list, the elements leave the Loop as scan outputs, which takes linear time. Otherwise
    the Loop carries the list's contents.
    """

    def __init__(self, key: Hashable, initial: TensorList, is_stacked: bool) -> None:
        self._key, self._initial = key, initial
        #: Whether the list is stacked right after the loop, so that elements of different shapes would be an error.
        self._is_stacked = is_stacked
        self._is_blocked = False
        self._guessed_rank = 0
        #: The writes of one iteration, if the body does nothing else with the list.
        self._write: Write | None = None
        #: Whether the list starts empty, and each iteration adds one element to its end.
        self._is_appended_to = False

    def enter(self, attempt: Attempt) -> TensorList:
        """Returns the list as the body sees it at the start of an iteration."""
        self._attempt, self._write = attempt, None
        self._length = Carried(attempt, (self._key, "length"), self._initial.length, may_stay=True)
        self._declared = Carried(attempt, (self._key, "declared"), self._initial.declared, may_stay=True)
        inner = TensorList(self._initial.dtype, self._length.inner, self._declared.inner)
        self._rows = self._sizes = self._outside = None
        if (self._key, "contents") not in attempt.changes:
            self._outside = Outside()
            return replace(inner, outside=self._outside)
        self._initial = start = self._initial.with_writes_applied(attempt.outer)
        if start.rows is not None:
            start = start.with_sizes(attempt.outer) if (self._key, "has sizes") in attempt.changes else start
            is_ragged = start.is_ragged or (self._key, "ragged") in attempt.changes
            self._initial = start = replace(start, is_ragged=is_ragged)
            self._rows = Carried(attempt, (self._key, "rows"), start.rows or "")
            self._sizes = Carried(attempt, (self._key, "sizes"), start.sizes) if start.sizes else None
        elif 0 < self._guessed_rank <= _LARGEST_GUESSED_RANK:
            inner = replace(inner, declared=attempt.outer.constant([-1] * self._guessed_rank))
        rows, sizes = (part.inner if part else None for part in (self._rows, self._sizes))
        return replace(inner, rows=rows, sizes=sizes, is_ragged=start.is_ragged)

    def leave(self, update: TensorList | Blocked, counters: Collection[str]) -> None:
        """Takes the list at the end of the body, and notes each assumption that it disproves.

        `counters` are values of the body that differ in every iteration.
        """
        attempt, g = self._attempt, self._attempt.body.g
        self._is_blocked = isinstance(update, Blocked)
        if isinstance(update, Blocked):
            self._guess_next_rank()
            return
        self._length.leave(update.length)
        self._next_length = update.length
        if self._rows is not None or not self._guessed_rank:
            self._declared.leave(update.declared)
        if self._outside is not None:
            if update.outside is self._outside and not self._outside.was_read and self._can_scan(update, counters):
                self._write = joined(g, update.writes) if update.writes else None
                return
            attempt.note((self._key, "contents"))
            self._initial = self._initial.with_writes_applied(attempt.outer)
        update = update.with_writes_applied(g)
        if self._initial.rows is None and update.rows is not None:
            if self._outside is None or not self._outside.was_read:
                self._initial = self._initial.with_blank_rows(attempt.outer, update, attempt.sizes)
            attempt.holds = False
        if self._rows is not None:
            self._leave_contents(self._rows, update)

    def _guess_next_rank(self) -> None:
        """Asks for another attempt with a higher rank for the elements, after an op of the body was refused.

        If the body reads the list before any write gives its elements a rank, it converts only with the right guess.
        """
        was_read = self._outside is None or self._outside.was_read
        if was_read and self._initial.rows is None and self._guessed_rank <= _LARGEST_GUESSED_RANK:
            self._guessed_rank += 1
            self._attempt.note((self._key, "contents"))

    def _leave_contents(self, rows: Carried, update: TensorList) -> None:
        attempt, g = self._attempt, self._attempt.body.g
        if update.rows is None:
            update = update.with_blank_rows(g, replace(update, rows=rows.inner), attempt.sizes)
        assert update.rows is not None
        if known_rank(g, update.rows) != known_rank(g, rows.inner):
            raise ConversionError("the elements of a TensorArray must have the same rank in each iteration")
        rows.leave(update.rows)
        if self._sizes is not None:
            self._sizes.leave(update.with_sizes(g).sizes or "")
        elif update.sizes is not None:
            attempt.note((self._key, "has sizes"))
        if update.is_ragged and not self._initial.is_ragged:
            attempt.note((self._key, "ragged"))

    def _can_scan(self, update: TensorList, counters: Collection[str]) -> bool:
        """Whether the writes can be scan outputs, which must have the same shape in every iteration."""
        g, writes = self._attempt.body.g, update.writes
        if all(self._attempt.sizes.knows(g.get_shape(write.items)) for write in writes):
            return len({write.element_shape(g) for write in writes}) <= 1
        return self._is_stacked and len(writes) == 1 and writes[0].indices in (*counters, self._length.inner)

    def scan(self, iteration_numbers: Collection[str]) -> None:
        """Adds the writes to the attempt's scan outputs. Indices that are among `iteration_numbers` need none."""
        if self._write is not None:
            write, g = self._write, self._attempt.body.g
            self._is_appended_to = (
                write.indices in iteration_numbers
                and bool(self._attempt.outer.get_constant(self._initial.length) == 0)
                and self._next_length == g.op.Max(self._length.inner, g.op.Add(write.indices, 1))
            )
            self._write = Write(None if write.indices in iteration_numbers else write.explicit_indices(g), write.items)
            self._attempt.scans += filter(None, (self._write.indices, write.items))

    def final(self) -> Any:
        """Returns the list after the loop, or `Blocked` if an op that computes it was refused."""
        if self._is_blocked:
            return Blocked()
        result = replace(self._initial, length=self._length.final, declared=self._declared.final)
        write = self._write
        if self._outside is None:
            rows, sizes = (part.final if part else None for part in (self._rows, self._sizes))
            return replace(result, rows=rows, sizes=sizes)
        if write is None:
            return result
        indices = write.indices and self._stack(write.indices)
        items, g = self._stack(write.items, is_items=True), self._attempt.outer
        if self._is_appended_to:  # The builder can then see that no unwritten element follows.
            result = replace(result, length=g.op.Cast(size_of(g, items, 0), to=np.int32))
        return result.with_writes(Write(indices, items))

    def _stack(self, value: str, is_items: bool = False) -> str:
        """Returns a value's scan output, with the sizes restored that onnxruntime sets to 0 if no iteration ran."""
        attempt, g, declared = self._attempt, self._attempt.outer, self._initial.declared
        stack, shape = attempt.stacks[value], attempt.body.g.get_shape(value) or ()
        if all(isinstance(size, int) for size in shape):
            return stack
        found = g.op.Slice(g.op.Shape(stack), [1], [END])
        if g.get_shape(declared) == (len(shape),) and is_items:
            found = g.op.Max(found, declared)
        sizes = [attempt.sizes.size(g, size) for size in shape]
        sizes = [g.op.Gather(found, axis) if size is None else size for axis, size in enumerate(sizes)]
        return reshape(g, stack, vector(g, [size_of(g, stack, 0), *sizes]))
