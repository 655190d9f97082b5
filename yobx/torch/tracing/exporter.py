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
from yobx.torch.analysis.graphs import user_inputs
from yobx.torch.tracing.arguments import Arguments, example_sizes, resized
from yobx.torch.tracing.module_attributes import restoring_attributes
from yobx.torch.tracing.ports import frozen_variables
from yobx.torch.tracing.settings import tracing
from yobx.torch.tracing.transformer_inference import inference_paths


def export_module(module: torch.nn.Module, arguments: Arguments) -> ExportedProgram:
    """Traces the module on its examples.

    Export would fix a dynamic axis whose example has size 0 or 1. So the first attempt enlarges such axes, to a size
    that no other axis has. If that fails, or export fixes an enlarged axis, the examples are traced as they are.
    """
    sizes = example_sizes(arguments.leaves)
    limits = {axis.variable: axis.high for leaf in arguments.leaves for axis in leaf.axes.values()}
    taken = {size for leaf in arguments.leaves for size in getattr(leaf.value, "shape", ())}
    free = next(size for size in count(2) if size not in taken)
    larger = {variable: size if size > 1 else min(free, limits[variable] or free) for variable, size in sizes.items()}
    if larger != sizes:
        with suppress(ConversionError):
            program = _export(module, arguments, larger)
            frozen = frozen_variables(arguments.leaves, user_inputs(program))
            if all(larger[variable] == sizes[variable] for variable in frozen):
                return program
    return _export(module, arguments, sizes)


def _export(module: torch.nn.Module, arguments: Arguments, sizes: Mapping[Hashable, int]) -> ExportedProgram:
    return export_at(module, arguments, [resized(leaf, sizes) for leaf in arguments.leaves])


def export_at(
    module: torch.nn.Module, arguments: Arguments, values: Sequence[Any], min_dynamic_size: int = 0
) -> ExportedProgram:
    """Traces the module with `values` as the leaves of `arguments`. An axis below `min_dynamic_size` is static.

    The result's `graph_module.meta["sets_attributes"]` says whether `forward` changed an attribute of a layer.
    """
    shapes = ShapesCollection()
    for leaf, value in zip(arguments.leaves, values, strict=True):
        if leaf.axes:  # With AUTO and no bounds, export records each assumption, and rejects none.
            shapes[value] = {i: Dim.AUTO if value.shape[i] >= min_dynamic_size else Dim.STATIC for i in leaf.axes}
    args, kwargs = arguments.nested(values)
    changes: list[bool] = []

    def note_changes(layer: torch.nn.Module, *_: Any) -> None:
        if layer is module:  # A layer in the body of `torch.cond` must not have a side effect.
            changes.append(has_changed())

    try:
        with (
            tracing(),
            inference_paths(),
            _with_explicit_keywords(module, len(args), kwargs),
            restoring_attributes(module) as has_changed,
            # Export undoes some changes to attributes, so they are noted as `forward` returns. The hook is global,
            # since a hook on the module itself could make the module take another path.
            register_module_forward_hook(note_changes),
        ):
            has_axes = any(leaf.axes for leaf in arguments.leaves)
            program = torch.export.export(module, args, kwargs, dynamic_shapes=shapes if has_axes else None)
        program.graph_module.meta["sets_attributes"] = any(changes)
        return program
    except Exception as error:
        raise ConversionError(f"torch.export cannot trace the model: {_error_summary(error)}") from error


def _with_explicit_keywords(
    module: torch.nn.Module, count: int, kwargs: Mapping[str, Any]
) -> AbstractContextManager[Any]:
    """Gives `forward` a signature that names each keyword, after its first `count` parameters.

    Export cannot match dynamic axes with arguments that go into `**kwargs`.
    """
    forward = module.forward
    own = inspect.signature(forward).parameters
    if kwargs.keys() <= own.keys():
        return nullcontext()
    keywords = [inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY) for name in kwargs]
    named: Any = lambda *args, **kwargs: forward(*args, **kwargs)  # noqa: E731
    named.__signature__ = inspect.Signature([*list(own.values())[:count], *keywords])
    return patch.object(module, "forward", named)


def _error_summary(error: Exception) -> str:
    """Returns an export error's cause and the user's line, without PyTorch's debugging advice between them."""
    cause, _, rest = str(error).partition("\n\n")
    _, marker, call = rest.partition("The following call raised this error:")
    detail = call.split("To fix")[0].split("The error above")[0] if marker else rest
    return brief(f"{type(error).__name__}: {cause} {detail}")
