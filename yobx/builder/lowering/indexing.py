"""Gathers that ONNX has no single operator for."""

from __future__ import annotations

from functools import reduce

from yobx.builder.lowering.axes import known_rank, reshape, size_of, vector
from yobx.builder.protocol import GraphBuilderExtendedProtocol as Builder


def gather_in_batches(g: Builder, x: str, indices: str, axis: int, batch_dims: int) -> str:
    """Gathers along `axis`, with int64 indices of its own for each entry of the first `batch_dims` axes."""
    rank, picked = known_rank(g, x), known_rank(g, indices) - batch_dims
    batch = [size_of(g, x, a) for a in range(batch_dims)]
    between, after = range(batch_dims, axis), range(axis + 1, rank)
    # With the batch axes and `axis` merged into one, an offset per entry makes it a plain Gather.
    length = size_of(g, x, axis)
    count = reduce(g.op.Mul, batch)
    shape = vector(g, [g.op.Mul(count, length), *(size_of(g, x, a) for a in (*between, *after))])
    rows = reshape(g, g.op.Transpose(x, perm=[*range(batch_dims), axis, *between, *after]), shape)
    offsets = reshape(g, g.op.Mul(g.op.Range(0, count, 1), length), vector(g, [*batch, *[1] * picked]))
    result = g.op.Gather(rows, g.op.Add(indices, offsets))
    first, last = batch_dims + picked, axis + picked
    perm = [*range(batch_dims), *range(first, last), *range(batch_dims, first), *range(last, rank - 1 + picked)]
    return g.op.Transpose(result, perm=perm)
