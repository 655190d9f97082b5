"""Finds the recurrent nodes that are the two directions of one layer, for the `bidirectional` pass."""

from __future__ import annotations

from collections.abc import Callable, Hashable
from contextlib import suppress
from dataclasses import dataclass

from yobx.builder import editor
from yobx.builder.dtypes import INT32, INT64
from yobx.builder.facts import Node
from yobx.builder.graph_builder import GraphBuilder
from yobx.builder.liveness import nodes_of
from yobx.lowering.recurrent import DEFAULT_ACTIVATIONS
from yobx.passes.analysis.patterns import NoMatch
from yobx.passes.analysis.views import View, view_of

#: The position of `sequence_lens` among a recurrent node's operands.
LENGTHS = 4
#: For each list of parameters, the activations that take one.
_TAKERS = {
    "activation_alpha": ("Affine", "Elu", "HardSigmoid", "LeakyRelu", "ScaledTanh", "ThresholdedRelu"),
    "activation_beta": ("Affine", "HardSigmoid", "ScaledTanh"),
}
#: The attributes that list first the forward direction's items, and then the backward one's.
LISTS_BY_DIRECTION = ("activations", *_TAKERS)
_MOST_MOVED_NODES = 64


@dataclass(frozen=True)
class Pair:
    forward: Node
    backward: Node
    #: The lengths of both, before any Cast.
    lengths: str | None


def find_pairs(main: GraphBuilder, may_join: Callable[[Node], bool]) -> list[Pair]:
    """Returns the pairs. It moves the nodes that compute a pair's operands in front of both its nodes."""
    graphs = dict.fromkeys(g for g, node in editor.walk(main) if node.kind in DEFAULT_ACTIVATIONS)
    return [pair for g in graphs for pair in _pairs_in(g, may_join)]


def _pairs_in(g: GraphBuilder, may_join: Callable[[Node], bool]) -> list[Pair]:
    places = {node: place for place, node in enumerate(nodes_of(g))}
    waiting: dict[tuple[Hashable, bool], Node] = {}
    pairs = []
    for node in [node for node in places if node.kind in DEFAULT_ACTIVATIONS and may_join(node)]:
        with suppress(NoMatch):
            lengths = _uncast(g, node.operands[LENGTHS]) if any(node.operands[LENGTHS : LENGTHS + 1]) else None
            sequence, is_backward = _reading(g, node, lengths)
            layer = sequence, lengths, _form(g, node)
            if (other := waiting.pop((layer, not is_backward), None)) is None:
                waiting[layer, is_backward] = node
                continue
            pair = Pair(other, node, lengths) if is_backward else Pair(node, other, lengths)
            _move_before(g, other, node.operands[is_backward:], places)
            pairs.append(pair)
    return pairs


def _reading(g: GraphBuilder, node: Node, lengths: str | None) -> tuple[View, bool]:
    """Returns the sequence that a node reads, and whether it reads that backwards."""
    view, direction = view_of(g, node.operands[0]), node.settings.get("direction", "forward")
    if len(view.axes) != 3 or direction == "bidirectional":
        raise NoMatch
    if direction == "reverse":
        return view, True
    if lengths is None:
        return (view.reversed(0), True) if 0 in view.reversed_axes else (view, False)
    reversal = row_reversal(g, view)
    return (reversal[0], True) if reversal and reversal[1] == lengths else (view, False)


def row_reversal(g: GraphBuilder, view: View) -> tuple[View, str] | None:
    """Matches a view that is a ReverseSequence with time first. Returns the view without it, and the lengths."""
    node = editor.producer(g, view.source, "ReverseSequence")
    if node is None or not view.only_moves_axes:
        return None
    if view.axes[:2] != (node.settings.get("time_axis", 0), node.settings.get("batch_axis", 1)):
        return None
    inner = view_of(g, node.operands[0])
    if len(inner.axes) != g.get_rank(view.source) or inner.expanded:
        return None
    axes = tuple(None if axis is None else inner.axes[axis] for axis in view.axes)
    turned = frozenset(position for position, axis in enumerate(view.axes) if axis in inner.reversed_axes)
    return View(inner.source, axes, turned), _uncast(g, node.operands[1])


def _uncast(g: GraphBuilder, lengths: str) -> str:
    while (cast := editor.producer(g, lengths, "Cast")) and editor.fact(g, cast.operands[0]).dtype in (INT32, INT64):
        lengths = cast.operands[0]
    return lengths


def _form(g: GraphBuilder, node: Node) -> Hashable:
    """Returns what the two directions must agree in."""
    settings = node.settings
    if settings.get("layout") or "hidden_size" not in settings:
        raise NoMatch
    if not all(editor.fact(g, kernel).is_constant for kernel in node.operands[1:3]):  # Each run would join them anew.
        raise NoMatch
    activations = settings.get("activations", DEFAULT_ACTIVATIONS[node.kind])
    if len(activations) != len(DEFAULT_ACTIVATIONS[node.kind]):
        raise NoMatch
    for key, takers in _TAKERS.items():  # Unless a list is just used up, the second direction would start inside it.
        if len(settings.get(key, ())) not in (0, sum(name in takers for name in activations)):
            raise NoMatch
    attributes = {
        (key, tuple(x) if key in LISTS_BY_DIRECTION else x) for key, x in settings.items() if key != "direction"
    }
    return node.kind, node.marks, frozenset(attributes), tuple(map(bool, node.operands))


def _move_before(g: GraphBuilder, first: Node, values: list[str], places: dict[Node, int]) -> None:
    """Moves what computes `values` in front of `first`. Raises `NoMatch` if they may depend on it."""
    late: dict[Node, None] = {}
    visited: set[Node] = set()

    def visit(name: str) -> None:
        node = editor.producer(g, name)
        if node is None or node in visited or (node is not first and places.get(node, -1) <= places[first]):
            return
        visited.add(node)
        if node.kind in DEFAULT_ACTIVATIONS or node.bodies or len(visited) > _MOST_MOVED_NODES:
            raise NoMatch
        for operand in node.operands:
            visit(operand)
        late[node] = None

    for value in values:
        visit(value)
    g.graph_state.ir_graph.insert_before(first, list(late))
    places.update(dict.fromkeys(late, places[first]))
