"""Cuts a TensorFlow 2 SavedModel down to the functions that must run, and vets those.

The loader sets an object's functions as its attributes, where any of them could stand in for a method that TensorFlow
calls. So it is given no function but the chosen one, and those that create resources and restore the checkpoint.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from yobx.tensorflow.allowed_ops import Trust
from yobx.tensorflow.bounds import check_graph, reachable_functions
from yobx.tensorflow.vetting import Vetting, functions_of, node_name, pin_calls

_RESOURCE_METHODS = ("_create_resource", "_initialize", "_destroy_resource")
_FUNCTION_KINDS = ("function", "bare_concrete_function", "captured_tensor")


def keep_what_runs(meta_graph: Any, entry: str, trusts: Trust) -> None:
    """Changes `meta_graph`. `entry` is a signature, or `FUNCTION:NUMBER`, which becomes that function's only trace."""
    objects, functions = meta_graph.object_graph_def, functions_of(meta_graph.graph_def)
    places = dict(_objects_that_run(objects.nodes)) | {_entry_object(objects.nodes, entry): entry}
    for node_id, node in enumerate(objects.nodes):
        if node.WhichOneof("kind") in _FUNCTION_KINDS:
            node.ClearField("children")
            if node_id not in places:
                node.Clear()
                node.user_object.identifier = "_generic_user_object"
    traces = {name: place for node_id, place in places.items() for name in _traces(objects.nodes[node_id])}
    kept = reachable_functions(traces, functions)
    check_graph(meta_graph.graph_def.node, kept)

    vetting = Vetting(kept, trusts)
    for name, place in traces.items():
        vetting.function(name, _asset_arguments(objects, name, functions), place)
    vetting.report()
    _vet_saver(meta_graph, trusts)

    library = meta_graph.graph_def.library
    for index in reversed(range(len(library.function))):
        if library.function[index].signature.name not in kept:
            del library.function[index]
    for name in objects.concrete_functions.keys() - kept.keys():
        del objects.concrete_functions[name]
    pin_calls(library)
    library.ClearField("gradient")
    library.ClearField("registered_gradients")


def _vet_saver(meta_graph: Any, trusts: Trust) -> None:
    """Only the C++ loader runs this graph, but a model whose restoring was tampered with deserves no trust."""
    vetting, saver = Vetting(functions_of(meta_graph.graph_def), trusts), meta_graph.saver_def
    nodes = {node.name: node for node in meta_graph.graph_def.node}
    vetting.graph(nodes, [saver.restore_op_name], {node_name(saver.filename_tensor_name)}, "restore")
    vetting.report()


def _objects_that_run(nodes: Any) -> Iterator[tuple[int, str]]:
    """The objects that the loader may call, each with the name that a refusal gives it."""
    for node in nodes:
        if node.HasField("resource") or node.registered_name:
            yield from ((c.node_id, "initialiser") for c in node.children if c.local_name in _RESOURCE_METHODS)
            yield from ((dependency.node_id, "initialiser") for dependency in node.dependencies)
        for saveable in node.saveable_objects.values():  # The loader calls the first to learn the tensors' names.
            yield from ((node_id, "restore") for node_id in (saveable.save_function, saveable.restore_function))


def _entry_object(nodes: Any, entry: str) -> int:
    members = {child.local_name: child.node_id for child in nodes[0].children}
    signatures = (
        {c.local_name: c.node_id for c in nodes[members["signatures"]].children} if "signatures" in members else {}
    )
    if entry in signatures:
        return signatures[entry]
    name, _, index = entry.rpartition(":")
    traces = nodes[members[name]].function.concrete_functions
    traces[:] = [traces[int(index)]]
    return members[name]


def _traces(node: Any) -> list[str]:
    if node.HasField("bare_concrete_function"):
        return [node.bare_concrete_function.concrete_function_name]
    return list(node.function.concrete_functions)


def _asset_arguments(objects: Any, name: str, functions: dict[str, Any]) -> frozenset[int]:
    """A function's last arguments are the objects that it captured."""
    captured = [objects.nodes[node_id] for node_id in objects.concrete_functions[name].bound_inputs]
    first = len(functions[name].signature.input_arg) - len(captured)
    return frozenset(
        first + i for i, node in enumerate(captured) if node.HasField("asset") and not node.registered_name
    )
