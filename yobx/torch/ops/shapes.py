"""Joining, splitting, repeating and padding."""

from __future__ import annotations

from itertools import accumulate, pairwise
from typing import Any

from yobx._errors import ConversionError
from yobx.builder import shape_ops
from yobx.builder.dtypes import is_float
from yobx.lowering.terms import Term, arange, broadcast, call, minimum, node, nodes, vector
from yobx.torch.analysis.node_arguments import inferred_value
from yobx.torch.ops.common import Number, along, aten, known
from yobx.torch.translation.scope import OpContext


@aten("cat concat concatenate")
def cat(at: OpContext, tensors: list[Term], dim: int) -> Term:
    # PyTorch accepts an empty vector among tensors of any rank, and skips it.
    return call(shape_ops.cat, [at.term(x) for x in tensors if x.rank == at.result.ndim], dim)


aten("stack")(lambda at, tensors, dim: call(shape_ops.stack, [*map(at.term, tensors)], dim))
aten("repeat")(lambda at, x, counts: call(shape_ops.repeat, x, counts))
aten("broadcast_tensors")(lambda at, tensors: broadcast(*tensors))


@aten("tile")
def tile(at: OpContext, x: Term, counts: list[Number]) -> Term:
    leading_ones = [1] * (x.rank - len(counts))
    return call(shape_ops.repeat, x, [*leading_ones, *counts])


@aten("meshgrid.default,indexing")
def meshgrid(at: OpContext, tensors: list[Term], indexing: str = "ij") -> list[Term]:
    axes = [1, 0, *range(2, len(tensors))] if indexing == "xy" and len(tensors) > 1 else range(len(tensors))
    shape = vector(*(tensors[axis].count for axis in axes))
    return [along(x.flat(), axis, len(tensors)).expand(shape) for x, axis in zip(tensors, axes, strict=True)]


def _result_count(at: OpContext) -> int:
    return len(inferred_value(at.node))


@aten("split_with_sizes split_with_sizes_copy unsafe_split_with_sizes split.sizes,default")
def split_with_sizes(at: OpContext, x: Term, sizes: list[Number], dim: int) -> list[Term]:
    if len(sizes) == 1:
        return [x]
    if all(isinstance(size, int) for size in sizes):
        return nodes("Split", len(sizes), x, sizes, axis=dim % x.rank)
    return [x.cut(dim, start, end) for start, end in pairwise([0, *accumulate(sizes)])]


@aten("split.Tensor split_copy.Tensor unsafe_split.Tensor")
def split(at: OpContext, x: Term, size: Number, dim: int) -> list[Term]:
    if x.static_size(dim) is not None and isinstance(size, int) and size:
        return [Term(at.g, name) for name in shape_ops.split(at.g, x.name, size, dim)]
    return [x.cut(dim, size * index, size * (index + 1)) for index in range(_result_count(at))]


@aten("chunk unsafe_chunk")
def chunk(at: OpContext, x: Term, chunks: int, dim: int) -> list[Term]:
    """Splits into at most `chunks` pieces. Unlike in `shape_ops.chunk`, all pieces but the last have the same size."""
    size = (x.size(dim) + (chunks - 1)) / chunks
    return split(at, x, size if size.known is None else int(size.known), dim)


@aten("tensor_split.sections,indices")
def tensor_split(at: OpContext, x: Term, count_or_indices: Any, dim: int) -> list[Term]:
    if isinstance(count_or_indices, list):
        return [x.cut(dim, start, end) for start, end in pairwise([None, *count_or_indices, None])]
    count = known(count_or_indices, "the number of pieces")
    return [Term(at.g, name) for name in shape_ops.chunk(at.g, x.name, count, dim)]


aten("unbind.int unbind_copy.int")(lambda at, x, dim: [x.take(index, dim) for index in range(_result_count(at))])


