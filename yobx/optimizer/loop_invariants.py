"""Removes the loop-carried values that a Loop's body returns unchanged.

tf2onnx passes weights into a loop that way, which hides from the passes that they are constants.
"""

from __future__ import annotations

import onnx
from onnx.helper import make_node

from yobx.builder.onnx_io.importer import all_graphs, bodies_of


def remove_invariant_state(model: onnx.ModelProto) -> None:
    """Edits each Loop of the model in place, so that its body reads such values from the outer scope."""
    for graph in reversed(list(all_graphs(model.graph))):
        for position, node in reversed(list(enumerate(graph.node))):
            if (node.domain, node.op_type) == ("", "Loop"):
                for copy in _remove_from_loop(node):
                    graph.node.insert(position, copy)


def _remove_from_loop(loop: onnx.NodeProto) -> list[onnx.NodeProto]:
    """Edits one Loop, and returns the Identity nodes that replace the outputs that it loses."""
    (body,) = bodies_of(loop)
    copied_from = {node.output[0]: node.input[0] for node in body.node if node.op_type == "Identity"}
    shadowed = {info.name for info in body.input}
    copies = []
    for index in reversed(range(len(loop.input) - 2)):
        initial, returned = loop.input[2 + index], body.output[1 + index].name
        while returned in copied_from:
            returned = copied_from[returned]
        if returned == body.input[2 + index].name and initial not in shadowed and len(loop.output) > 1:
            body.node.insert(0, make_node("Identity", [initial], [returned]))
            if loop.output[index]:
                copies.append(make_node("Identity", [initial], [loop.output[index]]))
            del loop.input[2 + index], loop.output[index], body.input[2 + index], body.output[1 + index]
    return copies
