"""Writes dynamic axes as a `dynamic_shapes` whose `repr` is Python source, given `import torch`."""

from __future__ import annotations

import re
from collections.abc import Sequence
from typing import Any

from torch.export import Dim

from yobx.torch.tracing.arguments import Axis, Leaf


class _Shapes(dict[Any, Any]):
    def __repr__(self) -> str:
        return _source(dict(self))


def dynamic_shapes_for(leaves: Sequence[Leaf]) -> dict[str, Any] | None:
    """Returns the `dynamic_shapes` that give the leaves their axes."""
    tree: dict[Any, Any] = {}
    for leaf in (leaf for leaf in leaves if leaf.axes):
        *parents, last = leaf.path
        branch = tree
        for step in parents:
            branch = branch.setdefault(step, {})
        branch[last] = _Shapes({index: _size(axis) for index, axis in sorted(leaf.axes.items())})
    return _Shapes(_with_lists(tree)) if tree else None


def _with_lists(tree: Any) -> Any:
    """Turns each dict of positions into a list, since `dynamic_shapes` would take its keys for axes."""
    if isinstance(tree, _Shapes):
        return tree
    children = {step: _with_lists(child) for step, child in tree.items()}
    if all(isinstance(step, int) for step in children):
        return [children.get(position) for position in range(max(children) + 1)]
    return children


def _size(axis: Axis) -> Any:
    low = 0 if axis.is_checked and axis.low == 1 else axis.low
    if (low, axis.high, axis.scale, axis.offset) == (0, None, 1, 0):
        if not axis.is_required:
            return axis.name or Dim.AUTO
        if not axis.name:
            return Dim.DYNAMIC
    name = re.sub(r"\W|^(?=\d)", "_", str(axis.variable))
    root = Dim(name, min=axis.low, max=axis.high)
    return root if (axis.scale, axis.offset) == (1, 0) else axis.size_at(root)


def _source(value: Any) -> str:
    if isinstance(value, dict):
        return "{" + ", ".join(f"{key!r}: {_source(item)}" for key, item in value.items()) + "}"
    if isinstance(value, list):
        return f"[{', '.join(map(_source, value))}]"
    if hasattr(value, "root"):
        scale, offset = value.fn(1) - value.fn(0), value.fn(0)
        return f"{scale} * {_source(value.root)}" + (f" + {offset}" if offset else "")
    if isinstance(value, Dim):
        bounds = [f", {key}={n}" for key, n in (("min", value.min), ("max", value.max)) if n and isinstance(n, int)]
        return f"torch.export.Dim({value.__name__!r}{''.join(bounds)})"
    return f"torch.export.Dim.{value.type.name}" if isinstance(value, type(Dim.AUTO)) else repr(value)
