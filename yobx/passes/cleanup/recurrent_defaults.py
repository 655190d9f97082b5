"""The `plain_recurrence` pass leaves an LSTM, GRU or RNN only the operands and attributes that say something.

LSTM(x, w, r, b, initial_h=zeros, activations=the default ones)    becomes   LSTM(x, w, r, b)
"""

from __future__ import annotations

from yobx.builder import editor
from yobx.builder.axes import static_size_of
from yobx.builder.facts import Node
from yobx.builder.graph_builder import GraphBuilder
from yobx.lowering.recurrent import DEFAULT_ACTIVATIONS
from yobx.passes.analysis.patterns import is_all_zeros

_INITIAL_STATES = slice(5, 7)


def drop_recurrent_defaults(g: GraphBuilder) -> None:
    editor.sweep_by_kind(dict.fromkeys(DEFAULT_ACTIVATIONS, _rule), g)


def _rule(g: GraphBuilder, node: Node) -> list[str] | None:
    operands: list[str | None] = [name or None for name in node.operands]
    # OpenCV's GRU makes its own zeros only for one row.
    needs_state = node.kind == "GRU" and static_size_of(g, node.operands[0], 1) != 1
    if not needs_state and all(is_all_zeros(g, name) for name in node.operands[_INITIAL_STATES] if name):
        operands[_INITIAL_STATES] = [None] * len(operands[_INITIAL_STATES])
    usual = DEFAULT_ACTIVATIONS[node.kind]
    is_default = tuple(node.settings.get("activations", ())) in (usual, usual * 2)
    with g.marking(node.marks):
        return editor.repeat_node(g, node, operands, **{"activations": None} if is_default else {})
