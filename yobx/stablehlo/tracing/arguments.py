"""Matches the user's `inputs` and `dynamic_shapes` with a function's parameters, and names each array and axis."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

import jax
import numpy as np

from yobx._errors import ArgumentError
from yobx.builder.protocol import Dim, Shape
from yobx.frontend.port_names import (
    apply_dynamic_axes,
    distinct_names,
    key_name,
    lists_axes,
    name_axes,
    request_at,
    requests_by_argument,
)
from yobx.frontend.signature import Port
from yobx.stablehlo.internals import constraints_of
from yobx.stablehlo.tracing.arrays import for_file, port_for


@dataclass(frozen=True)
class Input:
    name: str
    dtype: Any
    #: A dynamic axis is its name.
    shape: Shape
    #: The sizes that the user gave. A dynamic one may be None, or a symbolic size of JAX's.
    given_shape: tuple[Any, ...]
    example: np.ndarray | None = None

    @property
    def port(self) -> Port:
        return port_for(self.name, self.dtype, self.shape)


@dataclass(frozen=True)
class Arguments:
    inputs: list[Input]
    #: The structure of `(args, kwargs)`.
    tree: Any
    #: The leaves that are not arrays, by their positions among all leaves. They are constants of the file.
    constants: Mapping[int, Any] = field(default_factory=dict)

    def packed(self, arrays: Sequence[Any]) -> tuple[Sequence[Any], dict[str, Any]]:
        """Returns `(args, kwargs)` for a call, given an array for each input."""
        rest = iter(arrays)
        leaves = [self.constants[i] if i in self.constants else next(rest) for i in range(self.tree.num_leaves)]
        args, kwargs = self.tree.unflatten(leaves)
        return args, kwargs

    def flatten(self, feed: Any) -> list[Any]:
        """Returns an item for each input, given one call's arguments, which may be nested or flat."""
        if len(feed) == len(self.inputs) and not any(isinstance(item, Mapping | tuple) for item in feed):
            return [for_file(item) if isinstance(item, jax.Array) else item for item in feed]
        return [for_file(leaf) for leaf in jax.tree.leaves(list(feed)) if _is_array(leaf)]

    def symbolic_sizes(self) -> tuple[dict[str, str], list[str]]:
        """Returns JAX's expression for each axis that the user has made symbolic, by its name, and the constraints."""
        pairs = (pair for x in self.inputs for pair in zip(x.shape, x.given_shape, strict=True))
        sizes = {name: size for name, size in pairs if isinstance(name, str) and jax.export.is_symbolic_dim(size)}
        constraints = dict.fromkeys(text for size in sizes.values() for text in constraints_of(size))
        return {name: str(size) for name, size in sizes.items()}, list(constraints)

    def example_sizes(self) -> dict[str, int | None]:
        """Maps each dynamic axis that is not among the `symbolic_sizes` to its size in the user's example, or None."""
        symbolic, _ = self.symbolic_sizes()
        sizes: dict[str, int | None] = {}
        for x in self.inputs:
            for axis, size in zip(x.shape, x.given_shape, strict=True):
                if isinstance(axis, str) and axis not in symbolic:
                    sizes[axis] = sizes.get(axis) or size or None
        return sizes

    @property
    def has_dynamic_axes(self) -> bool:
        return any(isinstance(size, str) for x in self.inputs for size in x.shape)

    def shapes_at(self, sizes: Mapping[str, Any]) -> list[tuple[Any, ...]]:
        """Returns the shape of each input, given a size for each dynamic axis."""
        return [tuple(sizes[n] if isinstance(n, str) else n for n in x.shape) for x in self.inputs]


def _is_array(leaf: Any) -> bool:
    return hasattr(leaf, "shape") and hasattr(leaf, "dtype")


def steps_of(path: Sequence[Any]) -> list[Any]:
    """Returns the indices, keys and attribute names of a path in a pytree."""
    return [next(getattr(step, name) for name in ("idx", "key", "name") if hasattr(step, name)) for step in path]


