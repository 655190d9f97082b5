"""The `squeezes` pass. A convolution of sequences is written as one of flat images, which onnxruntime runs fastest.

    Relu(Add(Squeeze(Conv(x)), b))    becomes   Squeeze(Relu(Add(Conv(x), Unsqueeze(b))))

That puts the bias and the activation beside the Conv, and the Squeeze beside the next layer's Unsqueeze.
"""

from __future__ import annotations

from yobx.builder import editor
from yobx.builder.facts import Node
from yobx.builder.graph_builder import GraphBuilder
from yobx.builder.schemas import ELEMENTWISE
from yobx.passes.matching import constant_axes


def sink_squeezes(g: GraphBuilder) -> None:
    #: For each sequence that was squeezed out of a convolution's result, that image and the axis.
    images: dict[str, tuple[str, int]] = {}

    def rule(g: GraphBuilder, node: Node) -> str | None:
        if node.kind == "Squeeze" and _follows_convolution(g, node):
            images[node.results[0]] = node.operands[0], constant_axes(g, node)[0]
        axes = {images[name][1] for name in node.operands if name in images}
        if node.kind not in ELEMENTWISE or len(axes) != 1 or g.get_rank(node.results[0]) != 3:
            return None
        if not all(name in images or not name or editor.fact(g, name).is_constant for name in node.operands):
            return None
        (axis,) = axes
        operands = [images[name][0] if name in images else name and _widened(g, name, axis) for name in node.operands]
        (image,) = editor.repeat_node(g, node, operands)
        images[sequence := g.op.Squeeze(image, [axis])] = image, axis
        return sequence

    editor.sweep(g, rule)


def _follows_convolution(g: GraphBuilder, squeeze: Node) -> bool:
    x, transpose = squeeze.operands[0], editor.producer(g, squeeze.operands[0], "Transpose")
    is_convolved = editor.producer(g, transpose.operands[0] if transpose else x, "Conv", "ConvTranspose") is not None
    has_axes = any(editor.fact(g, name).is_constant for name in squeeze.operands[1:] if name)
    return is_convolved and has_axes and (g.get_rank(x), g.get_rank(squeeze.results[0])) == (4, 3)


def _widened(g: GraphBuilder, constant: str, axis: int) -> str:
    """A constant that broadcasts to the image as this one does to the sequence."""
    return g.op.Unsqueeze(constant, [axis - 4]) if (g.get_rank(constant) or 0) > 3 - axis else constant
