"""Takes out of a Loop's state what it only hands on. tf2onnx passes weights that way, so that no pass sees them."""

from __future__ import annotations

import onnx
from onnx.helper import make_node

from yobx.builder.importing import all_graphs, bodies_of


def free_invariants(model: onnx.ModelProto) -> None:
    """The body then reads such a value from outside."""
    for graph in reversed(list(all_graphs(model.graph))):
        for position, node in reversed(list(enumerate(graph.node))):
            if (node.domain, node.op_type) == ("", "Loop"):
                for copy in _free(node):
                    graph.node.insert(position, copy)


def _free(loop: onnx.NodeProto) -> list[onnx.NodeProto]:
    """Returns the nodes that give those results of the Loop instead."""
    (body,) = bodies_of(loop)
    sources = {node.output[0]: node.input[0] for node in body.node if node.op_type == "Identity"}
    copies, hidden = [], {info.name for info in body.input}
    for index in reversed(range(len(loop.input) - 2)):
        start, returned = loop.input[2 + index], body.output[1 + index].name
        while returned in sources:
            returned = sources[returned]
        if returned == body.input[2 + index].name and start not in hidden and len(loop.output) > 1:
            body.node.insert(0, make_node("Identity", [start], [returned]))
            copies += [make_node("Identity", [start], [loop.output[index]])] * bool(loop.output[index])
            del loop.input[2 + index], loop.output[index], body.input[2 + index], body.output[1 + index]
    return copies
