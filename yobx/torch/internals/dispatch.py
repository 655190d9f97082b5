"""PyTorch's private API for the kernels and the settings that tracing uses."""

from __future__ import annotations

import logging
from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager, ExitStack, contextmanager
from typing import Any
from unittest.mock import patch

import torch
import torch.fx.experimental._config
from torch._decomp import global_decomposition_table
from torch._dispatch.python import enable_python_dispatcher
from torch.utils._python_dispatch import TorchDispatchMode

from yobx.torch.internals.operators import OpOverload, is_composite

__all__ = [
    "TorchDispatchMode",
    "enable_python_dispatcher",
    "replacing_kernels",
    "size_oblivious",
    "without_logged_errors",
]


@contextmanager
def replacing_kernels(kernels: Mapping[OpOverload, Callable[..., Any]]) -> Iterator[None]:
    """Makes tracing call these functions in place of PyTorch's own kernels and decompositions for the ops.

    Eager calls are not affected: only PyTorch's Python dispatcher reads the patched tables, and tracing turns that
    dispatcher on for its own thread.
    """
    keys = torch.DispatchKey
    with ExitStack() as stack:
        for op, kernel in kernels.items():
            replaced = [keys.CompositeImplicitAutograd if is_composite(op) else keys.Meta]
            if keys.Autograd in op.py_kernels:
                replaced.append(keys.Autograd)
            stack.callback(op._dispatch_cache.clear)
            stack.enter_context(patch.dict(op.py_kernels, dict.fromkeys(replaced, kernel)))
            op._dispatch_cache.clear()
        for table in global_decomposition_table.values():
            stack.enter_context(patch.dict(table, {op: kernel for op, kernel in kernels.items() if op in table}))
        yield


@contextmanager
def without_logged_errors() -> Iterator[None]:
    """Keeps fake tensors from logging each error, and export from printing its graph. Many traces are only attempts."""
    with (
        patch.object(logging.getLogger("torch._subclasses.fake_tensor"), "disabled", True),
        patch("torch.export._trace.print", lambda *_, **__: None, create=True),
    ):
        yield


def size_oblivious() -> AbstractContextManager[Any]:
    """Makes tracing allow for dynamic sizes of 0 and 1.

    By default, export assumes that no dynamic size is 0 or 1, and keeps no record of where that mattered.
    """
    return torch.fx.experimental._config.patch(backed_size_oblivious=True)
