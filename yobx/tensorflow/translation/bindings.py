"""How TensorFlow's tensors are stored as ONNX values, and the bindings that `sts` holds for tensors that are not."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np
import tensorflow as tf

from yobx._errors import ConversionError
from yobx.builder.blob import for_blob
from yobx.builder.dtypes import DType, as_pairs
from yobx.builder.protocol import Dim, Shape
from yobx.builder.protocol import GraphBuilderExtendedProtocol as Builder

#: The objects behind a view take about this much memory, so a smaller weight is copied.
_BYTES_OF_VIEW = 2048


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
    """Returns the dtype and shape of a tensor's ONNX value. A complex tensor gets a last axis for its two parts."""
    stored, parts = _stored_dtype(dtype)
    return stored, None if shape is None else (*shape, *parts)


@cache
def _stored_dtype(dtype: tf.DType) -> tuple[DType, tuple[int, ...]]:
    return numpy_dtype(dtype.real_dtype), (2,) if dtype.is_complex else ()


def read_variable(handle: tf.Tensor, dtype: tf.DType) -> tf.Tensor:
    """Returns a variable's current value as an eager tensor, without a copy."""
    with tf.init_scope():
        return tf.raw_ops.ReadVariableOp(resource=handle, dtype=dtype)


def stored_array(tensor: tf.Tensor) -> np.ndarray:
    """Returns a view of an eager tensor, in the form of its ONNX value."""
    return as_pairs(np.asarray(tensor, None if tensor.dtype.is_complex else numpy_dtype(tensor.dtype)))


def add_weight(g: Builder, name: str, tensor: tf.Tensor) -> str:
    """Adds an initializer that shares the tensor's memory, and returns its name.

    The initializer is still a snapshot, since TensorFlow copies a shared variable before it writes to it.
    """
    array = stored_array(tensor)
    if array.nbytes <= _BYTES_OF_VIEW:
        array = array.copy()
    elif tensor.dtype != tf.string:
        array = for_blob(array, array.shape).context(tensor).make_tensor()
    return g.make_initializer(g.unique_name(name), array)


class Binding:
    """An entry of `sts` that exists only at conversion time. Identities and calls pass it on unchanged."""

    def check(self, g: Builder, tensor: tf.Tensor) -> None:
        """Raises `ConversionError` unless this binding can represent `tensor`."""


@dataclass(frozen=True)
class VariantValue(Binding):
    """A variant that holds one tensor: a row of a ragged tensor, or a result that a branch keeps for its gradient.

    In the branches that do not compute that result, `value` is None.
    """

    value: Any = None


class Resource(Binding):
    """A captured variable or table."""

    def __init__(self, handle: Any, name: str) -> None:
        self.handle = handle
        self.name = name
        self.was_assigned = self.was_looked_up = False
        #: For a table that the function itself fills, makes an eager table with the same contents and returns its
        #: handle. The dtypes of the keys and the values are its optional arguments.
        self.fill: Callable[..., Any] | None = None
        self._value: str | None = None
        self._table: tuple[np.ndarray, str] | None = None

    def check(self, g: Builder, tensor: tf.Tensor) -> None:
        if tensor.dtype != tf.resource:
            raise ConversionError(f"its converter gave a resource where TensorFlow has {tensor.dtype.name}")

    def captured_value(self, g: Builder, dtype: tf.DType) -> str:
        """Returns an initializer with the variable's value. It is stored once, however often it is read."""
        if self._value is None:
            self._value = add_weight(g, self.name, read_variable(self.handle, dtype))
        return self._value

    def captured_table(self, g: Builder, key_dtype: tf.DType, value_dtype: tf.DType) -> tuple[np.ndarray, str]:
        """Returns the table's keys and an initializer of its values, sorted by key since TensorFlow's order varies."""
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
