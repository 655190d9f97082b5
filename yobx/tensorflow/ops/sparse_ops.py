"""Ops on sparse tensors, each of which is given as indices, values and a dense shape."""

from __future__ import annotations

import math
from itertools import pairwise

import numpy as np

from yobx.lowering.segments import ravel, reduce_segments, scatter, to_dense, unravel
from yobx.lowering.sort_search import argsort, distinct
from yobx.lowering.terms import Term, arange, concat, maximum, minimum, where
from yobx.tensorflow.ops.common import Op, formula


def _shape_with_rank(op: Op, shape: Term, indices: Term) -> Term:
    """Returns `shape` as int64. Its length is static if the op's result or the indices reveal the rank."""
    rank = op.outputs[0].shape.rank or (indices.static_size(1) if indices.rank == 2 else None)
    return shape.int64() if rank is None else shape.int64().reshape(rank)


def _in_row_major_order(indices: Term, values: Term, shape: Term) -> list[Term]:
    order = argsort(ravel(indices, shape))
    return [indices.take(order), values.take(order)]


@formula("SparseToDense")
def convert_to_dense(op: Op, indices: Term, shape: Term, values: Term, default: Term) -> Term:
    return to_dense(indices, _shape_with_rank(op, shape, indices), values, default)


@formula("SparseReshape")
def convert_reshape(op: Op, indices: Term, shape: Term, wanted: Term) -> list[Term]:
    wanted = where(wanted < 0, shape.prod() / maximum(abs(wanted).prod(), 1), wanted)
    return [unravel(ravel(indices, shape), wanted), wanted]


@formula("SparseReorder")
def convert_reorder(op: Op, indices: Term, values: Term, shape: Term) -> list[Term]:
    return _in_row_major_order(indices, values, shape)


@formula("SparseFillEmptyRows", "RaggedFillEmptyRows")
def convert_fill_empty_rows(op: Op, indices: Term, values: Term, shape: Term, default: Term) -> list[Term]:
    rows, count = (indices[:, 0], shape[0]) if indices.rank == 2 else (indices, shape)
    is_empty = scatter(count.zeros(count), rows, count.constant(1)).equals(0)
    empty_rows = is_empty.nonzero()
    order = argsort(concat([rows, empty_rows]))
    indices = concat([indices, empty_rows[:, None].pad(1, 0, indices.size(1) - 1) if indices.rank == 2 else empty_rows])
    values = concat([values, default.expand(empty_rows.size(0))])
    return [indices.take(order), values.take(order), is_empty, argsort(order)[: rows.size(0)]]


@formula("SparseFillEmptyRowsGrad", "RaggedFillEmptyRowsGrad")
def convert_fill_empty_rows_gradient(op: Op, reverse_index_map: Term, dy: Term) -> list[Term]:
    return [dy.take(reverse_index_map), scatter(dy, reverse_index_map, dy.constant(0)).sum()]


@formula("SparseTensorDenseMatMul")
def convert_matmul(op: Op, indices: Term, values: Term, shape: Term, x: Term) -> Term:
    row = int(op.get_attr("adjoint_a"))
    products = values[:, None] * (x.T if op.get_attr("adjoint_b") else x).take(indices[:, 1 - row])
    return reduce_segments(products, indices[:, row], shape[row])


@formula("SparseMatMul")
def convert_dense_matmul(op: Op, a: Term, b: Term) -> Term:
    return (a.T if op.get_attr("transpose_a") else a) @ (b.T if op.get_attr("transpose_b") else b)


@formula("SparseTensorDenseAdd")
def convert_add_to_dense(op: Op, indices: Term, values: Term, shape: Term, x: Term) -> Term:
    return scatter(x.flat(), ravel(indices, x.shape), values, "add").reshape(x.shape)


@formula("SparseDenseCwiseAdd", "SparseDenseCwiseMul", "SparseDenseCwiseDiv")
def convert_with_dense(op: Op, indices: Term, values: Term, shape: Term, x: Term) -> Term:
    found = x.flat().take(ravel(minimum(indices[:, indices.size(1) - x.rank :], x.shape - 1), x.shape))
    if op.type.endswith("Add"):
        return values + found
    return values * found if op.type.endswith("Mul") else values / found


