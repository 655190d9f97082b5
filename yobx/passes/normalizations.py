"""The `normalizations` pass, for float32 with a constant scale and bias. The arithmetic may be grouped in any way.

(x - mean) / Sqrt(variance + epsilon) * scale + bias
    over the last axes                       becomes   LayerNormalization
    over all but the batch and one axis      becomes   InstanceNormalization
    between Reshapes that split the channels becomes   InstanceNormalization of (batch, groups, rest)
x / Sqrt(mean(x * x) + epsilon) * scale
    over the last axis                       becomes   RMSNormalization, or before opset 23 what onnxruntime fuses

ONNX's GroupNormalization is not used: onnxruntime has no kernel for it, and spells it out again.
"""

from __future__ import annotations

import math

import numpy as np

from yobx.builder import editor
from yobx.builder.dtypes import FLOAT32
from yobx.builder.facts import Node
from yobx.builder.graph_builder import GraphBuilder
from yobx.builder.lowering.terms import Term, node, product
from yobx.passes.expansion import Expansion, Polynomial
from yobx.passes.matching import Plan, along, number, sole_consumer, sweep_ahead
from yobx.passes.moments import Moments

RMS_OPSET = 23
_Affine = tuple[np.ndarray, np.ndarray]


def fuse_normalizations(g: GraphBuilder) -> None:
    sweep_ahead(g, _plan)


def _plan(g: GraphBuilder, root: Node) -> Plan | None:
    exponent = 0.5 if root.kind == "Sqrt" else number(g, root.operands[1]) if root.kind == "Pow" else None
    if exponent not in (0.5, -0.5) or editor.fact(g, root.results[0]).dtype != FLOAT32:
        return None
    moments = Moments(g, root.operands[0])
    x, axes, shape = Term(g, moments.x), moments.axes, g.get_shape(moments.x) or ()
    if not 0 < moments.epsilon < math.inf:
        return None
    last, affine = _scaled_result(g, root, moments, is_inverse=exponent < 0)
    kept, epsilon = [axis for axis in range(len(shape)) if axis not in axes], moments.epsilon
    is_last = axes == [len(shape) - 1] and x.static_size(-1)
    if moments.mean is None:
        return (last, lambda: _by_root_mean_square(x, epsilon, *affine, g.opset).name) if is_last else None
    if len(kept) == 2 and kept[0] == 0 and (groups := x.static_size(kept[1])):
        if (grouped := _plan_groups(g, x, kept[1], epsilon, last, affine)) is not None:
            return grouped
        if not is_last:
            return last, lambda: _shifted(_by_group(x, kept[1], groups, epsilon), *affine).name
    trailing = list(range(max(kept, default=-1) + 1, len(shape)))
    if not trailing or not all(map(x.static_size, trailing)) or any(shape[a] != 1 for a in axes if a < trailing[0]):
        return None
    rows = _plan_rows(g, x, trailing, epsilon, last, affine)
    return rows or (last, lambda: _by_layer(x, trailing, epsilon, *affine).name)


def _scaled_result(g: GraphBuilder, root: Node, moments: Moments, is_inverse: bool) -> tuple[Node, _Affine]:
    """The node that gives the normalised tensor times a scale plus a bias, and those two."""
    variables, inverse = {moments.x: "x"} | ({moments.mean: "m"} if moments.mean else {}), {root.results[0]: "r"}
    expansion = Expansion(g, variables | inverse) if is_inverse else Expansion(g, variables, inverse)

    def accept(result: Polynomial, name: str) -> _Affine | None:
        if result.keys() - {""} != ({"rx", "mr"} if moments.mean else {"rx"}):
            return None
        is_centred = not moments.mean or np.array_equal(result["rx"], -result["mr"])
        is_whole = is_centred and g.get_shape(name) == g.get_shape(moments.x)
        return (result["rx"], result.get("", np.zeros(()))) if is_whole else None

    return expansion.furthest(root, {root, *moments.nodes}, accept)


