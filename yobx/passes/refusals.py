"""Names the source op behind a node that a pass cannot accept."""

from __future__ import annotations

from yobx._errors import Refusal
from yobx.builder.facts import Node


def refusal(node: Node, reason: str) -> Refusal:
    if node.origin is None:
        return Refusal(node.op_type, node.name or "", reason)
    return Refusal(node.origin.op_type, node.origin.path, reason, node.origin.line())
