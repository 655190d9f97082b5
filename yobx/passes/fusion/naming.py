"""What a fused node and its weights are named after, where the pattern has no main op to copy."""

from __future__ import annotations

from collections.abc import Iterable, Mapping

from yobx.builder import editor
from yobx.builder.facts import Node, Variable
from yobx.builder.graph_builder import GraphBuilder
from yobx.builder.variables import main_variable

#: The operands of each operator that may hold a scale, and below a shift.
_SCALES = {"Mul": slice(2), "Div": slice(2), "BatchNormalization": slice(1, 2)}
_SHIFTS = {"Add": slice(2), "Sub": slice(2), "BatchNormalization": slice(2, 3)}


def fused_name(member: Node, op_type: str) -> str:
    """Returns a name such as `encoder/norm/LayerNormalization`, from the layer of one node in the pattern."""
    layer, slash, _ = member.origin.path.rpartition("/") if member.origin else ("", "", "")
    return layer + slash + op_type


def scale_variable(g: GraphBuilder, nodes: Iterable[Node]) -> Variable | None:
    """Returns the variable that the combined scale of these nodes mainly comes from."""
    return _main_variable(g, nodes, _SCALES)


def shift_variable(g: GraphBuilder, nodes: Iterable[Node]) -> Variable | None:
    """Returns the variable that the combined shift of these nodes mainly comes from. An Add's goes before a mean."""
    return _main_variable(g, sorted(nodes, key=lambda node: node.kind == "Sub"), _SHIFTS)


def _main_variable(g: GraphBuilder, nodes: Iterable[Node], positions: Mapping[str, slice]) -> Variable | None:
    names = (name for node in nodes if node.kind in positions for name in node.operands[positions[node.kind]])
    variable = main_variable(editor.fact(g, name) for name in names)
    return variable and variable.after_arithmetic()
