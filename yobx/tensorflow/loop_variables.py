"""How each kind of loop variable passes through an ONNX Loop.

A body is first written on hopeful terms: sizes and variables stay as they are, and lists are only added to. What it
shows to be false goes into `changes`, and the body is written again. Terms that survive a body hold by induction.
"""

from __future__ import annotations

from collections.abc import Collection, Hashable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from yobx._errors import ConversionError
from yobx.builder.lowering.axes import END, known_rank, reshape, size_of, vector
from yobx.builder.lowering.control import LoopBody, OuterSizes
from yobx.builder.protocol import GraphBuilderExtendedProtocol as Builder
from yobx.builder.protocol import Shape
from yobx.tensorflow.bindings import Blocked
from yobx.tensorflow.lists import Outside, TensorList, Write, joined

#: In `changes`, gives up on every size.
ALL_SIZES = "all sizes"
_LARGEST_GUESSED_RANK = 5


@dataclass
class Attempt:
    """One writing of a loop's body."""

    outer: Builder
    sizes: OuterSizes
    changes: set[Hashable]
    body: LoopBody
    holds: bool = True
    #: The values that were carried, in the order of the body's inputs.
    carried: list[Carried] = field(default_factory=list)
    scans: list[str] = field(default_factory=list)
    #: Once the Loop is there: for each value in `scans`, its stack.
    stacks: Mapping[str, str] = field(default_factory=dict)

    def note(self, change: Hashable) -> None:
        self.changes.add(change)
        self.holds = False


class Carried:
    """One ONNX value. `inner` stands for it in the body, and `final` after the loop."""

    def __init__(self, attempt: Attempt, key: Hashable, initial: str, *, may_stay: bool = False) -> None:
        self._attempt, self._key = attempt, key
        self.inner = self.update = self.final = initial
        changes, shape = attempt.changes, attempt.outer.get_shape(initial)
        self._stays = may_stay and (key, "value") not in changes
        self._shape: Shape | None = None
        if shape is not None and (key, "rank") not in changes:
            self._shape = tuple(None if changes & {ALL_SIZES, (key, a)} else size for a, size in enumerate(shape))
        if not self._stays:
            self.inner = attempt.body.carry(initial, self._shape)
            attempt.carried.append(self)

    def leave(self, update: str) -> None:
        self.update, note = update, self._attempt.note
        if self._stays and update != self.inner:
            note((self._key, "value"))
        shape = self._attempt.body.g.get_shape(update)
        if self._shape is not None and (shape is None or len(shape) != len(self._shape)):
            note((self._key, "rank"))
        elif self._shape is not None and shape is not None:
            for axis, (before, after) in enumerate(zip(self._shape, shape, strict=True)):
                if before is not None and before != after and update != self.inner:
                    note((self._key, axis))


class LoopList:
    """A list that the body changes. What it only writes leaves as scan outputs, in linear time."""

    def __init__(self, key: Hashable, initial: TensorList, is_stacked: bool) -> None:
        self._key, self._initial = key, initial
        #: Whether it is stacked right after the loop, so that elements which differ in shape would be an error.
        self._is_stacked = is_stacked
        self._is_blocked = False
        self._guessed_rank = 0
        #: What one iteration writes, if that is all that it does.
        self._write: Write | None = None

    def enter(self, attempt: Attempt) -> TensorList:
        self._attempt, self._write = attempt, None
        self._length = Carried(attempt, (self._key, "length"), self._initial.length, may_stay=True)
        self._declared = Carried(attempt, (self._key, "declared"), self._initial.declared, may_stay=True)
        inner = TensorList(self._initial.dtype, self._length.inner, self._declared.inner)
        self._rows = self._sizes = self._outside = None
        if (self._key, "contents") not in attempt.changes:
            self._outside = Outside()
            return replace(inner, outside=self._outside)
        self._initial = start = self._initial.settled(attempt.outer)
        if start.rows is not None:
            start = start.with_sizes(attempt.outer) if (self._key, "has sizes") in attempt.changes else start
            self._initial = start = replace(
                start, is_ragged=start.is_ragged or (self._key, "ragged") in attempt.changes
            )
            self._rows = Carried(attempt, (self._key, "rows"), start.rows or "")
            self._sizes = Carried(attempt, (self._key, "sizes"), start.sizes) if start.sizes else None
        elif 0 < self._guessed_rank <= _LARGEST_GUESSED_RANK:
            inner = replace(inner, declared=attempt.outer.constant([-1] * self._guessed_rank))
        rows, sizes = (part.inner if part else None for part in (self._rows, self._sizes))
        return replace(inner, rows=rows, sizes=sizes, is_ragged=start.is_ragged)

    def leave(self, update: TensorList | Blocked, counters: Collection[str]) -> None:
        """`counters` are values of the body that differ in every iteration."""
        attempt, g = self._attempt, self._attempt.body.g
        self._is_blocked = isinstance(update, Blocked)
        if isinstance(update, Blocked):
            self._guess_again()
            return
        self._length.leave(update.length)
        if self._rows is not None or not self._guessed_rank:
            self._declared.leave(update.declared)
        if self._outside is not None:
            if update.outside is self._outside and not self._outside.was_read and self._can_scan(update, counters):
                self._write = joined(g, update.writes) if update.writes else None
                return
            attempt.note((self._key, "contents"))
            self._initial = self._initial.settled(attempt.outer)
        update = update.settled(g)
        if self._initial.rows is None and update.rows is not None:
            if self._outside is None or not self._outside.was_read:
                self._initial = self._initial.with_blank_rows(attempt.outer, update, attempt.sizes)
            attempt.holds = False
        if self._rows is not None:
            self._leave_contents(self._rows, update)

    def _guess_again(self) -> None:
        """A body that reads a list before anything gives its elements a rank works out only with the right one."""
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
        """A scan output must have the same shape in every iteration."""
        g, writes = self._attempt.body.g, update.writes
        if all(self._attempt.sizes.knows(g.get_shape(write.items)) for write in writes):
            return len({write.element_shape(g) for write in writes}) <= 1
        return self._is_stacked and len(writes) == 1 and writes[0].indices in (*counters, self._length.inner)

    def scan(self, iteration_numbers: Collection[str]) -> None:
        """Asks for the scan outputs."""
        if self._write is not None:
            write, g = self._write, self._attempt.body.g
            self._write = Write(None if write.indices in iteration_numbers else write.explicit_indices(g), write.items)
            self._attempt.scans += filter(None, (self._write.indices, write.items))

    def final(self) -> Any:
        if self._is_blocked:
            return Blocked()
        result, write = replace(self._initial, length=self._length.final, declared=self._declared.final), self._write
        if self._outside is None:
            rows, sizes = (part.final if part else None for part in (self._rows, self._sizes))
            return replace(result, rows=rows, sizes=sizes)
        if write is None:
            return result
        return result.with_writes(Write(write.indices and self._stack(write.indices), self._stack(write.items, True)))

    def _stack(self, value: str, is_items: bool = False) -> str:
        """The scan output, with the sizes that onnxruntime sets to 0 when there was no iteration."""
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
