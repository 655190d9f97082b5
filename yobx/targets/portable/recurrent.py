"""The `plain_recurrence` pass leaves an LSTM, GRU or RNN only the operands and attributes that say something.

LSTM(x, w, r, b, initial_h=zeros, activations=the default ones)    becomes   LSTM(x, w, r, b)
"""

from __future__ import annotations

from yobx.builder import editor
from yobx.builder.axes import static_size_of
from yobx.builder.facts import Node
from yobx.builder.graph_builder import GraphBuilder
from yobx.builder.schemas import REARRANGING
from yobx.lowering.recurrent import DEFAULT_ACTIVATIONS

_INITIAL_STATES = slice(5, 7)


def simplify_recurrent_nodes(g: GraphBuilder) -> None:
    editor.sweep(g, _rule)


def _rule(g: GraphBuilder, node: Node) -> list[str] | None:
    if node.kind not in DEFAULT_ACTIVATIONS:
        return None
    operands: list[str | None] = [name or None for name in node.operands]
    # OpenCV's GRU makes its own zeros only once, for the first batch size that it meets.
    needs_state = node.kind == "GRU" and static_size_of(g, node.operands[0], 1) is None
    if not needs_state and all(_is_zero(g, name) for name in node.operands[_INITIAL_STATES] if name):
        operands[_INITIAL_STATES] = [None] * len(operands[_INITIAL_STATES])
    is_default = tuple(node.settings.get("activations", ())) == DEFAULT_ACTIVATIONS[node.kind]
    return editor.repeat_node(g, node, operands, **{"activations": None} if is_default else {})


def _is_zero(g: GraphBuilder, name: str) -> bool:
    while (known := g.get_constant(name)) is None:
        if (node := editor.producer(g, name, "ConstantOfShape")) is not None:
            return not any(node.settings.get("value", ()))
        if (node := editor.producer(g, name, *REARRANGING)) is None:
            return False
        name = node.operands[0]
    return not known.any()
