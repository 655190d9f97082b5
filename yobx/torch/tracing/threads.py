"""Lets threads take turns with PyTorch.

Tracing and loading change settings of the whole process and put them back afterwards, and running a module swaps its
tensors. Two threads that overlapped would each restore what the other had set.
"""

from __future__ import annotations

import threading
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from typing import Any
from unittest.mock import patch

import torch

_LOCK = threading.RLock()


@contextmanager
def pytorch_lock() -> Iterator[None]:
    """Keeps yobx's other threads out of PyTorch. It works as a decorator too."""
    with _LOCK:
        yield


def patched(owner: Any, name: str, replacement: Callable[..., Any]) -> AbstractContextManager[Any]:
    """Replaces a function or a method for this thread only. `replacement` gets the original as its first argument."""
    original, thread = getattr(owner, name), threading.get_ident()

    def call(*args: Any, **kwargs: Any) -> Any:
        # Dynamo reads the bodies of `torch.cond` and of loops, and cannot trace `get_ident`.
        if torch.compiler.is_dynamo_compiling() or threading.get_ident() != thread:
            return original(*args, **kwargs)
        return replacement(original, *args, **kwargs)

    call.__name__ = name
    return patch.object(owner, name, call)
