"""What OpenCV cannot do with the operators that it has, and no rewrite avoids."""

from __future__ import annotations

import math

from yobx.builder import editor
from yobx.builder.dtypes import FLOAT64, is_float
from yobx.builder.facts import Node
from yobx.builder.graph_builder import GraphBuilder
from yobx.targets.fitting import Limit
from yobx.targets.misread.in_opencv4 import is_body
from yobx.targets.opencv.windows import is_planar


def _resize(g: GraphBuilder, node: Node) -> str | None:
    if node.settings.get("coordinate_transformation_mode") == "tf_crop_and_resize":
        return "has no Resize that crops"
    return None if is_planar(g, node) and "axes" not in node.settings else "resizes only the last two of four axes"


def _average_pool(g: GraphBuilder, node: Node) -> str | None:
    is_dilated = max(node.settings.get("dilations", [1])) > 1
    if is_dilated and node.settings.get("ceil_mode") and node.settings.get("count_include_pad"):
        return "miscounts the padding of a dilated AveragePool that rounds up"
    return None


def _convolution(g: GraphBuilder, node: Node) -> str | None:
    if editor.fact(g, node.operands[0]).is_constant:
        return "cannot convolve a constant"
    is_in_loop = is_body(g) and editor.inputs(g)
    return "cannot run a convolution inside a Loop" if is_in_loop else None


def _lstm(g: GraphBuilder, node: Node) -> str | None:
    has_clip = node.settings.get("clip", math.inf) < math.inf
    has_options = any(node.operands[4:5]) or has_clip or node.settings.get("input_forget")
    return "ignores an LSTM's lengths, clip and coupled gates" if has_options else None


def _dropout(g: GraphBuilder, node: Node) -> str | None:
    is_training = g.get_constant(node.operands[2]) if any(node.operands[2:]) else False
    return "has no Dropout for training" if is_training is None or is_training else None


LIMITS: dict[str, Limit] = {
    "AveragePool": _average_pool,
    "BatchNormalization": lambda g, node: "cannot train a batch norm" if node.settings.get("training_mode") else None,
    "Conv": _convolution,
    "Dropout": _dropout,
    "LSTM": _lstm,
    "ReduceMean": lambda g, node: None if is_float(g.get_type(node.results[0])) else "rounds a mean of integers",
    "Resize": _resize,
    "Softmax": lambda g, node: "has no float64 Softmax" if g.get_type(node.results[0]) == FLOAT64 else None,
}
