"""Traces a source into a concrete function, which is both what is converted and what the result is compared with."""

from __future__ import annotations

import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from yobx._errors import ConversionError
from yobx._signatures import distinct_names
from yobx._text import brief, format_shape, printable
from yobx.builder.dtypes import DType
from yobx.parity.reference import SourceError, perturbed
from yobx.tensorflow.arguments import Input
from yobx.tensorflow.bindings import is_plain, numpy_dtype
from yobx.tensorflow.internals import call_flat, flatten_with_paths
from yobx.tensorflow.planning import bodies
from yobx.tensorflow.sources import Source, key_name


class Traced:
    """Implements `yobx.parity.Reference`."""

    def __init__(self, source: Source, arguments: list[Any]) -> None:
        self.source = source
        self._leaves = tf.nest.flatten(arguments)
        tensors = [leaf for leaf in self._leaves if isinstance(leaf, Input)]
        self.inputs = [tensor.port() for tensor in tensors]
        self.examples = [tensor.example for tensor in tensors]
        self.function = _trace(source, arguments, tensors)
        self.output_names = distinct_names(_output_names(source, self.function), [port.name for port in self.inputs])

    def flatten(self, feed: Any) -> list[Any]:
        if len(feed) == len(self.inputs) and not any(map(_holds_arrays, feed)):
            return list(feed)
        items = tf.nest.flatten(self.source.align(list(feed)))
        if len(items) == len(self._leaves):
            return [item for item, leaf in zip(items, self._leaves, strict=True) if isinstance(leaf, Input)]
        return items

    def run_perturbed(self, feed: Sequence[np.ndarray], epsilon: float, rng: np.random.Generator) -> list[np.ndarray]:
        copies = {
            id(variable.handle): tf.Variable(perturbed(variable.numpy(), epsilon, rng))
            for variable in self.function.graph.variables
            if variable.dtype.is_floating
        }
        captures = [copies[id(x)].handle if id(x) in copies else x for x in self.function.captured_inputs]
        return self.run([perturbed(x, epsilon, rng) for x in feed], captures)

    def run(self, feed: Sequence[np.ndarray], captures: Sequence[tf.Tensor] | None = None) -> list[np.ndarray]:
        arguments = [tf.constant(x, tensor.dtype) for x, tensor in zip(feed, self.function.inputs, strict=False)]
        try:
            results = call_flat(self.function, arguments, captures)
        except tf.errors.OpError as error:
            lines = [line for line in error.message.splitlines() if line.strip() and "[[" not in line]
            raise SourceError(brief(lines[-1] if lines else type(error).__name__)) from error
        tensors = [y for y in tf.nest.flatten(results, expand_composites=True) if y is not None]
        return [np.asarray(y.numpy(), object if y.dtype == tf.string else None) for y in tensors]

    def float_dtypes(self) -> set[DType]:
        found, graphs, seen = set[tf.DType](), [self.function.graph], set[tf.Graph]()
        while graphs:
            for op in graphs.pop().get_operations():
                found.update(tensor.dtype for tensor in op.outputs)
                new = [body for body in bodies(op) if body not in seen]
                seen.update(new)
                graphs += new
        return {numpy_dtype(dtype) for dtype in found if dtype.is_floating and is_plain(dtype)}


def _holds_arrays(item: Any) -> bool:
    """Whether an item of a feed is a nest of inputs, as opposed to one input, which may be written as lists."""
    return tf.nest.is_nested(item) and (isinstance(item, dict) or any(np.ndim(x) for x in tf.nest.flatten(item)))


def _trace(source: Source, arguments: list[Any], tensors: list[Input]) -> Any:
    specs = [tensor.spec() for tensor in tensors]
    if source.concrete is not None and specs == [tf.TensorSpec(own.shape, own.dtype) for own in source.inputs or ()]:
        return source.concrete

    call = source.call

    def model(*given: Any) -> Any:  # Traced directly, a default argument that is an array would become an input.
        return call(*given)

    try:
        nests = tf.nest.map_structure(lambda leaf: leaf.spec() if isinstance(leaf, Input) else leaf, arguments)
        return tf.function(model, autograph=source.needs_autograph).get_concrete_function(*nests)
    except Exception as error:
        inputs = ", ".join(f"{printable(x.name)}: {x.dtype.name}{format_shape(x.shape)}" for x in tensors)
        raise ConversionError(f"TensorFlow cannot trace the model on ({inputs}): {brief(_own_words(error))}") from error


def _own_words(error: Exception) -> str:
    """The message without the frames of yobx and the frameworks, which AutoGraph lists beside the user's."""
    libraries = "|".join(re.escape(str(Path(path).parent)) for path in (__file__, tf.__file__, keras.__file__))
    return re.sub(rf'in user code:|File "({libraries}).*\n.*', "", str(error)) or type(error).__name__


def _output_names(source: Source, function: Any) -> list[str]:
    leaves = [(path, y) for path, y in flatten_with_paths(function.structured_outputs) if y is not None]
    own = source.output_names if len(source.output_names or ()) == len(leaves) else None
    names = []
    for index, (path, leaf) in enumerate(leaves):
        name = key_name(path) or (own[index] if own else f"output_{index}")
        if not isinstance(leaf, tf.Tensor | tf.TensorSpec | tf.Variable):
            raise ConversionError(f"output {name!r} is a {type(leaf).__name__}, and only dense tensors are supported")
        names.append(name)
    if not names:
        raise ConversionError("the model returns no tensor, so there is nothing to convert")
    return names
