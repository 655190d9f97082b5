"""The `normalizations` pass replaces the arithmetic of a normalisation with ONNX's operator, which runs as one kernel.

    (x - mean) / Sqrt(variance + epsilon) * scale + bias
        over the last axes                         becomes   LayerNormalization
        over all but the batch and one axis        becomes   InstanceNormalization
        between Reshapes that split the channels   becomes   InstanceNormalization of (batch, groups, rest)
    x / Sqrt(mean(x * x) + epsilon) * scale
        over the last axis                         becomes   RMSNormalization

The values must be float32 or float16, and the scale and the bias must be constant. The arithmetic may be grouped in
any way. Where a float16 model normalises in float32, the fused node takes the place of the Casts too.
Before opset 23, which adds RMSNormalization, the pass writes that normalisation in the form that onnxruntime fuses.

The pass writes no GroupNormalization, since onnxruntime has no kernel for it and would decompose it again.
"""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from typing import Any, cast

import numpy as np

from yobx.builder import editor
from yobx.builder.dtypes import FLOAT16, FLOAT32
from yobx.builder.facts import Node, Variable
from yobx.builder.graph_builder import GraphBuilder
from yobx.lowering.terms import Term, node, product
from yobx.passes.analysis.patterns import Plan, number, sole_consumer, sweep_ahead, vector_along
from yobx.passes.analysis.polynomials import Polynomial
from yobx.passes.cleanup import rounding
from yobx.passes.cleanup.narrowing import is_cast, narrow_islands, widened_from
from yobx.passes.fusion.floats import FloatReader, has_fused_dtype
from yobx.passes.fusion.moments import Moments
from yobx.passes.fusion.naming import fused_name, scale_variable, shift_variable

RMS_OPSET = 23


@dataclass(frozen=True)
class _Norm:
    """The settings of a matched normalisation, with the scale and the bias that follow it."""

    #: The square root, whose layer the fused node is named after.
    root: Node
    epsilon: float
    scale: np.ndarray
    bias: np.ndarray
    scale_variable: Variable | None = None
    bias_variable: Variable | None = None

    def without_affine(self) -> _Norm:
        return _Norm(self.root, self.epsilon, np.ones(()), np.zeros(()))

    def add_node(self, op_type: str, *operands: Any, **attributes: Any) -> Term:
        return node(op_type, *operands, epsilon=self.epsilon, name=fused_name(self.root, op_type), **attributes)


def fuse_normalizations(g: GraphBuilder) -> None:
    sweep_ahead(g, _plan)
    narrow_islands(g)
    if g.opset >= RMS_OPSET:
        editor.sweep(g, _scale_in_rms_norm)


def _scale_in_rms_norm(g: GraphBuilder, scaling: Node) -> str | None:
    """Moves a scale into an RMSNormalization that has none. Llama's scale follows its Cast back to float16."""
    for y, scale in (scaling.operands, scaling.operands[::-1]) if scaling.kind == "Mul" else ():
        norm = editor.sole_producer(g, y, "RMSNormalization")
        ones = g.get_constant(norm.operands[1]) if norm else None
        if norm is None or ones is None or (ones != 1).any() or not editor.fact(g, scale).is_constant:
            continue
        if g.get_shape(scale) == ones.shape:
            return editor.repeat_node(g, norm, [norm.operands[0], scale])[0]
    return None


