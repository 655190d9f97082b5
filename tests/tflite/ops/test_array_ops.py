import pytest

from tests.tflite.support import check, constant, options, single_op, tensor

FLOAT, INT8 = {}, {"type": "INT8", "scale": 0.1, "zero_point": -7}
PADDINGS = [[0, 0], [1, 2], [2, 0]]

#: The op, its inputs with a shape for each tensor that it moves, the number of its results, and its options.
CASES = [
    ("RESHAPE", [(None, 6), [-1, 2, 3]], 1, None),
    ("SQUEEZE", [(None, 1, 2, 1)], 1, options("Squeeze", squeezeDims=[-1, 1])),
    ("EXPAND_DIMS", [(None, 2), -1], 1, None),
    ("TRANSPOSE", [(None, 2, 4), [2, 0, -2]], 1, None),
    ("CONCATENATION", [(None, 2), (None, 3)], 1, options("Concatenation", axis=-1)),
    ("PAD", [(2, None, 3), PADDINGS], 1, None),
    ("PADV2", [(2, None, 3), PADDINGS, (1,)], 1, None),
    ("MIRROR_PAD", [(2, None, 3), PADDINGS], 1, options("MirrorPad", mode=0)),
    ("MIRROR_PAD", [(2, None, 3), PADDINGS], 1, options("MirrorPad", mode=1)),
    ("SLICE", [(None, 4), [1, 1], [-1, 2]], 1, None),
    ("STRIDED_SLICE", [(None, 4), [-1, 1], [0, 2], [-2, 1]], 1, options("StridedSlice", shrinkAxisMask=2, endMask=1)),
    ("SPLIT", [-1, (None, 4)], 2, options("Split", numSplits=2)),
    ("SPLIT_V", [(None, 4), [1, -1], 0], 2, options("SplitV", numSplits=2)),
    ("PACK", [(None, 2), (None, 2)], 1, options("Pack", valuesCount=2, axis=-1)),
    ("UNPACK", [(None, 2)], 2, options("Unpack", num=2, axis=-1)),
    ("GATHER", [(2, None, 3), [[0, 2], [1, 1]]], 1, options("Gather", axis=-1, batchDims=1)),
    ("FILL", [[2, 3], ()], 1, None),
    ("DEPTH_TO_SPACE", [(1, None, 2, 8)], 1, options("DepthToSpace", blockSize=2)),
    ("SPACE_TO_DEPTH", [(None, 4, 2, 3)], 1, options("SpaceToDepth", blockSize=2)),
    ("SPACE_TO_BATCH_ND", [(None, 3, 4, 2), [2, 3], PADDINGS[1:]], 1, None),
    ("BATCH_TO_SPACE_ND", [(4, None, 2), [2], [[1, 2]]], 1, None),
    ("TILE", [(None, 2), [2, 3]], 1, None),
    ("BROADCAST_TO", [(1, 2), [3, 4, 2]], 1, None),
    ("REVERSE_V2", [(None, 2, 3), [-1]], 1, None),
]


def moving_op(op_type, inputs, count, op_options, kind):
    operands = [tensor(x, **kind) if isinstance(x, tuple) else constant(x) for x in inputs]
    results = [tensor(**kind) for _ in range(count)]
    return single_op(op_type, operands, results, op_options, version=2 if op_type == "BROADCAST_TO" else 1)


@pytest.mark.parametrize("kind", [FLOAT, INT8], ids=["float", "int8"])
@pytest.mark.parametrize("case", CASES, ids=lambda case: case[0])
def test_op_moves_elements_exactly(case, kind):
    check(moving_op(*case, kind), steps=0, rtol=0, atol=0)
