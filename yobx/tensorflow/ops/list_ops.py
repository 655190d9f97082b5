"""The TensorList ops, which implement `tf.TensorArray`, and so `map_fn`, `scan` and Keras's recurrent layers."""

from __future__ import annotations

from dataclasses import replace

import numpy as np
import tensorflow as tf

from yobx._errors import ConversionError
from yobx.builder.axes import END, as_int64, known_rank, reshape, size_of, vector, zeros
from yobx.tensorflow.ops.common import Builder, State, attribute, operands
from yobx.tensorflow.registry import built_in
from yobx.tensorflow.translation.bindings import VariantValue, numpy_dtype
from yobx.tensorflow.translation.tensor_lists import TensorList, Write, has_length_one


def _new_list(g: Builder, op: tf.Operation, length: str, element_shape: str) -> TensorList:
    dtype = op.get_attr("element_dtype")
    if dtype == tf.variant:  # The elements are rows of a ragged tensor, and bring their own dtype and shape.
        dtype, element_shape = tf.float32, g.constant(-1)
    return TensorList(numpy_dtype(dtype), g.op.Cast(length, to=np.int32), as_int64(g, element_shape))


def _settled_input(g: Builder, sts: State, op: tf.Operation) -> TensorList:
    """Returns the op's input list with its pending writes applied.

    The result replaces the list in `sts`, so that later ops do not apply those writes again.
    """
    name = op.inputs[0].name
    sts[name] = sts[name].with_writes_applied(g)
    return sts[name]


def _readable_input(
    g: Builder, sts: State, op: tf.Operation, element_shape: str | None, shape: tf.TensorShape
) -> TensorList:
    """Returns the op's input list with its pending writes applied, and with rows to read.

    A list that was never written to gets rows of zeros. Their shape is the one that the list or the op's
    `element_shape` declares. If neither declares a rank, it is `shape`, which TensorFlow inferred.
    """
    items = _settled_input(g, sts, op)
    if items.rows is not None:
        return items
    known = [as_int64(g, x) for x in (items.declared, element_shape) if x is not None and g.get_rank(x) == 1]
    known = known or [g.constant([-1 if size is None else size for size in shape or ()], np.int64)]
    # TensorFlow fails if a size is still unknown, so any size will do. Abs turns -1 into 1, which broadcasts.
    return replace(items, rows=zeros(g, vector(g, [items.length, g.op.Abs(g.op.Max(*known))]), items.dtype))


@built_in("TensorListReserve")
def convert_reserve(g: Builder, sts: State, outputs: list[str], op: tf.Operation) -> TensorList:
    element_shape, length = operands(sts, op)
    return _new_list(g, op, g.op.Reshape(length, []), element_shape)


@built_in("EmptyTensorList")
def convert_empty(g: Builder, sts: State, outputs: list[str], op: tf.Operation) -> TensorList:
    return _new_list(g, op, g.constant(0), sts[op.inputs[0].name])


@built_in("TensorListFromTensor")
def convert_from_tensor(g: Builder, sts: State, outputs: list[str], op: tf.Operation) -> TensorList:
    x, element_shape = operands(sts, op)
    if isinstance(x, TensorList):
        return x
    known_rank(g, x)  # Refuses a tensor of unknown rank.
    return replace(_new_list(g, op, size_of(g, x, 0), element_shape), rows=x)


@built_in("TensorListSplit")
def convert_split(g: Builder, sts: State, outputs: list[str], op: tf.Operation) -> TensorList:
    x, element_shape, lengths = operands(sts, op)
    return split(g, x, lengths, element_shape)


def split(g: Builder, x: str, lengths: str, element_shape: str) -> TensorList:
    """Splits `x` along its first axis into a list of elements of these lengths."""
    count, rest = size_of(g, lengths, 0), [size_of(g, x, axis) for axis in range(1, known_rank(g, x))]
    items = TensorList(g.get_type(x), g.op.Cast(count, to=np.int32), as_int64(g, element_shape))
    known = g.get_constant(lengths)
    if known is not None and len(set(known.tolist())) == 1:
        return replace(items, rows=reshape(g, x, vector(g, [count, known[0], *rest])))
    offsets = g.op.Range(0, g.op.Max(g.op.ReduceMax(lengths, keepdims=0), 0), 1)
    indices = g.op.Add(g.op.Unsqueeze(g.op.CumSum(lengths, 0, exclusive=1), [1]), offsets)
    trailing_sizes = g.op.Expand(vector(g, rest), vector(g, [count, len(rest)]))
    sizes = g.op.Concat(g.op.Unsqueeze(lengths, [1]), trailing_sizes, axis=1)
    return replace(
        items, rows=g.op.Gather(x, g.op.Min(indices, g.op.Sub(size_of(g, x, 0), 1))), sizes=sizes, is_ragged=True
    )


def _write(g: Builder, items: TensorList, indices: str, values: str) -> TensorList:
    """Returns the list with one more pending write."""
    declared, leading = g.get_constant(items.declared), [None] * known_rank(g, indices)
    if declared is not None and declared.ndim:  # TensorFlow checks this when it writes.
        g.annotate(values, shape=[*leading, *(None if size < 0 else size for size in declared.tolist())])
    write = Write(indices, values)
    write.element_shape(g)  # Refuses elements of unknown rank.
    return items.with_writes(write)


