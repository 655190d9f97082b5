"""What TensorRT cannot do with an operator that it has. Each limit returns the rest of a sentence about TensorRT."""

from __future__ import annotations

import re
from collections.abc import Sequence
from typing import Any

import numpy as np

from yobx.builder import editor
from yobx.builder.dtypes import dtype_name
from yobx.builder.facts import Node, static_size
from yobx.builder.graph_builder import GraphBuilder
from yobx.builder.schemas import REDUCTIONS
from yobx.targets.fitting import Limit
from yobx.targets.misread.in_openvino import NO_CLIP
from yobx.targets.tensorrt.operators import OPERATORS, data_of

_MAX_RANK = 8
_LONGEST_LRN_WINDOW = 15
#: TopK's k must be less than this.
TOP_K_BOUND = 3840
#: The parser takes a larger trip count for none.
LONGEST_LOOP = 2**31 - 2

#: The positions of the operands that must be constants, with their names.
_CONSTANT_OPERANDS = {
    **{op_type: {1: "axes"} for op_type in (*REDUCTIONS, "Squeeze", "Unsqueeze")},
    "CumSum": {1: "axis"},
    "Dropout": {2: "training_mode"},
    "OneHot": {1: "depth"},
    "STFT": {1: "frame_step", 2: "window", 3: "frame_length"},
}
#: The values that an attribute may have, if it is given.
_ATTRIBUTE_VALUES: dict[str, dict[str, Sequence[Any]]] = {
    "Attention": {"qk_matmul_output_mode": [0], "softcap": [0]},
    "BatchNormalization": {"training_mode": [0]},
    "GRU": {"layout": [0]},
    "GridSample": {"mode": ["bicubic", "bilinear", "linear", "nearest"]},
    "LRN": {"size": range(1, _LONGEST_LRN_WINDOW + 1, 2)},
    "LSTM": {"clip": [NO_CLIP], "input_forget": [0], "layout": [0]},  # The parser would clip the cell state too.
    "LpNormalization": {"p": [1, 2]},
    "LpPool": {"p": [1, 2]},
    "RNN": {"layout": [0]},
    "Resize": {
        "antialias": [0],
        "coordinate_transformation_mode": ["align_corners", "asymmetric", "half_pixel", "pytorch_half_pixel"],
        "keep_aspect_ratio_policy": ["stretch"],
    },
    "ScatterND": {"reduction": ["none"]},
    "TensorScatter": {"axis": [-2, 2], "mode": ["linear"]},
}
#: The ranks that the first operand may have.
_RANKS: dict[str, Sequence[int]] = {
    **dict.fromkeys(("AveragePool", "Conv", "ConvTranspose", "MaxPool"), (3, 4, 5)),
    **dict.fromkeys(("GridSample", "TensorScatter"), (4,)),
    **dict.fromkeys(("Attention", "DeformConv"), (3, 4)),
}
#: The operators of which TensorRT gives only the first result.
ONE_RESULT = frozenset({"Attention", "BatchNormalization", "LayerNormalization", "MaxPool"})
#: Only these operators can turn operands of known ranks into a result whose rank depends on the input.
_RANK_MAKERS = frozenset({"ConstantOfShape", "Expand", "If", "Loop", "Reshape", "Squeeze"})
#: How many of the last axes each mode of Resize may change.
_RESIZED_AXES = {"linear": 3, "cubic": 2}
#: The parser lacks Affine, and multiplies Softplus by zero.
_MISSING_ACTIVATIONS = ("Affine", "Softplus")
_ACTIVATIONS_WITH_PARAMETERS = {
    "activation_alpha": ("Elu", "HardSigmoid", "LeakyRelu", "ScaledTanh", "ThresholdedRelu"),
    "activation_beta": ("HardSigmoid", "ScaledTanh"),
}


def _dtypes(g: GraphBuilder, node: Node) -> str | None:
    names = {x: editor.fact(g, x).dtype for x in (*node.operands, *node.results) if x}
    dtypes = {x: dtype_name(dtype) for x, dtype in names.items() if dtype is not None}
    if "uint8" in dtypes.values() and not _casts_at_the_border(g, node):
        return "has uint8 only as an input that is cast to a float, or as an output that is cast from one"
    if "int8" in dtypes.values() and node.kind not in ("DequantizeLinear", "QuantizeLinear"):
        return "has int8 only for quantised floats"
    dtype = dtypes.get(data_of(node))
    return None if dtype is None or dtype in OPERATORS[node.kind] else f"has no {node.op_type} for {dtype}"


def _casts_at_the_border(g: GraphBuilder, node: Node) -> bool:
    """Only the Cast's dtypes count: whatever else makes or reads its uint8 is refused by itself."""
    dtypes = (editor.fact(g, x).dtype for x in (*node.operands, *node.results))
    return node.kind == "Cast" and any(dtype in (np.float32, np.float16) for dtype in dtypes)


