"""Gives a refusal the `dynamic_shapes` that get past it. `to_onnx` then tries them, and follows any later refusal."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Any

import torch

from yobx._errors import ArgumentError, ConversionError, UnsupportedOpsError
from yobx.frontend.op_catalog import NO_CONVERTER
from yobx.torch.remedies.literals import dynamic_shapes_for
from yobx.torch.remedies.narrowing import narrowed, without
from yobx.torch.remedies.repairs import repaired_leaves
from yobx.torch.tracing.arguments import Leaf, example_sizes, resolve_arguments
from yobx.torch.tracing.size_sums import named_sums
from yobx.torch.valid_sizes.size_refusal import SizeRefusal


@contextmanager
def advising(
    module: torch.nn.Module, inputs: Any, dynamic_shapes: Any, convert: Callable[[Any], object]
) -> Iterator[None]:
    """Adds a remedy to a refusal in the block. `convert` converts the module with other `dynamic_shapes`."""
    try:
        yield
    except ConversionError as error:
        if dynamic_shapes is not None:
            with suppress(ConversionError):  # Then the axes are not the cause.
                leaves = _better_leaves(error, module, inputs, dynamic_shapes, convert)
                error.with_remedy(dynamic_shapes=dynamic_shapes_for(leaves))
        raise


def _better_leaves(
    error: ConversionError, module: torch.nn.Module, inputs: Any, dynamic_shapes: Any, convert: Callable[[Any], object]
) -> list[Leaf]:
    if isinstance(error, SizeRefusal):
        return narrowed(error.space, error.claim)
    if isinstance(error, UnsupportedOpsError) and any(refusal.reason == NO_CONVERTER for refusal in error.refusals):
        raise error
    try:
        leaves = resolve_arguments(module, inputs, dynamic_shapes).leaves
        named_sums(leaves)
    except ArgumentError:
        return repaired_leaves(module, inputs, dynamic_shapes)
    return _without_the_axes_in_the_way(leaves, convert)


def _without_the_axes_in_the_way(leaves: Sequence[Leaf], convert: Callable[[Any], object]) -> list[Leaf]:
    """Makes all axes static, and then frees each one with which the module still converts. It raises if none helps."""
    static = [*example_sizes(leaves)]
    convert(None)
    for variable in [*static]:
        fewer = [other for other in static if other != variable]
        if fewer and _converts(without(leaves, fewer), convert):
            static = fewer
    return without(leaves, static)


def _converts(leaves: Sequence[Leaf], convert: Callable[[Any], object]) -> bool:
    """Whether the module converts with these axes, or would if they were narrowed."""
    try:
        convert(dynamic_shapes_for(leaves))
    except ConversionError as error:
        return isinstance(error, SizeRefusal)
    return True
