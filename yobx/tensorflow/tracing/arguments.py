"""Works out a model's inputs from the user's `inputs` and `dynamic_shapes`, and from what the source declares."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import tensorflow as tf

from yobx._errors import ArgumentError
from yobx._text import format_shape
from yobx.builder.dtypes import as_array, as_pairs
from yobx.builder.protocol import Shape
from yobx.frontend.port_names import apply_dynamic_axes, distinct_names, key_name, name_axes, request_at
from yobx.frontend.signature import Port
from yobx.tensorflow.internals import flatten_with_paths
from yobx.tensorflow.tracing.composite_tensors import COMPOSITES, as_plain, part_names, spec_of
from yobx.tensorflow.tracing.sources import Source, spec_name
from yobx.tensorflow.translation.bindings import is_plain, stored_type


@dataclass
class Input:
    """One tensor among the arguments."""

    name: str
    dtype: tf.DType
    shape: Shape | None
    example: np.ndarray | None
    #: The input's entry of `dynamic_shapes`, while it waits for a rank.
    axes: Any = None

    def spec(self) -> tf.TensorSpec:
        if self.shape is None:
            return tf.TensorSpec(None, self.dtype)
        if any(isinstance(size, int) and size < 0 for size in self.shape):  # A damaged file can say so.
            raise ArgumentError(f"input {self.name!r} has a negative size: {format_shape(self.shape)}")
        return tf.TensorSpec([size if isinstance(size, int) else None for size in self.shape], self.dtype)

    def port(self) -> Port:
        return Port(self.name, *stored_type(self.dtype, self.shape))

    @property
    def parts(self) -> list[Input]:
        return [self]


@dataclass
class Composite:
    """A ragged or sparse tensor among the arguments."""

    declared: tf.TypeSpec
    parts: list[Input]

    def spec(self) -> tf.TypeSpec:
        return self.declared


def tensors_in(leaves: Sequence[Any]) -> list[Input]:
    return [part for leaf in leaves if isinstance(leaf, Input | Composite) for part in leaf.parts]


@dataclass(frozen=True)
class _Given:
    """A leaf of the user's `inputs` with its part of `dynamic_shapes`, so that they are reordered together."""

    leaf: Any
    axes: Any

    @property
    def name(self) -> str | None:
        return spec_name(self.leaf)

    @property
    def shape(self) -> Any:
        return self.leaf.shape


def resolve_arguments(source: Source, inputs: Any, dynamic_shapes: Any, fallback: Sequence[Port] | None) -> list[Any]:
    """Returns the arguments to trace with: nests whose leaves are `Input`s, `Composite`s or constant Python values.

    `fallback` gives the inputs if neither the user nor the source does.
    """
    entries = _entries(source, inputs, fallback)
    requests = _dynamic_axes_per_entry(source, entries, dynamic_shapes)
    given = [_Given(leaf, request_at(requests, path)) for path, leaf in flatten_with_paths(entries)]
    entries = source.align(tf.nest.pack_sequence_as(entries, given))
    leaves = flatten_with_paths(entries)
    specs = [None] * len(leaves) if source.inputs is None else tf.nest.flatten(source.inputs)
    if len(specs) != len(leaves):
        raise ArgumentError(f"the model takes {len(specs)} input(s), and {len(leaves)} were given")
    resolved = [_resolve(source, path, leaf, spec) for (path, leaf), spec in zip(leaves, specs, strict=True)]
    tensors = tensors_in(resolved)
    if resolved and not tensors:
        raise ArgumentError(f"there is no tensor among the inputs {inputs!r}: give a tf.TensorSpec or an example array")
    _name(tensors)
    return tf.nest.pack_sequence_as(entries, resolved)


def with_shapes(arguments: list[Any], shapes: Mapping[int, Shape]) -> list[Any]:
    """Returns a copy of the arguments, with shapes for the inputs at these positions, whose ranks were unknown."""
    leaves = [replace(leaf) if isinstance(leaf, Input) else leaf for leaf in tf.nest.flatten(arguments)]
    tensors = tensors_in(leaves)
    for position, shape in shapes.items():
        tensor = tensors[position]
        tensor.shape, tensor.axes = apply_dynamic_axes(tensor.name, shape, tensor.axes), None
    _name(tensors)
    return tf.nest.pack_sequence_as(arguments, leaves)


