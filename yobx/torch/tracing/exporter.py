"""Calls torch.export so that it keeps as many axes dynamic as it can, and records what it assumes of them."""

from __future__ import annotations

import inspect
from collections.abc import Collection, Sequence
from contextlib import AbstractContextManager, nullcontext, suppress
from functools import partial
from itertools import count
from typing import Any
from unittest.mock import patch

import torch
from torch.export import Dim, ExportedProgram, ShapesCollection
from torch.nn.modules.module import register_module_forward_hook

from yobx._errors import ConversionError
from yobx.torch.analysis.graphs import user_inputs
from yobx.torch.internals.pytree import tree_leaves
from yobx.torch.tracing.arguments import Arguments, Sizes, example_sizes, resized
from yobx.torch.tracing.export_errors import explanation
from yobx.torch.tracing.library_branches import without_library_branches
from yobx.torch.tracing.module_attributes import restoring_attributes
from yobx.torch.tracing.packed_sequences import lengths_as_tensors, may_come_from_lengths, traceable_packing
from yobx.torch.tracing.ports import frozen_variables
from yobx.torch.tracing.quantized_modules import fixed_quantizer_switches
from yobx.torch.tracing.settings import tracing
from yobx.torch.tracing.size_sums import named_sums, possible_sums, with_sums
from yobx.torch.tracing.transformer_inference import inference_paths

_MOST_ATTEMPTS = 8


def export_module(module: torch.nn.Module, arguments: Arguments) -> ExportedProgram:
    """Traces the module on its examples.

    Export would fix a dynamic axis whose example has size 0 or 1. So the first attempt enlarges such axes, to a size
    that no other axis has. The next ones also keep a size that is the sum of others at that sum. If they fail, or
    export fixes an enlarged axis, the examples are traced as they are.
    """
    sizes = example_sizes(arguments.leaves)
    limits = {axis.variable: axis.high for leaf in arguments.leaves for axis in leaf.axes.values()}
    taken = {size for leaf in arguments.leaves for size in getattr(leaf.value, "shape", ())}
    free = next(size for size in count(2) if size not in taken)
    larger = {variable: size if size > 1 else min(free, limits[variable] or free) for variable, size in sizes.items()}
    larger = with_sums(named_sums(arguments.leaves), larger)
    variants = [larger, *(with_sums({total: terms}, larger) for total, terms in possible_sums(sizes))]
    attempts = [*{tuple(variant.values()): variant for variant in variants}.values()]
    for attempt in attempts[:_MOST_ATTEMPTS] if larger != sizes else []:
        with suppress(ConversionError):
            program = _export(module, arguments, attempt)
            frozen = frozen_variables(arguments.leaves, user_inputs(program))
            if all(attempt[variable] == sizes[variable] for variable in frozen):
                return program
    return _export(module, arguments, sizes)


def _export(module: torch.nn.Module, arguments: Arguments, sizes: Sizes) -> ExportedProgram:
    return export_at(module, arguments, [resized(leaf, sizes) for leaf in arguments.leaves])


def export_at(
    module: torch.nn.Module,
    arguments: Arguments,
    values: Sequence[Any],
    min_dynamic_size: int = 0,
    ones: Collection[Any] = (),
) -> ExportedProgram:
    """Traces the module with `values` as the leaves of `arguments`. An axis below `min_dynamic_size` is static.

    `ones` is as for `tracing`. The result's `graph_module.meta["sets_attributes"]` says whether `forward` changed an
    attribute of a layer.
    """
    trace = partial(_export_once, module, arguments, values, min_dynamic_size, ones)
    try:
        return trace()
    except Exception as error:
        if may_come_from_lengths(error):
            with suppress(Exception), lengths_as_tensors():
                return trace()
        raise ConversionError(explanation(error)) from error


def _export_once(
    module: torch.nn.Module, arguments: Arguments, values: Sequence[Any], min_dynamic_size: int, ones: Collection[Any]
) -> ExportedProgram:
    shapes = ShapesCollection()
    for leaf, value in zip(arguments.leaves, values, strict=True):
        if leaf.axes:  # With AUTO and no bounds, export records each assumption, and rejects none.
            shapes[value] = {i: Dim.AUTO if value.shape[i] >= min_dynamic_size else Dim.STATIC for i in leaf.axes}
    args, kwargs = arguments.nested(values)
    changes: list[bool] = []

    def after_forward(layer: torch.nn.Module, inputs: Any, results: Any) -> Any:
        if layer is not module:  # A layer in the body of `torch.cond` must not have a side effect.
            return None
        changes.append(has_changed())
        return arguments.plain_results(results)

    with (
        tracing(ones),
        inference_paths(),
        without_library_branches(),
        traceable_packing(),
        fixed_quantizer_switches(module),
        _taking_plain_arguments(module, arguments, len(args), kwargs),
        restoring_attributes(module) as has_changed,
        # Export undoes some changes to attributes, so they are noted as `forward` returns. The hook is global,
        # since a hook on the module itself could make the module take another path.
        register_module_forward_hook(after_forward),
    ):
        has_axes = any(leaf.axes for leaf in arguments.leaves)
        program = torch.export.export(module, args, kwargs, dynamic_shapes=shapes if has_axes else None)
    program.graph_module.meta["sets_attributes"] = any(changes)
    return program


def _taking_plain_arguments(
    module: torch.nn.Module, arguments: Arguments, count: int, keywords: Collection[str]
) -> AbstractContextManager[Any]:
    """Makes `forward` build the user's objects from plain containers, and name each keyword after `count` parameters.

    Export cannot match dynamic axes with arguments that go into `**kwargs`.
    """
    forward = module.forward
    signature = inspect.signature(forward)
    if not {*keywords} <= signature.parameters.keys():
        named = [inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY) for name in keywords]
        signature = inspect.Signature([*list(signature.parameters.values())[:count], *named])
    elif arguments.with_objects is None:
        return nullcontext()

    def call(*args: Any, **kwargs: Any) -> Any:
        args, kwargs = arguments.for_module(tree_leaves((args, {name: kwargs[name] for name in keywords})))
        return forward(*args, **kwargs)

    vars(call)["__signature__"] = signature
    return patch.object(module, "forward", call)
