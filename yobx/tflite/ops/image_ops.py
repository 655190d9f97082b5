"""Image resizing."""

from __future__ import annotations

from yobx.builder.dtypes import is_float
from yobx.lowering.resizing import Sampling, resize_bilinear, resize_nearest
from yobx.lowering.terms import Term
from yobx.tflite.graph import Op
from yobx.tflite.ops.common import moving


def _sampling(op: Op) -> Sampling:
    return Sampling(bool(op.option("alignCorners")), bool(op.option("halfPixelCenters")))


@moving("RESIZE_BILINEAR")
def convert_resize_bilinear(op: Op, x: Term, size: Term) -> Term:
    y = resize_bilinear(x, size, _sampling(op))
    return y if is_float(x.dtype) else y.round().cast(x.dtype)


@moving("RESIZE_NEAREST_NEIGHBOR")
def convert_resize_nearest(op: Op, x: Term, size: Term) -> Term:
    return resize_nearest(x, size, _sampling(op))
