"""Replaces a method of some Keras layers while a model is traced."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any


@contextmanager
def replacing_method(layers: Sequence[Any], name: str, method: Callable[..., Any]) -> Iterator[None]:
    """Inside the block, each layer has `method` as an attribute of its own, which hides the method of its class."""
    for layer in layers:
        vars(layer)[name] = partial(method, layer)
    try:
        yield
    finally:
        for layer in layers:
            vars(layer).pop(name, None)
