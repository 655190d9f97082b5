"""Image resizing."""

from __future__ import annotations

from yobx._errors import ConversionError
from yobx.builder.dtypes import is_float
from yobx.lowering import interpolation
from yobx.lowering.resizing import Sampling, resize_bilinear, resize_nearest
from yobx.lowering.terms import Term, arange
from yobx.tflite.graph import Op
from yobx.tflite.ops.common import in_fixed_point, moving
from yobx.tflite.translation.quantization import real

_UNIT = 1024


def _sampling(op: Op) -> Sampling:
    sampling = Sampling(bool(op.option("alignCorners")), bool(op.option("halfPixelCenters")))
    if op.type == "RESIZE_BILINEAR" and sampling.align_corners and sampling.half_pixel_centers:
        raise ConversionError("it has both align_corners and half_pixel_centers, which LiteRT's kernel rejects")
    return sampling


@moving("RESIZE_BILINEAR")
def convert_resize_bilinear(op: Op, x: Term, size: Term) -> Term:
    y = resize_bilinear(x, size, _sampling(op))
    return y if is_float(x.dtype) else y.round().cast(x.dtype)


@in_fixed_point("RESIZE_BILINEAR", types=("INT8", "INT16"))
def convert_resize_bilinear_levels(op: Op, x: Term, size: Term) -> Term:
    """The kernel rounds the distance between new pixels to a multiple of 1 / 1024, so its positions drift."""
    sampling, size, result = _sampling(op), size.int64().flat(), op.outputs[0]
    axes = {axis: _fixed_point_positions(sampling, x.size(axis), size[axis - 1]) for axis in (1, 2)}
    if all(is_exact.known for _, is_exact in axes.values()):
        return resize_bilinear(real(x, result), size, sampling)
    y = x.float32()
    for axis, (positions, _) in axes.items():
        y = interpolation.linear(positions, x.size(axis)).apply(y, axis)
    return y.round().cast(x.dtype)


def _fixed_point_positions(sampling: Sampling, old_size: Term, new_size: Term) -> tuple[Term, Term]:
    """Returns the position of each new pixel along one axis, and whether nothing was rounded."""
    shift = (new_size > 1).int64() if sampling.align_corners else 0
    span, gaps = (old_size - shift) * _UNIT, new_size - shift
    step = (span + gaps / 2) / gaps
    positions = arange(new_size) * step + (step / 2 - _UNIT // 2 if sampling.half_pixel_centers else 0)
    return positions.float64() / _UNIT, (span % (gaps * (1 + sampling.half_pixel_centers))).equals(0)


@moving("RESIZE_NEAREST_NEIGHBOR")
def convert_resize_nearest(op: Op, x: Term, size: Term) -> Term:
    return resize_nearest(x, size, _sampling(op))
