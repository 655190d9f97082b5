"""tract has no Loop. One that runs for a count of iterations, with no condition, becomes a Scan over their numbers."""

from __future__ import annotations

from itertools import zip_longest

from yobx.builder import editor
from yobx.builder.facts import Node
from yobx.builder.graph_builder import GraphBuilder
from yobx.builder.liveness import nodes_of
from yobx.builder.protocol import Shape
from yobx.lowering.terms import Term, stack, where
from yobx.targets.data_dependence import depends_on_data


def loops_as_scans(g: GraphBuilder) -> None:
    editor.sweep(g, _rule)
    editor.remove_dead_nodes(g)


def _rule(g: GraphBuilder, loop: Node) -> list[str] | None:
    if loop.kind != "Loop" or not editor.is_counted_loop(g, loop) or depends_on_data(g, loop.operands[0]):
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
    iteration, condition, *carried = editor.inputs(loop_body)
    body, inputs = g.make_subgraph(), {**dict(zip(carried, shapes, strict=True)), iteration: ()}
    outputs = _copy_body(loop_body, body, inputs, {condition: g.constant(True)})[1:]
    for before, after, shape, copy in zip(carried, editor.outputs(loop_body)[1:], shapes, outputs, strict=False):
        is_kept = g.get_shape(before) is not None and g.get_shape(after) == g.get_shape(before)
        if shape is None or not (is_kept or g.get_shape(copy) == shape):
            return None
    # tract fails on a body that leaves an input unused, and on a scan output that other nodes of the body read.
    # So each output passes through a choice that the iteration's number makes, and that changes nothing.
    *states, number = (Term(body, name, 1) for name in editor.inputs(body))
    for y, state in zip_longest((Term(body, name, 1) for name in outputs), states):
        y = stack([y, y] if state is None else [y, y, state]).take(number % 2)
        body.make_tensor_output(y.name)
    return body


def _copy_body(
    body: GraphBuilder, copy: GraphBuilder, inputs: dict[str, Shape | None], copies: dict[str, str]
) -> list[str]:
    """Copies these inputs and the nodes of `body` into the empty graph `copy`. Returns the copies of its outputs."""
    for name, shape in inputs.items():
        copies[name] = copy.make_tensor_input(copy.unique_name(name), body.get_type(name), shape)
    for node in nodes_of(body):
        if editor.is_output(node):
            continue
        inner = {key: copy.make_subgraph() for key, value in node.settings.items() if isinstance(value, GraphBuilder)}
        for key, graph in inner.items():
            shapes = {name: body.get_shape(name) for name in editor.inputs(node.settings[key])}
            for y in _copy_body(node.settings[key], graph, shapes, copies):
                graph.make_tensor_output(y)
        with copy.originating_from(node.origin):
            results = editor.repeat_node(copy, node, [copies.get(x, x) for x in node.operands], **inner)
        for old, new in zip(node.results, results, strict=True):
            copy.annotate(new, dtype=editor.fact(body, old).dtype, shape=body.get_shape(old))
            copies[old] = new
    return [copies.get(name, name) for name in editor.outputs(body)]
