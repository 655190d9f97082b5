"""Loops and branches.

JAX writes a scan as a `while` that counts its steps, reads a row of each sequence with a slice, and writes its results
into rows of arrays that it carries. Such a loop becomes a Loop with a trip count and scan outputs.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from yobx.builder.dtypes import BOOL, INT32, INT64
from yobx.lowering.control_flow import LoopBody, join_branches
from yobx.lowering.terms import Term, node
from yobx.stablehlo.graph import Block, Op, Tensor
from yobx.stablehlo.ops.common import built_in, on_complex
from yobx.stablehlo.translation.scope import Entry, Scope, Sizes
from yobx.stablehlo.translation.sizes import Atom, Size, is_natural, larger, size_from


@built_in("case", "if")
@on_complex("case", "if")
def convert_case(sts: Scope, op: Op) -> list[str]:
    """An index that is out of range runs the last branch."""
    (selector,), branches = op.inputs, op.bodies
    cast = selector.produced_by("convert")
    if cast is not None and cast.inputs[0].dtype == BOOL and len(branches) == 2:  # This is `lax.cond`.
        selector, branches = cast.inputs[0], branches[::-1]
    return _first_of(sts, sts.term(selector).name, branches, 0)


def _first_of(sts: Scope, selector: str, branches: Sequence[Block], index: int) -> list[str]:
    """Adds nested Ifs that choose among the branches from `index` on, and returns their results."""
    g = sts.g

    def outputs_of(scope: Scope) -> list[str]:
        inner = scope.inside().run(branches[index], [])
        return [inner.value(y) for y in branches[index].outputs]

    if index == len(branches) - 1:
        return outputs_of(sts)
    condition = selector if g.get_type(selector) == BOOL else g.op.Equal(selector, index)
    if (known := g.get_constant(condition)) is not None:
        return outputs_of(sts) if known else _first_of(sts, selector, branches, index + 1)
    then, otherwise = sts.inside(g.make_subgraph()), sts.inside(g.make_subgraph())
    pairs = list(zip(outputs_of(then), _first_of(otherwise, selector, branches, index + 1), strict=True))
    joined = join_branches(g, condition, then.g, otherwise.g, pairs)
    return [joined[pair] for pair in pairs]


class Counting(NamedTuple):
    """A loop that runs while the carried value at `position`, which grows by 1 in each step, is below `limit`."""

    position: int
    limit: Tensor


def counting_of(op: Op) -> Counting | None:
    """Returns the counter of a `while` op, or None if something else ends the loop."""
    condition, body = op.bodies
    test = condition.outputs[0].produced_by("compare")
    if test is None or test.attributes["comparison_direction"] != "LT" or test.inputs[0] not in condition.inputs:
        return None
    position, limit = condition.inputs.index(test.inputs[0]), test.inputs[1]
    step = body.outputs[position].produced_by("add")
    if step is None or limit.dtype not in (INT32, INT64) or step.inputs[0] is not body.inputs[position]:
        return None
    changing = {x for x, old, new in zip(condition.inputs, body.inputs, body.outputs, strict=True) if old is not new}
    read = set(condition.computing([limit]).uses())
    return Counting(position, limit) if step.inputs[1].uniform_value == 1 and read.isdisjoint(changing) else None


@built_in("while")
@on_complex("while")
def convert_while(sts: Scope, op: Op) -> list[Entry | Term]:
    return _Loop(sts, op).convert()


class _Loop:
    """Converts one `while` op. It identifies each carried value by its position."""

    def __init__(self, sts: Scope, op: Op) -> None:
        self._sts, self._op = sts, op
        self._condition, self._block = op.bodies
        self._initial = [sts.entry(x) for x in op.inputs]
        self._body = LoopBody(sts.g)
        self._inner = sts.inside(self._body.g)
        self._results: list[Entry | Term] = list(self._initial)
        self._carried: list[int] = []
        self._step = size_from(Atom(repr(self._body.iteration), "step", (self._body.iteration,)))

    def convert(self) -> list[Entry | Term]:
        block, inner, counting = self._block, self._inner, counting_of(self._op)
        count = None if counting is None else self._count(counting)
        writes = self._row_writes() if count is not None else {}
        for position, (old, new) in enumerate(zip(block.inputs, block.outputs, strict=True)):
            if old is new:
                inner.bind(old, self._initial[position])
            elif position not in writes and (counting is None or position != counting.position):
                self._carry(position)
        inner.walk.convert_all(inner.g, inner, [op for op in block.ops if op not in writes.values()])
        stacked = {}
        for position, write in writes.items():
            if count is not None and (is_reversed := self._fills_rows(position, write, count)) is not None:
                stacked[position] = node("Squeeze", inner.term(write.inputs[1]), [0]).name, is_reversed
            else:
                self._carry(position)
                inner.walk.convert_all(inner.g, inner, [write])
        self._close(count, stacked)
        return self._results

    def _count(self, counting: Counting) -> Size:
        """Binds the counter, and returns the number of steps."""
        sts, position = self._sts, counting.position
        before = sts.inside().run(self._condition.computing([counting.limit]), self._initial)
        (start,), (limit,) = sts.sizes(self._op.inputs[position]), before.sizes(counting.limit)
        # JAX takes its sizes to be positive, and leaves the maximum with 0 out of a length such as `n - 1`.
        count = limit - start if is_natural(limit - start) or counting.limit.is_size else larger(limit - start, 0)
        count = max(count, 0) if isinstance(count, int) else count
        self._inner.bind(self._block.inputs[position], Sizes(np.array(start + self._step, object)))
        self._inner.indices |= {self._step: count, count - 1 - self._step: count}
        self._results[position] = Sizes(np.array(larger(start, limit), object))
        return count

    def _row_writes(self) -> dict[int, Op]:
        """Returns the ops that update a slice of a carried array which nothing else in the loop reads."""
        block, writes = self._block, {}
        uses, tested = Counter(block.uses()), set(self._condition.uses())
        for position, (old, new) in enumerate(zip(block.inputs, block.outputs, strict=True)):
            write = new.produced_by("dynamic_update_slice")
            is_alone = uses[old] == uses[new] == 1 and self._condition.inputs[position] not in tested
            if write is not None and write.inputs[0] is old and is_alone and write in block.ops:
                writes[position] = write
        return writes

    def _fills_rows(self, position: int, write: Op, count: Size) -> bool | None:
        """Returns True if the steps fill the array from its last row, False if from its first, and None otherwise."""
        shape, inner = self._sts.shape(self._op.inputs[position]), self._inner
        if not shape or shape[0] != count or write.inputs[1].shape[0] != 1:
            return None
        row = inner.term(write.inputs[1])
        if not all(inner.has_size(row, axis, size) for axis, size in enumerate(shape) if axis):
            return None
        return {self._step: False, count - 1 - self._step: True}.get(inner.sizes(write.inputs[2])[0])

    def _carry(self, position: int) -> None:
        initial = self._sts.value(self._op.inputs[position])
        self._inner.bind(self._block.inputs[position], self._body.carry(initial, self._sts.g.get_shape(initial)))
        self._carried.append(position)

    def _close(self, count: Size | None, stacked: dict[int, tuple[str, bool]]) -> None:
        sts, inner, outputs = self._sts, self._inner, self._block.outputs
        conditions = None
        if count is None:
            (test,) = self._condition.outputs
            first = sts.inside().run(self._condition, self._initial).value(test)
            conditions = first, inner.inside().run(self._condition, [inner.entry(y) for y in outputs]).value(test)
        updates, rows = [inner.value(outputs[position]) for position in self._carried], [y for y, _ in stacked.values()]
        finals = self._body.close(None if count is None else sts.scalar(count).name, conditions, updates, rows)
        for position, name in zip([*self._carried, *stacked], finals, strict=True):
            y, x = Term(sts.g, name), self._op.inputs[position]
            shape = [*sts.shape(x), *([2] if x.is_complex else [])]
            if position in stacked:  # After no steps, a runtime may not know the shape of a row.
                y = y.reshape(sts.vector(shape))
                y = sts.flipped(y, 0) if stacked[position][1] else y
            self._results[position] = sts.with_shape(y, shape)
