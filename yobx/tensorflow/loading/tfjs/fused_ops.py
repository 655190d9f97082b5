"""Writes the fused ops of a TensorFlow.js graph as the TensorFlow ops that they were made from.

    _FusedConv2D(x, filter, bias, alpha), fused_ops=[BiasAdd, Prelu]   ->   Conv2D -> AddV2 -> Relu, Neg, Mul, Sub

TensorFlow has no `Prelu` or `FusedDepthwiseConv2dNative`, and its kernels for the other two take few activations.
"""

from __future__ import annotations

from collections.abc import MutableSequence
from typing import Any

import tensorflow as tf

from yobx.builder.value_table import Names
from yobx.tensorflow.analysis.graph_defs import node_name
from yobx.tensorflow.internals import op_definition
from yobx.tensorflow.tf1.nodes import is_data

_PRODUCTS = {"_FusedConv2D": "Conv2D", "_FusedMatMul": "MatMul", "FusedDepthwiseConv2dNative": "DepthwiseConv2dNative"}
#: The ops that this module rewrites.
FUSED_OPS = frozenset({*_PRODUCTS, "Prelu"})
_ACTIVATIONS = ("Elu", "LeakyRelu", "Relu", "Relu6", "Sigmoid", "Tanh")
#: The ops that may follow a product, by their names in lower case, as TensorFlow.js reads them.
_STEPS = {name.lower().encode(): name for name in ("NoOp", "BiasAdd", "Prelu", *_ACTIVATIONS)}


def unfuse_function(function: Any) -> None:
    """Unfuses the nodes of a FunctionDef, in which a reference also has the name of the op's result."""
    replaced = unfuse_nodes(function.node_def, in_function=True)

    def renamed(reference: str) -> str:
        name = node_name(reference)
        return f"{name}:output:0" if is_data(reference) and name in replaced else reference

    for node in function.node_def:
        node.input[:] = list(map(renamed, node.input))
    function.ret.update({result: renamed(reference) for result, reference in function.ret.items()})


def unfuse_nodes(nodes: MutableSequence[Any], in_function: bool = False) -> set[str]:
    """Adds the parts of each fused node, which becomes an Identity of the last. Returns the names of those nodes."""
    names = Names()
    for node in nodes:
        names.reserve(node.name)
    fused = [node for node in nodes if node.op == "Prelu" or (node.op in _PRODUCTS and _has_known_steps(node))]
    for node in fused:
        parts = _Parts(node, names, in_function)
        operands = list(filter(is_data, node.input))
        result = parts.prelu(*operands) if node.op == "Prelu" else parts.product(*operands)
        node.op, node.input[:] = "Identity", [result]
        node.attr.clear()
        node.attr["T"].type = parts.dtype
        nodes.extend(parts.nodes)
    return {node.name for node in fused}


def _has_known_steps(node: Any) -> bool:
    return all(step.lower() in _STEPS for step in node.attr["fused_ops"].list.s)


class _Parts:
    """Collects the nodes that replace one fused node. Each method returns a reference to its result."""

    def __init__(self, fused: Any, names: Names, in_function: bool) -> None:
        self._fused, self._names, self._in_function = fused, names, in_function
        self.dtype = fused.attr["T"].type or tf.float32.as_datatype_enum
        self.nodes: list[Any] = []

    def product(self, x: str, weights: str, *arguments: str) -> str:
        result, unused = self._add(_PRODUCTS[self._fused.op], x, weights), list(arguments)
        for step in (_STEPS[step.lower()] for step in self._fused.attr["fused_ops"].list.s):
            if step == "BiasAdd":  # Grappler fuses any sum here, so the "bias" may be a scalar or a matrix.
                is_channels_first = self._fused.attr["data_format"].s.upper() == b"NCHW"
                result = self._add("BiasAdd" if is_channels_first else "AddV2", result, unused.pop(0))
            elif step == "Prelu":
                result = self.prelu(result, unused.pop(0))
            elif step in _ACTIVATIONS:
                result = self._add(step, result)
        return result

    def prelu(self, x: str, alpha: str) -> str:
        below_zero = self._add("Relu", self._add("Neg", x))
        return self._add("Sub", self._add("Relu", x), self._add("Mul", alpha, below_zero))

    def _add(self, op_type: str, *inputs: str) -> str:
        """Adds a node with those of the fused node's attributes that its op has, and with its control inputs."""
        definition, attributes = op_definition(op_type), self._fused.attr
        node = tf.compat.v1.NodeDef(name=self._names.unique(f"{self._fused.name}/{op_type}"), op=op_type)
        node.input.extend([*inputs, *(name for name in self._fused.input if not is_data(name))])
        for name in (attribute.name for attribute in definition.attr):
            if (fused_name := "leakyrelu_alpha" if name == "alpha" else name) in attributes:
                node.attr[name].CopyFrom(attributes[fused_name])
        node.attr["T"].type = self.dtype
        self.nodes.append(node)
        return f"{node.name}:{definition.output_arg[0].name}:0" if self._in_function else node.name
