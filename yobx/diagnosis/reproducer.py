"""Extracts the nodes of one op as a model of their own, with the inputs on which they go wrong."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
import onnx
from onnx import helper

from yobx.builder.dtypes import as_dtype, as_texts, element_type
from yobx.builder.value_table import Names
from yobx.diagnosis.alignment import Alignment, ValuePair
from yobx.diagnosis.node_runner import NodeCompute, model_around
from yobx.frontend.tape import Step, Value, operands_of
from yobx.parity.divergence import Case

_MAX_NODES = 500


def extract_case(alignment: Alignment, pair: ValuePair, steps: Sequence[Step]) -> Case | None:
    """Builds the `Case` in which the nodes among `steps` compute the pair's value.

    Returns None if the nodes are too many, if one reads a value that is not a tensor, or if a name that a subgraph
    captures would have to change.
    """
    node_steps = [(step, step.compute.node) for step in steps if isinstance(step.compute, NodeCompute)]
    operands = operands_of([step for step, _ in node_steps])
    if not any(step is pair.in_graph.step for step, _ in node_steps):  # No node computes it, as after folding.
        node_steps, operands = [], [pair.in_graph]
    data = {value: pair.got if value is pair.in_graph else value.data for value in operands}
    if len(node_steps) > _MAX_NODES or not all(isinstance(array, np.ndarray) for array in data.values()):
        return None
    unique = Names()
    names: dict[Value, str] = {}
    for step, node in node_steps:
        for value, name in zip([*step.inputs, *step.outputs], [*node.operands, *node.results], strict=True):
            names[value] = names.get(value) or unique.unique(name)
    nodes = []
    for step, node in node_steps:
        given = [names[value] for value in step.inputs]
        if given[len(given) - len(node.captures) :] != node.captures:
            return None
        nodes.append(node.renamed(given, [names[value] for value in step.outputs]))
        nodes[-1].name = unique.unique(f"{node.origin.path}:node")
    result = unique.unique("result")
    nodes.append(helper.make_node("Identity", [names.setdefault(pair.in_graph, "value")], [result]))
    model = model_around(nodes, alignment.stepper.model)
    model.graph.output[0].CopyFrom(_value_info(result, pair.want, [None] * pair.want.ndim))
    for value, array in data.items():
        if value.varies:
            model.graph.input.append(_value_info(names[value], array, array.shape))
        else:
            model.graph.initializer.append(onnx.numpy_helper.from_array(as_texts(array), names[value]))
    inputs = {names[value]: np.array(array) for value, array in data.items() if value.varies}
    return Case(model, inputs, {result: np.array(pair.want)})


def _value_info(name: str, array: np.ndarray, shape: Sequence[int | None]) -> onnx.ValueInfoProto:
    return helper.make_tensor_value_info(name, element_type(as_dtype(array.dtype)), shape)
