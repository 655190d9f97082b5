"""Rewrites TensorFlow 1's TensorArray ops as TensorList ops.

The old ops change an array behind a handle, and pass a dummy `flow` from one to the next, which keeps them in order.
Here the flow is the list itself, and the handle is only the op that made the array.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, TypeAlias

import tensorflow as tf

from yobx.tensorflow.analysis.nested_functions import before_identities

_Op: TypeAlias = tf.Operation


def _element_shape(*ops: _Op) -> Any:
    return _first_known(*(tf.TensorShape(op.get_attr("element_shape")) for op in ops))


def _first_known(*shapes: tf.TensorShape) -> Any:
    """Returns the first shape that has a rank, as list ops take it: -1 is an unknown size, or alone an unknown rank."""
    known = next((shape for shape in shapes if shape.rank is not None), None)
    return -1 if known is None else tf.constant([-1 if size is None else size for size in known], tf.int32)


def _new(op: _Op, size: tf.Tensor) -> list[Any]:
    dtype = op.get_attr("dtype")
    return [op, tf.raw_ops.TensorListReserve(element_shape=_element_shape(op), num_elements=size, element_dtype=dtype)]


def _write(op: _Op, array: _Op, index: tf.Tensor, item: tf.Tensor, items: tf.Tensor) -> tf.Tensor:
    grows = array.get_attr("dynamic_size")
    return tf.raw_ops.TensorListSetItem(input_handle=items, index=index, item=item, resize_if_index_out_of_bounds=grows)


def _read(op: _Op, array: _Op, index: tf.Tensor, items: tf.Tensor) -> tf.Tensor:
    return tf.raw_ops.TensorListGetItem(input_handle=items, index=index, **_element_type(op, array))


def _gather(op: _Op, array: _Op, indices: tf.Tensor, items: tf.Tensor) -> tf.Tensor:
    end = _end_of_range(indices)
    if end is not None and end.op.type == "TensorListLength" and end.op.inputs[0] is items:
        return tf.raw_ops.TensorListStack(input_handle=items, **_element_type(op, array, op))
    return tf.raw_ops.TensorListGather(input_handle=items, indices=indices, **_element_type(op, array, op))


def _scatter(op: _Op, array: _Op, indices: tf.Tensor, rows: tf.Tensor, items: tf.Tensor) -> tf.Tensor:
    end = _end_of_range(indices)
    if end is not None and items.op.type == "TensorListReserve" and _is_row_count(items.op.inputs[1], rows):
        return tf.raw_ops.TensorListFromTensor(tensor=rows, element_shape=_first_known(rows.shape[1:]))
    return tf.raw_ops.TensorListScatterIntoExistingList(input_handle=items, tensor=rows, indices=indices)


def _concat(op: _Op, array: _Op, items: tf.Tensor) -> Any:
    unwritten = tf.constant([], tf.int64)
    return list(tf.raw_ops.TensorListConcatV2(input_handle=items, leading_dims=unwritten, **_element_type(op)))


def _split(op: _Op, array: _Op, x: tf.Tensor, lengths: tf.Tensor, items: tf.Tensor) -> tf.Tensor:
    return tf.raw_ops.TensorListSplit(tensor=x, element_shape=-1, lengths=lengths)


def _element_type(op: _Op, *shaped: _Op) -> dict[str, Any]:
    """Returns the element dtype of `op` and the first known element shape in `shaped`, as a list op's arguments."""
    return {"element_shape": _element_shape(*shaped), "element_dtype": op.get_attr("dtype")}


def _end_of_range(indices: tf.Tensor) -> tf.Tensor | None:
    """Returns `n` if the indices are `tf.range(n)`, and otherwise None."""
    is_plain = indices.op.type == "Range" and [_constant_value(x) for x in indices.op.inputs[::2]] == [0, 1]
    return indices.op.inputs[1] if is_plain else None


def _is_row_count(size: tf.Tensor, x: tf.Tensor) -> bool:
    """Whether `size` is `len(x)`."""
    if size.op.type != "StridedSlice" or size.op.get_attr("shrink_axis_mask") != 1 or size.op.get_attr("begin_mask"):
        return x.shape.rank is not None and x.shape[0] is not None and _constant_value(size) == x.shape[0]
    shape, start = size.op.inputs[:2]
    return shape.op.type == "Shape" and before_identities(shape.op.inputs[0]) is x and _constant_value(start) == [0]


def _constant_value(x: tf.Tensor) -> Any:
    return tf.get_static_value(x).tolist() if x.op.type == "Const" else None


TENSOR_ARRAY_OPS: dict[str, Callable[..., Any]] = {
    "TensorArrayV3": _new,
    "TensorArrayWriteV3": _write,
    "TensorArrayReadV3": _read,
    "TensorArrayGatherV3": _gather,
    "TensorArrayScatterV3": _scatter,
    "TensorArrayConcatV3": _concat,
    "TensorArraySplitV3": _split,
    "TensorArraySizeV3": lambda op, array, items: tf.raw_ops.TensorListLength(input_handle=items),
    "TensorArrayCloseV3": lambda op, array: [],
}
