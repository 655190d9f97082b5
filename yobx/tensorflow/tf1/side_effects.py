"""Fits the side effects of a TensorFlow 2 function to a cut. Its results wait for all of them, wherever they lie."""

from __future__ import annotations

import re
from collections.abc import Collection, Sequence
from typing import Any

from yobx.frontend.port_names import distinct_names
from yobx.tensorflow.analysis.graph_defs import functions_of, node_name
from yobx.tensorflow.analysis.nested_functions import ASSIGNMENT
from yobx.tensorflow.tf1.nodes import Nodes, is_data, op_types_within

_INPUT_PIPELINE = re.compile(r".*(Iterator|Dataset).*")


def fit_effects(graph_def: Any, nodes: Nodes, inputs: Collection[str], outputs: Sequence[str]) -> list[str]:
    """Changes the graph, and returns the tensors to use as its `outputs`.

    Nothing waits any more for an op that needs a placeholder or an iterator which is cut off. The outputs wait for all
    assignments that remain, so that a cut model keeps its state.
    """
    unfed = [name for name in nodes.placeholders if f"{name}:0" not in inputs]
    unfed += (name for name in nodes.ancestors(inputs, is_data) if _INPUT_PIPELINE.fullmatch(nodes[name].op))
    cut_off = nodes.descendants(unfed, lambda tensor: tensor not in inputs and is_data(tensor))
    # A branch of TensorFlow 1 waits for a copy of its predicate, which is no side effect.
    dropped = {f"^{name}" for name in cut_off if nodes.depths[name] <= 0}
    for node in nodes.values():
        node.input[:] = [reference for reference in node.input if reference not in dropped]
    functions = functions_of(graph_def)
    waits = [f"^{name}" for name, node in nodes.items() if name not in cut_off and _assigns(node, functions)]
    if not waits:
        return list(outputs)
    (name,) = distinct_names([f"{node_name(outputs[0])}/after_assignments"], nodes)
    nodes[name] = graph_def.node.add(name=name, op="Identity", input=[outputs[0], *waits])
    nodes[name].attr["T"].type = nodes.dtype(outputs[0])
    return [f"{name}:0", *outputs[1:]]


def _assigns(node: Any, functions: dict[str, Any]) -> bool:
    return any(map(ASSIGNMENT.fullmatch, op_types_within(node, functions)))
