"""PyTorch's private API for fake tensors, which have a dtype and a shape but no data, and for the memory of tensors."""

from __future__ import annotations

import torch
from torch._guards import detect_fake_mode
from torch._subclasses.fake_tensor import FakeTensor, is_fake

__all__ = [
    "FakeTensor",
    "assert_at_run_time",
    "copy_on_write_clone",
    "data_address",
    "detect_fake_mode",
    "is_fake",
    "share_storage",
]


def assert_at_run_time(condition: torch.Tensor, reason: str) -> None:
    """Raises unless the scalar is true. In a trace it becomes a node, which the ONNX graph checks too."""
    torch._assert_async(condition, reason)


def copy_on_write_clone(tensor: torch.Tensor) -> torch.Tensor:
    """Returns a clone that shares the tensor's memory until PyTorch writes to either of them."""
    return torch._lazy_clone(tensor)


def data_address(tensor: torch.Tensor) -> int:
    """Returns the address at which the tensor's storage starts. `data_ptr` would copy a copy-on-write tensor first."""
    return torch._C._data_address(tensor)


def share_storage(one: torch.Tensor, other: torch.Tensor) -> bool:
    """Whether two tensors are views of one storage. It works for fake tensors too, which have no address."""
    first, second = one.untyped_storage(), other.untyped_storage()
    return first._cdata == second._cdata
