"""The `opset` pass moves a graph from the converters' opset to the requested one, so converters write only one opset.

    ReduceMean(x, [1])    becomes, before opset 18,   ReduceMean(x, axes=[1])
    HardSwish(x)          becomes, before opset 14,   x * HardSigmoid(x)

Every difference between opsets is handled here or in `expansions`. If a node cannot be written in the requested opset,
the pass refuses the model. Dtypes that a later opset added need no rule: the target's `kernel_dtypes` runs afterwards,
and casts around them.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from functools import partial

import numpy as np

from yobx._errors import Refusal, UnsupportedOpsError
from yobx.builder import editor
from yobx.builder.axes import END, as_int64, resolve_minus_one
from yobx.builder.facts import Node
from yobx.builder.graph_builder import GraphBuilder
from yobx.builder.schemas import REDUCTIONS, find_schema
from yobx.passes.opset.expansions import expand, is_plain_dft
from yobx.passes.opset.refusals import refusal

OLDEST_OPSET = 13

#: Rewrites a node for the older opset that the graph has by then. Returns None if it cannot.
_Lowering = Callable[[GraphBuilder, Node], str | Sequence[str] | None]


def retarget(g: GraphBuilder, opset: int) -> None:
    """Moves the graph to `opset`, or raises `UnsupportedOpsError` with every node that this opset cannot express."""
    written = g.opset
    if opset == written:
        return
    #: The opset that each refused node needs.
    refusals: dict[Refusal, int] = {}

    def rule(g: GraphBuilder, node: Node) -> str | Sequence[str] | None:
        if node.domain:
            return None
        since, lowering = _LOWERINGS.get(node.op_type, (0, None))
        if lowering is not None and opset < since <= written:
            if (replacement := lowering(g, node)) is not None:
                return replacement
            needed = 16 if node.op_type == "GridSample" and g.get_rank(node.operands[0]) == 4 else since
        else:
            needed = _nearest_valid_opset(node, opset, written)
        if needed != opset:
            reason = f"it needs ONNX's {node.op_type} of opset {needed}, and opset {opset} was asked for"
            refusals[refusal(node, reason)] = needed
        return None

    editor.sweep(g, partial(expand, opset=opset))
    editor.remove_dead_nodes(g)
    editor.set_opset(g, opset)
    editor.sweep(g, rule)
    if refusals:
        nearest = max(refusals.values()) if opset < written else min(refusals.values())
        advice = f"The lowest opset that holds this model is {nearest}." if opset < written else ""
        raise UnsupportedOpsError(list(refusals), advice).with_remedy(opset=nearest)


def _nearest_valid_opset(node: Node, opset: int, written: int) -> int:
    """Returns the first opset, going from `opset` towards `written`, in which the node is valid and means the same."""
    for version in range(opset, written, 1 if opset < written else -1):
        schema = find_schema(node.op_type, "", version)
        if schema is None or len(node.inputs) not in schema.input_counts or node.settings.keys() - schema.attributes:
            continue
        changes = (_NEW_MEANINGS.get((node.op_type, key), 0) for key in (None, *map(str, node.settings.values())))
        if not any(min(version, written) < change <= max(version, written) for change in changes):
            return version
    return written


#: The changes that a schema does not show. A key (operator, None) maps to the opset that changed what the operator
#: means, and a key (operator, value) maps to the opset that added this value of an attribute.
_NEW_MEANINGS: dict[tuple[str, str | None], int] = {
    ("DFT", None): 20,
    ("GridSample", None): 20,
    ("GroupNormalization", None): 21,
    ("RoiAlign", None): 16,
    ("Pad", "wrap"): 19,
    ("Resize", "half_pixel_symmetric"): 19,
    **{(op_type, mode): 18 for op_type in ("ScatterElements", "ScatterND") for mode in ("max", "min")},
}


def _reduce(g: GraphBuilder, node: Node) -> str | None:
    """Moves the axes of a reduction, which must be constant, from an operand to an attribute."""
    x, *rest = node.operands
    axes = g.get_constant(rest[0]) if rest else np.empty(0)
    if axes is None:
        return None
    if not axes.size and node.settings.get("noop_with_empty_axes"):
        return x if node.op_type in ("ReduceMax", "ReduceMean", "ReduceMin", "ReduceProd") else None
    return g.make_node(node.op_type, [x], axes=axes.tolist() or None, keepdims=node.settings.get("keepdims"))


def _reshape(g: GraphBuilder, node: Node) -> str:
    """Writes a Reshape without the `allowzero` attribute."""
    x, shape = node.operands
    if not node.settings.get("allowzero"):
        return g.op.Reshape(x, shape)
    # A 0 in the shape copies the input's size. So an empty input first gets the result's rank, with every size 0.
    count = g.op.Max(g.op.Size(shape), 1)
    column = g.op.Reshape(x, g.op.Concat([-1], g.op.Expand([1], g.op.Reshape(g.op.Sub(count, 1), [1])), axis=0))
    is_filled = as_int64(g, g.op.Greater(g.op.Size(x), 0))
    spread = g.op.Expand(column, g.op.Expand(is_filled, g.op.Reshape(count, [1])))
    return g.op.Reshape(spread, resolve_minus_one(g, x, shape))


def _shape(g: GraphBuilder, node: Node) -> str:
    """Replaces the `start` and `end` attributes with a Slice."""
    return g.op.Slice(g.op.Shape(*node.operands), [node.settings.get("start", 0)], [node.settings.get("end", END)])


def _dft(g: GraphBuilder, node: Node) -> str | None:
    """Moves the axis from an operand to an attribute."""
    return g.op.DFT(node.operands[0], axis=1, **node.settings) if g.opset >= 17 and is_plain_dft(g, node) else None


def _gelu(g: GraphBuilder, node: Node) -> str:
    (x,) = node.operands
    if node.settings.get("approximate") == "tanh":
        cubic = g.op.Add(x, g.op.Mul(g.op.Pow(x, 3.0), 0.044715))
        gate = g.op.Tanh(g.op.Mul(cubic, math.sqrt(2 / math.pi)))
    else:
        gate = g.op.Erf(g.op.Div(x, math.sqrt(2)))
    if g.get_type(x) == np.float16:  # Twice `x` may overflow.
        return g.op.Mul(g.op.Mul(x, 0.5), g.op.Add(gate, 1))
    return g.op.Mul(g.op.Mul(x, g.op.Add(gate, 1)), 0.5)


def _hard_swish(g: GraphBuilder, node: Node) -> str:
    (x,) = node.operands
    return g.op.Mul(x, g.op.HardSigmoid(x, alpha=1 / 6, beta=0.5))


def _mish(g: GraphBuilder, node: Node) -> str:
    (x,) = node.operands
    return g.op.Mul(x, g.op.Tanh(g.op.Softplus(x)))


def _layer_normalization(g: GraphBuilder, node: Node) -> str | None:
    x, scale, *bias = node.operands
    axis, rank = node.settings.get("axis", -1), g.get_rank(x)
    if len(node.outputs) > 1 or (rank is None and axis >= 0):
        return None
    first_axis = axis - (rank or 0) if axis >= 0 else axis
    axes = range(first_axis, 0)
    dtype = g.get_type(x)
    wide = x if dtype == np.float64 else g.op.Cast(x, to=np.float32)
    centred = g.op.Sub(wide, g.op.ReduceMean(wide, axes=axes))
    variance = g.op.Add(g.op.ReduceMean(g.op.Pow(centred, 2.0), axes=axes), node.settings.get("epsilon", 1e-5))
    y = g.op.Mul(g.op.Cast(g.op.Div(centred, g.op.Sqrt(variance)), to=dtype), scale)
    return g.op.Add(y, *bias) if bias else y


def _grid_sample(g: GraphBuilder, node: Node) -> str | None:
    """Writes opset 16's GridSample, which takes only images and calls its modes "bilinear" and "bicubic"."""
    if g.opset < 16 or g.get_rank(node.operands[0]) != 4:
        return None
    mode = node.settings.get("mode", "linear")
    return g.op.GridSample(*node.operands, **node.settings | {"mode": mode if mode == "nearest" else f"bi{mode}"})