def _plan(g: GraphBuilder, root: Node) -> Plan | None:
    """Matches a normalisation around `root`, its square root or inverse square root."""
    exponent = _exponent(g, root)
    if exponent not in (0.5, -0.5) or not has_fused_dtype(g, root.results[0]):
        return None
    moments = Moments(g, root.operands[0])
    x, axes, epsilon = Term(g, moments.x), moments.axes, moments.epsilon
    if not 0 < epsilon < math.inf:
        return None
    last, norm = _match_affine(g, root, moments, is_inverse=exponent < 0)
    shape = g.get_shape(x.name) or ()
    if (count := moments.groups) is not None:
        return last, lambda: _scale_and_shift(_group_norm(x, x.rank - 1, count, norm), norm).name
    is_over_last_axis = axes == [len(shape) - 1] and x.static_size(-1)
    if moments.mean is None:
        return (last, lambda: _rms_norm(x, norm, g.opset).name) if is_over_last_axis else None

    kept = [axis for axis in range(len(shape)) if axis not in axes]
    if len(kept) == 2 and kept[0] == 0 and (groups := x.static_size(kept[1])):
        if (grouped := _plan_group_norm(g, x, kept[1], last, norm)) is not None:
            return grouped
        if not is_over_last_axis:
            return last, lambda: _scale_and_shift(_group_norm(x, kept[1], groups, norm), norm).name

    # LayerNormalization covers the axes after the last kept axis. Any other reduced axis must have size 1.
    trailing = list(range(max(kept, default=-1) + 1, len(shape)))
    if not trailing or not all(map(x.static_size, trailing)) or any(shape[a] != 1 for a in axes if a < trailing[0]):
        return None
    if (stacked := _plan_stacked_rows(g, x, trailing, last, norm)) is not None:
        return stacked
    return last, lambda: _layer_norm(x, trailing, norm).name


def _exponent(g: GraphBuilder, power: Node) -> float | None:
    """Returns the constant exponent of a Sqrt or a Pow, or None for any other node."""
    if power.kind == "Sqrt":
        return 0.5
    return number(g, power.operands[1]) if power.kind == "Pow" else None


def _match_affine(g: GraphBuilder, root: Node, moments: Moments, is_inverse: bool) -> tuple[Node, _Norm]:
    """Returns the last node that gives the normalised tensor times a scale plus a bias, with the settings.

    In the polynomial, `x` is the input, `m` is its mean and `r` is the inverse square root. `is_inverse` says whether
    `root` computes `r` itself or its reciprocal.
    """
    variables = {moments.x: "x"}
    if moments.mean:
        variables[moments.mean] = "m"
    if is_inverse:
        reader = FloatReader(g, variables | {root.results[0]: "r"})
    else:
        reader = FloatReader(g, variables, inverses={root.results[0]: "r"})

    def accept(result: Polynomial, name: str) -> tuple[np.ndarray, np.ndarray] | None:
        if result.keys() - {""} != ({"rx", "mr"} if moments.mean else {"rx"}):
            return None
        if moments.mean and not np.array_equal(result["rx"], -result["mr"]):
            return None
        if g.get_shape(name) != g.get_shape(moments.x):
            return None
        scale, bias = result["rx"], result.get("", np.zeros(()))
        fits = g.get_type(name) != FLOAT16 or (rounding.fits_as_scale(scale) and rounding.fits_as_offset(bias))
        return (scale, bias) if fits else None

    last, (scale, bias) = reader.last_match(root, {root, *moments.nodes}, accept)
    _, arithmetic = reader.read(last.results[0])
    steps = sorted(arithmetic, key=lambda step: step.results)  # A set's order would vary from run to run.
    return last, _Norm(root, moments.epsilon, scale, bias, scale_variable(g, steps), shift_variable(g, steps))


def _between_reshapes(g: GraphBuilder, x: Term, last: Node) -> tuple[Term, Node] | None:
    """Returns the tensor that was reshaped to give `x`, and the Reshape after `last` that restores its shape.

    Casts from and to float16 may stand between the Reshapes and the normalisation. The tensor has the dtype of `x`.
    """
    if (cast_back := sole_consumer(last, "Cast")) and is_cast(g, cast_back, FLOAT32, FLOAT16):
        last = cast_back
    split, join = editor.producer(g, widened_from(g, x.name) or x.name, "Reshape"), sole_consumer(last, "Reshape")
    if split is None or join is None or (shape := g.get_shape(split.operands[0])) is None:
        return None
    # Without allowzero, shape inference cannot trust the sizes that the Reshape asks for, so look at those too.
    is_restored = shape in (g.get_shape(join.results[0]), editor.fact(g, join.operands[1]).elements())
    return (Term(g, split.operands[0]).cast(x.dtype), join) if is_restored else None


def _plan_stacked_rows(g: GraphBuilder, x: Term, axes: list[int], last: Node, norm: _Norm) -> Plan | None:
    """Matches a layer normalisation in which `x` is another tensor with its rows stacked along one axis.

    Keras 2 reshapes the tensor in this way to use its batch normalisation kernel.
    """
    if (around := _between_reshapes(g, x, last)) is None or norm.scale.size > 1 or norm.bias.size > 1:
        return None
    whole, join = around
    if not whole.rank or whole.static_size(-1) != product([x.static_size(axis) for axis in axes]):
        return None
    norm = replace(norm, scale=norm.scale.reshape(()), bias=norm.bias.reshape(()))
    return join, lambda: _layer_norm(whole, [whole.rank - 1], norm).cast(g.get_type(join.results[0])).name


