"""Image resizing and its gradients.

Positions are computed with the same float32 arithmetic as in TensorFlow, since its rounding decides which pixels are
read.
"""

from __future__ import annotations

import numpy as np

from yobx.lowering import interpolation
from yobx.lowering.interpolation import Taps
from yobx.lowering.terms import Term, arange, maximum, minimum, node, vector, where
from yobx.tensorflow.ops.common import Builder, Op, State, attribute, formula, operands
from yobx.tensorflow.registry import built_in

#: TensorFlow takes bicubic weights from a table with this many steps between two pixels.
_BICUBIC_STEPS = 1024


def _scale(op: Op, old_size: Term, new_size: Term) -> Term:
    shift = ((new_size > 1) & (old_size > 1)).int64() if op.get_attr("align_corners") else 0
    return (old_size - shift).float32() / (new_size - shift).float32()


def _positions(op: Op, old_size: Term, new_size: Term) -> Term:
    """Returns the position in the source of each new pixel along one axis."""
    indices, scale = arange(new_size).float32(), _scale(op, old_size, new_size)
    if not op.get_attr("half_pixel_centers"):
        return indices * scale
    return (indices + 0.5) * scale if "Nearest" in op.type else (indices + 0.5) * scale - 0.5


def _nearest(op: Op, old_size: Term, new_size: Term) -> Term:
    """Returns the index of the nearest source pixel for each new pixel along one axis."""
    positions = _positions(op, old_size, new_size)
    return minimum((positions + 0.5 if op.get_attr("align_corners") else positions).floor().int64(), old_size - 1)


def _bicubic(op: Op, old_size: Term, new_size: Term) -> Taps:
    positions, half_pixel = _positions(op, old_size, new_size)[:, None], op.get_attr("half_pixel_centers")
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
        return interpolation.by_area(new_size, old_size, _scale(op, old_size, new_size))
    if "Bicubic" in op.type:
        return _bicubic(op, old_size, new_size)
    if "Bilinear" in op.type:
        return interpolation.linear(_positions(op, old_size, new_size), old_size)
    return Taps(_nearest(op, old_size, new_size)[:, None], old_size.constant([[1]], np.float32))


@formula("ResizeBilinear")
def convert_resize_bilinear(op: Op, x: Term, size: Term) -> Term:
    mode = "half_pixel" if op.get_attr("half_pixel_centers") else "asymmetric"
    mode = "align_corners" if op.get_attr("align_corners") else mode
    x = x.float32().transpose(0, 3, 1, 2)
    sizes = vector(x.size(0), x.size(1), size.reshape(2))
    resized = node("Resize", x, None, None, sizes, mode="linear", coordinate_transformation_mode=mode)
    return resized.transpose(0, 2, 3, 1)


@built_in("ResizeNearestNeighbor")
def convert_resize_nearest(g: Builder, sts: State, outputs: list[str], op: Op) -> str:
    """Gathers the pixels. ONNX's Resize rounds in another order, and so would pick other pixels."""
    x, size = (Term(g, name) for name in operands(sts, op))
    for axis in (1, 2):
        x = x.take(_nearest(op, x.size(axis), size.int64()[axis - 1]), axis)
    return x.name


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
