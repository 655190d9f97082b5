"""Retargets a graph from the opset that converters write to the one that was asked for.

Every difference between opsets lives here, and in `opset_expansions`. Added dtypes need no rule: `kernel_dtypes` runs
next and bridges them.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from functools import cache, partial

import numpy as np
import onnx

from yobx._errors import ArgumentError, Refusal, UnsupportedOpsError
from yobx._runtime import open_session
from yobx.builder import editor
from yobx.builder.facts import Node
from yobx.builder.graph_builder import GraphBuilder
from yobx.builder.lowering.axes import END, as_int64, resolve_minus_one
from yobx.builder.protocol import CONVERTER_OPSET
from yobx.builder.schemas import REDUCTIONS, find_schema
from yobx.passes.opset_expansions import expand, is_plain_dft
from yobx.passes.refusals import refusal

OLDEST_OPSET = 13

#: Writes the node in older terms. None where it cannot.
_Lowering = Callable[[GraphBuilder, Node], str | Sequence[str] | None]


def check_opset(opset: int) -> None:
    if opset != CONVERTER_OPSET and (not isinstance(opset, int) or not OLDEST_OPSET <= opset <= newest_opset()):
        raise ArgumentError(f"opset {opset!r} is not one that yobx writes: choose {OLDEST_OPSET} to {newest_opset()}")


@cache
def newest_opset() -> int:
    """The newest opset that the installed onnxruntime loads. It has no call that says so."""
    for opset in range(onnx.defs.onnx_opset_version(), CONVERTER_OPSET, -1):
        g = GraphBuilder(opset)
        g.make_tensor_output(g.op.Relu(g.make_tensor_input("x", np.float32, ())))
        try:
            open_session(g.to_onnx().SerializeToString())
        except Exception:  # onnxruntime's errors share no narrower base class.
            continue
        return opset
    return CONVERTER_OPSET


def retarget(g: GraphBuilder, opset: int) -> None:
    written = g.opset
    if opset == written:
        return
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
            needed = _first_opset(node, opset, written)
        if needed != opset:
            reason = f"it needs ONNX's {node.op_type} of opset {needed}, and opset {opset} was asked for"
            refusals[refusal(node, reason)] = needed
        return None

    editor.sweep(g, partial(expand, opset=opset))
    editor.remove_dead_nodes(g)
    editor.set_opset(g, opset)
    editor.sweep(g, rule)
    if refusals:
        advice = f"The lowest opset that holds this model is {max(refusals.values())}." if opset < written else ""
        raise UnsupportedOpsError(list(refusals), advice)


def _first_opset(node: Node, opset: int, written: int) -> int:
    """The opset nearest to `opset`, towards `written`, that takes the node as it stands."""
    for version in range(opset, written, 1 if opset < written else -1):
        schema = find_schema(node.op_type, "", version)
        if schema is None or len(node.inputs) not in schema.input_counts or node.settings.keys() - schema.attributes:
            continue
        since = (_NEW_MEANINGS.get((node.op_type, key), 0) for key in (None, *map(str, node.settings.values())))
        if not any(min(version, written) < change <= max(version, written) for change in since):
            return version
    return written


#: The opsets that changed what an operator means (None), or added a value for one of its attributes.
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
    x, *rest = node.operands
    axes = g.get_constant(rest[0]) if rest else np.empty(0)
    if axes is None:
        return None
    if not axes.size and node.settings.get("noop_with_empty_axes"):
        return x if node.op_type in ("ReduceMax", "ReduceMean", "ReduceMin", "ReduceProd") else None
    return g.make_node(node.op_type, [x], axes=axes.tolist() or None, keepdims=node.settings.get("keepdims"))


def _reshape(g: GraphBuilder, node: Node) -> str:
    x, shape = node.operands
    if not node.settings.get("allowzero"):
        return g.op.Reshape(x, shape)
    # A 0 copies the input's size, so give an empty input only sizes of 0, one for each axis of the result.
    count = g.op.Max(g.op.Size(shape), 1)
    column = g.op.Reshape(x, g.op.Concat([-1], g.op.Expand([1], g.op.Reshape(g.op.Sub(count, 1), [1])), axis=0))
    is_filled = as_int64(g, g.op.Greater(g.op.Size(x), 0))
    spread = g.op.Expand(column, g.op.Expand(is_filled, g.op.Reshape(count, [1])))
    return g.op.Reshape(spread, resolve_minus_one(g, x, shape))


def _shape(g: GraphBuilder, node: Node) -> str:
    return g.op.Slice(g.op.Shape(*node.operands), [node.settings.get("start", 0)], [node.settings.get("end", END)])


def _dft(g: GraphBuilder, node: Node) -> str | None:
    return g.op.DFT(node.operands[0], axis=1, **node.settings) if g.opset >= 17 and is_plain_dft(g, node) else None


def _gelu(g: GraphBuilder, node: Node) -> str:
    (x,) = node.operands
    if node.settings.get("approximate") == "tanh":
        cubic = g.op.Add(x, g.op.Mul(g.op.Pow(x, 3.0), 0.044715))
        gate = g.op.Tanh(g.op.Mul(cubic, math.sqrt(2 / math.pi)))
    else:
        gate = g.op.Erf(g.op.Div(x, math.sqrt(2)))
    return g.op.Mul(g.op.Mul(x, g.op.Add(gate, 1)), 0.5)


def _layer_normalization(g: GraphBuilder, node: Node) -> str | None:
    x, scale, *bias = node.operands
    axis, rank = node.settings.get("axis", -1), g.get_rank(x)
    if len(node.outputs) > 1 or (rank is None and axis >= 0):
        return None
    axes, dtype = range(axis - (rank or 0) if axis >= 0 else axis, 0), g.get_type(x)
    wide = x if dtype == np.float64 else g.op.Cast(x, to=np.float32)
    centred = g.op.Sub(wide, g.op.ReduceMean(wide, axes=axes))
    variance = g.op.Add(g.op.ReduceMean(g.op.Pow(centred, 2.0), axes=axes), node.settings.get("epsilon", 1e-5))
    y = g.op.Mul(g.op.Cast(g.op.Div(centred, g.op.Sqrt(variance)), to=dtype), scale)
    return g.op.Add(y, *bias) if bias else y


def _grid_sample(g: GraphBuilder, node: Node) -> str | None:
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
    axis, count = node.settings.get("axis", 0), len(node.outputs)
    x, *sizes = node.operands
    if not sizes:  # Equal pieces, rounded up, with a smaller last one.
        total = g.op.Gather(g.op.Shape(x), axis)
        cuts = g.op.Min(g.op.Mul(g.op.Div(g.op.Add(total, count - 1), count), np.arange(count + 1)), total)
        sizes = [g.op.Sub(g.op.Slice(cuts, [1], [END]), g.op.Slice(cuts, [0], [-1]))]
    return g.op.Split(x, sizes[0], axis=axis, outputs=count)


#: For each operator, the opset below which it must be rewritten.
_LOWERINGS: dict[str, tuple[int, _Lowering]] = {
    **dict.fromkeys(REDUCTIONS - {"ReduceSum"}, (18, _reduce)),
    "DFT": (20, _dft),
    "Gelu": (20, _gelu),
    "GridSample": (20, _grid_sample),
    "LayerNormalization": (17, _layer_normalization),
    "HardSwish": (14, lambda g, n: g.op.Mul(*n.operands, g.op.HardSigmoid(*n.operands, alpha=1 / 6, beta=0.5))),
    "Mish": (18, lambda g, n: g.op.Mul(*n.operands, g.op.Tanh(g.op.Softplus(*n.operands)))),
    "Reshape": (14, _reshape),
    "Shape": (15, _shape),
    "Split": (18, _split),
    "Trilu": (14, _trilu),
}
