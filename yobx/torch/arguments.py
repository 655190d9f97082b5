"""A module's example inputs, and the axes of theirs that the user wants dynamic."""

from __future__ import annotations

import dataclasses
import inspect
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch
from torch.export import AdditionalInputs, ShapesCollection
from torch.utils import _pytree as pytree

from yobx._errors import ArgumentError
from yobx._signatures import axis_requests, key_name, request_at, requested_size
from yobx.torch.tensors import as_tensor, dtype_of


@dataclass(frozen=True)
class Axis:
    """A dynamic axis. Its size is `scale * variable + offset`, and other axes may have the same variable."""

    name: str | None
    variable: Hashable
    #: The variable's bounds.
    low: int = 0
    high: int | None = None
    scale: int = 1
    offset: int = 0
    #: Whether it is an error, as opposed to a warning, if the axis does not stay dynamic.
    is_required: bool = False


@dataclass
class Leaf:
    """A tensor among the arguments, or a Python value, which is a constant."""

    name: str
    value: Any
    axes: dict[int, Axis] = field(default_factory=dict)
    #: Whether the user's tensor was laid out in memory as a copy of it is.
    is_plain: bool = True


@dataclass
class Arguments:
    leaves: list[Leaf]
    #: How the leaves nest into (args, kwargs).
    spec: pytree.TreeSpec

    def nested(self, values: Sequence[Any]) -> tuple[tuple[Any, ...], dict[str, Any]]:
        return pytree.tree_unflatten(values, self.spec)


def resolve_arguments(module: torch.nn.Module, inputs: Any, dynamic_shapes: Any) -> Arguments:
    if inputs is None:
        raise ArgumentError("a module does not declare its inputs: give an example of each, as in (torch.ones(2, 8),)")
    parameters = inspect.signature(module.forward).parameters
    args, kwargs = _split(parameters, inputs)
    if isinstance(dynamic_shapes, ShapesCollection | AdditionalInputs):
        dynamic_shapes = dynamic_shapes.dynamic_shapes(module, args, kwargs)
    names = [*_positional_names(parameters, len(args)), *kwargs]
    requests = requests_by_argument(names, dynamic_shapes, parameters)
    leaves: list[Leaf] = []
    for name, argument, request in zip(names, [*args, *kwargs.values()], requests, strict=True):
        for path, value in pytree.tree_flatten_with_path(argument)[0]:
            steps = [getattr(step, dataclasses.fields(step)[0].name) for step in path]
            leaf = _leaf(key_name(steps) or "_".join([name, *map(str, steps)]), value)
            add_axes(leaf, request_at(request, steps), len(leaves))
            leaves.append(leaf)
    _check_shared_axes(leaves)
    return Arguments(leaves, pytree.tree_structure((args, kwargs)))


def _split(parameters: Mapping[str, inspect.Parameter], inputs: Any) -> tuple[tuple[Any, ...], dict[str, Any]]:
    """A mapping holds keyword arguments, unless its keys show that it is itself the only argument."""
    if isinstance(inputs, Mapping):
        takes_any = any(p.kind == p.VAR_KEYWORD for p in parameters.values())
        return ((), dict(inputs)) if takes_any or inputs.keys() <= parameters.keys() else ((dict(inputs),), {})
    return tuple(inputs) if isinstance(inputs, list | tuple) and not hasattr(inputs, "_fields") else (inputs,), {}


def _positional_names(parameters: Mapping[str, inspect.Parameter], count: int) -> list[str]:
    names = [name for name, p in parameters.items() if p.kind in (p.POSITIONAL_ONLY, p.POSITIONAL_OR_KEYWORD)]
    rest = next((name for name, p in parameters.items() if p.kind == p.VAR_POSITIONAL), None)
    if count > len(names) and rest is None:
        raise ArgumentError(f"inputs has {count} entries, and the model takes {len(names)}: {', '.join(names)}")
    return [*names, *(f"{rest}_{index}" for index in range(count - len(names)))][:count]