def _ranks(g: GraphBuilder, node: Node) -> str | None:
    operands, results = ([g.get_rank(x) for x in names if x] for names in (node.operands, node.results))
    if any(rank is not None and rank > _MAX_RANK for rank in (*operands, *results)):
        return f"has no tensors of more than {_MAX_RANK} axes"
    reads_unknown_rank = any(x and g.get_rank(x) is None for x in set(node.operands) & set(editor.inputs(g)))
    if reads_unknown_rank or (node.kind in _RANK_MAKERS and None in results and None not in operands):
        return "needs ranks that are the same for all inputs"
    if node.kind in _RANKS and operands[0] not in (None, *_RANKS[node.kind]):
        return f"has no {node.op_type} for {operands[0]} axes"
    return None


def _constant_operands(g: GraphBuilder, node: Node) -> str | None:
    for index, role in _CONSTANT_OPERANDS.get(node.kind, {}).items():
        if any(x and not editor.fact(g, x).is_constant for x in node.operands[index : index + 1]):
            return f"needs a constant for the {role} of {node.op_type}"
    return None


def _attribute_values(g: GraphBuilder, node: Node) -> str | None:
    for name, values in _ATTRIBUTE_VALUES.get(node.kind, {}).items():
        if name in node.settings and node.settings[name] not in values:
            return f"has no {node.op_type} with {name}={node.settings[name]!r}"
    return None


def _results(g: GraphBuilder, node: Node) -> str | None:
    has_more = node.kind in ONE_RESULT and len(node.results) > 1
    return f"gives only the first result of {node.op_type}" if has_more else None


def _convolution(g: GraphBuilder, node: Node) -> str | None:
    image, weights = (g.get_shape(x) for x in node.operands[:2])
    # Constant weights fix the number of channels, whatever is known of it here.
    is_fixed = editor.fact(g, node.operands[1]).is_constant or static_size(weights and image and (image[1], *weights))
    return None if is_fixed else f"needs weights of a static shape for {node.op_type}"


def _pool(g: GraphBuilder, node: Node) -> str | None:
    if max(node.settings.get("dilations", [1])) > 1:
        return f"has no {node.op_type} with dilations"
    if node.settings.get("ceil_mode") and _may_start_in_padding(g, node):
        return f"keeps a last window of {node.op_type} that starts in the padding, where ONNX drops it"
    return None


def _may_start_in_padding(g: GraphBuilder, pool: Node) -> bool:
    """Whether rounding up can add a window that starts behind the last element of an axis."""
    kernel, shape = pool.settings["kernel_shape"], g.get_shape(pool.operands[0])
    strides, pads = pool.settings.get("strides", [1] * len(kernel)), pool.settings.get("pads", [0, 0] * len(kernel))
    for axis, (window, stride) in enumerate(zip(kernel, strides, strict=True)):
        before, after, size = pads[axis], pads[axis + len(kernel)], shape[axis + 2] if shape else None
        overhang = (window - size - before - after) % stride if isinstance(size, int) else stride - 1
        if after + overhang >= window:
            return True
    return False


def _resize(g: GraphBuilder, node: Node) -> str | None:
    mode, before, after = node.settings.get("mode"), g.get_shape(node.operands[0]), g.get_shape(node.results[0])
    scales = g.get_constant(node.operands[2]) if any(node.operands[2:3]) else None
    if "axes" in node.settings and scales is None and static_size(before) is None:
        return "has Resize with `axes` only for constant scales or a static shape"
    if mode not in _RESIZED_AXES or before is None or after is None:
        return None
    count = _RESIZED_AXES[mode]
    if scales is not None and len(scales) == len(before):
        is_changed = (scales[:-count] != 1).any()
    else:  # Sizes whose relation is not known get the benefit of the doubt: TensorRT checks them.
        pairs = zip(before[:-count], after[:-count], strict=True)
        is_changed = any(isinstance(old, int) and isinstance(new, int) and old != new for old, new in pairs)
    return f"has {mode} Resize only along the last {count} axes" if is_changed else None


def _top_k(g: GraphBuilder, node: Node) -> str | None:
    k = g.get_constant(node.operands[1])
    return f"sorts or picks fewer than {TOP_K_BOUND} elements" if k is not None and k.item() >= TOP_K_BOUND else None


def is_plain_einsum(equation: str) -> bool:
    """Whether the equation has at most two operands, and no ellipsis, diagonal or capital letter."""
    operands = equation.replace(" ", "").partition("->")[0].split(",")
    return len(operands) <= 2 and all(re.fullmatch("[a-z]*", x) and len(set(x)) == len(x) for x in operands)


