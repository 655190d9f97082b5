"""Turns a TensorFlow.js graph model into a frozen graph of TensorFlow's own ops, with its signature."""

from __future__ import annotations

import base64
import math
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import tensorflow as tf
from google.protobuf import json_format

from yobx.frontend.formats import ModelFile, reading
from yobx.frontend.port_names import distinct_names
from yobx.frontend.tfjs_files import read_document
from yobx.tensorflow.analysis.graph_defs import callees, functions_of, node_name, reachable_functions
from yobx.tensorflow.loading.tfjs.attributes import repair_attributes
from yobx.tensorflow.loading.tfjs.fused_ops import unfuse_function, unfuse_nodes
from yobx.tensorflow.loading.tfjs.tables import add_initializer
from yobx.tensorflow.loading.tfjs.weights import read_weights
from yobx.tensorflow.tf1.default_outputs import unread_results
from yobx.tensorflow.tf1.nodes import Nodes, full_name, is_data
from yobx.tensorflow.tf1.stored_graph import StoredGraph

#: From this version of the GraphDef, an empty shape on a placeholder means a scalar, as it does in TensorFlow.js.
_FIRST_VERSION_WITH_SCALARS = 22
#: Freezing leaves such a placeholder where a loop or a branch took a variable. Nothing reads its value.
_UNUSED_INPUT = "unused_control_flow_input"
_FLOAT32_MAX = float(np.finfo(np.float32).max)


def read_graph_model(file: ModelFile) -> StoredGraph:
    with reading(file.path):
        document = read_document(file.path)
        weights = read_weights(file.path, document)
        graph_def = _graph_def(document["modelTopology"], weights)
        signature = (document.get("userDefinedMetadata") or {}).get("signature") or document.get("signature") or {}
        if initializer := document.get("modelInitializer"):
            handles = (document.get("initializerSignature") or {}).get("outputs") or {}
            add_initializer(graph_def, _graph_def(initializer, weights), signature.get("inputs") or {}, handles)
        _remove_unused_inputs(graph_def)
        repair_attributes(graph_def)
        nodes = Nodes(graph_def)
        outputs = _tensors(signature.get("outputs"), nodes) or {name: name for name in unread_results(nodes)[0]}
        return StoredGraph(graph_def, inputs=_inputs(signature, nodes, outputs), outputs=outputs)


def _graph_def(topology: dict[str, Any] | bytes, weights: Mapping[str, np.ndarray]) -> Any:
    """Returns a graph with its weights, with no fused ops, and with only the functions that it calls."""
    graph_def = tf.compat.v1.GraphDef()
    if isinstance(topology, bytes):
        graph_def.ParseFromString(topology)
    else:
        _respell_attributes(topology)
        json_format.ParseDict(topology, graph_def, ignore_unknown_fields=True)
    graph_def.versions.producer = max(graph_def.versions.producer, _FIRST_VERSION_WITH_SCALARS)
    functions = functions_of(graph_def)
    called = reachable_functions(callees(graph_def.node, functions), functions)
    for index in reversed(range(len(graph_def.library.function))):
        if graph_def.library.function[index].signature.name not in called:
            del graph_def.library.function[index]
    unfuse_nodes(graph_def.node)
    for function in graph_def.library.function:
        unfuse_function(function)
    for node in _constants(graph_def):
        _fill_constant(node, weights)
    for function in graph_def.library.function:
        _restore_constant_names(function)
    return graph_def


def _restore_constant_names(function: Any) -> None:
    """Strips the function's name from its constants if it starts with an underscore, which TensorFlow rejects."""
    if (prefix := f"{function.signature.name}/").startswith("_"):
        for node in function.node_def:
            node.name = node.name.removeprefix(prefix)
            node.input[:] = [name.replace(prefix, "", 1) for name in node.input]
        function.ret.update({result: name.removeprefix(prefix) for result, name in function.ret.items()})