@built_in("TensorListSetItem")
def convert_set_item(g: Builder, sts: State, outputs: list[str], op: tf.Operation) -> TensorList:
    items, index, item = operands(sts, op)
    index = g.op.Reshape(index, [])
    if isinstance(item, VariantValue):
        item = item.value
    if not isinstance(item, str):
        raise ConversionError("the elements of a TensorArray must be tensors")
    if attribute(op, "resize_if_index_out_of_bounds"):
        items = replace(items, length=g.op.Max(items.length, g.op.Add(index, 1)))
    elif has_length_one(g, items):
        known_rank(g, item)  # Refuses an element of unknown rank.
        return TensorList(items.dtype, items.length, items.declared, g.op.Unsqueeze(item, [0]))
    return _write(g, items, index, item)


@built_in("TensorListPushBack")
def convert_push_back(g: Builder, sts: State, outputs: list[str], op: tf.Operation) -> TensorList:
    items, item = operands(sts, op)
    return _write(g, replace(items, length=g.op.Add(items.length, 1)), items.length, item)


@built_in("TensorListScatter", "TensorListScatterV2", "TensorListScatterIntoExistingList")
def convert_scatter(g: Builder, sts: State, outputs: list[str], op: tf.Operation) -> TensorList:
    if op.type == "TensorListScatterIntoExistingList":
        items, x, indices = operands(sts, op)
    else:
        x, indices, element_shape, *length = operands(sts, op)
        items = _new_list(g, op, g.op.Max(*length, 0) if length else g.constant(0), element_shape)
    ends = g.op.Concat(g.op.Unsqueeze(items.length, [0]), g.op.Add(indices, 1), axis=0)
    return _write(g, replace(items, length=g.op.ReduceMax(ends, keepdims=0)), indices, x)


@built_in("TensorListResize")
def convert_resize(g: Builder, sts: State, outputs: list[str], op: tf.Operation) -> TensorList:
    return _settled_input(g, sts, op).resized(g, sts[op.inputs[1].name])


@built_in("TensorListLength")
def convert_length(g: Builder, sts: State, outputs: list[str], op: tf.Operation) -> str:
    return sts[op.inputs[0].name].length


@built_in("TensorListElementShape")
def convert_element_shape(g: Builder, sts: State, outputs: list[str], op: tf.Operation) -> str:
    return g.op.Cast(sts[op.inputs[0].name].declared, to=numpy_dtype(op.outputs[0].dtype))


@built_in("TensorListGetItem")
def convert_get_item(g: Builder, sts: State, outputs: list[str], op: tf.Operation) -> str | VariantValue:
    _, index, element_shape = operands(sts, op)
    if op.outputs[0].dtype == tf.variant:
        return VariantValue(
            _readable_input(g, sts, op, None, tf.TensorShape([None])).picked(g, g.op.Reshape(index, []))
        )
    return _readable_input(g, sts, op, element_shape, op.outputs[0].shape).picked(g, g.op.Reshape(index, []))


@built_in("TensorListPopBack")
def convert_pop_back(g: Builder, sts: State, outputs: list[str], op: tf.Operation) -> tuple[TensorList, str]:
    items = _readable_input(g, sts, op, sts[op.inputs[1].name], op.outputs[1].shape)
    last = g.op.Sub(items.length, 1)
    return _settled_input(g, sts, op).resized(g, last), items.picked(g, last)


@built_in("TensorListStack", "TensorListGather")
def convert_stack(g: Builder, sts: State, outputs: list[str], op: tf.Operation) -> str | TensorList:
    _, *indices, element_shape = operands(sts, op)
    if op.outputs[0].dtype == tf.variant and not indices:
        return _settled_input(g, sts, op)
    items = _readable_input(g, sts, op, element_shape, op.outputs[0].shape[1:])
    return items.picked(g, indices[0] if indices else None)


@built_in("TensorListConcat", "TensorListConcatV2")
def convert_concat(g: Builder, sts: State, outputs: list[str], op: tf.Operation) -> tuple[str, str]:
    _, element_shape, leading = operands(sts, op) if op.type.endswith("V2") else (None, None, None)
    if leading is not None and g.get_shape(leading) != (0,):
        raise ConversionError("it gives sizes for elements that were never written")
    items = _readable_input(g, sts, op, element_shape, op.outputs[0].shape.with_rank_at_least(1) or tf.TensorShape([0]))
    return concatenated(g, items)


def concatenated(g: Builder, items: TensorList) -> tuple[str, str]:
    """Concatenates the elements of a list along their first axis. Returns the result and each element's length.

    The list must have no pending writes.
    """
    assert items.rows is not None
    count, width, *rest = (size_of(g, items.rows, axis) for axis in range(known_rank(g, items.rows)))
    joined = reshape(g, items.rows, vector(g, [g.op.Mul(count, width), *rest]))
    if not items.is_ragged:
        return joined, g.op.Expand(width, vector(g, [count]))
    sizes = items.element_sizes(g)
    lengths = g.op.Gather(sizes, 0, axis=1)
    is_element = g.op.Less(g.op.Range(0, width, 1), g.op.Unsqueeze(lengths, [1]))
    joined = g.op.Gather(joined, g.op.Squeeze(g.op.NonZero(g.op.Reshape(is_element, [-1])), [0]))
    if rest:
        ends = g.op.Slice(g.op.ReduceMax(sizes, [0], keepdims=0), [1], [END])
        joined = g.op.Slice(joined, [0] * len(rest), g.op.Where(g.op.Less(ends, 0), END, ends), range(1, 1 + len(rest)))
    return joined, lengths
