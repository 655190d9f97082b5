"""The `norm_kernels` pass: each normalisation gets a form that onnxruntime computes accurately.

    InstanceNormalization(x)    becomes   LayerNormalization over each channel's pixels
    LayerNormalization(x)       becomes   (x - mean) / Sqrt(variance + epsilon) in float64, where its rows are long

The InstanceNormalization kernel sums for its mean in float32, and so turns a constant image into -1 or 1 instead of 0.
The LayerNormalization kernel has an exact mean, but its variance drifts on long rows. Where the number of pixels is
known only at run time, an If chooses between the two forms.
"""

from __future__ import annotations

from functools import partial

import numpy as np

from yobx.builder import editor
from yobx.builder.dtypes import FLOAT16, FLOAT64
from yobx.builder.facts import Node, static_size
from yobx.builder.graph_builder import GraphBuilder
from yobx.lowering.iteration import branch
from yobx.lowering.terms import Term, node, product

#: Up to this row length, the LayerNormalization kernel's worst error is 2e-5.
_LONGEST_ROW = 1 << 15
_FIRST_OPSET_WITH_KERNEL = 17


def choose_norm_kernels(g: GraphBuilder, opset: int) -> None:
    def rule(g: GraphBuilder, norm: Node) -> str | None:
        if norm.kind not in ("InstanceNormalization", "LayerNormalization") or len(norm.outputs) > 1:
            return None
        x = Term(g, norm.operands[0])
        epsilon = norm.settings.get("epsilon", 1e-5)
        if x.dtype == FLOAT64 or g.get_rank(x.name) is None:
            return None
        weights = [Term(g, name) for name in norm.operands[1:] if name]
        if norm.kind == "InstanceNormalization":
            wide = x if x.dtype == FLOAT16 else x.float32()  # The `stash_type` widens float16.
            y = _standardise_instances(wide, epsilon, has_kernel=opset >= _FIRST_OPSET_WITH_KERNEL)
            return _scale_and_shift(y, *(w.reshape(w.count, *[1] * (x.rank - 2)) for w in weights)).cast(x.dtype).name
        first = norm.settings.get("axis", -1) % x.rank
        length = static_size((g.get_shape(x.name) or ())[first:])
        if length is not None and length <= _LONGEST_ROW:
            return None
        return _scale_and_shift(_standardise_in_float64(x, first, epsilon), *weights).cast(x.dtype).name

    editor.sweep(g, rule)


def _standardise_instances(x: Term, epsilon: float, has_kernel: bool) -> Term:
    """Standardises each channel of each image, by LayerNormalization if the opset has it and the image is small."""
    length = product(x.sizes[2:])
    fits_kernel = (length > 0) & (length <= _LONGEST_ROW) & has_kernel
    by_kernel = partial(_standardise_by_kernel, first_axis=2, epsilon=epsilon)

    def in_float64(x: Term) -> Term:
        return _standardise_in_float64(x, 2, epsilon).cast(x.dtype)

    if fits_kernel.known is not None or not has_kernel:
        return by_kernel(x) if fits_kernel.known else in_float64(x)
    y = branch(fits_kernel, by_kernel, in_float64, x)
    x.g.annotate(y.name, shape=x.g.get_shape(x.name))
    return y


def _standardise_by_kernel(x: Term, first_axis: int, epsilon: float) -> Term:
    """Standardises `x` over its axes from `first_axis` on, by LayerNormalization."""
    ones = x.constant(1).expand(x.shape[first_axis:])
    return node("LayerNormalization", x, ones, axis=first_axis, epsilon=epsilon)


def _standardise_in_float64(x: Term, first_axis: int, epsilon: float) -> Term:
    """Standardises `x` over its axes from `first_axis` on, and returns float32."""
    axes = list(range(first_axis, x.rank))
    count = product(x.sizes[first_axis:]).float64()
    wide = x.float64()
    centred = wide - wide.sum(*axes, keepdims=True) / count
    deviation = ((centred * centred).sum(*axes, keepdims=True) / count + epsilon).sqrt()
    return centred.float32() * (1 / deviation).float32()


def _scale_and_shift(y: Term, scale: Term, bias: Term | None = None) -> Term:
    """Returns `y * scale + bias`, without a node for a scale of ones or a bias of zeros."""
    if scale.known is None or not np.all(scale.known == 1):
        y = y * scale.cast(y.dtype)
    if bias is None or (bias.known is not None and not bias.known.any()):
        return y
    return y + bias.cast(y.dtype)
