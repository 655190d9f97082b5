"""Opens the objects that hold tensors and that `torch.export` does not know: dataclasses and caches.

Export sees plain lists and dicts, and the module sees its own objects. Nothing is registered with PyTorch.
"""

from __future__ import annotations

import dataclasses
from collections.abc import Iterator
from copy import copy
from types import SimpleNamespace
from typing import Any

import numpy as np
import torch

from yobx.torch.internals.pytree import tree_leaves, tree_map
from yobx.torch.tracing import caches

#: The start of the name of each output that comes from a cache.
PRESENT = "present."


def _is_record(value: Any) -> bool:
    return isinstance(value, SimpleNamespace) or (dataclasses.is_dataclass(value) and not isinstance(value, type))


def _fields(record: Any) -> dict[str, Any]:
    names = vars(record) if isinstance(record, SimpleNamespace) else [f.name for f in dataclasses.fields(record)]
    return {name: getattr(record, name) for name in names}


def _input_fields(record: Any) -> dict[str, Any]:
    """Returns the fields that hold tensors. The others stay in the record, as constants."""
    return {name: x for name, x in _fields(record).items() if any(map(_is_data, leaves_of(with_open_records(x))))}


def _is_data(leaf: Any) -> bool:
    return isinstance(leaf, torch.Tensor | np.ndarray) or caches.is_cache(leaf)


def leaves_of(tree: Any) -> list[Any]:
    """Returns the leaves of nested containers. A cache is one leaf, even if the user has registered its class."""
    return tree_leaves(tree, is_leaf=caches.is_cache)


def has_objects(tree: Any) -> bool:
    return any(_is_record(leaf) or caches.is_cache(leaf) for leaf in leaves_of(tree))


def with_open_records(arguments: Any) -> Any:
    """Replaces each dataclass among the arguments by a dict."""
    return tree_map(
        lambda x: with_open_records(_input_fields(x)) if _is_record(x) else x, arguments, is_leaf=caches.is_cache
    )


def plain_arguments(arguments: Any) -> Any:
    """Replaces each dataclass among the arguments by a dict, and each cache by a list."""
    return tree_map(
        lambda x: [*caches.tensors_of(x, with_length=True).values()] if caches.is_cache(x) else x,
        with_open_records(arguments),
        is_leaf=caches.is_cache,
    )


def with_leaves(arguments: Any, leaves: Iterator[Any]) -> Any:
    """Returns a copy of the arguments, with the next of `leaves` for each leaf of their `plain_arguments`."""

    def fill(item: Any) -> Any:
        if caches.is_cache(item):
            return caches.with_tensors(item, leaves)
        if not _is_record(item):
            return next(leaves)
        record = copy(item)
        for name, value in with_leaves(_input_fields(item), leaves).items():
            object.__setattr__(record, name, value)  # The dataclass may be frozen.
        return record

    return tree_map(fill, arguments, is_leaf=caches.is_cache)


def plain_results(results: Any, with_length: bool) -> Any:
    """Replaces each dataclass and each cache among the results by a dict. `with_length` is as for `tensors_of`."""

    def opened(item: Any) -> Any:
        if caches.is_cache(item):
            return {PRESENT + name: x for name, x in caches.tensors_of(item, with_length).items()}
        return plain_results(_fields(item), with_length) if _is_record(item) else item

    return tree_map(opened, results, is_leaf=caches.is_cache) if has_objects(results) else results
