"""The functions with which passes inspect and rewrite a builder's graph. Start at `sweep`."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any, cast

import numpy as np

from yobx._errors import UnknownDtype
from yobx.builder import node_insertion
from yobx.builder.facts import Call, Fact, Node, Variable
from yobx.builder.graph_builder import GraphBuilder
from yobx.builder.liveness import live_nodes, nodes_of
from yobx.builder.provenance import ProbePoint
from yobx.builder.schemas import find_schema
from yobx.builder.shape_inference import runs_full_trip_count
from yobx.builder.symbols import Symbols

#: A rewrite rule. It returns the values that replace the node's results, or None to keep the node. It may return ""
#: for a result that nothing reads. The nodes that it adds are inserted before the node.
Rule = Callable[[GraphBuilder, Node], str | Sequence[str] | None]


def sweep(g: GraphBuilder, rule: Rule) -> None:
    """Applies `rule` once to each node, in order, subgraphs included.

    The rule sees neither the nodes that it adds nor the Identity nodes of the graph's outputs.
    """
    graph = g.graph_state
    graph.reusable_results.clear()  # A recorded result may be computed after the node that is being rewritten.
    for node in graph.nodes():
        for body in node.bodies:
            sweep(body, rule)
        if is_output(node):
            continue
        graph.insertion_point = node
        graph.model.origin = node.origin
        try:
            replacement = rule(g, node)
        except UnknownDtype:  # The rule met a value downstream of an unknown operator, so it does not apply.
            replacement = None
        graph.insertion_point = graph.model.origin = None
        if replacement is not None:
            _replace(g, node, [replacement] if isinstance(replacement, str) else replacement)


def sweep_by_kind(rules: Mapping[str, Rule], g: GraphBuilder, on_match: Callable[[Node], None] | None = None) -> None:
    """Applies to each node the rule for its kind, if there is one. `on_match` gets each node that a rule replaces."""

    def rule(part: GraphBuilder, node: Node) -> str | Sequence[str] | None:
        replacement = rules[node.kind](part, node) if node.kind in rules else None
        if replacement is not None and on_match is not None:
            on_match(node)
        return replacement

    sweep(g, rule)


@contextmanager
def inserting_before(g: GraphBuilder, node: Node) -> Iterator[None]:
    """Nodes that are added to `g` inside the block go before `node`."""
    graph, previous = g.graph_state, g.graph_state.insertion_point
    graph.reusable_results.clear()
    graph.insertion_point = node
    yield
    graph.insertion_point = previous


def wrap_output(g: GraphBuilder, name: str, wrap: Callable[[str], str]) -> None:
    """Makes the graph return `wrap(name)` in place of the value `name`, which keeps its other uses."""
    identity = next(node for node in g.graph_state.nodes() if is_output(node) and node.operands == [name])
    with inserting_before(g, identity):
        identity.replace_input_with(0, fact(g, wrap(name)).value)


def _replace(g: GraphBuilder, node: Node, replacements: Sequence[str]) -> None:
    """Redirects the uses of the node's results and removes the node, unless a result is its own replacement."""
    graph = g.graph_state
    graph.model.is_pruned = False
    for old_name, new_name in zip(node.results, replacements, strict=True):
        if not new_name:
            continue
        old, new = fact(g, old_name), fact(g, new_name)
        if old is new:
            return
        if old.dtype is not None and new.dtype is not None and old.dtype != new.dtype:
            raise TypeError(f"the rule changed the result of {node.kind} from {old.dtype} to {new.dtype}")
        g.annotate(new_name, dtype=old.dtype, shape=old.shape)
        is_unread = not new.is_constant and graph.defines(new) and not new.value.uses()
        # Later nodes were inferred with the old shape's symbols, so those are kept. A Loop is the exception, because
        # little is known about the shapes of its results.
        if is_unread and old.shape is not None and node.kind != "Loop":
            new.shape = old.shape
        old.value.replace_all_uses_with(new.value)
        old.successor = new
    _remove(g, node)


def replace_value(g: GraphBuilder, name: str, replacement: str) -> None:
    """Redirects every use of a value, and gives the outputs that return it the replacement's shape."""
    old, new = fact(g, name), fact(g, replacement)
    if old is new:
        return
    for reader in consumers(g, name):
        if is_output(reader) and new.shape is not None:
            fact(g, reader.results[0]).shape = new.shape
    old.value.replace_all_uses_with(new.value)
    old.successor = new
    g.graph_state.model.is_pruned = False


def _remove(g: GraphBuilder, node: Node) -> None:
    for index in range(len(node.inputs)):
        node.replace_input_with(index, None)
    g.graph_state.ir_graph.remove(node)


def remove_dead_nodes(g: GraphBuilder) -> None:
    model = g.graph_state.model
    if model.is_pruned:
        return
    live = set(live_nodes(g.graph_state))
    for builder, node in list(walk(g)):
        if node not in live:
            _remove(builder, node)
    model.is_pruned = True


