"""Translates PyTorch's dtypes, sizes and tensors into NumPy's. A complex tensor becomes real, with a last axis of 2."""

from __future__ import annotations

from typing import Any

import numpy as np
import sympy
import torch

from yobx._errors import ConversionError
from yobx.builder.blob import for_blob
from yobx.builder.dtypes import BFLOAT16, BOOL, FLOAT64, INT64, DType
from yobx.torch.internals.tensors import FakeTensor, copy_on_write_clone, data_address

_PLAIN = "bool", "int8", "int16", "int32", "int64", "uint8", "uint16", "uint32", "uint64", "float16", "float32"
_DTYPES = {torch.bfloat16: BFLOAT16, **{getattr(torch, name): np.dtype(name) for name in (*_PLAIN, "float64")}}
NUMBERS = bool, int, float, torch.SymBool, torch.SymInt, torch.SymFloat


def numpy_dtype(dtype: torch.dtype) -> DType:
    """Returns the matching NumPy dtype. For a complex dtype, it returns the dtype of the real and imaginary parts."""
    if dtype.to_real() not in _DTYPES:
        raise ConversionError(f"the dtype {dtype} is not supported")
    return _DTYPES[dtype.to_real()]


def dtype_of(value: Any) -> DType:
    """Returns the NumPy dtype of a tensor, or of a number that may be symbolic. It refuses what yobx cannot store."""
    if not isinstance(value, torch.Tensor):
        if isinstance(value, bool | torch.SymBool):
            return BOOL
        return INT64 if isinstance(value, int | torch.SymInt) else FLOAT64
    if value.layout != torch.strided or value.is_nested:
        raise ConversionError("sparse and nested tensors are not supported")
    return numpy_dtype(value.dtype)


def is_complex(value: Any) -> bool:
    return isinstance(value, complex) or (isinstance(value, torch.Tensor) and value.is_complex())


def static_size(size: int | torch.SymInt) -> int | None:
    """Returns the size, or None if it is dynamic. Calling `int` instead would fix a dynamic size at its example."""
    if isinstance(size, int):
        return size
    return int(size.node.expr) if size.node.expr.is_number else None


def size_expression(size: int | torch.SymInt) -> Any:
    """Returns a static or a dynamic size as a SymPy expression."""
    return sympy.Integer(size) if isinstance(size, int) else size.node.expr


def static_shape(value: Any) -> list[int | None]:
    """Returns a tensor's shape, with None for each dynamic size. Anything but a tensor counts as a scalar."""
    return [*map(static_size, value.shape)] if isinstance(value, torch.Tensor) else []


def snapshot(tensor: torch.Tensor) -> np.ndarray:
    """Returns an array that keeps the tensor's present values. It shares memory until PyTorch writes to the tensor."""
    dtype = dtype_of(tensor)
    tensor = tensor.detach()
    if tensor.is_meta or isinstance(tensor, FakeTensor):
        raise ConversionError("it has no data, being a meta or a fake tensor")
    if type(tensor) is not torch.Tensor:
        raise ConversionError(f"the tensor subclass {type(tensor).__name__} is not supported")
    tensor = tensor.resolve_conj().resolve_neg()
    storage = tensor.untyped_storage()
    if tensor.is_complex():
        tensor = torch.view_as_real(tensor)
    # Memory that NumPy, a file or another process shares may change without PyTorch's knowledge, so it is copied.
    is_own = tensor.device.type == "cpu" and storage.resizable() and not storage.is_shared()
    held = copy_on_write_clone(tensor) if is_own else tensor.to("cpu", copy=True)
    maker = for_blob(data_address(held), held.shape).strides(held.stride()).options(dtype).context(held)
    return maker.storage_offset(int(held.storage_offset())).make_tensor()


def as_array(value: Any) -> np.ndarray:
    """Copies a tensor or a number into an array."""
    return snapshot(value.detach().clone()) if isinstance(value, torch.Tensor) else np.array(value, dtype_of(value))


def as_tensor(array: Any, like: torch.Tensor | None = None) -> torch.Tensor:
    """Copies an array into a tensor. Given `like`, the result is on the same device, and is complex if `like` is."""
    array = np.array(array, order="C")
    if array.dtype == BFLOAT16:
        tensor = torch.from_numpy(array.view(np.int16)).view(torch.bfloat16)
    else:
        tensor = torch.from_numpy(array)
    if like is None:
        return tensor
    return (torch.view_as_complex(tensor) if like.is_complex() else tensor).to(like.device)
