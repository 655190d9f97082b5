"""Sorts the nodes of an ONNX graph. The specification requires an order, but onnxruntime takes files without."""

from __future__ import annotations

from collections.abc import Iterator
from graphlib import CycleError, TopologicalSorter

import onnx

from yobx.builder.onnx_io.importer import all_graphs, bodies_of


def sort_nodes(main: onnx.GraphProto) -> None:
    """Puts each node of the graph and of its subgraphs after those that it reads. A cycle raises `ValueError`."""
    for graph in reversed(list(all_graphs(main))):
        producers = {name: index for index, node in enumerate(graph.node) for name in node.output if name}
        earlier = {i: {producers[x] for x in _reads(node) if x in producers} for i, node in enumerate(graph.node)}
        if all(before < index for index in earlier for before in earlier[index]):
            continue
        try:
            order = list(TopologicalSorter(earlier).static_order())
        except CycleError as error:
            node = graph.node[error.args[1][0]]
            raise ValueError(f"its node {node.name or node.op_type!r} depends on its own result") from None
        nodes = [onnx.NodeProto.FromString(graph.node[index].SerializeToString()) for index in order]
        del graph.node[:]
        graph.node.extend(nodes)


def _reads(node: onnx.NodeProto) -> Iterator[str]:
    """Yields the values that a node reads, itself or in its subgraphs."""
    yield from node.input
    for body in bodies_of(node):
        own = {x.name for x in (*body.input, *body.initializer)} | {y for inner in body.node for y in inner.output}
        names = [*(x for inner in body.node for x in _reads(inner)), *(y.name for y in body.output)]
        yield from (name for name in names if name not in own)
