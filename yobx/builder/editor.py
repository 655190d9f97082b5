"""The view of a builder's graph that passes work through: look at nodes, and replace them in one sweep."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from typing import Any, cast

from yobx._errors import UnknownDtype
from yobx.builder.facts import Call, Fact, Node
from yobx.builder.graph_builder import GraphBuilder
from yobx.builder.inference import returned, runs_to_its_count
from yobx.builder.liveness import live_nodes, nodes_of
from yobx.builder.provenance import Mark
from yobx.builder.schemas import find_schema
from yobx.builder.symbols import Symbols

#: Looks at a node, and returns what replaces its results, or None to keep it. What it adds goes before the node.
#: A result that nothing reads may be replaced by "".
Rule = Callable[[GraphBuilder, Node], str | Sequence[str] | None]


def sweep(g: GraphBuilder, rule: Rule) -> None:
    """Offers each node to `rule` once, in order, subgraphs included. Nodes that `rule` adds are not offered."""
    g._computed.clear()  # What it holds may stand later in the graph than the node at hand.
    for node in nodes_of(g):
        for body in node.bodies:
            sweep(body, rule)
        if is_output(node):
            continue
        g._anchor, g._model.origin = node, node.origin
        try:
            replacement = rule(g, node)
        except UnknownDtype:  # It follows from a node that nothing is known of.
            replacement = None
        g._anchor = g._model.origin = None
        if replacement is not None:
            _replace(g, node, [replacement] if isinstance(replacement, str) else replacement)


def _replace(g: GraphBuilder, node: Node, replacements: Sequence[str]) -> None:
    g._model.is_pruned = False
    for old_name, new_name in zip(node.results, replacements, strict=True):
        if not new_name:
            continue
        old, new = fact(g, old_name), fact(g, new_name)
        if old is new:
            return
        g.annotate(new_name, dtype=old.dtype, shape=old.shape)
        is_unread = not new.is_constant and new.value.graph is g._graph and not new.value.uses()
        if is_unread and old.shape is not None and node.kind != "Loop":  # Of a Loop's results little is known.
            new.shape = old.shape  # Later nodes were inferred with these symbols.
        old.value.replace_all_uses_with(new.value)
        old.successor = new
    _remove(g, node)


def _remove(g: GraphBuilder, node: Node) -> None:
    for index in range(len(node.inputs)):
        node.replace_input_with(index, None)
    g._graph.remove(node)


def remove_dead_nodes(g: GraphBuilder) -> None:
    if g._model.is_pruned:
        return
    live = set(live_nodes(g))
    for graph, node in list(walk(g)):
        if node not in live:
            _remove(graph, node)
    g._model.is_pruned = True


def walk(g: GraphBuilder) -> Iterator[tuple[GraphBuilder, Node]]:
    """Every node with its graph, in order. A body comes before the node that holds it."""
    for node in nodes_of(g):
        for body in node.bodies:
            yield from walk(body)
        yield g, node


def refold(g: GraphBuilder, node: Node) -> list[str]:
    """A rule: folds a node or merges it with its twin, as if it were added now."""
    return [result.name for result in g._place(as_call(g, node), [], None, node)]


def repeat_node(g: GraphBuilder, node: Node, operands: Sequence[Any], **attributes: Any) -> list[str]:
    """Adds the node's operator on other operands, with some attributes replaced. Returns all its results."""
    settings = node.settings | attributes
    results = g._make_node(node.op_type, operands, len(node.outputs), node.domain, node.given_name, settings)
    return [results] if isinstance(results, str) else list(results)


def add_node(
    g: GraphBuilder, op_type: str, domain: str, inputs: Sequence[Any], names: list[str], attributes: dict[str, Any]
) -> None:
    """As `make_node`, for a node of a file, whose attributes may be called `name` or `domain`."""
    g._make_node(op_type, inputs, names, domain, None, attributes)


def set_opset(g: GraphBuilder, opset: int, domain: str = "") -> None:
    g._model.opsets[domain] = opset


def as_call(g: GraphBuilder, node: Node) -> Call:
    schema = find_schema(node.op_type, node.domain, g._model.opsets[node.domain])
    inputs = [fact(g, name) if name else None for name in node.operands]
    return Call(node.op_type, node.domain, inputs, node.settings, len(node.outputs), schema, symbols(g))


def fact(g: GraphBuilder, name: str) -> Fact:
    return g._model.values[name]


def successor(g: GraphBuilder, name: str) -> str:
    """The value that equals this one, now that passes may have replaced it."""
    found = fact(g, name) if name in g._model.values else None
    while found is not None and found.successor is not None:
        found = found.successor
    return name if found is None else found.name


def symbols(g: GraphBuilder) -> Symbols:
    return g._model.values.symbols


def producer(g: GraphBuilder, name: str, *kinds: str) -> Node | None:
    """The node that computes `name`; with `kinds`, only if it is one of those."""
    node = cast(Node | None, fact(g, name).value.producer()) if name else None
    return node if node is not None and (not kinds or node.kind in kinds) else None


def sole_producer(g: GraphBuilder, name: str, *kinds: str) -> Node | None:
    """As `producer`, if it stands in this graph and only one node reads `name`."""
    node = producer(g, name, *kinds)
    return node if node is not None and node.graph is g._graph and len(fact(g, name).value.uses()) == 1 else None


def consumers(g: GraphBuilder, name: str) -> list[Node]:
    return cast(list[Node], list(fact(g, name).value.consumers()))


def is_output(node: Node) -> bool:
    """Whether this is the Identity that stands for a graph's output."""
    return node.outputs[0].is_graph_output()


def inputs(g: GraphBuilder) -> list[str]:
    return [fact.name for fact, _ in g._inputs]


def outputs(g: GraphBuilder) -> list[str]:
    """The values that the graph returns."""
    return [returned(fact) for fact in g._outputs]


def is_counted_loop(g: GraphBuilder, node: Node) -> bool:
    return runs_to_its_count(as_call(g, node))


def start_probing(g: GraphBuilder, marks: list[Mark]) -> None:
    """From now on each marked value gets a Probe node, and an entry in `marks`."""
    g._model.marks = marks


def warnings(g: GraphBuilder) -> list[str]:
    return list(g._model.warnings)
