"""tract has no Loop, and takes only one If in a graph.

a Loop with a count and no condition    becomes   a Scan over the numbers of its iterations
each If after the first                 becomes   both branches, and a Where that chooses between their results
"""

from __future__ import annotations

from itertools import zip_longest

from yobx.builder import editor
from yobx.builder.facts import Node
from yobx.builder.graph_builder import GraphBuilder
from yobx.builder.protocol import Shape
from yobx.lowering.terms import Term, names, stack, where
from yobx.passes.copying import Copier
from yobx.targets.data_dependence import depends_on_data


def fit_control_flow(g: GraphBuilder) -> None:
    graphs_with_if: set[GraphBuilder] = set()

    def later_if(g: GraphBuilder, choice: Node) -> list[str] | None:
        if g in graphs_with_if:
            return _choose_between_branches(g, choice)
        graphs_with_if.add(g)
        return None

    editor.sweep_by_kind({"If": later_if, "Loop": _as_scan}, g)
    editor.remove_dead_nodes(g)


def _as_scan(g: GraphBuilder, loop: Node) -> list[str] | None:
    if not editor.is_counted_loop(g, loop) or depends_on_data(g, loop.operands[0]):
        return None
    count, _, *initial = loop.operands
    if (body := _scan_body(g, loop.settings["body"], [g.get_shape(x) for x in initial])) is None:
        return None
    count = g.op.Reshape(count, [])
    results = [g.unique_name("scanned") for _ in loop.results]
    g.make_node("Scan", [*initial, g.op.Range(0, count, 1)], results, body=body, num_scan_inputs=1)
    for new, old in zip(results, loop.results, strict=True):
        g.annotate(new, dtype=g.get_type(old), shape=g.get_shape(old))
    has_run = Term(g, count) > 0
    finals = [where(has_run, Term(g, last), Term(g, first)).name for last, first in zip(results, initial, strict=False)]
    return [*finals, *results[len(finals) :]]


def _scan_body(g: GraphBuilder, loop_body: GraphBuilder, shapes: list[Shape | None]) -> GraphBuilder | None:
    """Returns None unless the carried values, which start with `shapes`, are sure to keep them."""
    iteration, _, *carried = editor.inputs(loop_body)
    body = g.make_subgraph()
    *states, number = (
        Term(body, body.make_tensor_input(g.unique_name(name), g.get_type(name), shape), 1)
        for name, shape in zip([*carried, iteration], [*shapes, ()], strict=True)
    )
    outputs = Copier().inline(body, loop_body, names([number, g.constant(True), *states]), {})[1:]
    for before, after, shape, copy in zip(carried, editor.outputs(loop_body)[1:], shapes, outputs, strict=False):
        is_kept = g.get_shape(before) is not None and g.get_shape(after) == g.get_shape(before)
        if shape is None or not (is_kept or g.get_shape(copy) == shape):
            return None
    # tract fails on a body that leaves an input unused, and on a scan output that other nodes of the body read.
    # So each output passes through a choice that the iteration's number makes, and that changes nothing.
    for y, state in zip_longest((Term(body, name, 1) for name in outputs), states):
        y = stack([y, y] if state is None else [y, y, state]).take(number % 2)
        body.make_tensor_output(y.name)
    return body


def _choose_between_branches(g: GraphBuilder, choice: Node) -> list[str] | None:
    results = (Copier().inline(g, choice.settings[key], [], {}) for key in ("then_branch", "else_branch"))
    pairs = list(zip(*results, strict=True))
    if any(g.get_shape(one) is None or g.get_shape(one) != g.get_shape(other) for one, other in pairs):
        return None
    condition = Term(g, choice.operands[0]).reshape()
    return [where(condition, Term(g, one), Term(g, other)).name for one, other in pairs]
