"""Lookups in a table whose contents are known at conversion time."""

from __future__ import annotations

import tensorflow as tf

from yobx._errors import ConversionError
from yobx.lowering.tables import look_up
from yobx.tensorflow.ops.common import Builder, State, attribute, operands, run_eagerly
from yobx.tensorflow.registry import built_in
from yobx.tensorflow.translation.bindings import Resource

_LINE_NUMBER = tf.lookup.TextFileIndex.LINE_NUMBER


@built_in("LookupTableFindV2")
def convert_find(g: Builder, sts: State, outputs: list[str], op: tf.Operation) -> str:
    _, queries, default = operands(sts, op)
    keys, values = sts.resource(op.inputs[0]).captured_table(g, op.inputs[1].dtype, op.inputs[2].dtype)
    return look_up(g, keys, values, queries, default)


@built_in("LookupTableSizeV2")
def convert_size(g: Builder, sts: State, outputs: list[str], op: tf.Operation) -> str:
    table = sts.resource(op.inputs[0])
    table.was_looked_up = True
    with tf.init_scope():
        return g.constant(_size(table.handle if table.fill is None else table.fill()))


def _size(handle: tf.Tensor | None) -> int:
    with tf.init_scope():
        return 0 if handle is None else int(tf.raw_ops.LookupTableSizeV2(table_handle=handle))


@built_in("HashTableV2")
def convert_new_table(g: Builder, sts: State, outputs: list[str], op: tf.Operation) -> Resource:
    """Returns the op's table. Ops with the same shared name get one table, which this process may have filled."""
    name = attribute(op, "shared_name") or (op.name if op.get_attr("use_node_name_sharing") else "")
    if not name:
        return Resource(None, op.name)
    container = attribute(op, "container")
    key = container, name
    if key not in sts.shared.tables:
        with tf.init_scope():
            key_dtype, value_dtype = op.get_attr("key_dtype"), op.get_attr("value_dtype")
            handle = tf.raw_ops.HashTableV2(
                container=container, shared_name=name, key_dtype=key_dtype, value_dtype=value_dtype
            )
        sts.shared.tables[key] = Resource(handle if _size(handle) else None, op.name)
    return sts.shared.tables[key]


@built_in("LookupTableImportV2", "InitializeTableV2", "InitializeTableFromTextFileV2")
def convert_fill(g: Builder, sts: State, outputs: list[str], op: tf.Operation) -> None:
    """Records how the function fills a table that it creates, so that a lookup can fill a copy at conversion time."""
    table, values = sts.resource(op.inputs[0]), [g.get_constant(sts[tensor.name]) for tensor in op.inputs[1:]]
    if not sts.always_runs or table.was_looked_up or any(value is None for value in values):
        raise ConversionError("it must fill its table with constants, outside branches and loops, before any lookup")

    if op.type.startswith("Initialize") and _size(table.handle):  # TensorFlow keeps what the first call read.
        return
    default_dtypes = [tensor.dtype for tensor in op.inputs[1:]]
    if "TextFile" in op.type:  # Only a lookup reveals the dtype of a column. Strings will do to count the entries.
        default_dtypes = [
            tf.int64 if op.get_attr(name) == _LINE_NUMBER else tf.string for name in ("key_index", "value_index")
        ]

    def fill(key_dtype: tf.DType = default_dtypes[0], value_dtype: tf.DType = default_dtypes[1]) -> tf.Tensor:
        handle = tf.raw_ops.AnonymousHashTable(key_dtype=key_dtype, value_dtype=value_dtype)
        run_eagerly(op, [handle, *values])
        return handle

    table.fill = fill
