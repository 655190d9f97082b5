"""A module's example inputs, and which of their axes the user wants dynamic."""

from __future__ import annotations

import dataclasses
import inspect
from collections.abc import Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import torch
from torch.export import AdditionalInputs, ShapesCollection
from torch.nn.utils.rnn import PackedSequence

from yobx._errors import ArgumentError
from yobx.frontend.port_names import (
    axis_requests,
    key_name,
    lists_axes,
    request_at,
    requested_size,
    requests_by_argument,
)
from yobx.torch.analysis.tensors import as_tensor, dtype_of
from yobx.torch.internals.pytree import TreeSpec, tree_flatten_with_path, tree_structure, tree_unflatten
from yobx.torch.tracing import caches, containers

#: A value for the variable of each dynamic axis.
Sizes = dict[Hashable, int]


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
    #: Whether the ONNX graph checks the lower bound, though the trace may not depend on it.
    is_checked: bool = False

    def size_at(self, value: Any) -> Any:
        """Returns the axis's size when its variable has this value, which is a number or a symbol."""
        return self.scale * value + self.offset

    def variable_at(self, size: int) -> int:
        """Returns the variable's value when the axis has this size, rounded down."""
        return (size - self.offset) // self.scale


@dataclass
class Leaf:
    """One leaf of the nested arguments: a tensor, which becomes an input, or a Python value, which is a constant."""

    name: str
    value: Any
    axes: dict[int, Axis] = field(default_factory=dict)
    #: Whether the user's tensor was contiguous and started at the start of its storage, as the copy in `value` does.
    is_plain: bool = True
    #: The argument's name, and the keys and positions that lead to this leaf's part of `dynamic_shapes`.
    path: tuple[Any, ...] = ()


@dataclass
class Arguments:
    """The arguments of one call, flattened."""

    leaves: list[Leaf]
    #: How the leaves nest into (args, kwargs).
    spec: TreeSpec
    #: A copy of the user's (args, kwargs), if they hold objects for which `spec` has plain containers.
    with_objects: Any = None

    def nested(self, values: Sequence[Any]) -> tuple[tuple[Any, ...], dict[str, Any]]:
        """Returns the `(args, kwargs)` that have `values` as their leaves."""
        return tree_unflatten(values, self.spec)

    def for_module(self, values: Sequence[Any]) -> tuple[tuple[Any, ...], dict[str, Any]]:
        """Works like `nested`, with new objects where the user gave dataclasses or caches."""
        if self.with_objects is None:
            return self.nested(values)
        return containers.with_leaves(self.with_objects, iter(values))

    def caches(self) -> Iterator[tuple[Any, slice]]:
        """Yields each cache among the arguments, and the place of its tensors among the model's inputs."""
        start = 0
        for item in containers.leaves_of(containers.with_open_records(self.with_objects)):
            if caches.is_cache(item):
                count = len(caches.tensors_of(item, with_length=True))
                yield item, slice(start, start + count)
                start += count
            else:
                start += torch.is_tensor(item)

    def plain_results(self, results: Any) -> Any:
        """Opens the objects among the module's results. A cache gives its length if the model takes one."""
        takes_length = any(leaf.name == f"{leaf.path[0]}.length" for leaf in self.leaves if leaf.path)
        return containers.plain_results(results, takes_length)


