"""Resizing and its gradients. Positions follow TensorFlow's own float32 arithmetic, which decides the pixels."""

from __future__ import annotations

import numpy as np

from yobx.builder.lowering import resampling
from yobx.builder.lowering.resampling import Taps
from yobx.builder.lowering.terms import Term, arange, maximum, minimum, node, vector, where
from yobx.tensorflow.ops.common import Builder, Op, State, attribute, formula, operands
from yobx.tensorflow.registry import built_in

#: TensorFlow takes bicubic weights from a table with this many steps between two pixels.
_BICUBIC_STEPS = 1024


def _scale(op: Op, before: Term, after: Term) -> Term:
    shift = ((after > 1) & (before > 1)).int64() if op.get_attr("align_corners") else 0
    return (before - shift).float32() / (after - shift).float32()


def _positions(op: Op, before: Term, after: Term) -> Term:
    """Where each new pixel lies in the source."""
    places, scale = arange(after).float32(), _scale(op, before, after)
    if not op.get_attr("half_pixel_centers"):
        return places * scale
    return (places + 0.5) * scale if "Nearest" in op.type else (places + 0.5) * scale - 0.5


def _nearest(op: Op, before: Term, after: Term) -> Term:
    positions = _positions(op, before, after)
    return minimum((positions + 0.5 if op.get_attr("align_corners") else positions).floor().int64(), before - 1)


def _bicubic(op: Op, before: Term, after: Term) -> Taps:
    positions, is_keys = _positions(op, before, after)[:, None], op.get_attr("half_pixel_centers")
    offsets = np.arange(-1, 3)
    fraction = ((positions - positions.floor()) * _BICUBIC_STEPS).round() / _BICUBIC_STEPS
    weights = resampling.keys_cubic(-0.5 if is_keys else -0.75)(abs(fraction.float64() - offsets)).float32()
    places = positions.floor().int64() + offsets
    if is_keys:
        weights = where((places < 0) | (places >= before), 0, weights)
        weights = weights / weights.sum(1, keepdims=True)
    return Taps(places.clip(0, before - 1), weights)


def _taps(op: Op, before: Term, after: Term) -> Taps:
    if "Area" in op.type:
        return resampling.by_area(after, before, _scale(op, before, after))
    if "Bicubic" in op.type:
        return _bicubic(op, before, after)
    if "Bilinear" in op.type:
        return resampling.linear(_positions(op, before, after), before)
    return Taps(_nearest(op, before, after)[:, None], before.constant([[1]], np.float32))


@formula("ResizeBilinear")
def convert_resize_bilinear(op: Op, x: Term, size: Term) -> Term:
    mode = "half_pixel" if op.get_attr("half_pixel_centers") else "asymmetric"
    mode = "align_corners" if op.get_attr("align_corners") else mode
    x = x.float32().transpose(0, 3, 1, 2)
    sizes = vector(x.size(0), x.size(1), size[0], size[1])
    return node("Resize", x, None, None, sizes, mode="linear", coordinate_transformation_mode=mode).transpose(
        0, 2, 3, 1
    )


@built_in("ResizeNearestNeighbor")
def convert_resize_nearest(g: Builder, sts: State, outputs: list[str], op: Op) -> str:
    """Not by Resize, which rounds in another order and picks other pixels."""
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


def _filter_taps(op: Op, before: Term, after: Term, scale: Term, shift: Term) -> Taps:
    step = 1 / scale
    centres = (arange(after).float32() + 0.5) * step - step * shift
    widening = maximum(step, 1) if op.get_attr("antialias") else step.constant(1)
    return resampling.filtered(centres, before, attribute(op, "kernel_type").lower(), widening)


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
