"""Ops that join, split, slice and pad tensors."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from yobx._errors import ConversionError
from yobx.builder import shape_ops
from yobx.builder.dtypes import is_float
from yobx.lowering import arrays, slicing
from yobx.lowering.control_flow import along_axis
from yobx.lowering.terms import Term, call, node, stack
from yobx.tflite.graph import Op
from yobx.tflite.ops.common import Builder, activation_of, moving, on_levels, register_formulas
from yobx.tflite.schema import tables
from yobx.tflite.translation.quantization import real

register_formulas(
    {
        "SLICE": lambda x, begin, size: call(slicing.slice_by_sizes, x, begin, size),
        "TILE": lambda x, counts: x if x.g.get_rank(x.name) == 0 else node("Tile", x, counts.int64()),
    },
    moving,
)


@on_levels("CONCATENATION")
def convert_concatenation(op: Op, *parts: Term) -> Term:
    """Only the kernel for uint8 rescales its operands. The others copy levels."""
    if (activation := activation_of(op)) != "NONE":
        raise ConversionError(f"its fused activation is {activation}, which LiteRT's kernels reject or ignore")
    result = op.outputs[0]
    if result.quantization is not None and result.quantization.is_per_tensor:
        sources = op.inputs if result.type == "UINT8" else [result] * len(parts)
        parts = tuple(real(x, y if y.is_quantized else result) for x, y in zip(parts, sources, strict=True))
    axis = op.option("axis")
    return call(shape_ops.cat, parts, axis - (axis < 0 and result.is_complex))


@moving("PACK")
def convert_pack(op: Op, *parts: Term) -> Term:
    return stack(parts, op.option("axis"))


@moving("UNPACK")
def convert_unpack(op: Op, x: Term) -> list[Term]:
    return [x.take(index, op.option("axis")) for index in range(len(op.outputs))]


@moving("SPLIT")
def convert_split(op: Op, axis: Term, x: Term) -> list[Term]:
    return _along(x, axis, lambda g, axis: shape_ops.chunk(g, x.name, len(op.outputs), axis))


@moving("SPLIT_V")
def convert_split_by_sizes(op: Op, x: Term, sizes: Term, axis: Term) -> list[Term]:
    return _along(x, axis, lambda g, axis: arrays.split_by_sizes(g, x.name, sizes.name, len(op.outputs), axis))


def _along(x: Term, axis: Term, lower: Callable[[Builder, int], Sequence[str]]) -> list[Term]:
    return [Term(x.g, part) for part in along_axis(x.g, x.name, axis.name, lower)]


@moving("STRIDED_SLICE")
def convert_strided_slice(op: Op, x: Term, *bounds: Term) -> Term:
    count = slicing.subscript_count(x.g, [bound.name for bound in bounds])
    begin, end, strides = (slicing.elements(x.g, bound.name, count) for bound in bounds)
    masks = slicing.Masks(*(op.option(f"{name}Mask") for name in ("begin", "end", "ellipsis", "newAxis", "shrinkAxis")))
    if (masks.ellipsis | masks.new_axis) >> count or masks.ellipsis.bit_count() > 1:
        raise ConversionError("its masks give two ellipses, or an ellipsis or a new axis after its last subscript")
    if op.option("offset") and (count != x.rank or masks.ellipsis or masks.new_axis):
        raise ConversionError("it has offsets, and not one subscript for each axis, so LiteRT's kernel reads past them")
    # Unlike TensorFlow, the kernel applies the begin mask to a single index too.
    begin = [0 if slicing.has_bit(masks.begin, position) else first for position, first in enumerate(begin)]
    return Term(x.g, slicing.strided_slice(x.g, x.name, begin, end, strides, masks, bool(op.option("offset"))))


@moving("PAD", "PADV2")
def convert_pad(op: Op, x: Term, paddings: Term, value: Term | None = None) -> Term:
    return call(arrays.pad, x, paddings, padding_for(op, x) if value is None else value.reshape())


def padding_for(op: Op, x: Term) -> Term | None:
    """Returns the level that stands for zero if `x` holds levels. None stands for a plain zero."""
    quantization = op.outputs[0].quantization
    return None if quantization is None or is_float(x.dtype) else x.constant(quantization.zero_point[0])


@moving("MIRROR_PAD")
def convert_mirror_pad(op: Op, x: Term, paddings: Term) -> Term:
    return arrays.mirror_pad(x, paddings, op.option("mode") == tables.MirrorPadMode.SYMMETRIC)
