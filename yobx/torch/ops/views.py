"""Views of one tensor, and the ops that write through them in a functionalised program."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from torch.fx import Node

from yobx._errors import ConversionError
from yobx.builder import shape_ops
from yobx.builder.dtypes import BOOL
from yobx.lowering import bits
from yobx.lowering.checks import require
from yobx.lowering.segments import scatter
from yobx.lowering.terms import Term, arange, call, concat, maximum, minimum, product
from yobx.torch.analysis.squeezes import SQUEEZES, squeezed_axes
from yobx.torch.ops.common import Number, at_least_1d, aten, axes_of, known, squeezed, unsqueezed
from yobx.torch.registry import op_name, overloads
from yobx.torch.translation.scope import OpContext

_RESHAPES = "view view_copy reshape _unsafe_view _reshape_copy _reshape_alias _reshape_alias_copy"

aten("view_as reshape_as")(lambda at, x, like: x.reshape(*like.sizes))
aten("ravel")(lambda at, x: x.flat())
aten("unsqueeze unsqueeze_copy")(lambda at, x, dim: unsqueezed(x, [dim % (x.rank + 1)]))
aten("permute permute_copy")(lambda at, x, dims: x.transpose(*(dim % x.rank for dim in dims)))
aten("t t_copy numpy_T matrix_H")(lambda at, x: x.transpose(*reversed(range(x.rank))))
aten("mT mH adjoint")(lambda at, x: x.T if x.rank else x)
aten("expand_as")(lambda at, x, like: x.expand(like.shape))
aten("select.int select_copy.int")(lambda at, x, dim, index: x.take(index, dim))


@aten(_RESHAPES)
def reshape(at: OpContext, x: Term, sizes: list[Number], strides: Any = None) -> Term:
    is_computed = any(isinstance(size, Term) and size.known is None for size in sizes)
    return x.reshape(*(_resolve_minus_one(sizes, x.count) if is_computed else sizes))


def _resolve_minus_one(sizes: list[Number], count: Term) -> list[Number]:
    """Replaces a size of -1 by `count` over the other sizes, a quotient that the builder can often simplify.

    PyTorch rejects a -1 beside a 0, so the division is safe.
    """
    rest = [size for size in sizes if isinstance(size, Term) or size != -1]
    return [count / product(rest) if isinstance(size, int) and size == -1 else size for size in sizes]


@aten("view.dtype view_copy.dtype")
def reinterpret(at: OpContext, x: Term) -> Term:
    if x.dtype == at.dtype:
        return x
    if x.dtype.itemsize != at.dtype.itemsize or at.dtype == BOOL:
        raise ConversionError("it converts only between numeric dtypes of one size")
    if at.inferred_argument(0).is_floating_point():
        x = bits.without_nan(x)
    return bits.from_bits(bits.to_bits(x, x.dtype), at.dtype)


@aten("flatten.using_ints")
def flatten(at: OpContext, x: Term, first: int, last: int) -> Term:
    sizes = at_least_1d(x).sizes
    first, last = first % len(sizes), last % len(sizes) + 1
    return x.reshape(*sizes[:first], product(sizes[first:last]), *sizes[last:])


@aten("unflatten.int")
def unflatten(at: OpContext, x: Term, dim: int, sizes: list[Number]) -> Term:
    sizes = _resolve_minus_one(sizes, x.size(dim))
    return x.reshape(*x.sizes[: dim % x.rank], *sizes, *x.sizes[dim % x.rank + 1 :])


@aten(SQUEEZES)
def squeeze(at: OpContext, x: Term, dims: Any = None) -> Term:
    """Drops the axes that the trace dropped. In the main graph, `valid_sizes.paths` has traces for the other ranks."""
    axes = squeezed_axes(at.node)
    for axis in (axis for axis in axes if axis.may_vary({}) and x.static_size(axis.axis) in (None, 1)):
        if not axis.may_vary(at.sts.declared_ranges):
            reason = f"squeeze needs a size other than 1 on axis {axis.axis}"
            x = call(require, x, ~x.size(axis.axis).equals(1), reason)
        elif not at.sts.is_main and not _is_only_reshaped(at.node):
            raise ConversionError(
                f"its result's rank depends on whether the dynamic axis {axis.axis} has size 1, inside a branch, a loop"
                " or another op: squeeze only other axes"
            )
    return squeezed(x, [axis.axis for axis in axes if axis.is_dropped])


def _is_only_reshaped(node: Node) -> bool:
    """Whether only reshapes read the node's result, so that its rank does not matter."""
    return all(op_name(user.target) in overloads(f"{_RESHAPES} ravel") for user in node.users)


