"""Joins the `modelInitializer` of a TensorFlow.js model, a second graph that fills its tables, to the main graph.

From TensorFlow 1, both graphs have a node for each table, under one name. From TensorFlow 2, the main graph has a
placeholder instead, and the two signatures give both ends the same `resourceId`.
"""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from yobx.frontend.port_names import distinct_names
from yobx.tensorflow.analysis.graph_defs import functions_of, node_name
from yobx.tensorflow.tf1.nodes import Nodes
from yobx.tensorflow.tf1.restored_graph import TABLE_INITIALIZERS


def add_initializer(graph_def: Any, initializer: Any, inputs: Mapping[str, Any], handles: Mapping[str, Any]) -> None:
    """Adds the initializer's nodes. `inputs` is from the main signature, and `handles` from the initializer's."""
    main, nodes = Nodes(graph_def), Nodes(initializer)
    for node in nodes.values():  # A table is found as the first input of the op that fills it, and waits for nothing.
        if node.op.startswith(TABLE_INITIALIZERS):
            node.input[0] = _source_of(node_name(node.input[0]), nodes)
        elif node.op.startswith("HashTable"):
            del node.input[:]
    shared = {name: name for name, node in nodes.items() if node.op.startswith("HashTable") and name in main}
    placeholders = {info["resourceId"]: node_name(info["name"]) for info in inputs.values() if "resourceId" in info}
    for info in handles.values():
        if (placeholder := placeholders.get(info.get("resourceId"), "")) in main:
            shared[_source_of(node_name(info["name"]), nodes)] = placeholder
    own = [name for name in nodes if name not in shared]
    new_names = shared | dict(zip(own, distinct_names(own, main), strict=True))
    for name, node in nodes.items():
        added = main[shared[name]] if name in shared else graph_def.node.add()
        added.CopyFrom(node)
        added.name = new_names[name]
        added.input[:] = [x.replace(node_name(x), new_names[node_name(x)], 1) for x in node.input]
    known = functions_of(graph_def)
    graph_def.library.function.extend(x for name, x in functions_of(initializer).items() if name not in known)


def _source_of(name: str, nodes: Nodes) -> str:
    """Returns the node whose result a chain of Identity nodes passes on."""
    passed = set()
    while nodes[name].op == "Identity" and name not in passed:
        passed.add(name)
        name = node_name(nodes[name].input[0])
    return name
