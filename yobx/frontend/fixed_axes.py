"""Refuses an axis that the user makes dynamic, although the model runs at only one size of it."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from typing import Any

from yobx._errors import ArgumentError, ConversionError
from yobx.builder import editor
from yobx.builder.protocol import Dim
from yobx.frontend.protocols import SourceModel
from yobx.frontend.signature import Port
from yobx.frontend.translation import translate


def shape_at(port: Port, sizes: Mapping[str, int]) -> list[Dim]:
    """Returns the port's shape with these sizes for the axes of those names."""
    return [sizes.get(size, size) if isinstance(size, str) else size for size in port.shape or ()]


def cannot_vary(inputs: Sequence[Port], sizes: Mapping[str, int], cause: str) -> ArgumentError:
    """Returns the refusal of the axes in `sizes`, with a remedy that fixes them. `cause` explains the first axis."""
    name, size = next(iter(sizes.items()))
    axis, port = next((x.shape.index(name), x) for x in inputs if x.shape and name in x.shape)
    error = ArgumentError(
        f"axis {axis} of {port.name!r} cannot be dynamic, since the model runs only at the size {size}: {cause}"
    )
    return error.with_remedy(dynamic_shapes={x.name: shape_at(x, sizes) for x in inputs if x.shape})


def check_reshapes(source: SourceModel, dynamic_shapes: Any) -> None:
    """Raises if a reshape to fixed sizes leaves one size for an axis that `dynamic_shapes` makes dynamic."""
    inputs = source.signature.inputs
    if not (freed := _freed_axes(inputs, dynamic_shapes)):
        return
    try:
        g = translate(source)
    except ConversionError:  # The real conversion reports it, and `verify` needs no conversion.
        return
    for graph, node in editor.walk(g):
        if graph is not g or node.kind != "Reshape" or (target := g.get_constant(node.operands[1])) is None:
            continue
        shape = g.get_shape(node.operands[0]) or ()
        others = [size for size in shape if not isinstance(size, int)]
        rest = math.prod(size for size in shape if isinstance(size, int))
        if len(others) == 1 and others[0] in freed and (target > 0).all() and rest and not target.prod() % rest:
            where = node.origin.path if node.origin else node.name
            cause = f"it reshapes to {target.tolist()} at {where}"
            raise cannot_vary(inputs, {str(others[0]): int(target.prod()) // rest}, cause)


def _freed_axes(inputs: Sequence[Port], dynamic_shapes: Any) -> set[Dim]:
    """Returns the names of the dynamic axes that `dynamic_shapes` speaks of. It passes over nested inputs."""
    if isinstance(dynamic_shapes, Mapping):
        by_name = {str(name).removesuffix(":0"): request for name, request in dynamic_shapes.items()}
        dynamic_shapes = [by_name.get(port.name.removesuffix(":0")) for port in inputs]
    if not isinstance(dynamic_shapes, list | tuple) or len(dynamic_shapes) != len(inputs):
        return set()
    freed = set[Dim]()
    for port, request in zip(inputs, dynamic_shapes, strict=True):
        shape = port.shape or ()
        sizes = request if isinstance(request, Mapping) else dict(enumerate(request or ()))
        named = (i for i, size in sizes.items() if size is not None and i in range(-len(shape), len(shape)))
        freed |= {shape[i] for i in named if isinstance(shape[i], str)}
    return freed
