"""The `counted_loops` pass drops a Loop's condition if that only says again what its trip count says.

    Loop(n, 0 < n, t = 0) { x = X[t];  t = t + 1;  go on if t < n }    becomes   Loop(n) { x = X[iteration] }

tf2onnx writes every loop over a sequence that way. `recurrent` and `unrolling` take only a Loop without a condition.
"""

from __future__ import annotations

from yobx.builder import editor
from yobx.builder.dtypes import FLOAT32, FLOAT64, INT32, INT64
from yobx.builder.facts import Node
from yobx.builder.graph_builder import GraphBuilder
from yobx.builder.liveness import nodes_of
from yobx.passes.analysis.patterns import number

#: A condition is followed through at most this many And nodes.
_MAX_DEPTH = 3


def drop_redundant_conditions(g: GraphBuilder) -> None:
    editor.sweep_by_kind({"Loop": _rule}, g)


def _rule(g: GraphBuilder, loop: Node) -> None:
    if not loop.operands[0] or not any(loop.operands[1:2]) or editor.is_counted_loop(g, loop):
        return
    (body,) = loop.bodies
    iteration, go_on, *carried = editor.inputs(body)
    condition, *updates = editor.outputs(body)
    if g.get_rank(loop.operands[1]) != 0 or g.get_rank(iteration) != 0:
        return
    counters = {
        old: new
        for old, initial, new in zip(carried, loop.operands[2:], updates, strict=False)
        if editor.fact(g, old).dtype in (INT32, INT64) and _scalar(g, initial) == 0 and _incremented(g, new) == old
    }
    # None of these is more than the number of the next iteration.
    positions = {iteration, *counters, *counters.values()}
    if not all(_holds_within_count(g, flag, loop.operands[0], positions) for flag in (loop.operands[1], condition)):
        return
    loop.replace_input_with(1, editor.fact(g, g.constant(True)).value)
    editor.wrap_output(body, condition, lambda _: go_on)
    for old, new in counters.items():
        _read_iteration(body, old, new, iteration)


def _scalar(g: GraphBuilder, name: str) -> float | None:
    return number(g, name) if g.get_rank(name) == 0 else None


def _incremented(g: GraphBuilder, name: str) -> str | None:
    """Matches `x + 1`, and returns x."""
    add = editor.producer(g, name, "Add")
    return add.operands[0] if add is not None and _scalar(g, add.operands[1]) == 1 else None


def _holds_within_count(g: GraphBuilder, flag: str, count: str, positions: set[str], depth: int = _MAX_DEPTH) -> bool:
    """Whether `flag` is true whenever the trip count allows another iteration."""
    node = editor.producer(g, flag, "And", "Less")
    if node is None or not depth:
        return bool(number(g, flag))
    if node.kind == "And":
        return all(_holds_within_count(g, part, count, positions, depth - 1) for part in node.operands)
    position, limit, count = (_before_casts(g, name) for name in (*node.operands, count))
    sizes = editor.fact(g, limit).elements()
    is_count = limit == count or (sizes is not None and sizes == editor.fact(g, count).elements())
    return is_count and (position in positions or number(g, position) == 0)


def _before_casts(g: GraphBuilder, name: str) -> str:
    """Looks through the Casts that keep a count of iterations. float32 does so up to 2**24, which no loop reaches."""
    while cast := editor.producer(g, name, "Cast"):
        before, after = (editor.fact(g, value).dtype for value in (cast.operands[0], name))
        if before not in (INT32, INT64) or after not in (INT64, FLOAT32, FLOAT64):
            break
        name = cast.operands[0]
    return name


def _read_iteration(body: GraphBuilder, counter: str, update: str, iteration: str) -> None:
    """Makes the readers of a counter read the iteration number, except for the node that counts."""
    uses = [use for use in editor.fact(body, counter).value.uses() if use.node is not editor.producer(body, update)]
    with editor.inserting_before(body, next(iter(nodes_of(body)))):
        replacement = editor.fact(body, body.op.Cast(iteration, to=body.get_type(counter)))
    for reader, index in uses:
        reader.replace_input_with(index, replacement.value)
    body.graph_state.model.is_pruned = False
