"""Warns of the nodes that TensorRT gets right only for some inputs."""

from __future__ import annotations

from yobx.builder import editor
from yobx.builder.facts import Node, static_size
from yobx.builder.graph_builder import GraphBuilder
from yobx.passes.opset.refusals import refusal
from yobx.targets.portable.matching import is_check
from yobx.targets.tensorrt.indices import follows_from_sizes
from yobx.targets.tensorrt.limits import TOP_K_BOUND

_MOST_CANDIDATES = 5000


def warn_of_caveats(g: GraphBuilder) -> None:
    """Each warning names the first layer that it holds for."""
    first_nodes: dict[str, Node] = {}
    for part, node in editor.walk(g):
        if caveat := _caveat(part, node):
            first_nodes.setdefault(caveat, node)
    for caveat, node in first_nodes.items():
        place = refusal(node, caveat)
        g.warn(f"{place.op_type} at {place.path}: {caveat}.")


def _caveat(g: GraphBuilder, node: Node) -> str | None:
    if is_check(g, node) and not follows_from_sizes(g, node.operands[1]):
        return "TensorRT skips the file's checks on values, so it answers inputs that the source rejects"
    if node.kind == "NonMaxSuppression":
        scores = g.get_shape(node.operands[1])
        candidates = static_size(scores[1:]) if scores else None
        if candidates is None or candidates > _MOST_CANDIDATES:
            return f"TensorRT ignores all but the best {_MOST_CANDIDATES} scores above the threshold in each image"
    if node.kind == "TopK" and g.get_constant(node.operands[1]) is None:
        shape = g.get_shape(node.operands[0])
        length = shape[node.settings.get("axis", -1)] if shape else None
        if not isinstance(length, int) or length >= TOP_K_BOUND:
            return f"TensorRT sorts or picks fewer than {TOP_K_BOUND} elements along an axis"
    return None
