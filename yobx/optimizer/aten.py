"""Lowers the `ATen` nodes of old PyTorch exports, which stock onnxruntime cannot load."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
import onnx

from yobx._errors import ConversionError
from yobx.builder import editor
from yobx.builder.graph_builder import GraphBuilder
from yobx.lowering.embedding_bags import embedding_bags
from yobx.lowering.terms import Term, arange
from yobx.optimizer.aten_arguments import Arguments, arguments_of, operator_of


def lower_aten(g: GraphBuilder, node: onnx.NodeProto, operands: list[Any]) -> Sequence[str] | None:
    """Adds ONNX nodes for an ATen layer_norm or embedding_bag, and returns the result. None for any other node."""
    if (operator := operator_of(node)) is None:
        return None
    try:
        given = arguments_of(node, operands, lambda name: (editor.fact(g, name).dtype, g.get_shape(name)))
        lower = _layer_norm if operator == "layer_norm" else _embedding_bag
        return [lower(g, given)]
    except ConversionError as error:
        raise ConversionError(f"cannot lower the ATen {operator} that gives {node.output[0]!r}: {error}") from error


def _layer_norm(g: GraphBuilder, given: Arguments) -> str:
    x, sizes = given["input"], given["normalized_shape"]
    sizes = sizes if isinstance(sizes, str) else g.constant(sizes, np.int64)
    if not (count := editor.fact(g, sizes).size):
        raise ConversionError("the length of its normalized_shape is unknown")
    ones = g.op.Expand(g.constant(1, g.get_type(x)), g.op.Reshape(g.op.Cast(sizes, to=np.int64), [count]))
    weight, epsilon = given.get("weight", ones), _setting(g, given, "eps", 1e-5)
    return g.op.LayerNormalization(x, weight, given.get("bias"), axis=-count, epsilon=epsilon)


def _embedding_bag(g: GraphBuilder, given: Arguments) -> str:
    weight, indices = Term(g, given["weight"]), Term(g, given["indices"])
    mode = _setting(g, given, "mode", 0)
    has_end = bool(_setting(g, given, "include_last_offset", 0))
    if mode not in (0, 1, 2):
        raise ConversionError(f"its mode is {mode}, and not 0, 1 or 2")
    if "offsets" in given and g.get_rank(indices.name) != 2:
        offsets = Term(g, given["offsets"])
    else:  # Each row is a bag.
        offsets, has_end = arange(indices.size(0)) * indices.size(1), False
    factors = Term(g, given["per_sample_weights"]).flat() if "per_sample_weights" in given else None
    padding = _setting(g, given, "padding_idx", -1)
    ignored = None if padding < 0 else indices.constant(padding, "int64")
    return embedding_bags(weight, indices.flat(), offsets, mode, factors, has_end, ignored).name


def _setting(g: GraphBuilder, given: Arguments, name: str, default: Any) -> Any:
    """Returns a scalar argument, which may be an attribute or a constant operand."""
    value = given.get(name, default)
    if isinstance(value, str) and (value := g.get_constant(value)) is None:
        raise ConversionError(f"its {name} is computed at run time, and must be a constant")
    return np.asarray(value).item()
