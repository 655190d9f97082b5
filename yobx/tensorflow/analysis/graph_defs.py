"""Reads a stored graph's protobufs, without loading the graph: its nodes, functions and assets."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from yobx._errors import ConversionError


def node_name(reference: str) -> str:
    """Returns the name of the node in an input reference such as `x:1` or `^x`."""
    return reference.lstrip("^").partition(":")[0]


def functions_of(graph_def: Any) -> dict[str, Any]:
    """Returns the FunctionDefs of a GraphDef by name."""
    functions: dict[str, Any] = {}
    for function in graph_def.library.function:
        if functions.setdefault(function.signature.name, function) != function:
            raise ConversionError(f"the graph has two functions called {function.signature.name!r}")
    return functions


def assets_of(meta_graph: Any) -> Iterator[Any]:
    """Yields the AssetFileDefs of a MetaGraphDef, from both places where TensorFlow stores them."""
    yield from meta_graph.asset_file_def
    if "saved_model_assets" in meta_graph.collection_def:
        for packed in meta_graph.collection_def["saved_model_assets"].any_list.value:
            yield type(meta_graph)().asset_file_def.add().FromString(packed.value)


def callees(nodes: Iterable[Any], functions: Mapping[str, Any]) -> Iterator[str]:
    """Yields the name of each function that these nodes call, once for each call."""
    for node in nodes:
        yield from filter(functions.__contains__, (node.op, *attribute_functions(node)))


def attribute_functions(holder: Any) -> Iterator[str]:
    """Yields the functions that a node's attributes name, and those that their own attributes name in turn."""
    for _, attribute in sorted(holder.attr.items()):
        for function in (attribute.func, *attribute.list.func):
            if function.name:
                yield function.name
                yield from attribute_functions(function)


def reachable_functions(names: Iterable[str], functions: Mapping[str, Any]) -> dict[str, Any]:
    """Returns the named functions and all that they call, directly or not, by name."""
    found, waiting = dict[str, Any](), list(names)
    for name in waiting:
        if name not in found:
            found[name] = functions[name]
            waiting += callees(functions[name].node_def, functions)
    return found
