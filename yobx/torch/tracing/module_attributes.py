"""Keeps a module as it is while it runs, though `forward` may set attributes, fill caches or append to lists."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import torch


@contextmanager
def restoring_attributes(module: torch.nn.Module) -> Iterator[Callable[[], bool]]:
    """Restores each layer's attributes on exit, and the items of the attributes that are lists, dicts or sets.

    It yields a function that tells whether any of them has changed. That function ignores PyTorch's own containers,
    such as those for buffers and hooks.
    """
    tables = [vars(layer) for layer in module.modules()]
    pairs = [(name, x) for table in tables for name, x in table.items() if isinstance(x, list | dict | set)]
    containers: list[tuple[str, Any]] = [*(("", table) for table in tables), *pairs]
    saved = [(name, x, list(x.items() if isinstance(x, dict) else x)) for name, x in containers]
    own = vars(torch.nn.Module()).keys()
    try:
        yield lambda: any(_differs(container, items) for name, container, items in saved if name not in own)
    finally:
        for _, container, items in saved:
            if _differs(container, items):
                container.clear()
                (container.extend if isinstance(container, list) else container.update)(items)


def _differs(container: Any, items: list[Any]) -> bool:
    """Whether the container no longer holds exactly these objects. For a dict, `items` are its key-value pairs."""
    if len(container) != len(items):
        return True
    if isinstance(container, dict):
        return any(key not in container or container[key] is not value for key, value in items)
    return any(now is not before for now, before in zip(container, items, strict=True))
