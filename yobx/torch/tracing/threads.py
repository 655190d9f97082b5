"""Lets threads take turns with PyTorch.

Tracing and loading change settings of the whole process and put them back afterwards, and running a module swaps its
tensors. Two threads that overlapped would each restore what the other had set.
"""

from __future__ import annotations

import threading
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from types import FunctionType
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
    call = _for_this_thread(getattr(owner, name), replacement)
    call.__name__ = name
    return patch.object(owner, name, call)


@contextmanager
def redirected(function: Any, replacement: Callable[..., Any]) -> Iterator[None]:
    """Works like `patched`, and also reaches the callers that have imported the Python function by its name.

    It exchanges the function's code. None, or a function that has a closure, is left as it is.
    """

    def forward(*args: Any, yobx_target: Any = None, **kwargs: Any) -> Any:
        return yobx_target(*args, **kwargs)

    if not isinstance(function, FunctionType) or function.__closure__:
        yield
        return
    code, keyword_defaults = function.__code__, function.__kwdefaults__
    original = FunctionType(code, function.__globals__, function.__name__, function.__defaults__)
    original.__kwdefaults__ = keyword_defaults
    function.__kwdefaults__ = {**(keyword_defaults or {}), "yobx_target": _for_this_thread(original, replacement)}
    try:
        function.__code__ = forward.__code__
        yield
    finally:
        function.__code__, function.__kwdefaults__ = code, keyword_defaults


def _for_this_thread(original: Callable[..., Any], replacement: Callable[..., Any]) -> Callable[..., Any]:
    thread = threading.get_ident()

    def call(*args: Any, **kwargs: Any) -> Any:
        # Dynamo reads the bodies of `torch.cond` and of loops, and cannot trace `get_ident`.
        if torch.compiler.is_dynamo_compiling() or threading.get_ident() != thread:
            return original(*args, **kwargs)
        return replacement(original, *args, **kwargs)

    return call
