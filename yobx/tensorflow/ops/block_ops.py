"""Ops that move blocks of space into the batch or the channels, and back."""

from __future__ import annotations

from yobx._errors import ConversionError
from yobx.lowering import blocks
from yobx.lowering.terms import Term
from yobx.tensorflow.ops.common import Op, attribute, formula


def _block_sizes(op: Op, settings: tuple[Term, ...]) -> list[Term]:
    """Returns the size of a block along each spatial axis.

    `settings` are the op's inputs after the first: the block shape, which only the ND ops have, and then the paddings
    or the crops.
    """
    if len(settings) == 1:
        return [settings[0].constant(op.get_attr("block_size"), "int64")] * 2
    return blocks.block_sizes(*settings)


@formula("SpaceToBatch", "SpaceToBatchND")
def convert_space_to_batch(op: Op, x: Term, *settings: Term) -> Term:
    return blocks.space_to_batch(x, _block_sizes(op, settings), settings[-1])


@formula("BatchToSpace", "BatchToSpaceND")
def convert_batch_to_space(op: Op, x: Term, *settings: Term) -> Term:
    return blocks.batch_to_space(x, _block_sizes(op, settings), settings[-1])


@formula("SpaceToDepth", "DepthToSpace")
def convert_space_and_depth(op: Op, x: Term) -> Term:
    data_format, block = attribute(op, "data_format"), op.get_attr("block_size")
    if data_format not in ("NHWC", "NCHW"):
        raise ConversionError(f"its data format {data_format} is not supported")
    shuffle = blocks.space_to_depth if op.type == "SpaceToDepth" else blocks.depth_to_space
    return shuffle(x.move(data_format.index("C"), 3), block).move(3, data_format.index("C"))