def _respell_attributes(topology: dict[str, Any]) -> None:
    """Rewrites the values that protobuf does not read, although converters write them."""
    functions = (topology.get("library") or {}).get("function") or ()
    for node in (*topology.get("node", ()), *(node for function in functions for node in function.get("nodeDef", ()))):
        for value in (node.get("attr") or {}).values():
            tensor, listed = value.get("tensor") or {}, value.get("list") or {}
            for holder, key in ((value, "s"), (tensor, "tensorContent")):
                if key in holder:
                    holder[key] = _base64(holder[key])
            for strings in (listed.get("s") or [], tensor.get("stringVal") or []):
                strings[:] = map(_base64, strings)
            if "f" in value:
                value["f"] = _float32(value["f"])
            if "floatVal" in tensor:
                tensor["floatVal"] = list(map(_float32, tensor["floatVal"]))


def _float32(number: Any) -> Any:
    """Clamps a finite number to float32's range. Converters round the largest float32 up as they print it."""
    is_too_large = isinstance(number, float) and _FLOAT32_MAX < abs(number) < math.inf
    return math.copysign(_FLOAT32_MAX, number) if is_too_large else number


def _base64(text: str | list[int]) -> str:
    """Returns a string attribute in base64. Early converters wrote it as an array of bytes."""
    return base64.b64encode(bytes(text)).decode() if isinstance(text, list) else text


def _constants(graph_def: Any) -> Iterator[Any]:
    for nodes in (graph_def.node, *(function.node_def for function in graph_def.library.function)):
        yield from (node for node in nodes if node.op == "Const")


def _fill_constant(node: Any, weights: Mapping[str, np.ndarray]) -> None:
    """Gives a constant the weight of its name. TensorFlow would take one without values for zeros."""
    tensor = node.attr["value"].tensor
    if node.name in weights:
        tensor.CopyFrom(tf.make_tensor_proto(_as_declared(weights[node.name], node.attr["dtype"].type or tensor.dtype)))
    elif _lacks_values(tensor):
        raise ValueError(f"its manifest has no weight for the constant {node.name!r}")
    node.attr["dtype"].type = tensor.dtype


def _lacks_values(tensor: Any) -> bool:
    has_values = any(field.name.endswith(("_val", "_content")) for field, _ in tensor.ListFields())
    return not has_values and all(dim.size for dim in tensor.tensor_shape.dim)


def _as_declared(array: np.ndarray, declared: int) -> np.ndarray:
    """Returns a weight in the dtype of its node, if that holds the same values. The shards have few dtypes."""
    dtype = tf.as_dtype(declared or array.dtype)
    if array.dtype == object or dtype in (tf.string, tf.float16, tf.bfloat16) or dtype == array.dtype:
        return array
    with np.errstate(invalid="ignore"):
        cast = array.astype(dtype.as_numpy_dtype)
    return cast if np.array_equal(cast, array, equal_nan=True) else array


def _remove_unused_inputs(graph_def: Any) -> None:
    """Removes the control dependencies on the placeholders that freezing has left, so that those need no value."""
    for node in graph_def.node:
        node.input[:] = [name for name in node.input if is_data(name) or _UNUSED_INPUT not in name]


def _tensors(infos: Mapping[str, Any] | None, nodes: Nodes) -> dict[str, str]:
    """Maps a signature's keys to tensors. Like TensorFlow.js, it skips those that the graph has lost."""
    return {key: info["name"] for key, info in (infos or {}).items() if nodes.has(info.get("name", ""))}


def _inputs(signature: Mapping[str, Any], nodes: Nodes, outputs: Mapping[str, str]) -> dict[str, str]:
    """Returns the signature's inputs that a caller feeds, and then any other placeholders that the outputs need."""
    inputs = {
        key: tensor
        for key, tensor in _tensors(signature.get("inputs"), nodes).items()
        if nodes[node_name(tensor)].op not in ("Const", "HashTableV2") and _UNUSED_INPUT not in tensor
    }
    needed = nodes.between(set(map(full_name, inputs.values())), outputs.values())
    others = [name for name in nodes.placeholders if name in needed]
    return inputs | dict(zip(distinct_names(others, inputs), others, strict=True))
