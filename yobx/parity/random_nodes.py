"""Finds the outputs of a file that are random, and replaces its random nodes by ones that give `FixedDraws`."""

from __future__ import annotations

from typing import Any

import numpy as np
import onnx
from onnx import TensorProto, helper

from yobx.builder.onnx_io.importer import all_graphs, opsets_of
from yobx.builder.schemas import RANDOM
from yobx.frontend.fixed_draws import FixedDraws

_UNIFORM, _NORMAL = "yobx.uniform_draw", "yobx.normal_draw"
_FIRST_OPSET_WITH_CAST_LIKE = 15


def _draws(node: onnx.NodeProto) -> bool:
    return node.op_type in RANDOM and not node.domain and (node.op_type != "Dropout" or any(node.input[2:]))


def random_values_in(graph: onnx.GraphProto, tainted: set[str]) -> set[str]:
    """Adds to `tainted` the names of the values that depend on a random operator, and returns it.

    If a subgraph computes or returns such a value, all results of its node count as tainted.
    """
    for node in graph.node:
        count = len(tainted)
        for attribute in node.attribute:
            random_values_in(attribute.g, tainted)
        returned = (output.name for attribute in node.attribute for output in attribute.g.output)
        if _draws(node) or len(tainted) > count or not tainted.isdisjoint([*node.input, *returned]):
            tainted.update(filter(None, node.output))
    return tainted


def draw_inputs(draws: FixedDraws) -> dict[str, np.ndarray]:
    """Returns the further inputs that a model needs after `fix_draws`."""
    return {_UNIFORM: np.array(draws.quantile), _NORMAL: np.array(draws.normal)}


def fix_draws(model: onnx.ModelProto) -> None:
    """Replaces each random node but Multinomial by nodes that take their draw from the `draw_inputs`."""
    has_cast_like = opsets_of(model).get("", 0) >= _FIRST_OPSET_WITH_CAST_LIKE
    for graph in reversed(list(all_graphs(model.graph))):
        nodes: list[onnx.NodeProto] = []
        for node in graph.node:
            is_fixable = _draws(node) and node.op_type != "Multinomial"
            nodes += _Replacement(node, has_cast_like).nodes if is_fixable else [node]
        graph.ClearField("node")
        graph.node.extend(nodes)


class _Replacement:
    """The nodes that stand in for one random node. They compute in float64."""

    def __init__(self, node: onnx.NodeProto, has_cast_like: bool) -> None:
        self._node, self._has_cast_like = node, has_cast_like
        self._settings = {entry.name: helper.get_attribute_value(entry) for entry in node.attribute}
        self.nodes: list[onnx.NodeProto] = []
        results = self._dropout() if node.op_type == "Dropout" else [self._sample()]
        self.nodes += (
            helper.make_node("Identity", [y], [name]) for y, name in zip(results, node.output, strict=False) if name
        )

    def _sample(self) -> str:
        node, settings = self._node, self._settings
        if node.op_type == "Bernoulli":
            return self._cast(self._add("Less", _UNIFORM, self._add("Cast", node.input[0], to=TensorProto.DOUBLE)))
        low = settings.get("low", 0.0)
        draw, scale, offset = _UNIFORM, settings.get("high", 1.0) - low, low
        if "Normal" in node.op_type:
            draw, scale, offset = _NORMAL, settings.get("scale", 1.0), settings.get("mean", 0.0)
        shape = self._add("Shape", node.input[0]) if node.input else np.array(settings["shape"], np.int64)
        return self._add("Expand", self._cast(self._add("Add", self._add("Mul", draw, scale), offset)), shape)

    def _dropout(self) -> list[str]:
        x, ratio, is_training = self._node.input
        rate = self._add("Cast", ratio, to=TensorProto.DOUBLE) if ratio else 0.5
        kept_share = self._add(
            "Sub", 1.0, self._add("Mul", rate, self._add("Cast", is_training, to=TensorProto.DOUBLE))
        )
        is_kept = self._add("Less", _UNIFORM, kept_share)
        factor = self._add("Div", self._add("Cast", is_kept, to=TensorProto.DOUBLE), kept_share)
        return [self._add("Mul", x, self._cast(factor)), self._add("Expand", is_kept, self._add("Shape", x))]

    def _cast(self, value: str) -> str:
        """Casts a value to the dtype of the random node's result."""
        if "dtype" not in self._settings and self._node.input and self._has_cast_like:
            return self._add("CastLike", value, self._node.input[0])
        return self._add("Cast", value, to=self._settings.get("dtype", TensorProto.FLOAT))

    def _add(self, op_type: str, *operands: Any, **settings: Any) -> str:
        names = [
            x if isinstance(x, str) else self._add("Constant", value=onnx.numpy_helper.from_array(np.array(x)))
            for x in operands
        ]
        result = f"{self._node.output[0]}.fixed_{len(self.nodes)}"
        self.nodes.append(helper.make_node(op_type, names, [result], **settings))
        return result