def _between_reshapes(g: GraphBuilder, x: Term, last: Node) -> tuple[Term, Node] | None:
    """What `x` is another shape of, and the Reshape that gives the result that shape again."""
    split, join = editor.producer(g, x.name, "Reshape"), sole_consumer(last, "Reshape")
    if split is None or join is None or (shape := g.get_shape(split.operands[0])) is None:
        return None
    # Without allowzero, inference doubts the sizes that the Reshape asks for.
    is_back = shape in (g.get_shape(join.results[0]), editor.fact(g, join.operands[1]).elements())
    return (Term(g, split.operands[0]), join) if is_back else None


def _plan_rows(g: GraphBuilder, x: Term, axes: list[int], epsilon: float, last: Node, affine: _Affine) -> Plan | None:
    """Where the rows of a tensor were stacked along one axis, as Keras 2 does to use its batch normalisation."""
    if (around := _between_reshapes(g, x, last)) is None or any(c.size > 1 for c in affine):
        return None
    whole, join = around
    if not whole.rank or whole.static_size(-1) != product([x.static_size(axis) for axis in axes]):
        return None
    return join, lambda: _by_layer(whole, [whole.rank - 1], epsilon, *(c.reshape(()) for c in affine)).name


def _plan_groups(g: GraphBuilder, x: Term, axis: int, epsilon: float, last: Node, affine: _Affine) -> Plan | None:
    """Where `x` is a tensor with its channels split into (groups, members), which are joined again afterwards."""
    if (around := _between_reshapes(g, x, last)) is None or axis + 1 == x.rank:
        return None
    (whole, join), shape = around, g.get_shape(x.name) or ()
    sizes, groups = g.get_shape(whole.name) or (), x.static_size(axis) or 0
    scale, bias = (along(c, shape, (axis, axis + 1)) for c in affine)
    # The batch follows from the other sizes, even where a -1 has hidden it.
    if scale is None or bias is None or sizes[1:] != (*shape[1:axis], scale.size, *shape[axis + 2 :]):
        return None
    scale, bias = (c.reshape(-1, *[1] * (len(sizes) - axis - 1)) for c in (scale, bias))
    return join, lambda: _shifted(_by_group(whole, axis, groups, epsilon), scale, bias).name


def _by_group(x: Term, axis: int, groups: int, epsilon: float) -> Term:
    rows = first = x.move(axis, 1)
    if groups != first.static_size(1):
        rows = first.reshape(first.size(0), groups, first.size(1) / groups * product(first.sizes[2:]))
    y = node("InstanceNormalization", rows, np.ones(groups, FLOAT32), np.zeros(groups, FLOAT32), epsilon=epsilon)
    return y.reshape(first.shape).move(1, axis)


def _by_layer(x: Term, axes: list[int], epsilon: float, scale: np.ndarray, bias: np.ndarray) -> Term:
    shape = x.g.get_shape(x.name) or ()
    sizes = [x.static_size(axis) or 0 for axis in axes]
    own = [along(c, shape, axes) for c in (scale, bias)]
    if own[0] is None or own[1] is None:
        return _shifted(_by_layer(x, axes, epsilon, np.ones(()), np.zeros(())), scale, bias)
    weights = (c.reshape(sizes).astype(FLOAT32) for c in (own[0], own[1]))
    return node("LayerNormalization", x, *weights, axis=-len(axes), epsilon=epsilon)


def _by_root_mean_square(x: Term, epsilon: float, scale: np.ndarray, bias: np.ndarray, opset: int) -> Term:
    own = along(scale, x.g.get_shape(x.name) or (), [x.rank - 1])
    if own is None:
        return _shifted(_by_root_mean_square(x, epsilon, np.ones(()), np.zeros(()), opset), scale, bias)
    if opset >= RMS_OPSET:
        y = node("RMSNormalization", x, own.astype(FLOAT32), epsilon=epsilon)
    else:
        y = x / (node("ReduceMean", x**2.0, [-1]) + epsilon).sqrt() * own.astype(FLOAT32)
    return _shifted(y, np.ones(()), bias)


def _shifted(y: Term, scale: np.ndarray, bias: np.ndarray) -> Term:
    y = y if (scale == 1).all() else y * scale.astype(FLOAT32)
    return y + bias.astype(FLOAT32) if bias.any() else y
