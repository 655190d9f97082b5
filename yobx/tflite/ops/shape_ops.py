"""Ops that read a tensor's shape, or rearrange its elements or its bits."""

from __future__ import annotations

from yobx.builder import axes
from yobx.lowering import arrays, bits, blocks
from yobx.lowering.terms import Term, call
from yobx.tflite.graph import Op
from yobx.tflite.ops.array_ops import padding_for
from yobx.tflite.ops.common import moving, on_levels, register_formulas

register_formulas(
    {
        "BATCH_TO_SPACE_ND": lambda x, shape, crops: blocks.batch_to_space(x, blocks.block_sizes(shape, crops), crops),
        "EXPAND_DIMS": lambda x, axis: call(arrays.expand_dims, x, axis),
        "REVERSE_V2": arrays.reverse,
        "TRANSPOSE": lambda x, perm: call(arrays.transpose, x, perm),
    },
    moving,
)


@on_levels("SHAPE", "RANK")
def convert_shape(op: Op, x: Term) -> Term:
    shape = x.shape[:-1] if op.inputs[0].is_complex else x.shape
    return shape if op.type == "SHAPE" else shape.count


@moving("RESHAPE")
def convert_reshape(op: Op, x: Term, shape: Term | None = None) -> Term:
    """The kernel falls back on the option unless the second input is an int32 vector. In old files, [0] is a scalar."""
    if shape is None or op.inputs[1].type != "INT32" or shape.g.get_rank(shape.name) not in (1, None):
        sizes = list(op.option("newShape", ()))
        shape = x.constant([] if sizes == [0] else sizes, "int64")
    return call(axes.reshape_to_any, x, shape.int64())


@moving("SQUEEZE")
def convert_squeeze(op: Op, x: Term) -> Term:
    return call(arrays.squeeze, x, [int(axis) for axis in op.option("squeezeDims", ())])


@moving("REVERSE_SEQUENCE")
def convert_reverse_sequence(op: Op, x: Term, lengths: Term) -> Term:
    return call(arrays.reverse_sequence, x, lengths, op.option("batchDim"), op.option("seqDim"))


@moving("SPACE_TO_BATCH_ND")
def convert_space_to_batch(op: Op, x: Term, shape: Term, paddings: Term) -> Term:
    return blocks.space_to_batch(x, blocks.block_sizes(shape, paddings), paddings, padding_for(op, x))


@moving("SPACE_TO_DEPTH", "DEPTH_TO_SPACE")
def convert_space_and_depth(op: Op, x: Term) -> Term:
    shuffle = blocks.space_to_depth if op.type == "SPACE_TO_DEPTH" else blocks.depth_to_space
    return shuffle(x, op.option("blockSize"))


@on_levels("BITCAST")
def convert_bitcast(op: Op, x: Term) -> Term:
    """A complex number is already a pair of floats, so only the kernel's rule for the last axis needs care."""
    source, target = op.inputs[0], op.outputs[0]
    y = bits.reinterpret(x, source.dtype, target.dtype)
    if not source.is_complex and not target.is_complex:
        return y
    before, after = (tensor.dtype.itemsize * (1 + tensor.is_complex) for tensor in (source, target))
    sizes = x.sizes[: x.rank - source.is_complex - (before < after)]
    return y.reshape(*sizes, *[before // after] * (before > after), *[2] * target.is_complex)
