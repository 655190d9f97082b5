"""Ops that read or change a tensor's shape or dtype."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import tensorflow as tf

from yobx._errors import ConversionError
from yobx.builder import axes, shape_ops
from yobx.builder.axes import BEFORE_START, END, as_int64, size_of, static_size_of, vector
from yobx.tensorflow.ops.common import Builder, State, attribute, operands
from yobx.tensorflow.registry import built_in
from yobx.tensorflow.translation.bindings import numpy_dtype


@built_in("Reshape")
def convert_reshape(g: Builder, sts: State, outputs: list[str], op: tf.Operation) -> str:
    x, shape = operands(sts, op)
    return axes.reshape_to_any(g, x, vector(g, [shape]))


@built_in("Squeeze")
def convert_squeeze(g: Builder, sts: State, outputs: list[str], op: tf.Operation) -> str:
    x = sts[op.inputs[0].name]
    dropped = sorted({axes.positive_axis(g, x, axis) for axis in op.get_attr("squeeze_dims")})
    # Without axes, ONNX too decides at run time which sizes are 1.
    return g.op.Squeeze(x, dropped or None)


@built_in("Shape")
def convert_shape(g: Builder, sts: State, outputs: list[str], op: tf.Operation) -> str:
    return g.op.Cast(g.op.Shape(sts[op.inputs[0].name]), to=numpy_dtype(op.get_attr("out_type")))


@built_in("ShapeN")
def convert_shape_n(g: Builder, sts: State, outputs: list[str], op: tf.Operation) -> tuple[str, ...]:
    return tuple(g.op.Cast(g.op.Shape(x), to=numpy_dtype(op.get_attr("out_type"))) for x in operands(sts, op))


@built_in("Size", "Rank")
def convert_size(g: Builder, sts: State, outputs: list[str], op: tf.Operation) -> str:
    x = sts[op.inputs[0].name]
    count = g.op.Size(x) if op.type == "Size" else axes.rank_of(g, x)
    return g.op.Cast(count, to=numpy_dtype(op.outputs[0].dtype))


@built_in("Pack")
def convert_pack(g: Builder, sts: State, outputs: list[str], op: tf.Operation) -> str:
    return shape_ops.stack(g, operands(sts, op), op.get_attr("axis"))


@built_in("ExpandDims")
def convert_expand_dims(g: Builder, sts: State, outputs: list[str], op: tf.Operation) -> str:
    x, axis = operands(sts, op)
    result = g.op.Unsqueeze(x, g.op.Reshape(as_int64(g, axis), [1]))
    rank = g.get_rank(x)
    if rank is not None:  # TensorFlow loses the rank where the axis is computed.
        g.annotate(result, shape=[None] * (rank + 1))
    return result


@built_in("Transpose", "ConjugateTranspose")
def convert_transpose(g: Builder, sts: State, outputs: list[str], op: tf.Operation) -> str:
    x, perm = operands(sts, op)
    known, rank = g.get_constant(perm), g.get_rank(x)
    if known is not None:
        return g.op.Transpose(x, perm=known % known.size) if known.size > 1 else x
    if rank is not None and rank < 2:
        return x
    return axes.transpose_at_run_time(g, x, as_int64(g, perm))


@built_in("Cast")
def convert_cast(g: Builder, sts: State, outputs: list[str], op: tf.Operation) -> str:
    source, target = op.inputs[0].dtype, op.outputs[0].dtype
    is_narrowing = source.is_floating and target.is_floating and target != source and target.size <= source.size
    if is_narrowing and attribute(op, "Truncate"):
        raise ConversionError("with Truncate=True it cuts off a float's last bits, and ONNX's Cast can only round")
    return g.op.Cast(sts[op.inputs[0].name], to=numpy_dtype(target))


@built_in("StridedSlice")
def convert_strided_slice(g: Builder, sts: State, outputs: list[str], op: tf.Operation) -> str:
    return strided_slice(g, sts, op, sts[op.inputs[0].name])


def strided_slice(g: Builder, sts: State, op: tf.Operation, x: str) -> str:
    """Returns the part of `x` that the subscripts of `op` select."""
    bounds = op.inputs[1:4]
    count = next((n for n in (static_size_of(g, sts[bound.name], 0) for bound in bounds) if n is not None), None)
    if count is None:
        raise ConversionError("the number of its subscripts must be known at conversion time")
    begin, end, strides = (_bound_elements(g, sts, bound, count) for bound in bounds)
    subscripts = list(_subscripts(op, count))
    ranges = []
    for s in subscripts:
        if s.kind != "range":
            continue
        first = None if _has_bit(op.get_attr("begin_mask"), s.position) else begin[s.position]
        last = None if _has_bit(op.get_attr("end_mask"), s.position) else end[s.position]
        limits = _onnx_limits(g, x, s.axis, first, last, strides[s.position])
        if (*limits, strides[s.position]) != (0, END, 1):
            ranges.append((*limits, axes.positive_axis(g, x, s.axis), strides[s.position]))
    if ranges:
        x = g.op.Slice(x, *(vector(g, column) for column in zip(*ranges, strict=True)))
    # The axis farthest from its end of the shape goes first, so that dropping it does not renumber the others.
    for s in sorted((s for s in subscripts if s.kind == "index"), key=lambda s: -abs(s.axis)):
        x = g.op.Gather(x, begin[s.position], axis=axes.positive_axis(g, x, s.axis))
    new_axes = [s.axis for s in subscripts if s.kind == "new"]
    return g.op.Unsqueeze(x, new_axes) if new_axes else x


@dataclass(frozen=True)
class _Subscript:
    """One entry between the brackets of `x[...]`, other than the ellipsis."""

    #: Its index in the op's begin, end and strides.
    position: int
    #: "range" for `a:b:c`, "index" for a single index, or "new" for `tf.newaxis`.
    kind: str
    #: The axis of the input, or of the result if the axis is new. After an ellipsis it counts from the end.
    axis: int


def _has_bit(mask: int, position: int) -> bool:
    return bool(mask >> position & 1)


def _subscripts(op: tf.Operation, count: int) -> Iterator[_Subscript]:
    """Decodes the op's masks into subscripts."""
    ellipsis_mask, new_mask, index_mask = (op.get_attr(f"{m}_mask") for m in ("ellipsis", "new_axis", "shrink_axis"))
    ellipsis = next((i for i in range(count) if _has_bit(ellipsis_mask, i)), count)
    before_ellipsis, after_ellipsis = range(ellipsis), range(count - 1, ellipsis, -1)
    for positions, first, step in ((before_ellipsis, 0, 1), (after_ellipsis, -1, -1)):
        input_axis = result_axis = first
        for i in positions:
            if _has_bit(new_mask, i):
                yield _Subscript(i, "new", result_axis)
                result_axis += step
            elif _has_bit(index_mask, i):
                yield _Subscript(i, "index", input_axis)
                input_axis += step
            else:
                yield _Subscript(i, "range", input_axis)
                input_axis += step
                result_axis += step