@formula("SparseAdd", "SparseSparseMaximum", "SparseSparseMinimum")
def convert_with_sparse(
    op: Op, a_indices: Term, a: Term, shape: Term, b_indices: Term, b: Term, *rest: Term
) -> list[Term]:
    indices = concat([a_indices, b_indices])
    firsts, inverse, counts = distinct(ravel(indices, shape), sort=True)
    blank = a.zeros(firsts.size(0))
    a, b = scatter(blank, inverse[: a.size(0)], a), scatter(blank, inverse[a.size(0) :], b)
    if op.type != "SparseAdd":
        return [indices.take(firsts), (maximum if op.type.endswith("Maximum") else minimum)(a, b)]
    _, threshold = rest
    kept = (counts.equals(1) | (abs(a + b) >= threshold)).nonzero()
    return [indices.take(firsts.take(kept)), (a + b).take(kept), shape]


@formula("SparseConcat")
def convert_concat(op: Op, *inputs: Term) -> list[Term]:
    count = op.get_attr("N")
    indices, values, shapes = inputs[:count], inputs[count : 2 * count], inputs[2 * count :]
    rank = shapes[0].size(0)
    is_joined = arange(rank).equals(rank.constant(op.get_attr("concat_dim")) % rank)
    offset, moved = shapes[0] * 0, []
    for part, shape in zip(indices, shapes, strict=True):
        moved.append(part + offset)
        offset = where(is_joined, offset + shape, 0)
    shape = where(is_joined, offset, shapes[0])
    return [*_in_row_major_order(concat(moved), concat(values), shape), shape]


def _slice(indices: Term, values: Term, shape: Term, start: Term, size: Term) -> list[Term]:
    size = maximum(minimum(size, shape - start), 0)
    kept = (~((indices < start) | (indices >= start + size)).any(1)).nonzero()
    return [indices.take(kept) - start, values.take(kept), size]


@formula("SparseSlice")
def convert_slice(op: Op, *inputs: Term) -> list[Term]:
    return _slice(*inputs)


@formula("SparseSplit")
def convert_split(op: Op, axis: Term, indices: Term, values: Term, shape: Term) -> list[Term]:
    count, is_cut = op.get_attr("num_split"), arange(shape.size(0)).equals(axis % shape.size(0))
    starts = [where(is_cut, shape / count * i + minimum(shape % count, i), 0) for i in range(count + 1)]
    parts = [_slice(indices, values, shape, a, where(is_cut, b - a, shape)) for a, b in pairwise(starts)]
    return [part[kind] for kind in range(3) for part in parts]


@formula("SparseReduceSum", "SparseReduceMax", "SparseReduceSumSparse", "SparseReduceMaxSparse")
def convert_reduction(op: Op, indices: Term, values: Term, shape: Term, axes: Term) -> Term | list[Term]:
    rank = shape.size(0)
    is_reduced = arange(rank).equals((axes.int64().flat() % rank)[:, None]).any(0)
    indices, shape = where(is_reduced, 0, indices), where(is_reduced, 1, shape)
    firsts, groups, _ = distinct(ravel(indices, shape), sort=True)
    if "Sum" in op.type:
        totals = reduce_segments(values, groups, firsts.size(0))
    else:
        totals = scatter(values.take(firsts), groups, values, "max")
    kept = _kept_axes(op, is_reduced, axes)
    if op.type.endswith("Sparse"):
        return [indices.take(firsts).take(kept, 1), totals, shape.take(kept)]
    return scatter(totals.zeros(shape.prod()), ravel(indices.take(firsts), shape), totals).reshape(shape.take(kept))


def _kept_axes(op: Op, is_reduced: Term, axes: Term) -> Term:
    """Returns the axes that a reduction keeps, as a constant where possible, so that the result's rank is known."""
    dropped = np.empty(0) if op.get_attr("keep_dims") else axes.known
    rank = op.inputs[2].shape.num_elements()
    if dropped is None or rank is None:
        return (~is_reduced | op.get_attr("keep_dims")).nonzero()
    return axes.constant([axis for axis in range(rank) if axis not in dropped.reshape(-1) % rank], "int64")


@formula("SparseSoftmax")
def convert_softmax(op: Op, indices: Term, values: Term, shape: Term) -> Term:
    indices, values = _in_row_major_order(indices, values, shape)
    firsts, rows, _ = distinct(ravel(indices[:, :-1], shape[:-1]))
    exponentials = (values - reduce_segments(values, rows, firsts.size(0), "max", -math.inf).take(rows)).exp()
    return exponentials / reduce_segments(exponentials, rows, firsts.size(0)).take(rows)
