"""Moves blocks of space into the batch or the channels, and back. The channels come last.

The `dilations` pass recognises the nodes of `space_to_batch` and `batch_to_space`.
"""

from __future__ import annotations

import numpy as np

from yobx._errors import ConversionError
from yobx.lowering.terms import Term, concat, node, product


def block_sizes(block_shape: Term, margins: Term) -> list[Term]:
    """Returns the size of a block along each spatial axis. `margins` are the paddings or the crops."""
    count = block_shape.static_size(0) or margins.static_size(0)
    if count is None:
        raise ConversionError("the number of its spatial axes must be known at conversion time")
    return [block_shape.int64()[axis] for axis in range(count)]


def space_to_batch(x: Term, blocks: list[Term], paddings: Term, value: Term | None = None) -> Term:
    count, rank = len(blocks), x.rank
    no_padding = np.zeros((rank, 2), np.int64)
    paddings = concat([no_padding[:1], paddings.int64().reshape(count, 2), no_padding[count + 1 :]])
    x = node("Pad", x, paddings.T.flat(), value)
    batch, *sizes = x.sizes
    block_counts = [size / block for size, block in zip(sizes, blocks, strict=False)]
    rest = sizes[count:]
    x = x.reshape(batch, *(n for pair in zip(block_counts, blocks, strict=True) for n in pair), *rest)
    # The axes within a block go first, then the batch, the axes that count blocks, and the rest.
    x = x.transpose(*range(2, 2 * count + 1, 2), 0, *range(1, 2 * count, 2), *range(2 * count + 1, rank + count))
    return x.reshape(batch * product(blocks), *block_counts, *rest)


def batch_to_space(x: Term, blocks: list[Term], crops: Term) -> Term:
    count, rank, crops = len(blocks), x.rank, crops.int64()
    batch, sizes = x.size(0) / product(blocks), x.sizes[1:]
    interleaved = (axis for i in range(count) for axis in (count + 1 + i, i))
    x = x.reshape(*blocks, batch, *sizes).transpose(count, *interleaved, *range(2 * count + 1, rank + count))
    x = x.reshape(batch, *(size * block for size, block in zip(sizes, blocks, strict=False)), *sizes[count:])
    return node("Slice", x, crops[:, 0], x.shape[1 : count + 1] - crops[:, 1], list(range(1, count + 1)))


def space_to_depth(x: Term, block: int) -> Term:
    batch, height, width, channels = x.sizes
    x = x.reshape(batch, height / block, block, width / block, block, channels).transpose(0, 1, 3, 2, 4, 5)
    return x.reshape(batch, height / block, width / block, channels * block**2)


def depth_to_space(x: Term, block: int) -> Term:
    batch, height, width, channels = x.sizes
    x = x.reshape(batch, height, width, block, block, channels / block**2).transpose(0, 1, 3, 2, 4, 5)
    return x.reshape(batch, height * block, width * block, channels / block**2)
