"""Ops that depend on how a tensor lies in memory. They rebuild that memory from the tensor that owns it."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import torch
from torch.fx import Node
from torch.fx.experimental.symbolic_shapes import optimization_hint

from yobx._errors import ConversionError
from yobx.builder.lowering.segments import scatter
from yobx.builder.lowering.terms import Term, arange, maximum, product
from yobx.torch.decomposing import is_composite
from yobx.torch.ops.common import Number, along, aten
from yobx.torch.scope import Site, example
from yobx.torch.tensors import static


def _memory_order(like: torch.Tensor) -> list[int] | None:
    """Its axes from the outermost to the innermost, if it fills its memory without gaps from the start."""
    sizes, strides = ([optimization_hint(n, 2) for n in numbers] for numbers in (like.shape, like.stride()))
    order, step = sorted(range(like.ndim), key=lambda axis: -strides[axis]), 1
    for axis in reversed(order):
        if sizes[axis] > 1 and strides[axis] != step and 0 not in sizes:
            return None
        step *= sizes[axis]
    return None if optimization_hint(like.storage_offset(), 1) else order


def _owner(node: Any) -> Node:
    while isinstance(node.target, torch._ops.OpOverload) and node.target.is_view:
        own, base = (example(x).untyped_storage() for x in (node, node.args[0]))
        if is_composite(node.target) and own._cdata != base._cdata:  # Such as a reshape that had to copy.
            break
        node = node.args[0]
    return node


def _memory(at: Site, node: Any) -> tuple[Term, list[int]]:
    x, order = at.operand(node), _memory_order(example(node))
    if order is None or node.meta.get("has_foreign_layout") or example(node).dtype != at.given(0).dtype:
        raise ConversionError("it reads memory that belongs to a tensor outside the model, or to no whole tensor")
    return x.transpose(*order), order


def _places(at: Site, sizes: Sequence[Number], strides: Sequence[Number], offset: Number) -> Term:
    places = at.size(storage_offset(at, None) if offset is None else offset)
    for axis, (size, stride) in enumerate(zip(sizes, strides, strict=True)):
        places = places + along(arange(at.size(size)) * stride, axis, len(sizes))
    return places


@aten("as_strided as_strided_copy")
def as_strided(at: Site, x: Term, sizes: list[Number], strides: list[Number], offset: Number) -> Term:
    return _memory(at, _owner(at.node.args[0]))[0].flat().take(_places(at, sizes, strides, offset))


@aten("as_strided_scatter")
def as_strided_scatter(
    at: Site, x: Term, source: Term, sizes: list[Number], strides: list[Number], offset: Number
) -> Term:
    stored, order = _memory(at, at.node.args[0])
    written = scatter(stored.flat(), _places(at, sizes, strides, offset), at.term(source))
    return written.reshape(*stored.sizes).transpose(*map(order.index, range(x.rank)))


@aten("resize")
def resize(at: Site, x: Term, sizes: list[Number]) -> Term:
    if at.node.kwargs.get("memory_format") not in (None, torch.contiguous_format):
        raise ConversionError("its result must be contiguous")
    count, memory = at.size(product(sizes)), _memory(at, at.node.args[0])[0].flat()
    return memory[:count].pad(0, 0, maximum(count - x.count, 0)).reshape(*sizes)


aten("resize_as")(lambda at, x, like: resize(at, x, like.sizes))


@aten("sym_storage_offset")
def storage_offset(at: Site, x: Term | None) -> int:
    offset = static(at.given(0).storage_offset())
    if offset is None:
        raise ConversionError("its offset in memory must be known at conversion time")
    return offset


@aten("sym_stride.int stride.int")
def stride(at: Site, x: Term, dim: int) -> Any:
    if (number := static(at.given(0).stride(dim))) is not None:
        return number
    _, order = _memory(at, at.node.args[0])
    return at.size(product([maximum(x.size(axis), 1) for axis in order[order.index(dim % x.rank) + 1 :]]))


@aten("sym_is_contiguous")
def is_contiguous(at: Site, x: Term) -> bool:
    answer = at.result if isinstance(at.result, bool) else at.result.node.maybe_as_bool()
    if answer is None:
        raise ConversionError("its answer depends on sizes that are unknown until run time")
    return bool(answer)
