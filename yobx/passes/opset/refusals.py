"""The report of a node that a pass cannot accept, in terms of the source model."""

from __future__ import annotations

from yobx._errors import Refusal
from yobx.builder.facts import Node


def refusal(node: Node, reason: str) -> Refusal:
    """Returns a refusal that names the source op behind `node`, or the ONNX node itself if it has no source op."""
    if node.origin is None:
        return Refusal(node.op_type, node.name or "", reason)
    return Refusal(node.origin.op_type, node.origin.path, reason, node.origin.line())
