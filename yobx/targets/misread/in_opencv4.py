"""What OpenCV 4 cannot load, and what it gets wrong without an error.

`tripwires` keeps it from loading the latter. The `opencv` target first rewrites the common cases, so that they run.
"""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from yobx.builder import editor
from yobx.builder.dtypes import BOOL, is_float
from yobx.builder.facts import Node
from yobx.builder.graph_builder import GraphBuilder

#: Some operators that OpenCV 4 cannot load. A graph with one of them needs no change.
_MISSING = frozenset(
    """And BitShift CastLike Compress DFT GatherND GridSample If IsInf IsNaN Loop NonMaxSuppression NonZero OneHot Or
    ReverseSequence RNN Scan Trilu Unique Xor""".split()  # noqa: SIM905
)
VECTOR_OPERATORS = frozenset(
    {
        *("Add", "Div", "Max", "Min", "Mod", "Mul", "Pow", "Sub", "LogSoftmax", "Softmax"),
        *("Equal", "Greater", "GreaterOrEqual", "Less", "LessOrEqual", "Where"),
    }
)
_REDUCTIONS = ("L1", "L2", "LogSumExp", "Max", "Mean", "Min", "Prod", "Sum", "SumSquare")
_MOVES = ("Flatten", "Gather", "Reshape", "Slice", "Squeeze", "Transpose", "Unsqueeze")
#: How it finds the nearest pixel for each kind of coordinates, whatever the node asks for.
_ROUNDING = {"asymmetric": "floor", "half_pixel": "round_prefer_ceil", "align_corners": "round_prefer_ceil"}


def cannot_load(g: GraphBuilder) -> bool:
    # It takes the first of three or more axes for 1, and refuses a Shape if any other size is unknown.
    shapes = (g.get_shape(name) for name in editor.inputs(g))
    is_dynamic = any(shape is None or not is_static(shape[len(shape) > 2 :]) for shape in shapes)
    return any(_is_refused(g, node) or (node.kind == "Shape" and is_dynamic) for node in g.graph_state.nodes())


def misreads(g: GraphBuilder, node: Node) -> bool:
    facts = [editor.fact(g, name) for name in (*node.operands, *node.results) if name]
    if node.kind not in _FAULTS or any(fact.dtype is None for fact in facts) or facts[-1].is_constant:
        return False
    return _FAULTS[node.kind](g, node)


def _is_refused(g: GraphBuilder, node: Node) -> bool:
    if editor.fact(g, node.results[0]).is_constant:
        return False
    if node.kind == "Unsqueeze":
        return g.get_shape(node.operands[1]) not in [(1,), ()]
    facts = (editor.fact(g, name) for name in node.operands if name)
    return node.kind in _MISSING or bool(node.domain) or any(x.is_constant and x.dtype == BOOL for x in facts)


def is_body(g: GraphBuilder) -> bool:
    """Whether the graph belongs to an If or a Loop. Only such a graph sees the results of another."""
    return len(g.graph_state.reusable_results.maps) > 1


def is_static(shape: tuple[object, ...] | None) -> bool:
    return shape is not None and all(isinstance(size, int) for size in shape)


def is_lossy_cast(g: GraphBuilder, node: Node) -> bool:
    """Whether a Cast may change values. OpenCV 4 holds every value as a float, and ignores casts."""
    before, after = g.get_type(node.operands[0]), g.get_type(node.results[0])
    if after == BOOL:
        return before != BOOL
    is_whole = not is_float(before) or editor.producer(g, node.operands[0], "Ceil", "Floor", "Round")
    return not is_whole and not is_float(after)


def _misreads_cast(g: GraphBuilder, node: Node) -> bool:
    """A cast of an input is taken for one of ids or of a mask, which arrive in another dtype but keep their values."""
    source = editor.producer(g, node.operands[0])
    while source is not None and source.kind in _MOVES:
        source = editor.producer(g, source.operands[0])
    return source is not None and is_lossy_cast(g, node)


def misreads_vector(g: GraphBuilder, node: Node) -> bool:
    """Whether the node broadcasts or normalises a vector. OpenCV 4 takes a vector for a row or for a column."""
    variables = [name for name in node.operands if name and not editor.fact(g, name).is_constant]
    shapes = [g.get_shape(name) for name in variables]
    if not any(shape is not None and len(shape) == 1 and shape != (1,) for shape in shapes):
        return False
    if node.kind.endswith("Softmax"):
        return True
    has_one_rank = len(variables) == len(node.operands) and len({len(shape or ()) for shape in shapes}) == 1
    return not has_one_rank and any(g.get_rank(name) not in (0, 1) for name in editor.inputs(g))


def has_vector_of_indices(g: GraphBuilder, node: Node) -> bool:
    return g.get_rank(node.operands[1]) == 1 and not editor.fact(g, node.operands[1]).is_constant


def _misreads_product(g: GraphBuilder, node: Node) -> bool:
    """It gives a vector of weights a second axis, and does not broadcast a stack of weights."""
    weights, shape = editor.fact(g, node.operands[1]), g.get_shape(node.operands[0]) or ()
    leading = (weights.shape or ())[:-2]
    return weights.is_constant and (g.get_rank(weights.name) == 1 or not (set(leading) <= {1} or leading == shape[:-2]))


