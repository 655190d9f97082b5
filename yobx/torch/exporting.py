"""Calls torch.export so that it keeps as many axes dynamic as it can, and records what it assumes of them."""

from __future__ import annotations

import inspect
from collections.abc import Hashable, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext, suppress
from itertools import count
from typing import Any
from unittest.mock import patch

import torch
from torch.export import Dim, ExportedProgram, ShapesCollection
from torch.nn.modules.module import register_module_forward_hook

from yobx._errors import ConversionError
from yobx._text import brief
from yobx.torch.arguments import Arguments, example_sizes, resized
from yobx.torch.attributes import restoring
from yobx.torch.graphs import user_inputs
from yobx.torch.inference import as_in_inference
from yobx.torch.tensors import static_shape
from yobx.torch.tracing import tracing


def export_module(module: torch.nn.Module, arguments: Arguments) -> ExportedProgram:
    sizes = example_sizes(arguments.leaves)
    limits = {axis.variable: axis.high for leaf in arguments.leaves for axis in leaf.axes.values()}
    # An axis whose example has a size of 0 or 1 would be frozen at it. It gets one that ties it to no other axis.
    taken = {size for leaf in arguments.leaves for size in getattr(leaf.value, "shape", ())}
    free = next(size for size in count(2) if size not in taken)
    larger = {variable: size if size > 1 else min(free, limits[variable] or free) for variable, size in sizes.items()}
    if larger != sizes:
        with suppress(ConversionError):
            program = _export(module, arguments, larger)
            shapes = [static_shape(x) for x in user_inputs(program)]
            axes = (
                (shape[i], axis)
                for shape, x in zip(shapes, arguments.leaves, strict=True)
                for i, axis in x.axes.items()
            )
            if all(size is None or larger[axis.variable] == sizes[axis.variable] for size, axis in axes):
                return program
    return _export(module, arguments, sizes)


def _export(module: torch.nn.Module, arguments: Arguments, sizes: Mapping[Hashable, int]) -> ExportedProgram:
    return export_at(module, arguments, [resized(leaf, sizes) for leaf in arguments.leaves])


def export_at(
    module: torch.nn.Module, arguments: Arguments, values: Sequence[Any], least_dynamic: int = 0
) -> ExportedProgram:
    """`values` stand in for the leaves of `arguments`. An axis of fewer than `least_dynamic` elements is static."""
    shapes = ShapesCollection()
    for leaf, value in zip(arguments.leaves, values, strict=True):
        if leaf.axes:  # With AUTO and no bounds, export records each assumption, and rejects none.
            shapes[value] = {i: Dim.AUTO if value.shape[i] >= least_dynamic else Dim.STATIC for i in leaf.axes}
    args, kwargs = arguments.nested(values)
    changes: list[bool] = []

    def note_changes(layer: torch.nn.Module, *_: Any) -> None:
        if layer is module:  # A layer in the body of `torch.cond` may have no side effect.
            changes.append(has_changed())

    try:
        with (
            tracing(),
            as_in_inference(),
            _keywords_by_name(module, len(args), kwargs),
            restoring(module) as has_changed,
            # Export undoes some of the changes. A hook on the module itself could make it take another path.
            register_module_forward_hook(note_changes),
        ):
            has_axes = any(leaf.axes for leaf in arguments.leaves)
            program = torch.export.export(module, args, kwargs, dynamic_shapes=shapes if has_axes else None)
        program.graph_module.meta["sets_attributes"] = any(changes)
        return program
    except Exception as error:
        raise ConversionError(f"torch.export cannot trace the model: {_own_words(error)}") from error


def _keywords_by_name(module: torch.nn.Module, count: int, kwargs: Mapping[str, Any]) -> AbstractContextManager[Any]:
    """Export cannot match dynamic axes with what goes into `**kwargs`, so it sees a signature that names them."""
    own = inspect.signature(forward := module.forward).parameters
    if kwargs.keys() <= own.keys():
        return nullcontext()
    keywords = [inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY) for name in kwargs]
    named: Any = lambda *args, **kwargs: forward(*args, **kwargs)  # noqa: E731
    named.__signature__ = inspect.Signature([*list(own.values())[:count], *keywords])
    return patch.object(module, "forward", named)


def _own_words(error: Exception) -> str:
    """Without the advice on debugging PyTorch that stands between the cause and the user's line."""
    cause, _, rest = str(error).partition("\n\n")
    _, marker, call = rest.partition("The following call raised this error:")
    return brief(
        f"{type(error).__name__}: {cause} {call.split('To fix')[0].split('The error above')[0] if marker else rest}"
    )