def _bound_elements(g: Builder, sts: State, bounds: tf.Tensor, count: int) -> list[Any]:
    """Returns the elements of begin, end or strides: a number for each constant, and else an int64 scalar."""
    known = g.get_constant(sts[bounds.name])
    if known is not None:
        return list(known.tolist())
    if bounds.op.type == "Pack":  # Reading the Pack's inputs saves a loop's body the nodes that pack and unpack them.
        values = [as_int64(g, part) for part in operands(sts, bounds.op)]
    else:
        values = [g.op.Gather(as_int64(g, sts[bounds.name]), index) for index in range(count)]
    return [value if (number := g.get_constant(value)) is None else int(number) for value in values]


def _onnx_limits(g: Builder, x: str, axis: int, first: Any, last: Any, step: Any) -> tuple[Any, Any]:
    """Returns the start and the end with which Slice computes Python's `first:last:step`."""
    if isinstance(step, int) and step > 0:
        return 0 if first is None else first, END if last is None else last
    size, backwards = size_of(g, x, axis), g.op.Less(step, 0)
    if last is None:
        last = g.op.Where(backwards, BEFORE_START, END)
    elif isinstance(last, str) or last >= 2**31 - 1:  # Backwards, onnxruntime reads the largest int as "no end".
        last = g.op.Min(last, size)
    if first is None:
        return g.op.Where(backwards, -1, 0), last
    if isinstance(first, str) or first < 0:
        # A backward slice that starts before the first element is empty in Python, but holds that element in ONNX.
        last = g.op.Where(g.op.And(backwards, g.op.Less(first, g.op.Neg(size))), 0, last)
    return first, last
