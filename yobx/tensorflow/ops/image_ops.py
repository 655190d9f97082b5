"""Image resizing and its gradients.

Positions are computed with the same float32 arithmetic as in TensorFlow, since its rounding decides which pixels are
read.
"""

from __future__ import annotations

import numpy as np

from yobx.lowering import interpolation
from yobx.lowering.interpolation import Taps
from yobx.lowering.resizing import Sampling, resize_bilinear, resize_nearest
from yobx.lowering.terms import Term, arange, maximum, where
from yobx.tensorflow.ops.common import Builder, Op, State, attribute, formula, operands
from yobx.tensorflow.registry import built_in

#: TensorFlow takes bicubic weights from a table with this many steps between two pixels.
_BICUBIC_STEPS = 1024


def _sampling(op: Op) -> Sampling:
    return Sampling(op.get_attr("align_corners"), attribute(op, "half_pixel_centers", False))


def _bicubic(op: Op, old_size: Term, new_size: Term) -> Taps:
    positions, half_pixel = _sampling(op).positions(old_size, new_size)[:, None], op.get_attr("half_pixel_centers")
    offsets = np.arange(-1, 3)
    fraction = ((positions - positions.floor()) * _BICUBIC_STEPS).round() / _BICUBIC_STEPS
    weights = interpolation.keys_cubic(-0.5 if half_pixel else -0.75)(abs(fraction.float64() - offsets)).float32()
    indices = positions.floor().int64() + offsets
    if half_pixel:
        weights = where((indices < 0) | (indices >= old_size), 0, weights)
        weights = weights / weights.sum(1, keepdims=True)
    return Taps(indices.clip(0, old_size - 1), weights)


def _taps(op: Op, old_size: Term, new_size: Term) -> Taps:
    """Returns the source pixels and the weights that make each new pixel along one axis, by the op's method."""
    if "Area" in op.type:
        return interpolation.by_area(new_size, old_size, _sampling(op).scale(old_size, new_size))
    if "Bicubic" in op.type:
        return _bicubic(op, old_size, new_size)
    if "Bilinear" in op.type:
        return interpolation.linear(_sampling(op).positions(old_size, new_size), old_size)
    return Taps(_sampling(op).nearest(old_size, new_size)[:, None], old_size.constant([[1]], np.float32))


@formula("ResizeBilinear")
def convert_resize_bilinear(op: Op, x: Term, size: Term) -> Term:
    return resize_bilinear(x, size, _sampling(op))


@built_in("ResizeNearestNeighbor")
def convert_resize_nearest(g: Builder, sts: State, outputs: list[str], op: Op) -> str:
    x, size = (Term(g, name) for name in operands(sts, op))
    return resize_nearest(x, size, _sampling(op)).name


@formula("ResizeArea", "ResizeBicubic")
def convert_resize(op: Op, x: Term, size: Term) -> Term:
    x = x.float32()
    for axis in (1, 2):
        x = _taps(op, x.size(axis), size.int64()[axis - 1]).apply(x, axis)
    return x


@formula("ResizeBilinearGrad", "ResizeBicubicGrad", "ResizeNearestNeighborGrad")
def convert_resize_gradient(op: Op, dy: Term, source: Term) -> Term:
    sizes = source.int64() if "Nearest" in op.type else source.shape[1:]
    for axis in (1, 2):
        dy = _taps(op, sizes[axis - 1], dy.size(axis)).apply_transposed(dy, axis, sizes[axis - 1])
    return dy


def _filter_taps(op: Op, old_size: Term, new_size: Term, scale: Term, shift: Term) -> Taps:
    step = 1 / scale
    centres = (arange(new_size).float32() + 0.5) * step - step * shift
    widening = maximum(step, 1) if op.get_attr("antialias") else step.constant(1)
    return interpolation.filtered(centres, old_size, attribute(op, "kernel_type").lower(), widening)


@formula("ScaleAndTranslate")
def convert_scale_and_translate(op: Op, x: Term, size: Term, scale: Term, shift: Term) -> Term:
    x = x.float32()
    for axis in (1, 2):
        x = _filter_taps(op, x.size(axis), size.int64()[axis - 1], scale[axis - 1], shift[axis - 1]).apply(x, axis)
    return x


@formula("ScaleAndTranslateGrad")
def convert_scale_and_translate_gradient(op: Op, dy: Term, x: Term, scale: Term, shift: Term) -> Term:
    for axis in (1, 2):
        taps = _filter_taps(op, x.size(axis), dy.size(axis), scale[axis - 1], shift[axis - 1])
        dy = taps.apply_transposed(dy, axis, x.size(axis))
    return dy