def flatten_feed(source: Source, leaves: Sequence[Any], feed: Any) -> list[Any]:
    """Turns one call's arguments, which may be nested, into one item for each input among the traced `leaves`."""
    items = list(feed)
    if len(items) != len(tensors_in(leaves)) or any(map(_holds_arrays, items)):
        items = tf.nest.flatten(source.align(items))
        if len(items) == len(leaves):
            items = [item for item, leaf in zip(items, leaves, strict=True) if tensors_in([leaf])]
    return [array for item in items for array in as_plain(item)]


def _holds_arrays(item: Any) -> bool:
    """Whether an item of a feed is a nest of inputs, as opposed to one input, which may be written as lists."""
    return tf.nest.is_nested(item) and (isinstance(item, dict) or any(np.ndim(x) for x in tf.nest.flatten(item)))


def _name(tensors: Sequence[Input]) -> None:
    """Makes the inputs' names unique, and names their dynamic axes."""
    names = distinct_names([tensor.name for tensor in tensors])
    shapes = name_axes({name: tensor.shape for name, tensor in zip(names, tensors, strict=True)})
    for name, tensor in zip(names, tensors, strict=True):
        tensor.name, tensor.shape = name, shapes[name]


def _entries(source: Source, inputs: Any, fallback: Sequence[Port] | None) -> list[Any]:
    """Returns one entry for each positional argument: the user's, or else the source's, or else those of `fallback`."""
    if inputs is not None:
        return list(inputs) if isinstance(inputs, list | tuple) and not hasattr(inputs, "_fields") else [inputs]
    if source.inputs is not None:
        return source.inputs
    if fallback is None:
        raise ArgumentError(
            "the source does not declare its inputs: give one tf.TensorSpec or example array for each, as in"
            ' [tf.TensorSpec([None, 8], tf.float32, "x")]'
        )
    shapes = [port.shape and [size if isinstance(size, int) else None for size in port.shape] for port in fallback]
    return [tf.TensorSpec(shape, port.dtype, port.name) for port, shape in zip(fallback, shapes, strict=True)]


def _dynamic_axes_per_entry(source: Source, entries: list[Any], dynamic_shapes: Any) -> list[Any]:
    """Splits `dynamic_shapes` into one part for each entry. An entry that it does not mention gets None."""
    if dynamic_shapes is None:
        return [None] * len(entries)
    if isinstance(dynamic_shapes, list | tuple) and len(dynamic_shapes) == len(entries):
        return list(dynamic_shapes)
    if not isinstance(dynamic_shapes, Mapping) or not all(isinstance(key, str) for key in dynamic_shapes):
        raise ArgumentError(
            f'dynamic_shapes needs an entry for each of {len(entries)} input(s), like ({{0: "batch"}},)'
        )
    if len(entries) == 1 and isinstance(entries[0], Mapping) and dynamic_shapes.keys() <= entries[0].keys():
        return [dynamic_shapes]
    # An input goes by the name that it was given, or else by the source's name for it or for its argument.
    declared_names = [spec_name(entry) for entry in source.inputs or ()]
    places = {
        name: i
        for names in (source.parameters, declared_names, map(spec_name, entries))
        for i, name in enumerate(names)
    }
    requests: list[Any] = [None] * len(entries)
    for name, request in dynamic_shapes.items():
        name = name if name in places else name.removesuffix(":0")
        if places.get(name, len(entries)) >= len(entries):
            raise ArgumentError(f"dynamic_shapes names {name!r}, which is not one of the model's inputs")
        requests[places[name]] = request
    return requests


