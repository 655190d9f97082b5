"""PyTorch's dtypes, sizes and tensors in NumPy's terms. A complex tensor has a last axis of 2."""

from __future__ import annotations

from typing import Any

import numpy as np
import torch

from yobx._errors import ConversionError
from yobx.builder.blob import for_blob
from yobx.builder.dtypes import BFLOAT16, BOOL, FLOAT64, INT64, DType

_PLAIN = "bool", "int8", "int16", "int32", "int64", "uint8", "uint16", "uint32", "uint64", "float16", "float32"
_DTYPES = {torch.bfloat16: BFLOAT16, **{getattr(torch, name): np.dtype(name) for name in (*_PLAIN, "float64")}}
NUMBERS = bool, int, float, torch.SymBool, torch.SymInt, torch.SymFloat


def numpy_dtype(dtype: torch.dtype) -> DType:
    """For a complex dtype, that of its parts."""
    if dtype.to_real() not in _DTYPES:
        raise ConversionError(f"the dtype {dtype} is not supported")
    return _DTYPES[dtype.to_real()]


def dtype_of(value: Any) -> DType:
    """Of a tensor, or of a number that may be symbolic."""
    if not isinstance(value, torch.Tensor):
        return (
            BOOL
            if isinstance(value, bool | torch.SymBool)
            else INT64
            if isinstance(value, int | torch.SymInt)
            else FLOAT64
        )
    if value.layout != torch.strided or value.is_nested:
        raise ConversionError("sparse and nested tensors are not supported")
    return numpy_dtype(value.dtype)


def is_complex(value: Any) -> bool:
    return isinstance(value, complex) or (isinstance(value, torch.Tensor) and value.is_complex())


def static(size: int | torch.SymInt) -> int | None:
    """Without making a symbolic size static, as `int` would."""
    return size if isinstance(size, int) else int(size.node.expr) if size.node.expr.is_number else None


def static_shape(value: Any) -> list[int | None]:
    return [*map(static, value.shape)] if isinstance(value, torch.Tensor) else []


def snapshot(tensor: torch.Tensor) -> np.ndarray:
    """An array that keeps these values. It shares their memory until PyTorch writes to the tensor."""
    dtype, tensor = dtype_of(tensor), tensor.detach()
    if tensor.is_meta or isinstance(tensor, torch._subclasses.FakeTensor):
        raise ConversionError("it has no data, being a meta or a fake tensor")
    if type(tensor) is not torch.Tensor:
        raise ConversionError(f"the tensor subclass {type(tensor).__name__} is not supported")
    tensor = tensor.resolve_conj().resolve_neg()
    tensor, storage = torch.view_as_real(tensor) if tensor.is_complex() else tensor, tensor.untyped_storage()
    # Memory that NumPy, a file or another process shares may change without PyTorch's knowing.
    is_own = tensor.device.type == "cpu" and storage.resizable() and not storage.is_shared()
    held = torch._lazy_clone(tensor) if is_own else tensor.to("cpu", copy=True)
    maker = for_blob(torch._C._data_address(held), held.shape).strides(held.stride()).options(dtype).context(held)
    return maker.storage_offset(int(held.storage_offset())).make_tensor()


def as_array(value: Any) -> np.ndarray:
    """A copy of a tensor or a number."""
    return snapshot(value.detach().clone()) if isinstance(value, torch.Tensor) else np.array(value, dtype_of(value))


def as_tensor(array: Any, like: torch.Tensor | None = None) -> torch.Tensor:
    """A copy. With `like`, it is on that device, and complex if that is."""
    array = np.array(array, order="C")
    tensor = (
        torch.from_numpy(array.view(np.int16)).view(torch.bfloat16)
        if array.dtype == BFLOAT16
        else torch.from_numpy(array)
    )
    if like is None:
        return tensor
    return (torch.view_as_complex(tensor) if like.is_complex() else tensor).to(like.device)
