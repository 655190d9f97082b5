"""Turns a FunctionDef into a GraphDef, with the calls inside it inlined, so that it can be cut like any graph.

A node's name is its path through the calls, as in `StatefulPartitionedCall/dense/MatMul`. TensorFlow's own inliner, and
so tf2onnx, gives the same names. Loops and branches keep their functions.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import tensorflow as tf

from yobx._errors import ConversionError
from yobx.tensorflow.analysis.graph_defs import functions_of, reachable_functions
from yobx.tensorflow.analysis.nested_functions import CALLS
from yobx.tensorflow.internals import op_definition
from yobx.tensorflow.safety.resource_limits import check_graph
from yobx.tensorflow.tf1.nodes import is_data, results_of


def inlined_graph(meta_graph: Any, name: str) -> tuple[Any, list[str], list[str]]:
    """Returns the graph of a SavedModel's function, the names of its placeholders, and those of its results."""
    functions = reachable_functions([name], functions_of(meta_graph.graph_def))
    check_graph((), functions)
    inliner = _Inliner(functions, {op.name: op for op in meta_graph.meta_info_def.stripped_op_list.op})
    function, graph_def = functions[name], inliner.graph_def
    graph_def.versions.CopyFrom(meta_graph.graph_def.versions)
    graph_def.library.function.extend(functions.values())
    for position, arg in enumerate(function.signature.input_arg):
        node = graph_def.node.add(name=arg.name, op="Placeholder")
        node.attr["dtype"].type = arg.type
        recorded = function.arg_attr[position].attr["_output_shapes"].list.shape
        is_declared = recorded and arg.type != tf.resource.as_datatype_enum
        node.attr["shape"].shape.CopyFrom(recorded[0] if is_declared else tf.TensorShape(None).as_proto())
    arguments = [node.name for node in graph_def.node]
    results = inliner.add_body(function, "", [f"{argument}:0" for argument in arguments], [])
    return graph_def, arguments, inliner.resolve_references(results)


class _Inliner:
    def __init__(self, functions: Mapping[str, Any], stored_definitions: Mapping[str, Any]) -> None:
        self.graph_def = tf.compat.v1.GraphDef()
        self._functions, self._stored_definitions = functions, stored_definitions
        #: Maps a reference in a function's own form, with the path before it, to a tensor or to another such reference.
        self._targets: dict[str, str] = {}

    def add_body(self, function: Any, path: str, arguments: Sequence[str], waits: Sequence[str]) -> list[str]:
        """Adds a function's nodes, which run after the control inputs `waits`. Returns references to its results."""
        names = [arg.name for arg in function.signature.input_arg]
        given = dict(zip(names, arguments, strict=True))

        def outer(reference: str) -> str:
            if reference.startswith("^"):
                return f"^{path}{reference[1:]}"
            return given.get(reference, f"{path}{reference}")

        for node in function.node_def:
            data = [outer(reference) for reference in node.input if is_data(reference)]
            controls = [outer(x) for x in node.input if x.startswith("^") and x[1:] not in given]
            callee = self._functions.get(node.attr["f"].func.name if node.op in CALLS else node.op)
            if callee is None:
                self._add_node(node, path, [*data, *controls, *waits])
            else:
                self._add_call(node, callee, path, data, [*controls, *waits])
        return [outer(function.ret[arg.name]) for arg in function.signature.output_arg]

    def resolve_references(self, results: Sequence[str]) -> list[str]:
        """Rewrites all references in a GraphDef's form, and returns `results` in that form."""
        for node in self.graph_def.node:
            node.input[:] = map(self._resolved, node.input)
        return list(map(self._resolved, results))

    def _add_node(self, node: Any, path: str, inputs: Sequence[str]) -> None:
        self.graph_def.node.add(name=f"{path}{node.name}", op=node.op, input=inputs, attr=node.attr)
        definition = op_definition(node.op) or self._stored_definitions.get(node.op)
        for index, (reference, _) in enumerate(results_of(node, definition)):
            self._targets[f"{path}{reference}"] = f"{path}{node.name}:{index}"

    def _add_call(self, node: Any, callee: Any, path: str, arguments: Sequence[str], waits: list[str]) -> None:
        """Inlines a call. A NoOp takes its name, and waits for the callee's side effects."""
        name = f"{path}{node.name}"
        if waits:
            waits = [f"^{self.graph_def.node.add(name=f'{name}/call_start', op='NoOp', input=waits).name}"]
        results = self.add_body(callee, f"{name}/", arguments, waits)
        references = (reference for reference, _ in results_of(node, op_definition(node.op) or callee.signature))
        self._targets.update(zip((f"{path}{reference}" for reference in references), results, strict=True))
        effects = [f"^{name}/{effect}" for effect in sorted(callee.control_ret.values())]
        self.graph_def.node.add(name=name, op="NoOp", input=[*effects, *waits])

    def _resolved(self, reference: str) -> str:
        for _ in range(len(self._targets) + 1):
            if reference not in self._targets:
                return reference
            reference = self._targets[reference]
        raise ConversionError(f"the graph is damaged: {reference!r} is computed from itself")