def resolve_arguments(function: Callable[..., Any], inputs: Any, dynamic_shapes: Any) -> Arguments:
    """Names the function's inputs. `inputs` is a list of arguments, a dict of keyword arguments, or one argument."""
    parameters: Mapping[str, inspect.Parameter] = {}
    with suppress(TypeError, ValueError):
        parameters = inspect.signature(function).parameters
    positional = [name for name, p in parameters.items() if p.kind in (p.POSITIONAL_ONLY, p.POSITIONAL_OR_KEYWORD)]
    if isinstance(inputs, Mapping) and inputs and inputs.keys() <= parameters.keys():
        # JAX sorts a dict's keys, so the leading ones go by position, which keeps the order of the parameters.
        count = next((index for index, name in enumerate(positional) if name not in inputs), len(positional))
        args = [inputs[name] for name in positional[:count]]
        kwargs = {name: value for name, value in inputs.items() if name not in positional[:count]}
    else:
        args, kwargs = list(inputs) if type(inputs) in (list, tuple) else [inputs], {}
    return named_arguments(args, kwargs, positional, dynamic_shapes)


def named_arguments(
    args: Sequence[Any], kwargs: Mapping[str, Any], names: Sequence[str], dynamic_shapes: Any
) -> Arguments:
    """Names each array and axis of a call. `names` are those of the first positional arguments."""
    names = [*names[: len(args)], *(f"args_{index}" for index in range(len(names), len(args))), *sorted(kwargs)]
    by_label = {}
    if isinstance(dynamic_shapes, Mapping) and not lists_axes(dynamic_shapes):  # Its keys may name the file's inputs.
        by_label = {key: request for key, request in dynamic_shapes.items() if key not in names}
        dynamic_shapes = {key: request for key, request in dynamic_shapes.items() if key in names}
    requests = dict(zip(names, requests_by_argument(names, dynamic_shapes, {}), strict=True))
    leaves, tree = jax.tree.flatten_with_path((tuple(args), dict(kwargs)))
    labels, arrays, own_requests, constants = [], [], [], {}
    for position, (path, leaf) in enumerate(leaves):
        _, key, *steps = steps_of(path)  # The first step chooses between args and kwargs.
        name = names[key] if isinstance(key, int) else key
        if _is_array(leaf):
            labels.append(key_name(steps) or "_".join([name, *map(str, steps)]))
            arrays.append(leaf)
            own_requests.append(_request_for(requests[name], steps))
        else:
            constants[position] = leaf
    labels = distinct_names(labels)
    if unknown := [key for key in by_label if key not in labels]:
        raise ArgumentError(f"dynamic_shapes names {unknown[0]!r}, and the inputs are {', '.join(labels)}")
    shapes = name_axes(
        {
            label: apply_dynamic_axes(label, tuple(map(_as_dim, x.shape)), by_label.get(label, request))
            for label, x, request in zip(labels, arrays, own_requests, strict=True)
        }
    )
    return Arguments(
        [_input(label, x, shapes[label]) for label, x in zip(labels, arrays, strict=True)], tree, constants
    )


def _request_for(request: Any, steps: Sequence[Any]) -> Any:
    """Axes that are given for a container hold for each of its arrays."""
    for step in steps:
        request = request if lists_axes(request) else request_at(request, [step])
    return request


def _as_dim(size: Any) -> Dim:
    if isinstance(size, str) or jax.export.is_symbolic_dim(size):
        return str(size)
    return None if size is None or size < 0 else int(size)


def _input(name: str, x: Any, shape: Shape) -> Input:
    try:
        dtype = jax.dtypes.canonicalize_dtype(x.dtype, allow_extended_dtype=True)
    except TypeError:
        raise ArgumentError(f"{name!r} must be an array or a jax.ShapeDtypeStruct, not a {type(x).__name__}") from None
    fits = all(isinstance(size, str) or size == given for size, given in zip(shape, x.shape, strict=True))
    is_example = isinstance(x, jax.Array | np.ndarray | np.generic) and fits
    example = for_file(x if x.dtype == dtype else x.astype(dtype)) if is_example else None
    given = tuple(
        size if jax.export.is_symbolic_dim(size) or isinstance(_as_dim(size), int) else None for size in x.shape
    )
    return Input(name, dtype, shape, given, example)


def result_names(tree: Any) -> list[str]:
    """Names each leaf of a function's result after its dict keys or field names, or else after its position."""
    paths = (path for path, _ in jax.tree.flatten_with_path(tree.unflatten(range(tree.num_leaves)))[0])
    return [key_name(steps_of(path)) or f"output_{index}" for index, path in enumerate(paths)]
