"""What tract does not do, although it has the operator and the dtypes."""

from __future__ import annotations

from yobx.builder import editor
from yobx.builder.facts import Node
from yobx.builder.graph_builder import GraphBuilder
from yobx.builder.schemas import REDUCTIONS
from yobx.targets.data_dependence import depends_on_data
from yobx.targets.fitting import Limit

#: All operands of these operators but the first are sizes or axes, which tract must know when it compiles the model.
_SHAPING = REDUCTIONS | {"CumSum", "DFT", "Expand", "Pad", "Reshape", "Resize", "Split", "Squeeze", "Tile", "Unsqueeze"}


def _known_sizes(g: GraphBuilder, node: Node) -> str | None:
    sizes = node.operands if node.kind == "ConstantOfShape" else node.operands[1:] if node.kind in _SHAPING else []
    is_fed = any(depends_on_data(g, name) for name in sizes if name)
    return f"has no {node.op_type} whose sizes or axes depend on the data" if is_fed else None


def _branches(g: GraphBuilder, node: Node) -> str | None:
    branches = ([body.get_shape(y) for y in editor.outputs(body)] for body in node.bodies)
    for shapes in zip(*branches, strict=True):
        if len(set(shapes) - {None}) > 1:
            return "has no If whose branches may give different shapes"
    return None


def _resize(g: GraphBuilder, node: Node) -> str | None:
    transformation = node.settings.get("coordinate_transformation_mode")
    if transformation == "align_corners" and not any(node.operands[3:]):
        scales = g.get_constant(node.operands[2])
        return None if scales is not None and not (scales % 1).any() else "aligns corners only for whole scales"
    if transformation == "pytorch_half_pixel" and node.settings.get("mode") == "cubic":
        return "gets a cubic Resize with pytorch_half_pixel wrong where a new size is 1"
    return None


def _grid_sample(g: GraphBuilder, node: Node) -> str | None:
    is_wrong = "cubic" in node.settings.get("mode", "") and node.settings.get("padding_mode") == "border"
    return "gets a cubic GridSample wrong at the border" if is_wrong else None


def _transposed_convolution(g: GraphBuilder, node: Node) -> str | None:
    return "has no ConvTranspose with `auto_pad`" if node.settings.get("auto_pad", "").startswith("SAME") else None


GENERAL_LIMITS: list[Limit] = [_known_sizes]
LIMITS: dict[str, Limit] = {
    "ConvTranspose": _transposed_convolution,
    "GridSample": _grid_sample,
    "If": _branches,
    "Loop": lambda g, node: "has no loop whose length depends on the data, or whose values change their sizes",
    "Resize": _resize,
}
