"""NumPy dtypes, which the builder uses throughout, and their ONNX element types."""

from __future__ import annotations

from functools import cache
from typing import Any, TypeAlias

import ml_dtypes
import numpy as np
import onnx

from yobx._errors import ArgumentError

DType: TypeAlias = np.dtype[Any]

BOOL: DType = np.dtype(bool)
STRING: DType = np.dtype(object)
INT32: DType = np.dtype(np.int32)
INT64: DType = np.dtype(np.int64)
BFLOAT16: DType = np.dtype(ml_dtypes.bfloat16)
FLOAT16: DType = np.dtype(np.float16)
FLOAT32: DType = np.dtype(np.float32)
FLOAT64: DType = np.dtype(np.float64)


def as_dtype(dtype: Any) -> DType:
    """Returns the NumPy dtype for a NumPy dtype, a scalar type or an ONNX element type."""
    try:
        if isinstance(dtype, int):
            return onnx.helper.tensor_dtype_to_np_dtype(dtype)
        result = np.dtype(dtype)
    except (KeyError, TypeError):
        raise ArgumentError(f"{dtype!r} is neither a NumPy dtype nor an ONNX element type") from None
    return STRING if result.kind in "SUT" else result


@cache
def element_type(dtype: DType) -> int:
    """Returns the `TensorProto` data type of a dtype, or raises `ArgumentError` if ONNX has none."""
    try:
        return int(onnx.helper.np_dtype_to_tensor_dtype(dtype))
    except ValueError:
        raise ArgumentError(f"ONNX has no element type for {dtype}") from None


@cache
def parse_type(text: str) -> DType | None:
    """Returns the dtype of a type string such as "tensor(float)", or None for a sequence, map or optional type."""
    if not text.startswith("tensor("):
        return None
    return as_dtype(onnx.TensorProto.DataType.Value(text.removeprefix("tensor(").removesuffix(")").upper()))


def is_float(dtype: DType) -> bool:
    return dtype.kind == "f" or dtype == BFLOAT16


def is_integer(dtype: DType) -> bool:
    return dtype.kind in "iu"


def is_streamable(dtype: DType) -> bool:
    """Whether an array's bytes can be written to an ONNX file as they are.

    That is so for NumPy's own numbers and for bfloat16. It is not so for strings, or for numbers of under eight bits.
    """
    return dtype.kind in "biufc" or dtype == BFLOAT16


def dtype_name(dtype: DType) -> str:
    return "string" if dtype == STRING else dtype.name


def as_array(value: Any, dtype: DType | None = None) -> np.ndarray:
    """Converts a Python or NumPy value to an array. An array that already has the dtype is not copied.

    Without `dtype`, Python floats become float32 and an empty list becomes int64. A value that an integer or boolean
    `dtype` cannot hold exactly raises `ArgumentError`.
    """
    array = np.asarray(value)
    if array.dtype.kind in "SUT":
        array = array.astype(object)
    if dtype is None:
        dtype = _default_dtype(value, array)
    if array.dtype == dtype:
        return array
    with np.errstate(all="ignore"):
        converted = array.astype(dtype)
    if not is_float(dtype) and dtype.kind != "c" and not np.array_equal(converted, array):
        raise ArgumentError(f"the constant {value!r} does not fit {dtype_name(dtype)}")
    return converted


def _default_dtype(value: Any, array: np.ndarray) -> DType:
    if array.dtype == FLOAT64 and not hasattr(value, "dtype"):  # NumPy reads Python floats and [] as float64.
        return FLOAT32 if array.size else INT64
    return array.dtype.newbyteorder("=")


def real_dtype(dtype: DType) -> DType:
    """Returns the dtype of a complex number's two parts, and any other dtype unchanged."""
    return np.dtype(f"f{dtype.itemsize // 2}") if dtype.kind == "c" else dtype


def as_pairs(array: np.ndarray) -> np.ndarray:
    """Returns a complex array as real and imaginary parts along a new last axis, and any other array unchanged."""
    return np.asarray(array, order="C")[..., None].view(array.real.dtype) if array.dtype.kind == "c" else array


def from_pairs(pairs: np.ndarray) -> np.ndarray:
    """Returns the complex array whose real and imaginary parts lie along the last axis of `pairs`."""
    return np.ascontiguousarray(pairs).view(f"c{2 * pairs.itemsize}")[..., 0]


def as_text(string: str | bytes) -> str:
    try:
        return string.decode() if isinstance(string, bytes) else string
    except UnicodeDecodeError:
        raise ArgumentError(f"ONNX's strings are UTF-8, and {string[:40]!r} is not") from None


def as_texts(array: np.ndarray) -> np.ndarray:
    """Returns an array of strings with every element as `str`, and any other array unchanged.

    Callers use this before they feed a runtime, since onnxruntime's Python API takes text and not `bytes`.
    """
    if array.dtype != STRING:
        return array
    return np.array([as_text(string) for string in array.flat], object).reshape(array.shape)


def as_bytes(strings: np.ndarray) -> np.ndarray:
    """Returns an array of strings with every element as UTF-8 `bytes`. The elements may be `str` or `bytes`."""
    items = [item.encode() if isinstance(item, str) else item for item in strings.reshape(-1).tolist()]
    return np.array(items, object).reshape(strings.shape)


def lowest(dtype: DType) -> np.generic:
    """Returns the lowest value of a dtype, which is -inf for floats."""
    return dtype.type(-np.inf if is_float(dtype) else np.iinfo(dtype).min)


def highest(dtype: DType) -> np.generic:
    """Returns the highest value of a dtype, which is inf for floats."""
    return dtype.type(np.inf if is_float(dtype) else np.iinfo(dtype).max)
