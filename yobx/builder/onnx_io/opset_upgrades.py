"""Upgrades a node of an older opset to `CONVERTER_OPSET`, which is the opset that passes are written for.

`onnx.version_converter` is not used, for two reasons. It converts a whole model or fails, and it fails on a node of the
default domain that has no schema, such as PyTorch's ATen, which the importer must keep or lower. It can also change the
answer: in onnx 1.24, a nearest-neighbour Resize of opset 10 that shrinks its input picks other elements afterwards.

Where an old specification is vague, an upgrade keeps onnxruntime's reading of it. The upgraded model is compared with
the original on that runtime, so its reading is the answer that has to be preserved.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np

from yobx.builder.protocol import GraphBuilderExtendedProtocol as Builder
from yobx.builder.schemas import REDUCTIONS

#: The oldest opset that can be imported. Older opsets broadcast according to attributes. An upgrade from them could
#: not be checked, since onnxruntime does not run the original.
OLDEST_READ = 7


@dataclass
class OldNode:
    """A node from a file, which `upgrade` changes in place before it is added to the builder."""

    op_type: str
    inputs: list[Any]
    outputs: list[str]
    attributes: dict[str, Any]


_Change: TypeAlias = Callable[[Builder, OldNode], None]


def upgrade(g: Builder, node: OldNode, opset: int) -> None:
    """Upgrades `node` from `opset` in place, and adds to `g` any nodes that must come before it."""
    for since, change in _CHANGES.get(node.op_type, ()):
        if opset < since:
            change(g, node)


def _attributes_to_inputs(*names: str) -> _Change:
    """Returns a change that moves these attributes to the end of the node's inputs, in the order given."""

    def change(g: Builder, node: OldNode) -> None:
        values = [node.attributes.pop(name, None) for name in names]
        node.inputs += [g.constant(value, np.int64) if isinstance(value, list) else value for value in values]

    return change


def _drop_attributes(*names: str) -> _Change:
    def change(g: Builder, node: OldNode) -> None:
        node.attributes = {name: value for name, value in node.attributes.items() if name not in names}

    return change


def _top_k(g: Builder, node: OldNode) -> None:
    node.inputs.append([node.attributes.pop("k")])


def _resize(g: Builder, node: OldNode) -> None:
    """Rewrites an Upsample, or a Resize of opset 10, as a Resize that states its coordinates and its rounding."""
    x = node.inputs[0]
    scales_attribute = node.attributes.pop("scales", None)  # Before opset 9, the scales are an attribute.
    scales = node.inputs[1] if len(node.inputs) > 1 else scales_attribute
    known = g.get_constant(scales) if isinstance(scales, str) else None
    node.attributes["coordinate_transformation_mode"] = "asymmetric"
    # The old operators do not specify the rounding. onnxruntime rounds up on an axis that shrinks, and down on an axis
    # that grows. The new Resize has one rounding for all axes, so it takes two nodes if axes may go both ways.
    only_shrinks = known is not None and (known <= 1).all()
    only_grows = node.op_type == "Upsample" or (known is not None and (known >= 1).all())
    if node.attributes.get("mode", b"nearest") == b"nearest" and not (only_shrinks or only_grows):
        x = g.op.Resize(x, None, g.op.Min(scales, 1.0), nearest_mode="ceil", **node.attributes)
        scales = g.op.Max(scales, 1.0)
    node.op_type, node.inputs = "Resize", [x, None, scales]
    node.attributes["nearest_mode"] = "ceil" if only_shrinks else "floor"


def _drop_empty_inputs(g: Builder, node: OldNode) -> None:
    """Leaves out the `roi` and `scales` that a Resize before opset 13 gives as empty tensors when it has none."""
    node.inputs[1:] = [None if isinstance(x, str) and g.get_shape(x) == (0,) else x for x in node.inputs[1:]]


def _flatten_from_axis(g: Builder, node: OldNode) -> None:
    """Keeps the meaning of Softmax, LogSoftmax and Hardmax before opset 13: they span all axes from `axis` on."""
    (x,) = node.inputs
    axis = node.attributes.pop("axis", 1)
    if axis not in (-1, (g.get_rank(x) or 0) - 1):
        rows = g.make_node(node.op_type, [g.op.Flatten(x, axis=axis)])
        node.op_type, node.inputs, node.attributes = "Reshape", [rows, g.op.Shape(x)], {"allowzero": 1}


def _split_evenly(g: Builder, node: OldNode) -> None:
    """Adds `num_outputs`, which a Split without explicit lengths needs from opset 18 on."""
    if not any(node.inputs[1:]):
        node.attributes["num_outputs"] = len(node.outputs)


def _scatter(g: Builder, node: OldNode) -> None:
    node.op_type = "ScatterElements"


def _roi_align(g: Builder, node: OldNode) -> None:
    node.attributes["coordinate_transformation_mode"] = "output_half_pixel"


def _grid_sample(g: Builder, node: OldNode) -> None:
    """Renames the modes "bilinear" and "bicubic" to "linear" and "cubic"."""
    node.attributes["mode"] = node.attributes.get("mode", b"linear").removeprefix(b"bi")


def _dft(g: Builder, node: OldNode) -> None:
    """Moves `axis` from an attribute to the third input."""
    length = node.inputs[1] if len(node.inputs) > 1 else None
    node.inputs = [node.inputs[0], length, np.int64(node.attributes.pop("axis", 1))]


#: For each operator, the opsets that changed it, each with the change that an older node needs.
_CHANGES: dict[str, list[tuple[int, _Change]]] = {
    **{op_type: [(18, _attributes_to_inputs("axes"))] for op_type in REDUCTIONS},
    **{op_type: [(13, _attributes_to_inputs("axes"))] for op_type in ("ReduceSum", "Squeeze", "Unsqueeze")},
    **{op_type: [(13, _flatten_from_axis)] for op_type in ("Hardmax", "LogSoftmax", "Softmax")},
    "BatchNormalization": [(9, _drop_attributes("spatial"))],
    "Clip": [(11, _attributes_to_inputs("min", "max"))],
    "DFT": [(20, _dft)],
    "Dropout": [(12, _drop_attributes("ratio"))],
    "GridSample": [(20, _grid_sample)],
    "Pad": [(11, _attributes_to_inputs("pads", "value"))],
    "Resize": [(11, _resize), (13, _drop_empty_inputs)],
    "RoiAlign": [(16, _roi_align)],
    "Scatter": [(11, _scatter)],
    "Slice": [(10, _attributes_to_inputs("starts", "ends", "axes"))],
    "Split": [(13, _attributes_to_inputs("split")), (18, _split_evenly)],
    "TopK": [(10, _top_k)],
    "Upsample": [(10, _resize)],
}
