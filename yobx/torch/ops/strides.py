"""Ops that depend on a tensor's layout in memory. Their converters rebuild the memory from the tensor that owns it."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import torch
from torch.fx import Node
from torch.fx.experimental.symbolic_shapes import optimization_hint

from yobx._errors import ConversionError
from yobx.lowering.segments import scatter
from yobx.lowering.terms import Term, arange, maximum, product
from yobx.torch.analysis.node_arguments import inferred_value
from yobx.torch.analysis.tensors import static_size
from yobx.torch.internals.operators import OpOverload, is_composite
from yobx.torch.internals.tensors import share_storage
from yobx.torch.ops.common import Number, along, aten
from yobx.torch.translation.scope import OpContext


def _memory_order(like: torch.Tensor) -> list[int] | None:
    """Returns the tensor's axes from the outermost in memory to the innermost.

    It returns None if the tensor has gaps or overlaps, or does not start at the start of its storage.
    """
    sizes, strides = ([optimization_hint(n, 2) for n in numbers] for numbers in (like.shape, like.stride()))
    order = sorted(range(like.ndim), key=lambda axis: -strides[axis])
    step = 1
    for axis in reversed(order):
        if sizes[axis] > 1 and strides[axis] != step and 0 not in sizes:
            return None
        step *= sizes[axis]
    return None if optimization_hint(like.storage_offset(), 1) else order


def _base_of_view(node: Any) -> Node:
    """Follows a chain of views back to the node whose result owns the memory."""
    while isinstance(node.target, OpOverload) and node.target.is_view:
        if is_composite(node.target) and not share_storage(inferred_value(node), inferred_value(node.args[0])):
            break  # The op had to copy, as a reshape may.
        node = node.args[0]
    return node


def _in_memory_order(at: OpContext, node: Any) -> tuple[Term, list[int]]:
    """Returns the node's value transposed into the order of its memory, and the permutation that does so."""
    x, order = at.operand(node), _memory_order(inferred_value(node))
    if (
        order is None
        or node.meta.get("has_foreign_layout")
        or inferred_value(node).dtype != at.inferred_argument(0).dtype
    ):
        raise ConversionError("it reads memory that belongs to a tensor outside the model, or to no whole tensor")
    return x.transpose(*order), order


def _element_offsets(at: OpContext, sizes: Sequence[Number], strides: Sequence[Number], offset: Number) -> Term:
    """Returns the position in memory of each element of a strided view. The result has the view's shape."""
    offsets = at.size(storage_offset(at, None) if offset is None else offset)
    for axis, (size, stride) in enumerate(zip(sizes, strides, strict=True)):
        offsets = offsets + along(arange(at.size(size)) * stride, axis, len(sizes))
    return offsets


@aten("as_strided as_strided_copy")
def as_strided(at: OpContext, x: Term, sizes: list[Number], strides: list[Number], offset: Number) -> Term:
    stored, _ = _in_memory_order(at, _base_of_view(at.node.args[0]))
    return stored.flat().take(_element_offsets(at, sizes, strides, offset))


@aten("as_strided_scatter")
def as_strided_scatter(
    at: OpContext, x: Term, source: Term, sizes: list[Number], strides: list[Number], offset: Number
) -> Term:
    stored, order = _in_memory_order(at, at.node.args[0])
    written = scatter(stored.flat(), _element_offsets(at, sizes, strides, offset), at.term(source))
    return written.reshape(*stored.sizes).transpose(*map(order.index, range(x.rank)))


@aten("resize")
def resize(at: OpContext, x: Term, sizes: list[Number]) -> Term:
    if at.node.kwargs.get("memory_format") not in (None, torch.contiguous_format):
        raise ConversionError("its result must be contiguous")
    count = at.size(product(sizes))
    stored, _ = _in_memory_order(at, at.node.args[0])
    return stored.flat()[:count].pad(0, 0, maximum(count - x.count, 0)).reshape(*sizes)


aten("resize_as")(lambda at, x, like: resize(at, x, like.sizes))


@aten("sym_storage_offset")
def storage_offset(at: OpContext, x: Term | None) -> int:
    offset = static_size(at.inferred_argument(0).storage_offset())
    if offset is None:
        raise ConversionError("its offset in memory must be known at conversion time")
    return offset


@aten("sym_stride.int stride.int")
def stride(at: OpContext, x: Term, dim: int) -> Any:
    if (number := static_size(at.inferred_argument(0).stride(dim))) is not None:
        return number
    _, order = _in_memory_order(at, at.node.args[0])
    inner_axes = order[order.index(dim % x.rank) + 1 :]
    return at.size(product([maximum(x.size(axis), 1) for axis in inner_axes]))


@aten("sym_is_contiguous")
def is_contiguous(at: OpContext, x: Term) -> bool:
    answer = at.result if isinstance(at.result, bool) else at.result.node.maybe_as_bool()
    if answer is None:
        raise ConversionError("its answer depends on sizes that are unknown until run time")
    return bool(answer)
