"""Gives the nodes of a TensorFlow.js graph the attributes with which TensorFlow computes what TensorFlow.js does.

TensorFlow.js reads few attributes, and takes an op's dtype from its operands. So a graph that another tool wrote or
edited runs there with attributes that are missing, stale or unknown, and TensorFlow would not import it.
"""

from __future__ import annotations

from typing import Any

import tensorflow as tf

from yobx.frontend.port_names import distinct_names
from yobx.tensorflow.analysis.graph_defs import node_name
from yobx.tensorflow.internals import op_definition
from yobx.tensorflow.tf1.nodes import Nodes, data_inputs, is_data, output_index, results_of

_FLOAT32 = tf.float32.as_datatype_enum
#: TensorFlow.js computes these in float32.
_SHORT_FLOATS = (tf.float16.as_datatype_enum, tf.bfloat16.as_datatype_enum)
_INTEGERS = {dtype.as_datatype_enum for dtype in (tf.int8, tf.uint8, tf.int32, tf.int64)}


def repair_attributes(graph_def: Any) -> None:
    for function in graph_def.library.function:
        for argument in (*function.signature.input_arg, *function.signature.output_arg):
            argument.type = _widened(argument.type)
        for node in function.node_def:
            _repair_node(node)
    nodes = Nodes(graph_def)
    dtypes: dict[str, list[int]] = {}
    for node in (nodes[name] for name in nodes.depths):
        if (definition := op_definition(node.op)) is not None:
            known = [dtypes.get(node_name(x), [])[output_index(x) :] for x in data_inputs(node)]
            _set_from_operands(node, definition, [next(iter(dtype), None) for dtype in known])
            _keep_given_statistics(node, nodes)
            _repair_node(node)
            _group_dilated_depthwise(node, nodes, graph_def)
            dtypes[node.name] = [dtype for _, dtype in results_of(node, op_definition(node.op))]


def _set_from_operands(node: Any, definition: Any, dtypes: list[int | None]) -> None:
    """Sets the attributes that give the number and the dtypes of a node's operands."""
    lists = [argument for argument in definition.input_arg if argument.number_attr or argument.type_list_attr]
    if len(lists) > 1 or any(argument.type_list_attr for argument in lists):
        return
    length, found = len(dtypes) - len(definition.input_arg) + 1, dict[str, int]()
    operands = (x for x in definition.input_arg for _ in range(length if x.number_attr else 1))
    for argument, dtype in zip(operands, dtypes, strict=False):
        if argument.number_attr:
            node.attr[argument.number_attr].i = length
        if argument.type_attr and dtype:
            found.setdefault(argument.type_attr, dtype)
    for name, dtype in found.items():
        node.attr[name].type = dtype


def _keep_given_statistics(node: Any, nodes: Nodes) -> None:
    """Clears `is_training`, TensorFlow's default, since TensorFlow.js normalises with the mean that it is given."""
    if node.op.startswith("FusedBatchNorm"):
        mean = nodes[node_name(node.input[3])]
        has_mean = mean.op == "Const" and all(dim.size for dim in mean.attr["value"].tensor.tensor_shape.dim)
        node.attr["is_training"].b &= not has_mean


def _group_dilated_depthwise(node: Any, nodes: Nodes, graph_def: Any) -> None:
    """Writes a dilated depthwise convolution as a grouped one, since TensorFlow's CPU kernel takes no dilations."""
    if node.op != "DepthwiseConv2dNative" or "dilations" not in node.attr or set(node.attr["dilations"].list.i) <= {1}:
        return
    if (filters := nodes[node_name(node.input[1])]).op == "Const":
        (grouped := graph_def.node.add()).CopyFrom(filters)
        (grouped.name,) = distinct_names([f"{node.name}/filters"], nodes)
        _, _, inputs, outputs = grouped.attr["value"].tensor.tensor_shape.dim
        inputs.size, outputs.size = 1, inputs.size * outputs.size
        node.op, node.input[1] = "Conv2D", grouped.name


def _repair_node(node: Any) -> None:
    _rename_op(node)
    for value in node.attr.values():
        if value.type:
            value.type = _widened(value.type)
        elif value.list.type:
            value.list.type[:] = list(map(_widened, value.list.type))
    if (definition := op_definition(node.op)) is None:
        return
    declared = {attribute.name: attribute for attribute in definition.attr}
    for name in [name for name in node.attr if not name.startswith("_")]:
        if name not in declared or node.attr[name].WhichOneof("value") is None:
            del node.attr[name]
        elif node.attr[name].s.upper() in declared[name].allowed_values.list.s:
            node.attr[name].s = node.attr[name].s.upper()
        elif declared[name].type == "float" and node.attr[name].HasField("i"):
            node.attr[name].f = node.attr[name].i
    if "dilations" in node.attr and len(dilations := node.attr["dilations"].list.i) == 4:
        is_channels_first = "data_format" in node.attr and node.attr["data_format"].s == b"NCHW"
        dilations[0] = dilations[1 if is_channels_first else 3] = 1  # Only the spatial ones are read.


def _rename_op(node: Any) -> None:
    """Replaces an op that means something else in TensorFlow.js."""
    if node.op == "FakeQuantWithMinMaxVars":  # TensorFlow.js skips it.
        node.op, node.input[:] = "Identity", [node.input[0], *(name for name in node.input if not is_data(name))]
        node.attr["T"].type = _FLOAT32
    elif node.op == "Mod" or (node.op == "Div" and node.attr["T"].type in _INTEGERS):
        node.op = f"Floor{node.op}"
    elif node.op == "Squeeze" and "axis" in node.attr:
        node.attr["squeeze_dims"].CopyFrom(node.attr["axis"])


def _widened(dtype: int) -> int:
    return _FLOAT32 if dtype in _SHORT_FLOATS else dtype