def walk(g: GraphBuilder) -> Iterator[tuple[GraphBuilder, Node]]:
    """Yields every node with the builder of its graph, in order. A body's nodes come before the node that owns it."""
    for node in nodes_of(g):
        for body in node.bodies:
            yield from walk(body)
        yield g, node


def refold(g: GraphBuilder, node: Node) -> list[str]:
    """Folds a node, or merges it with an equal earlier node, as if it had just been added. This is a `Rule`."""
    results = node_insertion.resolve_call(g.graph_state, as_call(g, node), names=[], node_name=None, existing=node)
    return [result.name for result in results]


def repeat_node(g: GraphBuilder, node: Node, operands: Sequence[Any], **attributes: Any) -> list[str]:
    """Adds a copy of `node` that reads `operands`, and returns all its results. `attributes` override the node's.

    The copy has the node's origin, so a Conv that has absorbed its neighbours is still named after the convolution.
    """
    settings = node.settings | attributes
    with g.originating_from(node.origin or g.graph_state.model.origin):
        return node_insertion.add_node(
            g.graph_state, node.op_type, operands, len(node.outputs), node.domain, node.given_name, settings
        )


def weight(g: GraphBuilder, array: np.ndarray, variable: Variable | None) -> str:
    """Adds a constant that a pass has computed from `variable`, after which the file names it."""
    return g.graph_state.model.values.constant(array, variable).name


def add_node(
    g: GraphBuilder, op_type: str, domain: str, inputs: Sequence[Any], names: list[str], attributes: dict[str, Any]
) -> None:
    """Adds a node like `g.make_node`. Attributes come as a dict, since one may be called `name` or `domain`."""
    node_insertion.add_node(g.graph_state, op_type, inputs, names, domain, None, attributes)


def set_opset(g: GraphBuilder, opset: int, domain: str = "") -> None:
    """Sets the opset that new nodes are checked against and that the file declares. It changes no existing node."""
    g.graph_state.model.opsets[domain] = opset


def as_call(g: GraphBuilder, node: Node) -> Call:
    """Returns the node in the form that shape rules and folds take. The node's marks are left out."""
    schema = find_schema(node.op_type, node.domain, g.graph_state.model.opsets[node.domain])
    inputs = [fact(g, name) if name else None for name in node.operands]
    return Call(node.op_type, node.domain, inputs, node.settings, len(node.outputs), schema, symbols(g))


def fact(g: GraphBuilder, name: str) -> Fact:
    """Returns what the builder knows about the value `name`."""
    return g.graph_state.model.values[name]


def successor(g: GraphBuilder, name: str) -> str:
    """Returns the value that has replaced `name` through folding and passes, or `name` itself if none has."""
    if name not in g.graph_state.model.values:
        return name
    current = fact(g, name)
    while current.successor is not None:
        current = current.successor
    return current.name


def symbols(g: GraphBuilder) -> Symbols:
    """Returns the model's table of symbolic sizes."""
    return g.graph_state.model.values.symbols


def producer(g: GraphBuilder, name: str, *kinds: str) -> Node | None:
    """Returns the node that computes `name`, or None. If `kinds` are given, the node must be of one of them."""
    node = cast(Node | None, fact(g, name).value.producer()) if name else None
    return node if node is not None and (not kinds or node.kind in kinds) else None


def sole_producer(g: GraphBuilder, name: str, *kinds: str) -> Node | None:
    """Returns the same node as `producer`, but only if that node is in this graph and `name` has exactly one use."""
    node = producer(g, name, *kinds)
    if node is None or node.graph is not g.graph_state.ir_graph:
        return None
    return node if len(fact(g, name).value.uses()) == 1 else None


def consumers(g: GraphBuilder, name: str) -> list[Node]:
    return cast(list[Node], list(fact(g, name).value.consumers()))


def is_output(node: Node) -> bool:
    """Whether `node` is the Identity that the builder adds for each output of a graph."""
    return node.kind == "Identity" and node.outputs[0].is_graph_output()


def inputs(g: GraphBuilder) -> list[str]:
    return [graph_input.fact.name for graph_input in g.graph_state.inputs]


def outputs(g: GraphBuilder) -> list[str]:
    """Returns the values that the graph returns, which are the operands of its outputs' Identity nodes."""
    return g.graph_state.returned_values()


def is_counted_loop(g: GraphBuilder, node: Node) -> bool:
    """Whether a Loop has a trip count, and no condition that could end it sooner."""
    return runs_full_trip_count(as_call(g, node))


def start_probing(g: GraphBuilder, probes: list[ProbePoint]) -> None:
    """Turns probing on: each later call of `g.probe` adds a Probe node, and appends its point to `probes`."""
    g.graph_state.model.probes = probes


def warnings(g: GraphBuilder) -> list[str]:
    """Returns the distinct messages that were given to `g.warn`, in order."""
    return list(g.graph_state.model.warnings)
