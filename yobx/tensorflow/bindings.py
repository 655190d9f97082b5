"""What `sts` holds for a tensor that is not one ONNX value."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np
import tensorflow as tf

from yobx._errors import ConversionError
from yobx.builder.blob import for_blob
from yobx.builder.dtypes import DType
from yobx.builder.protocol import Dim, Shape
from yobx.builder.protocol import GraphBuilderExtendedProtocol as Builder


def is_plain(dtype: tf.DType) -> bool:
    """Whether a tensor of this dtype is one ONNX value."""
    return dtype in _PLAIN


def numpy_dtype(dtype: tf.DType) -> DType:
    if dtype not in _PLAIN:
        raise ConversionError(f"{dtype.name} values are not supported")
    return _PLAIN[dtype]


_PLAIN = {
    dtype: np.dtype(dtype.as_numpy_dtype)
    for dtype in (
        *(tf.bool, tf.string, tf.bfloat16, tf.float16, tf.float32, tf.float64),
        *(tf.int8, tf.int16, tf.int32, tf.int64, tf.uint8, tf.uint16, tf.uint32, tf.uint64),
    )
}


def stored_type(dtype: tf.DType, shape: Sequence[Dim] | None) -> tuple[DType, Shape | None]:
    """The dtype and shape of a tensor's ONNX value. A complex one has its two parts along one more axis."""
    stored, parts = _stored_dtype(dtype)
    return stored, None if shape is None else (*shape, *parts)


@cache
def _stored_dtype(dtype: tf.DType) -> tuple[DType, tuple[int, ...]]:
    return numpy_dtype(dtype.real_dtype), (2,) * dtype.is_complex


def as_pairs(array: np.ndarray) -> np.ndarray:
    """A complex array as it is stored; any other as it is."""
    return np.asarray(array, order="C")[..., None].view(array.real.dtype) if array.dtype.kind == "c" else array


def read_variable(handle: tf.Tensor, dtype: tf.DType) -> tf.Tensor:
    """What the variable holds now, without a copy."""
    with tf.init_scope():
        return tf.raw_ops.ReadVariableOp(resource=handle, dtype=dtype)


def stored_array(tensor: tf.Tensor) -> np.ndarray:
    """A view of an eager tensor."""
    return as_pairs(np.asarray(tensor, None if tensor.dtype.is_complex else numpy_dtype(tensor.dtype)))


def add_weight(g: Builder, name: str, tensor: tf.Tensor) -> str:
    """Shares the tensor's memory. TensorFlow copies a variable before it writes to one that is shared: a snapshot."""
    array = stored_array(tensor)
    if tensor.dtype != tf.string:
        array = for_blob(array, array.shape).context(tensor).make_tensor()
    return g.make_initializer(g.unique_name(name), array)


class Binding:
    """Known at conversion time, and passed on by name through identities and calls."""

    def check(self, g: Builder, tensor: tf.Tensor) -> None:
        """Raises `ConversionError` unless this can stand for `tensor`."""


class Blocked(Binding):
    """The result of an op that was refused, where not even a stand-in value can be made."""


@dataclass(frozen=True)
class Kept(Binding):
    """A variant that holds one tensor: a row of a ragged tensor, or a result that a branch keeps for its gradient.

    It holds None in the other branches.
    """

    value: Any = None


class Resource(Binding):
    """A captured variable or table."""

    def __init__(self, handle: Any, name: str) -> None:
        self.handle = handle
        self.name = name
        self.was_assigned = self.was_looked_up = False
        #: Fills a new table as the function itself fills this one, given the dtypes of its keys and values or none.
        self.fill: Callable[..., Any] | None = None
        self._value: str | None = None
        self._table: tuple[np.ndarray, str] | None = None

    def check(self, g: Builder, tensor: tf.Tensor) -> None:
        if tensor.dtype != tf.resource:
            raise ConversionError(f"its converter gave a resource where TensorFlow has {tensor.dtype.name}")

    def captured_value(self, g: Builder, dtype: tf.DType) -> str:
        """What the variable holds now, which is stored once however often it is read."""
        if self._value is None:
            self._value = add_weight(g, self.name, read_variable(self.handle, dtype))
        return self._value

    def captured_table(self, g: Builder, key_dtype: tf.DType, value_dtype: tf.DType) -> tuple[np.ndarray, str]:
        """The table's keys, sorted since their own order varies, and its values."""
        if self.handle is None and self.fill is None:
            raise ConversionError("its table must be filled before it is looked up")
        self.was_looked_up = True
        if self._table is None:
            with tf.init_scope():
                handle = self.handle if self.fill is None else self.fill(key_dtype, value_dtype)
                keys, values = tf.raw_ops.LookupTableExportV2(table_handle=handle, Tkeys=key_dtype, Tvalues=value_dtype)
            if keys.shape.rank != 1 or not (key_dtype.is_integer or key_dtype == tf.string):
                raise ConversionError("its table must map single strings or integers, and not be a DenseHashTable")
            order = np.argsort(keys.numpy())
            self._table = keys.numpy()[order], g.make_initializer(g.unique_name(self.name), values.numpy()[order])
        return self._table
