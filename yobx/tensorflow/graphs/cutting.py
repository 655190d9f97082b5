"""Cuts the part between some tensors out of a GraphDef."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from typing import Any

import tensorflow as tf

from yobx._errors import ArgumentError, Refusal, UnsupportedOpsError
from yobx._signatures import distinct_names
from yobx.tensorflow.bounds import callees, check_graph, reachable_functions
from yobx.tensorflow.graphs.endpoints import PLACEHOLDERS, Nodes, full_name, public_attributes
from yobx.tensorflow.internals import op_definition
from yobx.tensorflow.vetting import functions_of, node_name, pin_calls

#: A float constant of more bytes is a weight, which stays out of the graph so that it is not copied along with it.
_WEIGHT_BYTES = 256


class Cut:
    """`nodes` is the graph with a placeholder for each input. `needed` names those that the outputs come from."""

    def __init__(
        self, graph_def: Any, nodes: Nodes, inputs: Mapping[str, tf.TensorSpec | None], outputs: Sequence[str]
    ) -> None:
        self._versions, self.functions, self.nodes = graph_def.versions, functions_of(graph_def), nodes
        names = distinct_names([f"{node_name(tensor)}/input" for tensor in inputs], nodes)
        self.inputs = [f"{name}:0" for name in names]
        self._rewired = dict(zip(inputs, self.inputs, strict=True))
        self._rewired |= {f"^{node_name(old)}": f"^{name}" for old, name in zip(inputs, names, strict=True)}
        self.outputs = [self._rewired.get(tensor, tensor) for tensor in outputs]
        self.needed = self.ancestors(outputs)
        reached = [node for node in nodes.values() if node.name in self.needed]
        if missing := [node.name for node in reached if node.op in PLACEHOLDERS]:
            raise ArgumentError(f"the outputs also need the placeholders {missing}: name them among the inputs")
        self.defaults = [node.name for node in reached if node.op == "PlaceholderWithDefault"]
        self.specs = [self._spec(tensor, given) for tensor, given in inputs.items()]

    def ancestors(self, roots: Collection[str]) -> set[str]:
        return self.nodes.ancestors(roots, lambda reference: full_name(reference) not in self._rewired)

    def imported(self, names: Collection[str]) -> tuple[tf.Graph, dict[str, Any]]:
        """A graph of these nodes and the inputs, and the weights for which it has placeholders."""
        graph_def, weights = self._definition(names, self._rewired)
        for tensor, spec in zip(self.inputs, self.specs, strict=True):
            _add_placeholder(graph_def, node_name(tensor), spec.dtype, tf.TensorShape(None))
        graph = _import(graph_def)
        for name in names:  # What `set_shape` said is lost. Its sizes may be those of other inputs, but not its ranks.
            recorded = self.nodes[name].attr.get("_output_shapes")
            for tensor, shape in zip(graph.get_operation_by_name(name).outputs, _shapes(recorded), strict=False):
                if tensor.shape.rank is None and shape.rank is not None:
                    tensor.set_shape([None] * shape.rank)
        return graph, {name: tf.make_ndarray(tensor) for name, tensor in weights.items()}

    def _definition(self, names: Collection[str], rewired: Mapping[str, str]) -> tuple[Any, dict[str, Any]]:
        nodes = [node for node in self.nodes.values() if node.name in names]
        used = reachable_functions(callees(nodes, self.functions), self.functions)
        check_graph(nodes, used)
        self._refuse_unknown([*nodes, *(node for name in used for node in self.functions[name].node_def)])
        graph_def, weights = tf.compat.v1.GraphDef(versions=self._versions), {}
        graph_def.library.function.extend(self.functions[name] for name in used)
        pin_calls(graph_def.library)
        for node in nodes:
            if _is_weight(node):
                weights[node.name] = tensor = node.attr["value"].tensor
                _add_placeholder(graph_def, node.name, tf.as_dtype(tensor.dtype), tf.TensorShape(tensor.tensor_shape))
            else:
                inputs = [rewired.get(full_name(x), x) for x in node.input]
                graph_def.node.add(name=node.name, op=node.op, input=inputs, attr=public_attributes(node))
        return graph_def, weights

    def _refuse_unknown(self, nodes: Sequence[Any]) -> None:
        unknown = {op for op in {node.op for node in nodes} - self.functions.keys() if op_definition(op) is None}
        refusals = [Refusal(node.op, node.name, "TensorFlow has no such op") for node in nodes if node.op in unknown]
        if refusals:
            advice = "Load the library that defines it, as with --import, or cut it off with --inputs and --outputs."
            raise UnsupportedOpsError(refusals, advice)

    def _spec(self, tensor: str, given: tf.TensorSpec | None) -> tf.TensorSpec:
        """What the graph says of a tensor, or else what the user does."""
        node, index = self.nodes[node_name(tensor)], int(tensor.rpartition(":")[2])
        is_placeholder = node.op.startswith("Placeholder") and not index and "shape" in node.attr
        if is_placeholder and any(dim.size < -1 for dim in node.attr["shape"].shape.dim):
            raise ArgumentError(f"the placeholder {node.name!r} has a negative size, so the graph is damaged")
        if is_placeholder and (node.attr["shape"].shape.dim or self._versions.producer > 21):
            found = tf.TensorSpec(tf.TensorShape(node.attr["shape"].shape), node.attr["dtype"].type)
        else:  # In older graphs a scalar's shape stands for an unknown one, as the import knows.
            found = self._inferred(node.name, index, given)
        recorded = _shapes(node.attr.get("_output_shapes"))[index:]
        shape = recorded[0] if recorded and found.shape.rank is None else found.shape
        return tf.TensorSpec(shape if given is None or given.shape.rank is None else given.shape, found.dtype)

    def _inferred(self, name: str, index: int, given: tf.TensorSpec | None) -> tf.TensorSpec:
        try:
            graph = _import(self._definition(self.nodes.ancestors([name]), {})[0])
        except UnsupportedOpsError:  # If it is not float32, its readers will say so.
            return given or tf.TensorSpec(None, tf.float32)
        results = graph.get_operation_by_name(name).outputs
        if index >= len(results):
            raise ArgumentError(f"the graph has no tensor '{name}:{index}': that node has {len(results)} result(s)")
        return tf.TensorSpec(results[index].shape, results[index].dtype.base_dtype)


def _import(graph_def: Any) -> tf.Graph:
    with tf.Graph().as_default() as graph:
        tf.graph_util.import_graph_def(graph_def, name="")
    return graph


def _shapes(attribute: Any) -> list[tf.TensorShape]:
    return [] if attribute is None else list(map(tf.TensorShape, attribute.list.shape))


def _is_weight(node: Any) -> bool:
    if node.op != "Const" or node.input or not tf.as_dtype(node.attr["dtype"].type).is_floating:
        return False
    tensor = node.attr["value"].tensor
    return len(tensor.tensor_content) + 4 * len(tensor.float_val) > _WEIGHT_BYTES


def _add_placeholder(graph_def: Any, name: str, dtype: tf.DType, shape: tf.TensorShape) -> None:
    node = graph_def.node.add(name=name, op="Placeholder")
    node.attr["dtype"].type = dtype.as_datatype_enum
    node.attr["shape"].shape.CopyFrom(shape.as_proto())
