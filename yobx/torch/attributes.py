"""Keeps a module as it is while it runs, though `forward` may set attributes, fill caches or append to lists."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch


@contextmanager
def restoring(module: torch.nn.Module) -> Iterator[None]:
    """Puts back each layer's attributes, and the items of those that are lists, dicts or sets."""
    tables = [vars(layer) for layer in module.modules()]
    containers: list[Any] = [
        *tables,
        *(x for table in tables for x in table.values() if isinstance(x, list | dict | set)),
    ]
    saved = [
        (container, list(container.items() if isinstance(container, dict) else container)) for container in containers
    ]
    try:
        yield
    finally:
        for container, items in saved:
            if _differs(container, items):
                container.clear()
                (container.extend if isinstance(container, list) else container.update)(items)


def _differs(container: Any, items: list[Any]) -> bool:
    if len(container) != len(items):
        return True
    if isinstance(container, dict):
        return any(key not in container or container[key] is not value for key, value in items)
    return any(now is not before for now, before in zip(container, items, strict=True))
