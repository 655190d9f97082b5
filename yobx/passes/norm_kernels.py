"""The `norm_kernels` pass: each normalisation gets a form that onnxruntime computes accurately.

    InstanceNormalization(x)    becomes   LayerNormalization over each channel's pixels
    LayerNormalization(x)       becomes   (x - mean) / Sqrt(variance + epsilon) in float64, where its rows are long

The InstanceNormalization kernel adds its mean up in float32, and so turns a flat image into -1 or 1 instead of 0. The
LayerNormalization kernel has an exact mean, but its variance drifts on long rows. Where the length is known only at
run time, an If chooses between the two forms.
"""

from __future__ import annotations

import numpy as np

from yobx.builder import editor
from yobx.builder.dtypes import FLOAT32, FLOAT64
from yobx.builder.facts import Node, static_size
from yobx.builder.graph_builder import GraphBuilder
from yobx.builder.lowering.control import join_branches
from yobx.builder.lowering.terms import Term, node, product

#: Up to this length, the kernel's worst error is 2e-5.
_LONGEST_ROW = 1 << 15
_FIRST_OPSET_WITH_KERNEL = 17


def choose_norm_kernels(g: GraphBuilder, opset: int) -> None:
    def rule(g: GraphBuilder, norm: Node) -> str | None:
        if norm.kind not in ("InstanceNormalization", "LayerNormalization") or len(norm.outputs) > 1:
            return None
        x, epsilon = Term(g, norm.operands[0]), norm.settings.get("epsilon", 1e-5)
        if x.dtype == FLOAT64 or g.get_rank(x.name) is None:
            return None
        weights = [Term(g, name) for name in norm.operands[1:] if name]
        if norm.kind == "InstanceNormalization":
            y = _by_instance(x.float32(), epsilon, has_kernel=opset >= _FIRST_OPSET_WITH_KERNEL)
            return _scaled(y, *(w.reshape(w.count, *[1] * (x.rank - 2)) for w in weights)).cast(x.dtype).name
        first = norm.settings.get("axis", -1) % x.rank
        length = static_size((g.get_shape(x.name) or ())[first:])
        if length is not None and length <= _LONGEST_ROW:
            return None
        return _scaled(_in_float64(x, first, epsilon), *weights).cast(x.dtype).name

    editor.sweep(g, rule)


def _by_instance(x: Term, epsilon: float, has_kernel: bool) -> Term:
    g, length = x.g, product(x.sizes[2:])
    fits_kernel = (length > 0) & (length <= _LONGEST_ROW) & has_kernel
    if fits_kernel.known is not None or not has_kernel:
        return (_by_kernel if fits_kernel.known else _in_float64)(x, 2, epsilon)
    short, long = (Term(g.make_subgraph(), x.name, x.depth + 1) for _ in range(2))
    pair = _by_kernel(short, 2, epsilon).name, _in_float64(long, 2, epsilon).name
    y = join_branches(g, fits_kernel.name, short.g, long.g, [pair])[pair]
    g.annotate(y, shape=g.get_shape(x.name))
    return Term(g, y)


def _by_kernel(x: Term, first_axis: int, epsilon: float) -> Term:
    ones = x.constant(1).expand(x.shape[first_axis:])
    return node("LayerNormalization", x, ones, axis=first_axis, epsilon=epsilon)


def _in_float64(x: Term, first_axis: int, epsilon: float) -> Term:
    """Standardises `x` over its axes from `first_axis` on, and returns float32."""
    axes, count = list(range(first_axis, x.rank)), product(x.sizes[first_axis:]).float64()
    wide = x.float64()
    centred = wide - wide.sum(*axes, keepdims=True) / count
    deviation = (node("ReduceSumSquare", centred, axes) / count + epsilon).sqrt()
    return centred.float32() * (1 / deviation).float32()


def _scaled(y: Term, scale: Term, bias: Term | None = None) -> Term:
    if scale.known is None or not np.all(scale.known == 1):
        y = y * scale.cast(FLOAT32)
    return y if bias is None or (bias.known is not None and not bias.known.any()) else y + bias.cast(FLOAT32)