def resolve_arguments(module: torch.nn.Module, inputs: Any, dynamic_shapes: Any) -> Arguments:
    """Matches the user's `inputs` and `dynamic_shapes` with the parameters of `forward`, and names each leaf."""
    parameters = inspect.signature(module.forward).parameters
    args, kwargs = _args_and_kwargs(parameters, inputs)
    if any(isinstance(argument, PackedSequence) for argument in (*args, *kwargs.values())):
        raise ArgumentError("a PackedSequence cannot be an input: take a padded batch and its lengths, and pack those")
    if isinstance(dynamic_shapes, ShapesCollection | AdditionalInputs):
        dynamic_shapes = dynamic_shapes.dynamic_shapes(module, args, kwargs)
    names = argument_names(module, inputs)
    requests = requests_by_argument(names, dynamic_shapes, parameters)
    leaves: list[Leaf] = []
    for name, argument, request in zip(names, [*args, *kwargs.values()], requests, strict=True):
        for path, value in tree_flatten_with_path(containers.with_open_records(argument), caches.is_cache)[0]:
            # Each step has one field, which holds an index, a key or an attribute's name.
            steps = [getattr(step, dataclasses.fields(step)[0].name) for step in path]
            label = key_name(steps) or "_".join([name, *map(str, steps)])
            own_request = _request_for(request, steps, value)
            if caches.is_cache(value):
                leaves += _cache_leaves(value, label, (name, *steps), own_request, len(leaves))
            else:
                leaves.append(replace(_make_leaf(label, value), path=(name, *steps)))
                add_axes(leaves[-1], own_request, len(leaves) - 1)
    _check_shared_axes(leaves)
    if not containers.has_objects((args, kwargs)):
        return Arguments(leaves, tree_structure((args, kwargs)))
    own_copy = containers.with_leaves((args, kwargs), (leaf.value for leaf in leaves))
    return Arguments(leaves, tree_structure(containers.plain_arguments((args, kwargs))), own_copy)


def argument_names(module: torch.nn.Module, inputs: Any) -> list[str]:
    parameters = inspect.signature(module.forward).parameters
    args, kwargs = _args_and_kwargs(parameters, inputs)
    return [*_positional_names(parameters, len(args)), *kwargs]


def _request_for(request: Any, steps: Sequence[Any], value: Any) -> Any:
    """Returns one leaf's part of an argument's request. Axes that are given for a container hold for each tensor."""
    for step in steps:
        if lists_axes(request):
            return request if isinstance(value, torch.Tensor | np.ndarray) or caches.is_cache(value) else None
        request = request_at(request, [step])
    return request


def _cache_leaves(cache: Any, name: str, path: tuple[Any, ...], request: Any, position: int) -> list[Leaf]:
    """Makes a leaf of each tensor of the cache. `request` has the axes of all, or of each `Slot.part` by name."""
    caches.check_argument(cache, name)
    parts = {slot.name: slot.part for slot in caches.slots_of(cache)}
    if request and not parts:
        raise ArgumentError(f"{name!r} is empty, so it has no axes: pass the cache that a call of the model returns")
    if request and not lists_axes(request) and not (isinstance(request, Mapping) and {*request} <= {*parts.values()}):
        raise ArgumentError(f"dynamic_shapes for the cache {name!r} must be like {{0: 'batch', 2: 'past'}}")
    main_part = "decoder" if "decoder" in parts.values() else "window"
    leaves = []
    for key, tensor in caches.tensors_of(cache, with_length=True).items():
        part = parts.get(key, "state")
        leaf = replace(_make_leaf(f"{name}.{key}", tensor), path=(*path, part), is_plain=True)
        if tensor.ndim and request:
            is_shared = lists_axes(request)
            add_axes(leaf, request if is_shared and part != "state" else _part_request(request, part), position)
            if is_shared and part != main_part and (axis := leaf.axes.get(caches.TOKEN_AXIS)):
                own_name = axis.name and f"{axis.name}_{part}"
                leaf.axes[caches.TOKEN_AXIS] = Axis(own_name, own_name or (position, part))
            if part == "encoder" and (axis := leaf.axes.get(caches.TOKEN_AXIS)):
                # Without encoder tokens Transformers takes the cache for unfilled, and follows another path.
                leaf.axes[caches.TOKEN_AXIS] = replace(axis, low=max(axis.low, 1), is_checked=True)
        leaves.append(leaf)
    return leaves


def _part_request(request: Any, part: str) -> Any:
    """Returns the axes for one part of a cache. Of the axes for the whole cache, a state takes only the batch."""
    return {0: request.get(0)} if lists_axes(request) else request.get(part)


def _args_and_kwargs(
    parameters: Mapping[str, inspect.Parameter], inputs: Any
) -> tuple[tuple[Any, ...], dict[str, Any]]:
    """Reads `inputs` as a call. A mapping holds keyword arguments, unless its keys do not fit the parameters."""
    if isinstance(inputs, Mapping):
        takes_any = any(p.kind == p.VAR_KEYWORD for p in parameters.values())
        if takes_any or inputs.keys() <= parameters.keys():
            return (), dict(inputs)
        return (dict(inputs),), {}
    is_named_tuple = hasattr(inputs, "_fields")
    if isinstance(inputs, list | tuple) and not is_named_tuple:
        return tuple(inputs), {}
    return (inputs,), {}