def requests_by_argument(names: Sequence[str], dynamic_shapes: Any, parameters: Mapping[str, Any]) -> list[Any]:
    """One part of `dynamic_shapes` for each argument."""
    if dynamic_shapes is None:
        return [None] * len(names)
    if isinstance(dynamic_shapes, Mapping) and all(isinstance(key, str) for key in dynamic_shapes):
        requests = dict(dynamic_shapes)
        for name, p in parameters.items():  # torch.export's form has one entry for all of *args, and for **kwargs.
            if p.kind == p.VAR_POSITIONAL and name in requests:
                requests |= {f"{name}_{index}": part for index, part in enumerate(requests.pop(name))}
            elif p.kind == p.VAR_KEYWORD and name in requests:
                requests |= requests.pop(name)
        if unknown := [name for name, request in requests.items() if name not in names and request is not None]:
            raise ArgumentError(f"dynamic_shapes names {unknown[0]!r}, and the inputs are {', '.join(names)}")
        return [requests.get(name) for name in names]
    requests_in_order = list(dynamic_shapes) if isinstance(dynamic_shapes, list | tuple) else [dynamic_shapes]
    if len(requests_in_order) != len(names) and requests_in_order and isinstance(requests_in_order[-1], list | tuple):
        requests_in_order += requests_in_order.pop()
    if len(requests_in_order) != len(names):
        raise ArgumentError(f"dynamic_shapes must have one entry for each of the {len(names)} inputs")
    return requests_in_order


def _leaf(name: str, value: Any) -> Leaf:
    if isinstance(value, np.ndarray | np.generic):
        if value.dtype.kind in "OSU":
            raise ArgumentError(f"the example of {name!r} holds strings or objects, which a tensor cannot")
        return Leaf(name, as_tensor(value))
    if not isinstance(value, torch.Tensor):
        return Leaf(name, value)
    dtype_of(value)
    if value.is_meta:
        raise ArgumentError(f"the example of {name!r} is a meta tensor, which has no data")
    # A copy, since export takes one tensor that is passed twice for one input, and makes symbols of odd strides.
    copy = value.detach().clone(memory_format=torch.contiguous_format)
    return Leaf(name, copy, is_plain=value.is_contiguous() and not value.storage_offset())


def add_axes(leaf: Leaf, request: Any, position: int) -> None:
    if not isinstance(leaf.value, torch.Tensor):
        if request is not None:
            raise ArgumentError(
                f"{leaf.name!r} is a Python value, and so a constant: pass a tensor to make it an input"
            )
        return
    for index, size in axis_requests(leaf.name, leaf.value.ndim, request).items():
        name = requested_size(size, -1)
        if isinstance(name, int):
            if name not in (-1, leaf.value.shape[index]):
                raise ArgumentError(f"dynamic_shapes fixes axis {index} of {leaf.name!r} at {name}, unlike its example")
            continue
        root, size_at = getattr(size, "root", size), getattr(size, "fn", int)
        low, high = getattr(root, "min", None), getattr(root, "max", None)
        leaf.axes[index] = Axis(
            name,
            getattr(root, "__name__", name) or (position, index),
            low or 0,
            high if isinstance(high, int) else None,
            size_at(1) - size_at(0),
            size_at(0),
            is_required=not isinstance(size, str) and "AUTO" not in str(getattr(size, "type", "")),
        )


def _check_shared_axes(leaves: Sequence[Leaf]) -> None:
    seen: dict[Hashable, int] = {}
    for leaf in leaves:
        for index, axis in leaf.axes.items():
            value, rest = divmod(leaf.value.shape[index] - axis.offset, axis.scale)
            if rest or seen.setdefault(axis.variable, value) != value:
                raise ArgumentError(f"axis {index} of {leaf.name!r} is {axis.name!r}, which has another size elsewhere")


def example_sizes(leaves: Sequence[Leaf]) -> dict[Hashable, int]:
    """The value that the examples give each variable."""
    return {a.variable: (x.value.shape[i] - a.offset) // a.scale for x in leaves for i, a in x.axes.items()}


def resized(leaf: Leaf, sizes: Mapping[Hashable, int]) -> Any:
    """A copy of the example, cut or repeated to have these values of the variables."""
    if not isinstance(leaf.value, torch.Tensor):
        return leaf.value
    value = leaf.value.clone()
    for index, axis in leaf.axes.items():
        size, own = axis.scale * sizes[axis.variable] + axis.offset, value.shape[index]
        if not own:
            value = value.new_zeros((*value.shape[:index], size, *value.shape[index + 1 :]))
        elif size != own:
            value = value.index_select(index, torch.arange(size, device=value.device) % own)
    return value