def _plan_group_norm(g: GraphBuilder, x: Term, axis: int, last: Node, norm: _Norm) -> Plan | None:
    """Matches a group normalisation, in which `x` has its channels split into (groups, members) at `axis`."""
    if (around := _between_reshapes(g, x, last)) is None or axis + 1 == x.rank:
        return None
    whole, join = around
    split_shape, whole_shape = g.get_shape(x.name) or (), g.get_shape(whole.name) or ()
    groups = x.static_size(axis) or 0
    scale, bias = (vector_along(c, split_shape, (axis, axis + 1)) for c in (norm.scale, norm.bias))
    if scale is None or bias is None:
        return None
    # The batch size is not compared: a -1 may have hidden it, and it follows from the other sizes.
    if whole_shape[1:] != (*split_shape[1:axis], scale.size, *split_shape[axis + 2 :]):
        return None
    channel_shape = [-1] + [1] * (len(whole_shape) - axis - 1)
    norm = replace(norm, scale=scale.reshape(channel_shape), bias=bias.reshape(channel_shape))
    dtype = g.get_type(join.results[0])
    return join, lambda: _scale_and_shift(_group_norm(whole, axis, groups, norm), norm).cast(dtype).name


def _group_norm(x: Term, axis: int, groups: int, norm: _Norm) -> Term:
    """Normalises each of `groups` groups of the channels along `axis`, with no scale or bias."""
    grouped = image = x.move(axis, 1)
    if groups != image.static_size(1) or image.rank < 3:
        grouped = image.reshape(image.size(0), groups, image.size(1) / groups * product(image.sizes[2:]))
    y = norm.add_node("InstanceNormalization", grouped, np.ones(groups, x.dtype), np.zeros(groups, x.dtype))
    return y.reshape(image.shape).move(1, axis)


def _layer_norm(x: Term, axes: list[int], norm: _Norm) -> Term:
    """Adds a LayerNormalization over the trailing `axes`. A scale or a bias that varies along other axes follows it."""
    shape = x.g.get_shape(x.name) or ()
    sizes = [x.static_size(axis) or 0 for axis in axes]
    flat_scale, flat_bias = vector_along(norm.scale, shape, axes), vector_along(norm.bias, shape, axes)
    if flat_scale is None or flat_bias is None:
        return _scale_and_shift(_layer_norm(x, axes, norm.without_affine()), norm)
    scale = _weight(x, flat_scale.reshape(sizes), norm.scale_variable)
    bias = _weight(x, flat_bias.reshape(sizes), norm.bias_variable)
    return norm.add_node("LayerNormalization", x, scale, bias, axis=-len(axes))


def _rms_norm(x: Term, norm: _Norm, opset: int) -> Term:
    """Adds an RMS normalisation over the last axis. The bias, and a scale that varies along other axes, follow it."""
    flat_scale = vector_along(norm.scale, x.g.get_shape(x.name) or (), [x.rank - 1])
    if flat_scale is None:
        return _scale_and_shift(_rms_norm(x, norm.without_affine(), opset), norm)
    scale = _weight(x, flat_scale, norm.scale_variable)
    if opset >= RMS_OPSET:
        y = norm.add_node("RMSNormalization", x, scale)
    else:
        y = x / (node("ReduceMean", x**2.0, [-1]) + norm.epsilon).sqrt() * scale
    return _scale_and_shift(y, replace(norm, scale=np.ones(())))


def _scale_and_shift(y: Term, norm: _Norm) -> Term:
    y = y if (norm.scale == 1).all() else y * _weight(y, norm.scale, norm.scale_variable)
    return y + _weight(y, norm.bias, norm.bias_variable) if norm.bias.any() else y


def _weight(like: Term, array: np.ndarray, variable: Variable | None) -> Term:
    return Term(like.g, editor.weight(cast(GraphBuilder, like.g), array.astype(like.dtype), variable))