def _trilu(g: GraphBuilder, node: Node) -> str:
    x, *rest = node.operands
    rows, columns = (g.op.Range(0, g.op.Gather(g.op.Shape(x), axis), 1) for axis in (-2, -1))
    diagonal = g.op.Sub(columns, g.op.Unsqueeze(rows, [1]))
    compare = "GreaterOrEqual" if node.settings.get("upper", 1) else "LessOrEqual"
    return g.op.Where(g.make_node(compare, [diagonal, rest[0] if rest else 0]), x, 0)


def _split(g: GraphBuilder, node: Node) -> str | Sequence[str]:
    """Replaces the `num_outputs` attribute with explicit sizes."""
    axis, count = node.settings.get("axis", 0), len(node.outputs)
    x, *sizes = node.operands
    if not sizes:  # The pieces have equal sizes, rounded up, so the last piece may be smaller.
        total = g.op.Gather(g.op.Shape(x), axis)
        cuts = g.op.Min(g.op.Mul(g.op.Div(g.op.Add(total, count - 1), count), np.arange(count + 1)), total)
        sizes = [g.op.Sub(g.op.Slice(cuts, [1], [END]), g.op.Slice(cuts, [0], [-1]))]
    return g.op.Split(x, sizes[0], axis=axis, outputs=count)


#: For each operator, the opset below which it must be rewritten, and the function that rewrites it.
_LOWERINGS: dict[str, tuple[int, _Lowering]] = {
    **dict.fromkeys(REDUCTIONS - {"ReduceSum"}, (18, _reduce)),
    "DFT": (20, _dft),
    "Gelu": (20, _gelu),
    "GridSample": (20, _grid_sample),
    "LayerNormalization": (17, _layer_normalization),
    "HardSwish": (14, _hard_swish),
    "Mish": (18, _mish),
    "Reshape": (14, _reshape),
    "Shape": (15, _shape),
    "Split": (18, _split),
    "Trilu": (14, _trilu),
}
