"""The `misread_forms` pass: what some runtime silently gets wrong is written in another form, for every target.

People run a default or a portable file wherever they need it. A form belongs here if a tested runtime gives a wrong
answer for it without an error, and if the other form costs onnxruntime next to nothing.
Start at the module of a runtime.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from functools import partial

from yobx.builder import editor
from yobx.builder.facts import Node
from yobx.builder.graph_builder import GraphBuilder
from yobx.targets.misread import in_opencv, in_openvino, in_tract


def avoid_misread_forms(g: GraphBuilder) -> None:
    for rules in (in_opencv.RULES, in_openvino.RULES, in_tract.RULES):
        editor.sweep(g, partial(_rule, rules))


def _rule(rules: Mapping[str, editor.Rule], g: GraphBuilder, node: Node) -> str | Sequence[str] | None:
    return rules[node.kind](g, node) if node.kind in rules else None