def _positional_names(parameters: Mapping[str, inspect.Parameter], count: int) -> list[str]:
    """Names the first `count` positional arguments. Those that go into `*args` are args_0, args_1 and so on."""
    names = [name for name, p in parameters.items() if p.kind in (p.POSITIONAL_ONLY, p.POSITIONAL_OR_KEYWORD)]
    rest = next((name for name, p in parameters.items() if p.kind == p.VAR_POSITIONAL), None)
    if count > len(names) and rest is None:
        raise ArgumentError(f"inputs has {count} entries, and the model takes {len(names)}: {', '.join(names)}")
    return [*names, *(f"{rest}_{index}" for index in range(count - len(names)))][:count]


def _make_leaf(name: str, value: Any) -> Leaf:
    if isinstance(value, np.ndarray | np.generic):
        if value.dtype.kind in "OSU":
            raise ArgumentError(f"the example of {name!r} holds strings or objects, which a tensor cannot")
        return Leaf(name, as_tensor(value))
    if not isinstance(value, torch.Tensor):
        return Leaf(name, value)
    dtype_of(value)  # It raises for a dtype or a layout that is not supported.
    if value.is_meta:
        raise ArgumentError(f"the example of {name!r} is a meta tensor, which has no data")
    # Export needs a copy: it merges two arguments that are the same tensor, and makes symbols of unusual strides.
    copy = value.detach().clone(memory_format=torch.contiguous_format)
    return Leaf(name, copy, is_plain=value.is_contiguous() and not value.storage_offset())


def add_axes(leaf: Leaf, request: Any, position: int) -> None:
    """Fills `leaf.axes` from `request`, the leaf's part of `dynamic_shapes`.

    `position` is the leaf's index. It gives each unnamed axis a variable of its own.
    """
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
        # A derived `Dim` such as `2 * n + 1` has `n` as its root, and a function from the root's size to its own.
        root, size_at = getattr(size, "root", size), getattr(size, "fn", int)
        low, high = getattr(root, "min", None), getattr(root, "max", None)
        leaf.axes[index] = Axis(
            name=name,
            variable=getattr(root, "__name__", name) or (position, index),
            low=low or 0,
            high=high if isinstance(high, int) else None,
            scale=size_at(1) - size_at(0),
            offset=size_at(0),
            is_required=not isinstance(size, str) and "AUTO" not in str(getattr(size, "type", "")),
        )


def _check_shared_axes(leaves: Sequence[Leaf]) -> None:
    """Raises if the examples give one variable two values, or a size that its axis cannot have."""
    seen: dict[Hashable, int] = {}
    for leaf in leaves:
        for index, axis in leaf.axes.items():
            value, rest = divmod(leaf.value.shape[index] - axis.offset, axis.scale)
            if rest or seen.setdefault(axis.variable, value) != value:
                raise ArgumentError(f"axis {index} of {leaf.name!r} is {axis.name!r}, which has another size elsewhere")


def example_sizes(leaves: Sequence[Leaf]) -> Sizes:
    """Returns the value that the examples give the variable of each dynamic axis."""
    return {a.variable: a.variable_at(x.value.shape[i]) for x in leaves for i, a in x.axes.items()}


def resized(leaf: Leaf, sizes: Mapping[Hashable, int]) -> Any:
    """Returns a copy of the leaf's example, cut or repeated so that the axes' variables have these values."""
    if not isinstance(leaf.value, torch.Tensor):
        return leaf.value
    value = leaf.value.clone()
    for index, axis in leaf.axes.items():
        size = axis.size_at(sizes[axis.variable])
        current = value.shape[index]
        if current == 0:
            value = value.new_zeros((*value.shape[:index], size, *value.shape[index + 1 :]))
        elif size != current:
            value = value.index_select(index, torch.arange(size, device=value.device) % current)
    return value
