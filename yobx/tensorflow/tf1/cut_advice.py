"""Finds the cut that leaves out what prepares a model's input, such as a parser, and what encodes its output."""

from __future__ import annotations

import re
from collections.abc import Callable, Collection, Sequence
from typing import Any

import tensorflow as tf

from yobx.tensorflow.analysis.graph_defs import functions_of, node_name
from yobx.tensorflow.tf1.endpoints import Endpoints
from yobx.tensorflow.tf1.nodes import Nodes, data_inputs, is_data, op_types_within, output_index

_READERS = re.compile(
    r"(Parse|Decode|Deserialize|QueueDequeue|ReaderRead).*|ReadFile|DatasetToSingleElement|.*(Iterator|Unstage).*"
)
_ENCODERS = re.compile(r"Encode.*|Serialize.*")
_HANDLES = (tf.resource.as_datatype_enum, tf.variant.as_datatype_enum)


def advise_cut(ends: Endpoints, input_names: Sequence[str], refused: Collection[str]) -> dict[str, Any]:
    """Returns the `inputs` and `outputs` that would change, if ops of the `refused` types lie at the graph's ends."""
    nodes = ends.nodes
    inputs = [tensor for feature in ends.inputs(input_names).values() for tensor in feature.tensors]
    outputs = [_before_encoder(nodes, inputs, tensor) for tensor in ends.outputs]
    if outputs != ends.outputs:
        named = zip(ends.output_names, ends.outputs, outputs, strict=True)
        return {"outputs": list(dict.fromkeys(name if new == old else new for name, old, new in named))}
    needed = nodes.between(inputs, outputs)
    functions = functions_of(ends.stored.graph_def)
    readers = [name for name in needed if _prepares_input(nodes, nodes[name], functions, refused)]
    if not readers:
        return {}
    front = _with_followers(nodes, inputs, readers, needed)
    rest = [node for node in nodes.values() if node.name in needed - front]
    if all(node.op in ("Const", "Identity", "IdentityN", "NoOp") for node in rest):
        return {}
    fed = front & nodes.descendants([*readers, *map(node_name, inputs)])
    read = dict.fromkeys([*(tensor for node in rest for tensor in data_inputs(node)), *outputs])
    behind = sorted((tensor for tensor in read if node_name(tensor) in fed), key=_position_in(nodes))
    cut = [*(tensor for tensor in inputs if tensor in read), *behind]
    return {"inputs": ends.names_of(cut)}


def _prepares_input(nodes: Nodes, node: Any, functions: dict[str, Any], refused: Collection[str]) -> bool:
    """Whether the node is a reader, has one inside it, or is a refused op on text, such as a tokenizer."""
    op_types = op_types_within(node, functions)
    takes_text = any(nodes.dtype(tensor) == tf.string.as_datatype_enum for tensor in data_inputs(node))
    return any(map(_READERS.fullmatch, op_types)) or (takes_text and not op_types.isdisjoint(refused))


def _with_followers(nodes: Nodes, inputs: Sequence[str], readers: Sequence[str], needed: set[str]) -> set[str]:
    """Returns the readers and all before them, with the later nodes up to where a cut can be made.

    That is outside the loop or branch that holds a reader, and after the stacking of what a loop has read.
    """
    front, waiting, is_later = set[str](), list(readers), nodes.descendants(readers).__contains__
    while waiting:
        if (name := waiting.pop()) in front or name not in needed:
            continue
        front.add(name)
        waiting += (node_name(tensor) for tensor in data_inputs(nodes[name]) if tensor not in inputs)
        for reader, tensor in nodes.readers[name] if is_later(name) else ():
            is_handle = is_data(tensor) and nodes.dtype(tensor) in _HANDLES
            is_flow = nodes[reader].op.startswith("TensorArray") and nodes[name].op == "Exit"
            if nodes.depths[name] > 0 or is_handle or is_flow:
                waiting.append(reader)
    return front


def _before_encoder(nodes: Nodes, inputs: Sequence[str], output: str) -> str:
    """Returns the tensor that is encoded on the way to `output`, or else `output`."""
    reached = nodes.between(inputs, [output])
    encoders = (name for name in nodes.depths if name in reached and _ENCODERS.fullmatch(nodes[name].op))
    return next((data_inputs(nodes[name])[0] for name in encoders if nodes.depths[name] <= 0), output)


def _position_in(nodes: Nodes) -> Callable[[str], tuple[int, int]]:
    positions = {name: position for position, name in enumerate(nodes)}
    return lambda tensor: (positions[node_name(tensor)], output_index(tensor))
