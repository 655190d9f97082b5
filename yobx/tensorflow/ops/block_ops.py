"""Ops that move blocks of space into the batch or the channels, and back."""

from __future__ import annotations

import numpy as np

from yobx._errors import ConversionError
from yobx.lowering.terms import Term, concat, node, product
from yobx.tensorflow.ops.common import Op, attribute, formula


def _block_sizes(op: Op, settings: tuple[Term, ...]) -> list[Term]:
    """Returns the size of a block along each spatial axis.

    `settings` are the op's inputs after the first: the block shape, which only the ND ops have, and then the paddings
    or the crops.
    """
    if len(settings) == 1:
        return [settings[0].constant(op.get_attr("block_size"), "int64")] * 2
    count = settings[0].static_size(0) or settings[1].static_size(0)
    if count is None:
        raise ConversionError("the number of its spatial axes must be known at conversion time")
    return [settings[0].int64()[axis] for axis in range(count)]


@formula("SpaceToBatch", "SpaceToBatchND")
def convert_space_to_batch(op: Op, x: Term, *settings: Term) -> Term:
    blocks, rank = _block_sizes(op, settings), x.rank
    count = len(blocks)
    no_padding = np.zeros((rank, 2), np.int64)
    paddings = concat([no_padding[:1], settings[-1].int64().reshape(count, 2), no_padding[count + 1 :]])
    x = node("Pad", x, paddings.T.flat())
    batch, *sizes = x.sizes
    block_counts = [size / block for size, block in zip(sizes, blocks, strict=False)]
    rest = sizes[count:]
    x = x.reshape(batch, *(n for pair in zip(block_counts, blocks, strict=True) for n in pair), *rest)
    # The axes within a block go first, then the batch, the axes that count blocks, and the rest.
    x = x.transpose(*range(2, 2 * count + 1, 2), 0, *range(1, 2 * count, 2), *range(2 * count + 1, rank + count))
    return x.reshape(batch * product(blocks), *block_counts, *rest)


@formula("BatchToSpace", "BatchToSpaceND")
def convert_batch_to_space(op: Op, x: Term, *settings: Term) -> Term:
    blocks, rank = _block_sizes(op, settings), x.rank
    count = len(blocks)
    crops = settings[-1].int64()
    batch, sizes = x.size(0) / product(blocks), x.sizes[1:]
    interleaved = (axis for i in range(count) for axis in (count + 1 + i, i))
    x = x.reshape(*blocks, batch, *sizes).transpose(count, *interleaved, *range(2 * count + 1, rank + count))
    x = x.reshape(batch, *(size * block for size, block in zip(sizes, blocks, strict=False)), *sizes[count:])
    return node("Slice", x, crops[:, 0], x.shape[1 : count + 1] - crops[:, 1], list(range(1, count + 1)))


@formula("SpaceToDepth", "DepthToSpace")
def convert_space_and_depth(op: Op, x: Term) -> Term:
    data_format, block = attribute(op, "data_format"), op.get_attr("block_size")
    if data_format not in ("NHWC", "NCHW"):
        raise ConversionError(f"its data format {data_format} is not supported")
    x = x.move(data_format.index("C"), 3)
    batch, height, width, channels = x.sizes
    if op.type == "SpaceToDepth":
        split, result = (height / block, block, width / block, block, channels), (height / block, width / block)
        depth = channels * block**2
    else:
        depth = channels / block**2
        split, result = (height, width, block, block, depth), (height * block, width * block)
    x = x.reshape(batch, *split).transpose(0, 1, 3, 2, 4, 5).reshape(batch, *result, depth)
    return x.move(3, data_format.index("C"))
