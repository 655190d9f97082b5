"""Wraps `tf.while_loop` and `tf.cond` for a replay, whose values are not all tensors and have no declared shapes."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any

import tensorflow as tf

from yobx._errors import ConversionError


class _ShapeChanges(Exception):
    """A loop's body does not keep the shapes that it was traced for."""


def _is_data(value: Any) -> bool:
    """Whether a value passes through a loop or a branch. Any other must be the same on every path, and bypasses it."""
    return isinstance(value, tf.Tensor) and value.dtype != tf.resource


def _with_data(values: Sequence[Any], data: Sequence[tf.Tensor]) -> list[Any]:
    """Returns `values`, with those that are data replaced in order by the tensors in `data`."""
    remaining = iter(data)
    return [next(remaining) if _is_data(value) else value for value in values]


def _check_same(first: Sequence[Any], second: Sequence[Any], name: str) -> None:
    if any(a is not b and not (_is_data(a) and _is_data(b)) for a, b in zip(first, second, strict=True)):
        raise ConversionError(f"which variable, table or TensorArray {name!r} passes on must be known before it runs")


def truth(x: tf.Tensor) -> tf.Tensor:
    """Converts a condition to a boolean scalar, since If and While accept any tensor."""
    return x if x.dtype == tf.bool and x.shape.rank == 0 else tf.raw_ops.ToBool(input=x)


def loop(
    condition: Callable[[list[Any]], tf.Tensor],
    body: Callable[[list[Any]], list[Any]],
    initial: list[Any],
    seen: dict[int, tf.TensorShape],
    name: str,
) -> list[Any]:
    """Adds a `tf.while_loop`, and returns its final values. If the body changes a shape, it is traced again.

    `seen` keeps the relaxed shape of each variable, so that an inner loop need not find it again in each outer trace.
    """
    start = list(filter(_is_data, initial))
    shapes = [x.shape.most_specific_compatible_shape(seen.get(i, x.shape)) for i, x in enumerate(start)]

    def step(*data: tf.Tensor) -> list[tf.Tensor]:
        results = body(_with_data(initial, data))
        _check_same(initial, results, name)
        updates = list(filter(_is_data, results))
        wider = [shape.most_specific_compatible_shape(y.shape) for shape, y in zip(shapes, updates, strict=True)]
        if all(new.is_subtype_of(old) for new, old in zip(wider, shapes, strict=True)):
            return updates
        shapes[:] = wider
        seen.update(enumerate(wider))
        raise _ShapeChanges

    while True:
        with suppress(_ShapeChanges):
            finals = tf.while_loop(
                lambda *xs: condition(_with_data(initial, xs)), step, start, shapes, name=name or None
            )
            return _with_data(initial, tf.nest.flatten(finals))


def branch(selector: tf.Tensor, sides: Sequence[Callable[[], list[Any]]], name: str) -> list[Any]:
    """Adds a branch op, and returns the results of `sides[selector]`. `selector` is a boolean or an index."""
    traced: list[list[Any]] = []

    def tracing(side: Callable[[], list[Any]]) -> Callable[[], list[tf.Tensor]]:
        def trace() -> list[tf.Tensor]:
            traced.append(side())
            _check_same(traced[0], traced[-1], name)
            return list(filter(_is_data, traced[-1])) or [tf.constant(True)]

        return trace

    functions = list(map(tracing, sides))
    if selector.dtype == tf.bool:
        results = tf.cond(selector, functions[1], functions[0], name=name or None)
    else:
        results = tf.switch_case(selector, functions, name=name or None)
    return _with_data(traced[0], tf.nest.flatten(results))
