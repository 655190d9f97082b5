"""The `plain_integers` pass: integer sums, products and powers stay single nodes, with a warning where that matters.

onnxruntime takes these operators through a double, and so is wrong where the source wraps around or passes 2 ** 53.
"""

from __future__ import annotations

from yobx.builder import editor
from yobx.builder.facts import Node
from yobx.builder.graph_builder import GraphBuilder
from yobx.builder.marks import Mark
from yobx.targets.onnxruntime.marked_nodes.integers import remainder
from yobx.targets.portable.ordinary_inputs import OrdinaryInputs

_WARNING = "Integer sums, products and powers are right only while they do not overflow, and stay below 2 ** 53."


def use_plain_integers(main: GraphBuilder) -> None:
    known = OrdinaryInputs(main)

    def rule(g: GraphBuilder, node: Node) -> str | None:
        known.learn(g, node)
        if Mark.EXACT_INTEGERS not in node.marks or editor.fact(g, node.operands[0]).symbolic is not None:
            return None
        if node.kind == "Mod":  # The remainder of an int64 is mostly that of a hash, which uses all its bits.
            return remainder(g, node) if g.get_type(node.results[0]).itemsize == 8 else None
        if node.kind == "Pow" or max(map(abs, known.bounds(node.operands[0]))) > 1:
            g.warn(_WARNING)
        return None

    editor.sweep(main, rule)