def reduced_axes(g: GraphBuilder, node: Node) -> list[int]:
    """Returns the axes that a reduction names, in rising order. The list is empty if they are not known."""
    axes = g.get_constant(node.operands[1]) if any(node.operands[1:]) else node.settings.get("axes")
    rank = g.get_rank(node.operands[0])
    return sorted(int(axis) % rank for axis in axes) if rank and axes is not None else []


def reduces_three_last_axes(g: GraphBuilder, node: Node) -> bool:
    axes, rank = reduced_axes(g, node), g.get_rank(node.operands[0]) or 0
    return 3 <= len(axes) < rank and axes[-3] == rank - 3


def has_uneven_pads(node: Node) -> bool:
    pads = list(node.settings.get("pads", ()))
    return pads[: len(pads) // 2] != pads[len(pads) // 2 :]


def is_depthwise_on_a_line(g: GraphBuilder, node: Node) -> bool:
    """Its kernel for depthwise 3x3 convolutions reads beyond an image that is one pixel high or wide."""
    image, kernel = (g.get_shape(name) or () for name in node.operands[:2])
    return kernel[1:] == (1, 3, 3) and node.settings.get("group", 1) > 1 and 1 in image[2:]


def _misreads_window(g: GraphBuilder, node: Node) -> bool:
    padding, image = node.settings.get("auto_pad", "NOTSET"), g.get_shape(node.operands[0]) or ()
    is_strided, is_dilated = (max(node.settings.get(key, [1])) > 1 for key in ("strides", "dilations"))
    if padding == "SAME_LOWER" or (len(image) == 3 and has_uneven_pads(node)):
        return True
    if node.kind == "Conv":  # It keeps the padding that suited the first image.
        return is_depthwise_on_a_line(g, node) or (padding == "SAME_UPPER" and is_strided and not is_static(image[2:]))
    if node.kind == "ConvTranspose":
        return is_dilated or padding == "SAME_UPPER" or "output_shape" in node.settings
    counts_pads = node.settings.get("count_include_pad") and any(node.settings.get("pads", [padding == "SAME_UPPER"]))
    return is_dilated or bool(counts_pads) or len(node.results) > 1


def _misreads_resize(g: GraphBuilder, node: Node) -> bool:
    """It derives the scales from the sizes, and has one way to round for each kind of coordinates."""
    scales = g.get_constant(node.operands[2]) if node.operands[2] else None
    coordinates = node.settings.get("coordinate_transformation_mode", "half_pixel")
    is_whole = scales is not None and scales.size > 0 and not (scales % 1).any()
    if scales is not None and scales.size and not is_whole and coordinates != "align_corners":
        image = (g.get_shape(node.operands[0]) or (None,))[-2:]
        sizes = np.array(image) * scales[-2:] if is_static(image) else None
        if sizes is None or not np.allclose(sizes, sizes.round(), rtol=1e-6):
            return True
    if node.settings.get("mode") != "nearest":
        return coordinates == "pytorch_half_pixel" and 1 in (g.get_shape(node.results[0]) or ())[2:]
    rounding = node.settings.get("nearest_mode", "round_prefer_floor")
    has_no_ties = is_whole and coordinates == "half_pixel" and rounding == "round_prefer_floor"
    return rounding != _ROUNDING.get(coordinates) and not has_no_ties


def _misreads_recurrence(g: GraphBuilder, node: Node) -> bool:
    direction = node.settings.get("direction", "forward")
    if node.kind == "LSTM":
        return direction == "reverse" or any(node.operands[7:])
    has_extras = "clip" in node.settings or any(node.operands[4:5])
    return direction != "forward" or has_extras or not node.settings.get("linear_before_reset")


def has_channel_slopes(g: GraphBuilder, node: Node) -> bool:
    """Whether a PRelu has one constant slope, or one for each index of the second axis."""
    slopes, rank = editor.fact(g, node.operands[1]), g.get_rank(node.operands[0]) or 0
    sizes = enumerate(reversed(slopes.shape or ()), 1)
    return slopes.is_constant and all(size == 1 or rank - from_end == 1 for from_end, size in sizes)


def _tiles_inner_axes(g: GraphBuilder, node: Node) -> bool:
    counts = g.get_constant(node.operands[1])
    return counts is not None and bool((counts[1:] > 1).any())


def _pads_integers(g: GraphBuilder, node: Node) -> bool:
    value = g.get_constant(node.operands[2]) if any(node.operands[2:3]) else None
    return value is not None and value.dtype.kind in "iu" and bool(value.any())


#: For each operator, whether OpenCV 4 gets a node wrong.
_FAULTS: dict[str, Callable[[GraphBuilder, Node], bool]] = {
    **dict.fromkeys(VECTOR_OPERATORS, misreads_vector),
    **dict.fromkeys(["AveragePool", "Conv", "ConvTranspose", "MaxPool"], _misreads_window),
    **{f"Reduce{name}": reduces_three_last_axes for name in _REDUCTIONS},
    "Cast": _misreads_cast,
    "Div": lambda g, node: not is_float(g.get_type(node.results[0])) or misreads_vector(g, node),
    "Gather": has_vector_of_indices,
    "GRU": _misreads_recurrence,
    "LSTM": _misreads_recurrence,
    "MatMul": _misreads_product,
    "Pad": _pads_integers,
    "PRelu": lambda g, node: not has_channel_slopes(g, node),
    "Resize": _misreads_resize,
    "Tile": _tiles_inner_axes,
}
