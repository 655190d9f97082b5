"""`Rewriter`, the base of the rewrites that copy a finished model node by node."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import onnx
from onnx import NodeProto, helper

from yobx.builder.dtypes import DType, element_type
from yobx.builder.export import ExportedModel, Weight
from yobx.builder.onnx_io.importer import all_graphs, all_nodes, bodies_of
from yobx.builder.value_table import Names
from yobx.precision.graph_index import GraphIndex


@dataclass
class _Graph:
    is_branch: bool
    nodes: list[NodeProto] = field(default_factory=list)
    casts: dict[tuple[str, DType], str] = field(default_factory=dict)


class Rewriter:
    """A subclass implements `rewrite`, and `run` returns the new model. Nothing is inferred or folded."""

    def __init__(self, index: GraphIndex) -> None:
        self.index = index
        self._skeleton = index.model.copy_of_skeleton()
        self._names, self._node_names = Names(), Names()
        for name in (*index.dtypes, *index.producers):
            self._names.reserve(name)
        for node in index.nodes:
            self._node_names.reserve(node.name)
        #: The graph that is being written, after the graphs around it.
        self._open = [_Graph(is_branch=False)]
        #: For each input and result, the position in `_open` of its graph.
        self._depths: dict[str, int] = {}
        self._new_dtypes: dict[str, DType] = {}
        self._new_weights: list[Weight] = []

    def rewrite(self, node: NodeProto) -> None:
        """Adds what takes the node's place. It may change the node, and `keep` it."""
        raise NotImplementedError

    def run(self) -> ExportedModel:
        graph = self._skeleton.graph
        self._write(graph)
        needed = {name for node in all_nodes(graph) for name in node.input}
        needed |= {info.name for part in all_graphs(graph) for info in (*part.input, *part.output)}
        _replace(graph.initializer, [tensor for tensor in graph.initializer if tensor.name in needed])
        weights = [weight for weight in (*self.index.model.weights, *self._new_weights) if weight.name in needed]
        return ExportedModel(self._skeleton, weights)

    def keep(self, node: NodeProto) -> None:
        self._open[-1].nodes.append(node)
        self._depths.update(dict.fromkeys(node.output, len(self._open) - 1))

    def new_name(self, prefix: str) -> str:
        return self._names.unique(prefix)

    def add(self, op_type: str, operands: Sequence[str], result: str, **attributes: Any) -> str:
        """Adds a node whose further operands are constants."""
        depth = self._depth_for(operands[0])
        if operands[0] in self._depths:
            self._depths[result] = depth
        self._open[depth].nodes.append(
            helper.make_node(op_type, operands, [result], self._node_names.unique(result), **attributes)
        )
        return result

    def cast(self, x: str, dtype: DType, result: str = "") -> str:
        casts = self._open[self._depth_for(x)].casts
        if result or (x, dtype) not in casts:
            casts[x, dtype] = self.add("Cast", [x], result or self.new_name(f"{x}_{dtype}"), to=element_type(dtype))
        return casts[x, dtype]

    def _depth_for(self, x: str) -> int:
        """Returns the depth for a node that reads `x`: in open branches, but outside loops, which would repeat it."""
        depth = self._depths.get(x, 0)
        while x in self._depths and depth + 1 < len(self._open) and self._open[depth + 1].is_branch:
            depth += 1
        return depth

    def store(self, prefix: str, array: np.ndarray | np.generic) -> str:
        """Adds a small initializer."""
        name = self.new_name(prefix)
        self._skeleton.graph.initializer.append(onnx.numpy_helper.from_array(np.asarray(array), name))
        return name

    def store_weight(self, weight: Weight) -> str:
        """Adds an initializer whose contents are computed only when the file is written."""
        name = self.new_name(weight.name)
        self._new_weights.append(Weight(name, weight.dtype, weight.shape, weight.read))
        return name

    def retype(self, name: str, dtype: DType) -> None:
        self._new_dtypes[name] = dtype

    def _write(self, graph: onnx.GraphProto) -> None:
        own = (*graph.input, *(graph.initializer if len(self._open) > 1 else ()))
        self._depths.update(dict.fromkeys((x.name for x in own), len(self._open) - 1))
        for node in graph.node:
            for body in bodies_of(node):
                self._open.append(_Graph(is_branch=node.op_type == "If"))
                self._write(body)
                self._open.pop()
            self.rewrite(node)
        _replace(graph.node, self._open[-1].nodes)
        for info in graph.value_info:
            if info.name in self._new_dtypes:
                info.type.tensor_type.elem_type = element_type(self._new_dtypes[info.name])


def _replace(repeated: Any, entries: Sequence[Any]) -> None:
    del repeated[:]
    repeated.extend(entries)
