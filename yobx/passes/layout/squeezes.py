"""The `squeezes` pass moves the Squeeze after a 1-D convolution past its bias and activation, so that they can fuse.

    Relu(Add(Squeeze(Conv(x)), b))    becomes   Squeeze(Relu(Add(Conv(x), Unsqueeze(b))))

A convolution of sequences is written as a 2-D convolution of images with an axis of size 1, which onnxruntime runs
fastest. The rewrite puts the bias and the activation beside the Conv, and the Squeeze beside the next Unsqueeze.
"""

from __future__ import annotations

from yobx.builder import editor
from yobx.builder.facts import Node
from yobx.builder.graph_builder import GraphBuilder
from yobx.builder.schemas import ELEMENTWISE
from yobx.passes.analysis.patterns import constant_axes


def sink_squeezes(g: GraphBuilder) -> None:
    #: Maps each sequence that is a squeezed image to that image and the squeezed axis.
    images: dict[str, tuple[str, int]] = {}

    def as_image(g: GraphBuilder, name: str, axis: int) -> str:
        return images[name][0] if name in images else _unsqueeze_constant(g, name, axis)

    def rule(g: GraphBuilder, node: Node) -> str | None:
        if node.kind == "Squeeze" and _follows_convolution(g, node):
            images[node.results[0]] = node.operands[0], constant_axes(g, node)[0]
        axes = {images[name][1] for name in node.operands if name in images}
        if node.kind not in ELEMENTWISE or len(axes) != 1 or g.get_rank(node.results[0]) != 3:
            return None
        if not all(name in images or not name or editor.fact(g, name).is_constant for name in node.operands):
            return None
        (axis,) = axes
        operands = [as_image(g, name, axis) if name else "" for name in node.operands]
        (image,) = editor.repeat_node(g, node, operands)
        sequence = g.op.Squeeze(image, [axis])
        images[sequence] = image, axis
        return sequence

    editor.sweep(g, rule)


def _follows_convolution(g: GraphBuilder, squeeze: Node) -> bool:
    """Whether the Squeeze drops one constant axis from a convolution's rank-4 result, or from a Transpose of it."""
    x = squeeze.operands[0]
    transpose = editor.producer(g, x, "Transpose")
    is_convolved = editor.producer(g, transpose.operands[0] if transpose else x, "Conv", "ConvTranspose") is not None
    has_axes = any(editor.fact(g, name).is_constant for name in squeeze.operands[1:] if name)
    return is_convolved and has_axes and (g.get_rank(x), g.get_rank(squeeze.results[0])) == (4, 3)


def _unsqueeze_constant(g: GraphBuilder, constant: str, axis: int) -> str:
    """Returns `constant`, which broadcasts to a sequence, in the shape that broadcasts to the sequence's image."""
    return g.op.Unsqueeze(constant, [axis - 4]) if (g.get_rank(constant) or 0) > 3 - axis else constant
