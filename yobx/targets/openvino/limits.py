"""What OpenVINO does not do, although it has the operator and the dtypes. Its CPU device computes in 32 bits."""

from __future__ import annotations

import numpy as np

from yobx.builder import editor
from yobx.builder.axes import BEFORE_START, END
from yobx.builder.dtypes import FLOAT64, INT64
from yobx.builder.facts import Node, static_size
from yobx.builder.graph_builder import GraphBuilder
from yobx.targets.fitting import Limit

#: To these operators a huge integer only means "no bound", which the largest int32 means as well.
_BOUNDING = frozenset(
    {"Clip", "Greater", "GreaterOrEqual", "Less", "LessOrEqual", "Loop", "Max", "Min", "NonMaxSuppression", "Slice"}
)
_MOST_AXES = 8


def _large_constant(g: GraphBuilder, node: Node) -> str | None:
    for fact in (editor.fact(g, name) for name in node.operands if name and node.kind not in _BOUNDING):
        if fact.dtype == INT64 and fact.is_constant:
            values = fact.reader()()
            is_large = values != values.astype(np.int32)
            if _is_short_vector(g, node.results[0]):  # It may hold the open ends of a Slice.
                is_large &= (values > BEFORE_START + 1) & (values < END)
            if is_large.any():
                return "computes int64 as int32, and a constant here needs more than 32 bits"
    return None


def _is_short_vector(g: GraphBuilder, name: str) -> bool:
    size = editor.fact(g, name).size
    is_output = any(map(editor.is_output, editor.consumers(g, name)))
    return g.get_rank(name) in (0, 1) and size is not None and size <= _MOST_AXES and not is_output


def _float64_output(g: GraphBuilder, node: Node) -> str | None:
    wide = (name for name in node.results if editor.fact(g, name).dtype == FLOAT64 and node.kind != "Cast")
    is_output = any(editor.is_output(reader) for name in wide for reader in editor.consumers(g, name))
    return "computes float64 as float32, so this result would lack its precision" if is_output else None


def _unknown_rank(g: GraphBuilder, node: Node) -> str | None:
    is_unknown = any(g.get_rank(name) is None for name in node.results)
    return "has no value whose rank depends on the data" if is_unknown else None


def _loop(g: GraphBuilder, node: Node) -> str | None:
    is_empty = any(editor.fact(g, name).size == 0 for name in node.operands[2:])
    return "has no loop that starts with an empty value" if is_empty else _unknown_rank(g, node)


def warn_of_narrow_dtypes(g: GraphBuilder) -> None:
    editor.remove_dead_nodes(g)
    results = (
        editor.fact(part, node.results[0])
        for part, node in editor.walk(g)
        if node.kind != "Cast" and not editor.is_output(node)
    )
    if any(fact.dtype == FLOAT64 and not fact.is_constant for fact in results):
        g.warn("OpenVINO computes the float64 values inside this model as float32.")


def _convolution(g: GraphBuilder, node: Node) -> str | None:
    if static_size(g.get_shape(node.operands[1])) is None:
        return "has no convolution whose kernel has dynamic sizes"
    if node.kind == "ConvTranspose" and node.settings.get("auto_pad", "NOTSET").startswith("SAME"):
        return "gives a ConvTranspose with `auto_pad` the wrong size"
    return None


def _resize(g: GraphBuilder, node: Node) -> str | None:
    settings = node.settings
    if settings.get("coordinate_transformation_mode") == "tf_crop_and_resize":
        return "has no Resize that crops"
    return "ignores `exclude_outside`" if settings.get("exclude_outside") and settings.get("mode") == "cubic" else None


GENERAL_LIMITS: list[Limit] = [_large_constant, _float64_output]
LIMITS: dict[str, Limit] = {
    **dict.fromkeys(("If", "Reshape", "Squeeze", "Unsqueeze"), _unknown_rank),
    "Loop": _loop,
    "Resize": _resize,
    "Conv": _convolution,
    "ConvTranspose": _convolution,
}