@aten("roll")
def roll(at: OpContext, x: Term, shifts: list[Number], dims: list[int]) -> Term:
    if not dims:
        return call(shape_ops.roll, x.flat(), shifts[0], 0).reshape(*x.sizes)
    if not x.rank:
        return x
    for shift, dim in zip(shifts, dims, strict=True):
        x = call(shape_ops.roll, x, shift, dim).reshape(*x.sizes)
    return x


@aten("repeat_interleave.self_int,self_Tensor")
def repeat_interleave(at: OpContext, x: Term, repeats: Any, dim: int | None, output_size: Number = None) -> Term:
    return call(shape_ops.repeat_interleave, x, repeats, dim)


@aten("repeat_interleave.Tensor")
def repeated_indices(at: OpContext, repeats: Term, output_size: Number) -> Term:
    """Returns a vector that holds each index i `repeats[i]` times."""
    return repeat_interleave(at, arange(repeats.count), repeats, 0)


@aten("pad")
def pad(at: OpContext, x: Term, amounts: list[Number], mode: str, value: Number = None) -> Term:
    """Pads `x`. `amounts` holds (before, after) for each axis, last axis first. A negative amount crops."""
    if mode == "constant":
        return call(shape_ops.pad, x, amounts, at.term(0 if value is None else value))
    if mode not in ("reflect", "replicate", "circular"):
        raise ConversionError(f"it has no mode {mode!r}")
    if mode != "circular" and all(isinstance(amount, int) and amount >= 0 for amount in amounts):
        all_amounts = [*amounts, *[0] * (2 * x.rank - len(amounts))]
        begins, ends = all_amounts[::2], all_amounts[1::2]
        return node("Pad", x, [*reversed(begins), *reversed(ends)], mode="edge" if mode == "replicate" else mode)
    return _pad_by_gathering(at, x, amounts, mode)


def _pad_by_gathering(at: OpContext, x: Term, amounts: list[Number], mode: str) -> Term:
    """Pads with one Gather for each axis, which allows circular padding and amounts that are dynamic or negative."""
    for axis, before, after in zip(range(-1, -x.rank - 1, -1), amounts[::2], amounts[1::2], strict=False):
        before, after = at.size(before), at.size(after)
        if mode == "circular":  # This mode crops first, and wraps what is left. The other modes crop last.
            x = x.cut(axis, -minimum(before, 0), x.size(axis) + minimum(after, 0))
            before, after = before - minimum(before, 0), after - minimum(after, 0)
        places = arange(x.size(axis) + before + after) - before
        last = x.size(axis) - 1
        sources = {
            "circular": places % (last + 1),
            "reflect": last - abs(last - abs(places)),
            "replicate": places.clip(0, last),
        }
        x = x.take(sources[mode], axis)
    return x


aten("constant_pad_nd")(lambda at, x, amounts, value: pad(at, x, amounts, "constant", value))
aten("reflection_pad1d reflection_pad2d reflection_pad3d")(lambda at, x, amounts: pad(at, x, amounts, "reflect"))
aten("replication_pad1d replication_pad2d replication_pad3d")(lambda at, x, amounts: pad(at, x, amounts, "replicate"))


@aten("pixel_shuffle")
def pixel_shuffle(at: OpContext, x: Term, factor: int) -> Term:
    *batch, channels, height, width = x.sizes
    if x.rank == 4 and is_float(x.dtype):
        return node("DepthToSpace", x, blocksize=factor, mode="CRD")
    blocks = x.reshape(x.shape[:-2].prod() / factor**2, factor, factor, height, width).transpose(0, 3, 1, 4, 2)
    return blocks.reshape(*batch, channels / factor**2, height * factor, width * factor)


@aten("pixel_unshuffle")
def pixel_unshuffle(at: OpContext, x: Term, factor: int) -> Term:
    *batch, channels, height, width = x.sizes
    blocks = x.reshape(x.shape[:-2].prod(), height / factor, factor, width / factor, factor).transpose(0, 2, 4, 1, 3)
    return blocks.reshape(*batch, channels * factor**2, height / factor, width / factor)