def _einsum(g: GraphBuilder, node: Node) -> str | None:
    equation = node.settings["equation"]
    return None if is_plain_einsum(equation) else f"has no Einsum for {equation!r}"


def _recurrence(g: GraphBuilder, node: Node) -> str | None:
    activations = list(node.settings.get("activations", ()))
    if missing := [name for name in activations if name in _MISSING_ACTIVATIONS]:
        return f"has no {node.op_type} with the activation {missing[0]}"
    for attribute, takers in _ACTIVATIONS_WITH_PARAMETERS.items():
        # ONNX hands the values to the activations that take one. Only for LSTM does the parser skip the others.
        if node.kind != "LSTM" and set(activations[: len(node.settings.get(attribute, ()))]) - set(takers):
            return f"gives the {attribute} of {node.op_type} to the wrong activation"
    if node.settings.get("direction") == "bidirectional":
        lists = (list(node.settings.get(name, ())) for name in ("activations", *_ACTIVATIONS_WITH_PARAMETERS))
        if any(items[: len(items) // 2] != items[len(items) // 2 :] for items in lists):
            return f"needs the same activations in both directions of {node.op_type}"
    return None


def runs_in_both_directions(node: Node) -> bool:
    """In a list of two directions, the parser would give the parameters of a GRU's activations to the wrong ones."""
    return node.kind != "GRU" or _ACTIVATIONS_WITH_PARAMETERS.keys().isdisjoint(node.settings)


def _bodies(g: GraphBuilder, node: Node) -> str | None:
    kinds = {inner.kind for body in node.bodies for _, inner in editor.walk(body)}
    has_data_dependent_shapes = kinds & {"NonMaxSuppression", "NonZero"}
    return f"has no shapes that depend on data inside {node.op_type}" if has_data_dependent_shapes else None


def _loop(g: GraphBuilder, node: Node) -> str | None:
    (body,) = node.bodies
    carried = list(zip(node.operands[2:], editor.inputs(body)[2:], editor.outputs(body)[1:], strict=False))
    if len(node.results) > len(carried) and not editor.is_counted_loop(g, node):
        return "stacks the results of a loop only if no condition can end it early"
    for first, before, after in ([editor.fact(g, x).shape for x in names] for names in carried):
        if first is not None and after is not None:
            sizes = zip(first, before or first, after, strict=False)
            if any(new not in (initial, old) for initial, old, new in sizes):
                return "needs each value that a loop carries to keep its shape"
    return _bodies(g, node)


def _quantization(g: GraphBuilder, node: Node) -> str | None:
    zero_points = [g.get_constant(x) for x in node.operands[2:] if x]
    return "needs a zero point of 0" if any(x is None or x.any() for x in zero_points) else None


def _dropout(g: GraphBuilder, node: Node) -> str | None:
    return "has no Dropout in training mode" if any(x and g.get_constant(x) for x in node.operands[2:]) else None


def _static_operand(g: GraphBuilder, node: Node) -> str | None:
    """A Squeeze needs this only without axes, and a Hardmax only along its axis."""
    shape = g.get_shape(node.operands[0])
    if shape and node.kind == "Hardmax":
        shape = (shape[node.settings.get("axis", -1)],)
    is_fine = static_size(shape) is not None or any(node.operands[1:])
    return None if is_fine else f"needs static sizes for {node.op_type}"


def _attention(g: GraphBuilder, node: Node) -> str | None:
    return "has no Attention with a cache or with lengths" if any(node.operands[4:]) else None


def _stft(g: GraphBuilder, node: Node) -> str | None:
    shape = g.get_shape(node.operands[0])
    return "has STFT only for real signals" if shape and shape[2:] not in ((), (1,)) else None


def _deformable_convolution(g: GraphBuilder, node: Node) -> str | None:
    pads = node.settings.get("pads", ())
    return None if pads[: len(pads) // 2] == pads[len(pads) // 2 :] else "pads a DeformConv equally at both ends"


GENERAL_LIMITS: list[Limit] = [_dtypes, _ranks, _constant_operands, _attribute_values, _results]
LIMITS: dict[str, Limit] = {
    **dict.fromkeys(("AveragePool", "LpPool", "MaxPool"), _pool),
    **dict.fromkeys(("Conv", "ConvTranspose"), _convolution),
    **dict.fromkeys(("DequantizeLinear", "QuantizeLinear"), _quantization),
    **dict.fromkeys(("EyeLike", "Hardmax", "Squeeze"), _static_operand),
    **dict.fromkeys(("GRU", "LSTM", "RNN"), _recurrence),
    **dict.fromkeys(("If", "Scan"), _bodies),
    "Attention": _attention,
    "DeformConv": _deformable_convolution,
    "Dropout": _dropout,
    "Einsum": _einsum,
    "Loop": _loop,
    "Resize": _resize,
    "STFT": _stft,
    "TopK": _top_k,
}
