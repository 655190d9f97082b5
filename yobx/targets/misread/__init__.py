"""What some runtime gets wrong without an error. People run a default or a portable file wherever they need it.

Start at `avoid_misread_forms`, the pass `misread_forms`. A form belongs there if an equal one costs onnxruntime next to
nothing. Where there is none, `tripwires` keeps the runtime from loading the file.
"""

from __future__ import annotations

from yobx.builder import editor
from yobx.builder.graph_builder import GraphBuilder
from yobx.targets.misread import in_opencv, in_openvino


def avoid_misread_forms(g: GraphBuilder) -> None:
    for rules in (in_opencv.RULES, in_openvino.RULES):
        editor.sweep_by_kind(rules, g)
