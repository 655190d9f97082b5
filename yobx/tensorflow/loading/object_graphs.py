"""Prunes a TensorFlow 2 SavedModel to the functions that must run, and audits them.

TensorFlow's loader sets an object's functions as its attributes, where any of them could replace a method that
TensorFlow calls. So the loader gets only the chosen function, and the functions that create resources and restore the
checkpoint.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from yobx.tensorflow.analysis.graph_defs import functions_of, node_name, reachable_functions
from yobx.tensorflow.safety.allowed_ops import Trust
from yobx.tensorflow.safety.graph_audit import GraphAudit, pin_calls
from yobx.tensorflow.safety.resource_limits import check_graph

_RESOURCE_METHODS = ("_create_resource", "_initialize", "_destroy_resource")
_FUNCTION_KINDS = ("function", "bare_concrete_function", "captured_tensor")


def prune_and_audit(meta_graph: Any, entry: str | None, trusts: Trust) -> None:
    """Removes the functions that need not run from `meta_graph`, and raises if another has an op that is not allowed.

    `entry` is a signature's name, or `FUNCTION:NUMBER` for a stored trace, which becomes that function's only trace.
    With None, only the variables and tables can be loaded.
    """
    objects, functions = meta_graph.object_graph_def, functions_of(meta_graph.graph_def)
    places = dict(_objects_that_run(objects.nodes))
    if entry is not None:
        node_id, trace = find_entry(objects.nodes, entry)
        places[node_id] = entry
        if objects.nodes[node_id].HasField("function"):
            objects.nodes[node_id].function.concrete_functions[:] = [trace]
    for node_id, node in enumerate(objects.nodes):
        if node.WhichOneof("kind") in _FUNCTION_KINDS:
            node.ClearField("children")
            if node_id not in places:
                node.Clear()
                node.user_object.identifier = "_generic_user_object"
    traces = {name: place for node_id, place in places.items() for name in _traces(objects.nodes[node_id])}
    kept = reachable_functions(traces, functions)
    check_graph(meta_graph.graph_def.node, kept)

    audit = GraphAudit(kept, trusts)
    for name, place in traces.items():
        audit.add_function(name, _asset_arguments(objects, name, functions), place)
    audit.finish()
    _audit_saver(meta_graph, GraphAudit(functions, trusts))

    library = meta_graph.graph_def.library
    for index in reversed(range(len(library.function))):
        if library.function[index].signature.name not in kept:
            del library.function[index]
    for name in objects.concrete_functions.keys() - kept.keys():
        del objects.concrete_functions[name]
    pin_calls(library)
    library.ClearField("gradient")
    library.ClearField("registered_gradients")


def _audit_saver(meta_graph: Any, audit: GraphAudit) -> None:
    """Audits the restore op. Only the C++ loader runs it, but a model that was tampered with there is not safe."""
    saver = meta_graph.saver_def
    nodes = {node.name: node for node in meta_graph.graph_def.node}
    audit.check_nodes(nodes, [saver.restore_op_name], {node_name(saver.filename_tensor_name)}, "restore")
    audit.finish()


def _objects_that_run(nodes: Any) -> Iterator[tuple[int, str]]:
    """Yields the id of each object that the loader may call, with the name that a refusal gives it."""
    for node in nodes:
        if node.HasField("resource") or node.registered_name:
            yield from ((c.node_id, "initialiser") for c in node.children if c.local_name in _RESOURCE_METHODS)
            yield from ((dependency.node_id, "initialiser") for dependency in node.dependencies)
        for saveable in node.saveable_objects.values():  # The loader calls the first to learn the tensors' names.
            yield from ((node_id, "restore") for node_id in (saveable.save_function, saveable.restore_function))


def find_entry(nodes: Any, entry: str) -> tuple[int, str]:
    """Returns the id of the object that `entry` names, and the name of its FunctionDef."""
    members = _children(nodes[0])
    signatures = _children(nodes[members["signatures"]]) if "signatures" in members else {}
    if entry in signatures:
        return signatures[entry], _traces(nodes[signatures[entry]])[0]
    name, _, index = entry.rpartition(":")
    return members[name], _traces(nodes[members[name]])[int(index)]


def _children(node: Any) -> dict[str, int]:
    return {child.local_name: child.node_id for child in node.children}


def _traces(node: Any) -> list[str]:
    if node.HasField("bare_concrete_function"):
        return [node.bare_concrete_function.concrete_function_name]
    return list(node.function.concrete_functions)


def _asset_arguments(objects: Any, name: str, functions: dict[str, Any]) -> frozenset[int]:
    """Returns the positions of a function's arguments that are assets. Its captures are its last arguments."""
    captured = [objects.nodes[node_id] for node_id in objects.concrete_functions[name].bound_inputs]
    first = len(functions[name].signature.input_arg) - len(captured)
    return frozenset(
        first + i for i, node in enumerate(captured) if node.HasField("asset") and not node.registered_name
    )
