"""Keeps a module as it is while it runs, though `forward` may set attributes, fill caches or append to lists."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import torch


@contextmanager
def restoring(module: torch.nn.Module) -> Iterator[Callable[[], bool]]:
    """Puts back each layer's attributes, and the items of those that are lists, dicts or sets.

    It yields a function that tells whether any has changed, apart from what PyTorch itself keeps there.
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
    if len(container) != len(items):
        return True
    if isinstance(container, dict):
        return any(key not in container or container[key] is not value for key, value in items)
    return any(now is not before for now, before in zip(container, items, strict=True))
