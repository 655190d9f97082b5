"""Cuts the nodes of one op out of a run, as a model of their own."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
import onnx
from onnx import helper

from yobx.builder.dtypes import as_dtype, as_texts, element_type
from yobx.builder.values import Names
from yobx.locating.kernels import NodeRun, model_around
from yobx.locating.survey import Link, Survey
from yobx.parity.divergence import Case
from yobx.parity.tape import Step, Value, operands_of

_MOST_NODES = 500


def case_of(survey: Survey, link: Link, steps: Sequence[Step]) -> Case | None:
    """None where the nodes are too many, or read what is no tensor."""
    runs = [(step, step.compute.node) for step in steps if isinstance(step.compute, NodeRun)]
    operands = operands_of([step for step, _ in runs])
    if not any(step is link.ours.step for step, _ in runs):
        runs, operands = [], [link.ours]
    data = {value: link.got if value is link.ours else value.data for value in operands}
    if len(runs) > _MOST_NODES or not all(isinstance(array, np.ndarray) for array in data.values()):
        return None
    unique, names = Names(), dict[Value, str]()
    for step, node in runs:
        for value, name in zip([*step.inputs, *step.outputs], [*node.operands, *node.results], strict=True):
            names[value] = names.get(value) or unique.unique(name)
    nodes = []
    for step, node in runs:
        given = [names[value] for value in step.inputs]
        if given[len(given) - len(node.captures) :] != node.captures:
            return None
        nodes.append(node.renamed(given, [names[value] for value in step.outputs]))
        nodes[-1].name = unique.unique(f"{node.origin.path}:node")
    result = unique.unique("result")
    nodes.append(helper.make_node("Identity", [names.setdefault(link.ours, "value")], [result]))
    model = model_around(nodes, survey.stepper.model)
    model.graph.output[0].CopyFrom(_declared(result, link.want, [None] * link.want.ndim))
    for value, array in data.items():
        if value.varies:
            model.graph.input.append(_declared(names[value], array, array.shape))
        else:
            model.graph.initializer.append(onnx.numpy_helper.from_array(as_texts(array), names[value]))
    inputs = {names[value]: np.array(array) for value, array in data.items() if value.varies}
    return Case(model, inputs, {result: np.array(link.want)})


def _declared(name: str, array: np.ndarray, shape: Sequence[int | None]) -> onnx.ValueInfoProto:
    return helper.make_tensor_value_info(name, element_type(as_dtype(array.dtype)), shape)