def _resolve(source: Source, path: Sequence[Any], given: _Given, declared: Any) -> Any:
    """Returns the `Input`, `Composite` or constant for one leaf. `declared` is the source's spec for it, or None."""
    leaf = given.leaf
    if leaf is None or (declared is None and isinstance(leaf, bool | int | float | str) and not hasattr(leaf, "dtype")):
        return leaf  # As in a tf.function, a Python value is a constant.
    parameter = source.parameters[path[0]] if path[0] < len(source.parameters) else f"input_{path[0]}"
    name = given.name or spec_name(declared) or key_name(path) or "_".join(map(str, [parameter, *path[1:]]))
    name = name.removesuffix(":0")
    if isinstance(leaf, COMPOSITES):
        return _composite(name, leaf, given.axes)
    if isinstance(leaf, tf.TypeSpec) and not isinstance(leaf, tf.TensorSpec):
        raise ArgumentError(f"input {name!r} is a {type(leaf).__name__}, and not a dense, ragged or sparse tensor")
    is_eager = hasattr(leaf, "numpy") and tf.is_tensor(leaf)
    is_example = is_eager or isinstance(leaf, np.ndarray | np.generic | int | float)
    if not is_example and not (hasattr(leaf, "shape") and hasattr(leaf, "dtype")):
        raise ArgumentError(f"input {name!r} must be a tf.TensorSpec or an example array, not {type(leaf).__name__}")
    example = _example(name, leaf, declared) if is_example else None
    spec = tf.TensorSpec(leaf.shape, leaf.dtype) if example is None else tf.TensorSpec(example.shape, example.dtype)
    if declared is not None and declared.shape.rank is not None:
        spec = tf.TensorSpec(
            _merge_shapes(name, spec.shape, declared.shape, is_example, source.enforces_sizes), spec.dtype
        )
    if spec.shape.rank is None and isinstance(given.axes, list | tuple):
        spec = tf.TensorSpec([None] * len(given.axes), spec.dtype)
    if not is_plain(spec.dtype.real_dtype):
        raise ArgumentError(f"input {name!r} has dtype {spec.dtype.name}, which is not supported")
    if spec.shape.rank is None:
        return Input(name, spec.dtype, None, None, given.axes)
    shape = apply_dynamic_axes(name, tuple(spec.shape.as_list()), given.axes)
    fixed = declared.shape if declared is not None and source.enforces_sizes and declared.shape.rank is not None else ()
    if any(size not in (None, wanted) for size, wanted in zip(fixed, shape, strict=False)):
        raise ArgumentError(
            f"input {name!r} was traced as {format_shape(fixed)}, so it cannot be {format_shape(shape)}"
        )
    return Input(name, spec.dtype, shape, None if example is None else as_pairs(example))


def _composite(name: str, leaf: Any, axes: Any) -> Composite:
    spec = spec_of(leaf)
    if spec.shape.rank is None or not is_plain(spec.dtype.real_dtype):
        raise ArgumentError(f"input {name!r} needs a known rank, and a dtype that ONNX has")
    shape = [size if isinstance(size, int) else None for size in apply_dynamic_axes(name, tuple(spec.shape), axes)]
    if isinstance(spec, tf.SparseTensorSpec):
        spec = tf.SparseTensorSpec(shape, spec.dtype)
    else:
        spec = tf.RaggedTensorSpec(shape, spec.dtype, spec.ragged_rank, spec.row_splits_dtype)
    part_specs = tf.nest.flatten(spec, expand_composites=True)
    examples = [None] * len(part_specs) if isinstance(leaf, tf.TypeSpec) else as_plain(leaf)
    parts = zip(part_names(name, spec), part_specs, examples, strict=True)
    return Composite(spec, [Input(part, x.dtype, tuple(x.shape.as_list()), example) for part, x, example in parts])


def _merge_shapes(name: str, given: Any, declared: Any, is_example: bool, enforced: bool) -> Any:
    """Returns the shape to trace with, from the shape that the user gave and the one that the source declares."""
    # A Keras model takes any batch size, whichever it declares.
    required = declared if enforced else tf.TensorShape([None, *declared[1:]][: declared.rank])
    if not required.is_compatible_with(given):
        raise ArgumentError(
            f"input {name!r} has shape {format_shape(given)}, and the model takes {format_shape(declared)}"
        )
    if is_example:
        return [None if declared_size is None else size for size, declared_size in zip(given, declared, strict=True)]
    return declared.merge_with(given) if enforced or given.rank is None else given


def _example(name: str, leaf: Any, declared: Any) -> np.ndarray:
    """Returns a copy of an example array, in the dtype that the source declares if it declares one."""
    value = leaf.numpy() if hasattr(leaf, "numpy") else leaf
    try:
        return as_array(value, None if declared is None else np.dtype(declared.dtype.as_numpy_dtype)).copy()
    except ValueError:
        raise ArgumentError(f"the example for input {name!r} does not fit its dtype, {declared.dtype.name}") from None
