"""The `unrolling` pass writes out a Loop of a few known steps, since many runtimes run a Loop badly or not at all.

    Loop(2, s) { s = f(s, x[i]);  scan s }    becomes   s1 = f(s, x[0]);  s2 = f(s1, x[1]);  Concat(s1[None], s2[None])

The pass copies one step after another for as long as the Loop's condition folds to true. So it needs no analysis of
counters: any condition that follows from constants and static sizes will do.
"""

from __future__ import annotations

import zlib
from collections.abc import Sequence
from contextlib import suppress

import numpy as np

from yobx.builder import editor
from yobx.builder.dtypes import BOOL, INT64, DType
from yobx.builder.facts import Node
from yobx.builder.graph_builder import GraphBuilder
from yobx.builder.schemas import RANDOM
from yobx.passes.copying import MISFITS, Copier, Copies, is_decided, propagate

MAX_STEPS = 8
#: The most nodes that are copied for a Loop's steps after the first, those of the Loops inside it included.
MAX_ADDED_NODES = 2000


def unroll_loops(g: GraphBuilder) -> None:
    def is_start(g: GraphBuilder, node: Node) -> bool:
        return is_decided(g, node) or (node.kind == "Loop" and _may_be_short(g, node, node.operands))

    propagate(g, _Unroller(), is_start)


def _may_be_short(g: GraphBuilder, loop: Node, operands: Sequence[str]) -> bool:
    """Whether it is known if a Loop starts at all, and the Loop is not known to be long."""
    limit, condition = _controls(g, operands)
    if limit == 0 or condition is False:
        return True
    if limit is None or condition is None:
        return False
    body = loop.settings["body"]
    return limit <= MAX_STEPS or editor.outputs(body)[0] != editor.inputs(body)[1]


def _controls(g: GraphBuilder, operands: Sequence[str]) -> tuple[float | None, bool | None]:
    """Returns a Loop's limit on its steps and its first condition. Each is None if it is known only at run time."""
    limit, condition = [*operands, "", ""][:2]
    count = g.get_constant(limit) if limit else np.array(np.inf)
    return None if count is None else max(count.item(), 0), _truth(g, condition) if condition else True


def _truth(g: GraphBuilder, condition: str) -> bool | None:
    known = g.get_constant(condition)
    return None if known is None else bool(known)


class _OverBudgetError(Exception):
    """Ends the unrolling of the outermost Loop that is past its first step."""


class _Unroller(Copier):
    def __init__(self) -> None:
        #: The step that is being copied of each Loop around the current node, outermost first.
        self._steps: list[int] = []
        self._added_nodes = 0
        #: The Loops that could not be unrolled. Trying them again would take exponential time in nested Loops.
        self._kept: set[Node] = set()

    def rewrite(self, g: GraphBuilder, node: Node, operands: list[str], copies: Copies) -> Sequence[str]:
        if any(self._steps):
            self._added_nodes += 1
            if self._added_nodes > MAX_ADDED_NODES:
                raise _OverBudgetError
            if node.kind in RANDOM and "seed" in node.settings:  # Nodes with one seed would all draw the same values.
                seed = zlib.crc32(repr((node.settings["seed"], self._steps)).encode()) % 2**24
                return editor.repeat_node(g, node, operands, seed=seed)
        if node.kind == "Loop" and node not in self._kept and _may_be_short(g, node, operands):
            failures = MISFITS if any(self._steps) else (*MISFITS, _OverBudgetError)
            with suppress(*failures):
                if (results := self._unrolled(g, node, operands, copies)) is not None:
                    return results
            self._kept.add(node)
        return super().rewrite(g, node, operands, copies)

    def _unrolled(self, g: GraphBuilder, loop: Node, operands: list[str], copies: Copies) -> list[str] | None:
        """Adds the Loop's steps and returns its results, or None unless it ends within `MAX_STEPS` for certain."""
        body: GraphBuilder = loop.settings["body"]
        limit, goes_on = _controls(g, operands)
        carried = operands[2:]
        scanned = editor.outputs(body)[1 + len(carried) :]
        rows: list[list[str]] = []
        while len(rows) != limit and goes_on is not False:
            step = len(rows)
            if goes_on is None or step == MAX_STEPS:
                return None
            if step == 1 and not any(self._steps):
                self._added_nodes = 0
            number, flag = editor.inputs(body)[:2]
            arguments = [_scalar_like(g, number, step, INT64), _scalar_like(g, flag, True, BOOL), *carried]
            self._steps.append(step)
            try:
                condition, *results = self.inline(g, body, arguments, copies)
            finally:
                self._steps.pop()
            goes_on = _truth(g, condition)
            # ONNX ignores the body's condition if the Loop has none of its own, and onnxruntime does not.
            if not any(operands[1:2]) and not goes_on and step + 1 != limit:
                return None
            carried = results[: len(carried)]
            rows.append(results[len(carried) :])
        if not rows:
            return [*carried, *(_empty_stack(g, name) for name in scanned)]
        return [*carried, *(_stack(g, column) for column in zip(*rows, strict=True))]


def _scalar_like(g: GraphBuilder, body_input: str, value: int, dtype: DType) -> str:
    """Returns a constant for a body's step number or condition, which some converters declare as vectors."""
    return g.constant(np.full((1,) * (g.get_rank(body_input) or 0), value, dtype))


def _stack(g: GraphBuilder, items: Sequence[str]) -> str:
    return g.op.Concat(*(g.op.Unsqueeze(item, [0]) for item in items), axis=0)


def _empty_stack(g: GraphBuilder, item: str) -> str:
    """Returns the scan output of a Loop that never runs, which has 0 for each size that is not static."""
    sizes = [size if isinstance(size, int) else 0 for size in g.get_shape(item) or ()]
    return g.constant(np.empty([0, *sizes], g.get_type(item)))
