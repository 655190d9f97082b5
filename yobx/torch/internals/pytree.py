"""PyTorch's private API for pytrees: nested tuples, lists, dicts and registered classes, with tensors as leaves."""

from __future__ import annotations

from torch.utils._pytree import (
    SERIALIZED_TYPE_TO_PYTHON_TYPE,
    SUPPORTED_SERIALIZED_TYPES,
    TreeSpec,
    tree_flatten,
    tree_flatten_with_path,
    tree_leaves,
    tree_map,
    tree_map_only,
    tree_structure,
    tree_unflatten,
)

__all__ = [
    "TreeSpec",
    "container_type",
    "has_custom_loader",
    "tree_flatten",
    "tree_flatten_with_path",
    "tree_leaves",
    "tree_map",
    "tree_map_only",
    "tree_structure",
    "tree_unflatten",
]


def container_type(serialized_name: str) -> type | None:
    """Returns the class that a saved `TreeSpec` means by a name such as "builtins.dict", if one is registered."""
    return SERIALIZED_TYPE_TO_PYTHON_TYPE.get(serialized_name)


def has_custom_loader(container: type) -> bool:
    """Whether loading a saved `TreeSpec` of this registered class calls a function that was registered with it."""
    return SUPPORTED_SERIALIZED_TYPES[container].from_dumpable_context is not None
