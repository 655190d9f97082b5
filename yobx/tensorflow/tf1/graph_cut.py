"""Cuts the part between some tensors out of a GraphDef."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from typing import Any

import tensorflow as tf

from yobx._errors import ArgumentError, ConversionError, Refusal, UnsupportedOpsError
from yobx._text import brief
from yobx.frontend.port_names import distinct_names
from yobx.tensorflow.analysis.graph_defs import callees, functions_of, node_name, reachable_functions
from yobx.tensorflow.internals import op_definition
from yobx.tensorflow.safety.graph_audit import pin_calls
from yobx.tensorflow.safety.resource_limits import check_graph
from yobx.tensorflow.tf1.nodes import Nodes, full_name, output_index, public_attributes

#: A float constant with more bytes than this is a weight. Weights stay out of the graph, so that copying the graph does
#: not copy them.
_WEIGHT_BYTES = 256


class GraphCut:
    """The part of a graph between the tensors `inputs` and `outputs`, with a new placeholder for each input.

    `nodes` is the whole graph, and `needed` names the nodes that the outputs depend on. `defaults` names the needed
    placeholders that keep their default values.
    """

    def __init__(
        self, graph_def: Any, nodes: Nodes, inputs: Mapping[str, tf.TensorSpec | None], outputs: Sequence[str]
    ) -> None:
        self._versions = graph_def.versions
        self.functions = functions_of(graph_def)
        self.nodes = nodes
        names = distinct_names([f"{node_name(tensor)}/input" for tensor in inputs], nodes)
        self.inputs = [f"{name}:0" for name in names]
        self._rewired = dict(zip(inputs, self.inputs, strict=True))
        self._rewired |= {f"^{node_name(old)}": f"^{name}" for old, name in zip(inputs, names, strict=True)}
        self.outputs = [self._rewired.get(tensor, tensor) for tensor in outputs]
        self.needed = self.ancestors(outputs)
        reached = [node for node in nodes.values() if node.name in self.needed]
        self.defaults = [node.name for node in reached if node.op == "PlaceholderWithDefault"]
        self.specs = [self._spec(tensor, given) for tensor, given in inputs.items()]

    def ancestors(self, roots: Collection[str]) -> set[str]:
        """Returns the names of `roots` and of the nodes that they depend on, stopping at the cut's inputs."""
        return self.nodes.ancestors(roots, lambda reference: full_name(reference) not in self._rewired)

    def import_nodes(self, names: Collection[str]) -> tuple[tf.Graph, dict[str, Any]]:
        """Returns a graph of these nodes and the inputs, and the weights that it has placeholders for, by name."""
        graph_def, weights = self._make_graph_def(names, self._rewired)
        for tensor, spec in zip(self.inputs, self.specs, strict=True):
            _add_placeholder(graph_def, node_name(tensor), spec.dtype, tf.TensorShape(None))
        graph = _import(graph_def)
        # Only `_output_shapes` records a `set_shape`. Other inputs may change its sizes, but not its rank.
        for name in names:
            recorded = self.nodes[name].attr.get("_output_shapes")
            for tensor, shape in zip(graph.get_operation_by_name(name).outputs, _shapes(recorded), strict=False):
                if tensor.shape.rank is None and shape.rank is not None:
                    tensor.set_shape([None] * shape.rank)
        return graph, {name: tf.make_ndarray(tensor) for name, tensor in weights.items()}

    def _make_graph_def(self, names: Collection[str], rewired: Mapping[str, str]) -> tuple[Any, dict[str, Any]]:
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
        """Returns an input's spec. The dtype is the graph's, and the shape is the user's if that has a rank."""
        node, index = self.nodes[node_name(tensor)], output_index(tensor)
        is_placeholder = node.op.startswith("Placeholder") and not index and "shape" in node.attr
        if is_placeholder and any(dim.size < -1 for dim in node.attr["shape"].shape.dim):
            raise ArgumentError(f"the placeholder {node.name!r} has a negative size, so the graph is damaged")
        if is_placeholder and (node.attr["shape"].shape.dim or self._versions.producer > 21):
            found = tf.TensorSpec(tf.TensorShape(node.attr["shape"].shape), node.attr["dtype"].type)
        else:  # In older graphs a scalar shape means an unknown shape, which TensorFlow's importer handles.
            found = self._inferred_spec(node.name, index, given)
        recorded = _shapes(node.attr.get("_output_shapes"))[index:]
        is_more_exact = recorded and (
            found.shape.rank is None or (not is_placeholder and recorded[0].is_subtype_of(found.shape))
        )
        shape = recorded[0] if is_more_exact else found.shape
        return tf.TensorSpec(shape if given is None or given.shape.rank is None else given.shape, found.dtype)

    def _inferred_spec(self, name: str, index: int, given: tf.TensorSpec | None) -> tf.TensorSpec:
        try:
            graph = _import(self._make_graph_def(self.nodes.ancestors([name]), {})[0])
        except UnsupportedOpsError:
            return given or tf.TensorSpec(None, self._dtype_as_read(f"{name}:{index}"))
        results = graph.get_operation_by_name(name).outputs
        if index >= len(results):
            raise ArgumentError(f"the graph has no tensor '{name}:{index}': that node has {len(results)} result(s)")
        return tf.TensorSpec(results[index].shape, results[index].dtype.base_dtype)

    def _dtype_as_read(self, tensor: str) -> tf.DType:
        """Returns the dtype of a tensor whose op may be unknown, from a node that reads it. The default is float32."""
        for reader, reference in self.nodes.readers[node_name(tensor)]:
            node = self.nodes[reader]
            definition, inputs = op_definition(node.op), list(map(full_name, node.input))
            if reference == tensor and definition is not None and len(definition.input_arg) > inputs.index(tensor):
                arg = definition.input_arg[inputs.index(tensor)]
                if dtype := arg.type or (arg.type_attr in node.attr and node.attr[arg.type_attr].type):
                    return tf.as_dtype(self.nodes.dtype(tensor) or dtype)
        return tf.as_dtype(self.nodes.dtype(tensor) or tf.float32)


def _import(graph_def: Any) -> tf.Graph:
    with tf.Graph().as_default() as graph:
        try:
            tf.graph_util.import_graph_def(graph_def, name="")
        except (ValueError, tf.errors.OpError) as error:
            raise ConversionError(
                f"TensorFlow {tf.__version__} cannot import the graph ({brief(error)}). The file is damaged, or comes"
                " from a version whose ops differ: export it again, or cut that node off with --inputs or --outputs"
            ) from error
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
