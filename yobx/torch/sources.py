"""Recognises PyTorch's sources, and turns a function or a wrapped module into a plain module."""

from __future__ import annotations

import inspect
from collections.abc import Callable
from functools import wraps
from typing import Any

import torch

from yobx._errors import ConversionError
from yobx.torch.internals.modules import original_of_compiled
from yobx.torch.internals.pytree import tree_leaves
from yobx.torch.tracing.containers import plain_arguments

#: A model of these packages is not PyTorch's, even if its example inputs are PyTorch tensors.
_OTHER_FRAMEWORKS = ("tensorflow", "keras", "tf_keras")


def is_pytorch_source(source: Any, inputs: Any) -> bool:
    """Whether `source` is a module, a module's method, an exported program, or a function with tensors as examples."""
    if isinstance(getattr(source, "__self__", source), torch.nn.Module | torch.export.ExportedProgram):
        return True
    is_foreign = any(kind.__module__.startswith(_OTHER_FRAMEWORKS) for kind in type(source).__mro__)
    return callable(source) and not is_foreign and any(map(torch.is_tensor, tree_leaves(plain_arguments(inputs))))


def as_module(source: Callable[..., Any]) -> torch.nn.Module:
    return _unwrapped(source) if isinstance(source, torch.nn.Module) else _module_around(source)


def _unwrapped(module: torch.nn.Module) -> torch.nn.Module:
    """Removes the wrappers of `torch.compile` and of data parallelism."""
    if isinstance(module, torch.jit.ScriptModule):
        raise ConversionError("torch.export does not take TorchScript: pass the module that it was made from")
    if isinstance(module, torch.nn.DataParallel | torch.nn.parallel.DistributedDataParallel):
        return _unwrapped(module.module)
    original = original_of_compiled(module)
    return module if original is None else _unwrapped(original)


def _module_around(function: Callable[..., Any]) -> torch.nn.Module:
    """Returns a module whose `forward` calls the function, and has its signature."""
    owner = getattr(function, "__self__", None)

    def call(*inputs: Any, **options: Any) -> Any:
        return function(*inputs, **options)

    class Function(torch.nn.Module):  # A built-in such as `torch.sin` has no signature to copy.
        forward = staticmethod(call if inspect.isbuiltin(function) else wraps(function)(call))

    module = Function().eval()
    if isinstance(owner, torch.nn.Module):  # The function is a method, such as `model.encode`.
        module.model = owner
    return module
