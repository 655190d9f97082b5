"""Writes a node of an older opset in that of the converters, which is the one that passes know."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from yobx.builder.protocol import GraphBuilderExtendedProtocol as Builder
from yobx.builder.schemas import REDUCTIONS

#: Older ones broadcast by attributes, and onnxruntime does not run them.
OLDEST_READ = 7


@dataclass
class Draft:
    """A node that is yet to be added."""

    op_type: str
    inputs: list[Any]
    outputs: list[str]
    attributes: dict[str, Any]


def upgrade(g: Builder, node: Draft, opset: int) -> None:
    """Changes `node`, and adds the nodes that must go before it."""
    for since, change in _CHANGES.get(node.op_type, ()):
        if opset < since:
            change(g, node)


def _as_inputs(*names: str) -> Callable[[Builder, Draft], None]:
    def change(g: Builder, node: Draft) -> None:
        values = [node.attributes.pop(name, None) for name in names]
        node.inputs += [g.constant(value, np.int64) if isinstance(value, list) else value for value in values]

    return change


def _without(*names: str) -> Callable[[Builder, Draft], None]:
    def change(g: Builder, node: Draft) -> None:
        node.attributes = {name: value for name, value in node.attributes.items() if name not in names}

    return change


def _top_k(g: Builder, node: Draft) -> None:
    node.inputs.append([node.attributes.pop("k")])


def _resize(g: Builder, node: Draft) -> None:
    x, scales = (*node.inputs, node.attributes.pop("scales", None))[:2]
    known = g.get_constant(scales) if isinstance(scales, str) else None
    rounding = "ceil" if known is not None and (known <= 1).all() else "floor"
    node.op_type, node.inputs = "Resize", [x, None, scales]
    node.attributes |= {"coordinate_transformation_mode": "asymmetric", "nearest_mode": rounding}


def _without_empty_inputs(g: Builder, node: Draft) -> None:
    node.inputs[1:] = [None if isinstance(x, str) and g.get_shape(x) == (0,) else x for x in node.inputs[1:]]


def _over_flattened(g: Builder, node: Draft) -> None:
    """Softmax and its kin ran over all axes from `axis` on."""
    (x,), axis = node.inputs, node.attributes.pop("axis", 1)
    if axis not in (-1, (g.get_rank(x) or 0) - 1):
        rows = g.make_node(node.op_type, [g.op.Flatten(x, axis=axis)])
        node.op_type, node.inputs, node.attributes = "Reshape", [rows, g.op.Shape(x)], {"allowzero": 1}


def _equal_pieces(g: Builder, node: Draft) -> None:
    if not any(node.inputs[1:]):
        node.attributes["num_outputs"] = len(node.outputs)


def _scatter(g: Builder, node: Draft) -> None:
    node.op_type = "ScatterElements"


def _roi_align(g: Builder, node: Draft) -> None:
    node.attributes["coordinate_transformation_mode"] = "output_half_pixel"


def _grid_sample(g: Builder, node: Draft) -> None:
    node.attributes["mode"] = node.attributes.get("mode", b"linear").removeprefix(b"bi")


def _dft(g: Builder, node: Draft) -> None:
    node.inputs = [*(*node.inputs, None)[:2], np.int64(node.attributes.pop("axis", 1))]


#: For each operator, the opsets that changed it.
_CHANGES: dict[str, list[tuple[int, Callable[[Builder, Draft], None]]]] = {
    **{op_type: [(18, _as_inputs("axes"))] for op_type in REDUCTIONS},
    **{op_type: [(13, _as_inputs("axes"))] for op_type in ("ReduceSum", "Squeeze", "Unsqueeze")},
    **{op_type: [(13, _over_flattened)] for op_type in ("Hardmax", "LogSoftmax", "Softmax")},
    "BatchNormalization": [(9, _without("spatial"))],
    "Clip": [(11, _as_inputs("min", "max"))],
    "DFT": [(20, _dft)],
    "Dropout": [(12, _without("ratio"))],
    "GridSample": [(20, _grid_sample)],
    "Pad": [(11, _as_inputs("pads", "value"))],
    "Resize": [(11, _resize), (13, _without_empty_inputs)],
    "RoiAlign": [(16, _roi_align)],
    "Scatter": [(11, _scatter)],
    "Slice": [(10, _as_inputs("starts", "ends", "axes"))],
    "Split": [(13, _as_inputs("split")), (18, _equal_pieces)],
    "TopK": [(10, _top_k)],
    "Upsample": [(10, _resize)],
}