@aten("transpose.int transpose_ transpose_copy.int swapaxes swapdims")
def transpose(at: OpContext, x: Term, one: int, other: int) -> Term:
    perm = list(range(max(x.rank, 1)))
    perm[one], perm[other] = perm[other], perm[one]
    return x.transpose(*perm)


@aten("expand expand_copy broadcast_to")
def expand(at: OpContext, x: Term, sizes: list[Number]) -> Term:
    return x.expand(*(1 if isinstance(size, int) and size == -1 else size for size in sizes))


@aten("slice.Tensor slice_copy.Tensor")
def cut(at: OpContext, x: Term, dim: int, start: Number, end: Number, step: Number) -> Term:
    return x.cut(dim, start, end, step)


@aten("narrow.default,Tensor narrow_copy")
def narrow(at: OpContext, x: Term, dim: int, start: Number, length: Number) -> Term:
    first = at.size(start)
    first = first + (first < 0).int64() * x.size(dim)
    return x.cut(dim, first, first + length)


@aten("flip")
def flip(at: OpContext, x: Term, dims: list[int]) -> Term:
    for axis in axes_of(x, dims) if dims else ():
        x = x.cut(axis, step=-1)
    return x


@aten("unfold unfold_copy")
def unfold(at: OpContext, x: Term, dim: int, size: int, step: int) -> Term:
    if not x.rank:
        return x[None][:size]
    return call(shape_ops.unfold, x, dim, known(size, "its size"), known(step, "its step"))


@aten("diagonal diagonal_copy linalg_diagonal")
def diagonal(at: OpContext, x: Term, offset: int, one: int, other: int) -> Term:
    one, other = one % x.rank, other % x.rank
    rest = [axis for axis in range(x.rank) if axis not in (one, other)]
    rows, columns = x.size(one), x.size(other)
    count = maximum(minimum(rows + min(offset, 0), columns - max(offset, 0)), 0)
    flat = x.transpose(*rest, one, other).reshape(*(x.size(axis) for axis in rest), rows * columns)
    return flat.take(arange(count) * (columns + 1) + (offset if offset >= 0 else -offset * columns), -1)


def _write_through_view(x: Term, view: Callable[[Term], Term], source: Term) -> Term:
    """Returns `x` with `source` written into `view(x)`. The view must not hold any element twice."""
    places = view(arange(x.count).reshape(*x.sizes))
    return scatter(x.flat(), places, source.cast(x.dtype).expand(places.shape), may_repeat=False).reshape(*x.sizes)


@aten("slice_scatter")
def slice_scatter(at: OpContext, x: Term, source: Term, dim: int, start: Number, end: Number, step: Number) -> Term:
    source = at.term(source)
    if isinstance(step, Term) or step != 1:
        places = cut(at, arange(x.size(dim)), 0, start, end, step)
        return scatter(x.move(dim, 0), places, source.move(dim, 0), may_repeat=False).move(0, dim)
    before = x.cut(dim, 0, 0 if start is None else start)
    return concat([before, source, x.cut(dim, before.size(dim) + source.size(dim))], dim % x.rank).reshape(*x.sizes)


@aten("select_scatter")
def select_scatter(at: OpContext, x: Term, source: Term, dim: int, index: Number) -> Term:
    return slice_scatter(at, x, unsqueezed(source, [dim % x.rank]), dim, index, None, 1)


@aten("diagonal_scatter")
def diagonal_scatter(at: OpContext, x: Term, source: Term, offset: int, one: int, other: int) -> Term:
    return _write_through_view(x, lambda places: diagonal(at, places, offset, one, other), source)


@aten("diag_embed")
def diag_embed(at: OpContext, x: Term, offset: int, one: int, other: int) -> Term:
    sizes, side = x.sizes[:-1], x.size(-1) + abs(offset)
    for axis in sorted((one % (x.rank + 1), other % (x.rank + 1))):
        sizes.insert(axis, side)
    return diagonal_scatter(at, x.zeros(*sizes), x, offset, one, other)
