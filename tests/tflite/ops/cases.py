"""Single ops with their operands, for any type of tensor. Each fed tensor is filled at two sizes."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from tests.support import floats, ints
from tests.tflite.support import constant, file_of, options, tensor
from yobx.tflite.graph import Graph, Op

KINDS = {
    "int8": {"type": "INT8", "scale": 0.1, "zero_point": -7},
    "uint8": {"type": "UINT8", "scale": 0.03, "zero_point": 130},
    "int16": {"type": "INT16", "scale": 0.001},
    "plain int8": {"type": "INT8"},
    **{name.lower(): {"type": name} for name in ("FLOAT32", "FLOAT16", "FLOAT64", "INT32", "INT64", "UINT32", "BOOL")},
    **{name.lower(): {"type": name} for name in ("STRING", "COMPLEX64")},
}
PADDINGS = [[0, 0], [1, 2], [2, 0]]
N = None


@dataclass(eq=False)
class Case:
    op_type: str
    #: A tuple is the shape of a tensor of the type under test. Anything else is the contents of a setting.
    inputs: list
    options: Any = None
    #: The type of each result, where None stands for the type under test.
    results: tuple = (None,)
    #: The types of the ops in the op's subgraph.
    body: tuple | None = None
    #: The rank that the file stores for the result.
    rank: int = 0
    #: The positions of the settings that LiteRT takes only as constants.
    fixed: set = field(default_factory=set)

    def __str__(self):
        return self.op_type

    def build(self, kind, feeds_settings=False, sizes=(3, 5)):
        """Returns the file, and a feed for each of `sizes`."""
        operands = [tensor(x, **KINDS[kind]) if isinstance(x, tuple) else constant(x) for x in self.inputs]
        settings = {x: x.constant for i, x in enumerate(operands) if feeds_settings and i not in self.fixed}
        for x in settings:
            x.constant = None
        shape = (1,) * self.rank
        results = [tensor(shape, **KINDS[kind]) if name is None else tensor(shape, name) for name in self.results]
        op = Op(self.op_type, operands, results, self.options, version=2 if self.op_type == "BROADCAST_TO" else 1)
        a, b, c = (tensor((), KINDS[kind]["type"]) for _ in range(3))
        bodies = (
            []
            if self.body is None
            else [Graph([a, b], [c if self.body else b], [Op(x, [a, b], [c]) for x in self.body])]
        )
        fed = [x for x in operands if x.constant is None]
        feeds = [
            [_filled(x, size, i) if settings.get(x) is None else settings[x] for i, x in enumerate(fed)]
            for size in sizes
        ]
        return file_of(fed, results, [op], bodies), feeds


def _filled(x, size, seed):
    shape = [size if axis in x.dynamic_axes else n for axis, n in enumerate(x.shape)]
    if x.type == "STRING":
        return np.array(["", "a", "b c", "é"], object)[ints(*shape, low=0, high=4, seed=seed).ravel()].reshape(shape)
    if x.is_complex:
        return np.asarray(floats(*shape, seed=seed) + 1j * floats(*shape, seed=(seed, 1)), np.complex64)
    if x.dtype.kind == "f":
        return floats(*shape, dtype=x.dtype, seed=seed)
    low, high = (0, 1) if x.type == "BOOL" else x.levels if x.is_quantized else (max(x.levels[0], -9), 9)
    return ints(*shape, low=low, high=high + 1, dtype=x.dtype, seed=seed)


def _slice(begin, end, strides, /, **masks):
    masks = {f"{name}Mask": value for name, value in masks.items()}
    return Case("STRIDED_SLICE", [(N, 4, 3), begin, end, strides], options("StridedSlice", **masks))


def _gather(shape, indices, offsets, collapsed, indexed, vector_axis, sizes):
    rank = np.ndim(indices) - (vector_axis < np.ndim(indices)) + len(offsets)
    layout = {"offsetDims": offsets, "collapsedSliceDims": collapsed, "startIndexMap": indexed, "sliceSizes": sizes}
    return Case(
        "STABLEHLO_GATHER",
        [shape, indices],
        options("StablehloGather", indexVectorDim=vector_axis, **layout),
        rank=rank,
    )


def _scatter(*body):
    layout = {"updateWindowDims": [0, 2], "insertedWindowDims": [1], "scatterDimsToOperandDims": [1, 0]}
    table = options("StablehloScatter", indexVectorDim=0, updateComputationSubgraphIndex=1, **layout)
    return Case("STABLEHLO_SCATTER", [(N, 3, 4), [[0, 2, 0, 3, -1], [1, 2, 1, 0, 0]], (2, 5, 3)], table, body=body)


def _window(body):
    window = {"windowDimensions": [2, 1, 3], "windowStrides": [1, 2, 2], "windowDilations": [2, 1, 1]}
    margins = {"baseDilations": [1, 2, 1], "padding": [1, 2, -1, 0, 0, 1]}
    table = options("StablehloReduceWindow", bodySubgraphIndex=1, **window, **margins)
    return Case("STABLEHLO_REDUCE_WINDOW", [(N, 3, 4), ()], table, body=(body,))


CASES = [
    Case("RESHAPE", [(N, 6), [-1, 2, 3]]),
    Case("RESHAPE", [(N, 6)], options("Reshape", newShape=[2, -1])),
    Case("RESHAPE", [(1, 1)], options("Reshape", newShape=[0])),
    Case("RESHAPE", [(N, 6), [[6, -1]]], options("Reshape", newShape=[-1, 3])),
    Case("SQUEEZE", [(N, 1, 2, 1)], options("Squeeze", squeezeDims=[-1, 1])),
    Case("SQUEEZE", [(N, 1, 2, 1)], options("Squeeze")),
    Case("EXPAND_DIMS", [(N, 2), -1]),
    Case("TRANSPOSE", [(N, 2, 4), [2, 0, -2]]),
    Case("SHAPE", [(N, 2)], options("Shape", outType=2), ("INT32",)),
    Case("RANK", [(N, 2)], None, ("INT32",)),
    Case("CONCATENATION", [(N, 2), (N, 3)], options("Concatenation", axis=-1)),
    Case("PAD", [(2, N, 3), PADDINGS]),
    Case("PADV2", [(2, N, 3), PADDINGS, (1,)]),
    Case("MIRROR_PAD", [(2, N, 3), PADDINGS], options("MirrorPad", mode=0)),
    Case("MIRROR_PAD", [(2, N, 3), PADDINGS], options("MirrorPad", mode=1)),
    Case("SLICE", [(N, 4), [0, 1], [-1, 2]]),
    _slice([-1, 1], [0, 2], [-2, 1], shrinkAxis=2, end=1),
    _slice([0, 0, 9, 0], [0, 0, -9, 0], [1, 1, -1, 1], newAxis=9, ellipsis=2),
    _slice([1, 2, 1], [9, 3, 0], [2, 1, 1], begin=6, shrinkAxis=2, end=4),
    Case("STRIDED_SLICE", [(4, 4, 3), [-3, -1, 1], [2, -2, 2], [1, -1, 2]], options("StridedSlice", offset=True)),
    Case("SPLIT", [-1, (N, 4)], options("Split", numSplits=2), (None, None)),
    Case("SPLIT_V", [(4, N), [1, -1], 0], options("SplitV", numSplits=2), (None, None)),
    Case("PACK", [(N, 2), (N, 2)], options("Pack", valuesCount=2, axis=-1)),
    Case("UNPACK", [(N, 2)], options("Unpack", num=2, axis=-1), (None, None)),
    Case("DEPTH_TO_SPACE", [(1, N, 2, 8)], options("DepthToSpace", blockSize=2)),
    Case("SPACE_TO_DEPTH", [(N, 4, 2, 3)], options("SpaceToDepth", blockSize=2)),
    Case("SPACE_TO_BATCH_ND", [(N, 3, 4, 2), [2, 3], PADDINGS[1:]]),
    Case("BATCH_TO_SPACE_ND", [(4, N, 2), [2], [[1, 2]]]),
    Case("TILE", [(N, 2), [2, 3]]),
    Case("REVERSE_V2", [(N, 2, 3), [-1]]),
    Case("REVERSE_V2", [(N, 2, 3), [1, 0]]),
    Case("REVERSE_SEQUENCE", [(4, N, 3), [0, 4, 2]], options("ReverseSequence", seqDim=0, batchDim=2)),
    Case("FILL", [[2, 3], ()]),
    Case("BROADCAST_TO", [(1, 2), [3, 4, 2]]),
    Case("ZEROS_LIKE", [(N, 2)]),
    Case("ONE_HOT", [[[0, 2], [-1, 3]], 3, (), ()], options("OneHot", axis=1)),
    Case("SELECT", [[True, False], (2, N), (2, N)]),
    Case("SELECT", [[True], (), ()]),
    Case("SELECT_V2", [[True, False], (N, 1), (2,)]),
    Case("MATRIX_DIAG", [(2, N)]),
    Case("MATRIX_SET_DIAG", [(N, 2, 3), (N, 2)]),
    Case("MATRIX_SET_DIAG", [(N, 3, 2), (N, 2)]),
    Case("GATHER", [(N, 3, 2), [[0, 2], [1, 1]]], options("Gather", axis=-2)),
    Case("GATHER", [(3,), [2, 0]], options("Gather")),
    Case("GATHER", [(2, N, 3), [[0, 2], [1, 1]]], options("Gather", axis=-1, batchDims=-1)),
    Case("GATHER_ND", [(2, 3, N), [[[1, 2]], [[0, 0]]]]),
    Case("EMBEDDING_LOOKUP", [[2, 0, 2], (3, N, 2)]),
    Case("HASHTABLE_LOOKUP", [[7, -5, 0, 3, 9], [-5, 3, 7], (3,)], None, (None, "UINT8")),
    Case("HASHTABLE_LOOKUP", [[7, -6], [-5, 3, 7], (3, N)], None, (None, "UINT8")),
    Case("SCATTER_ND", [[[1], [3], [1]], (3, 2), [4, 2]]),
    Case("SPARSE_TO_DENSE", [[[0, 1], [2, 0]], [3, 2], (2,), ()], options("SparseToDense")),
    Case("SPARSE_TO_DENSE", [[3, 1], [5], (), ()], options("SparseToDense")),
    Case("SPARSE_TO_DENSE", [3, [5], (), ()], options("SparseToDense")),
    Case("DYNAMIC_UPDATE_SLICE", [(N, 4), (2, 2), [7, -1]]),
    Case("SEGMENT_SUM", [(4, N), [0, 0, 1, 2]]),
    *(Case(f"UNSORTED_SEGMENT_{name}", [(2, 2, N), [[2, 0], [-1, 2]], 4]) for name in ("SUM", "PROD", "MAX", "MIN")),
    Case("TOPK_V2", [(N, 9), 4], None, (None, "INT32")),
    Case("UNIQUE", [(N,)], options("Unique", idxOutType=2), (None, "INT32")),
    Case("BUCKETIZE", [(N, 4)], options("Bucketize", boundaries=[-1.5, 0, 0, 1]), ("INT32",)),
    Case("WHERE", [(N, 4)], None, ("INT64",)),
    Case("DILATE", [(N, 2, 3), [2, 1, 3], ()]),
    *(Case(f"STABLEHLO_{name}", [(N, 4), (N, 4)]) for name in ("ADD", "MULTIPLY", "MAXIMUM", "MINIMUM")),
    Case(
        "STABLEHLO_PAD",
        [(2, 3, N), ()],
        options("StablehloPad", edgePaddingLow=[1, -1, 0], edgePaddingHigh=[-2, 3, 1], interiorPadding=[1, 2, 0]),
    ),
    _gather((3, 4, 3), [[[9, 1], [-1, 0]], [[1, 2], [2, 0]]], [0, 3], [2], [2, 0], 1, [2, 3, 1]),
    _gather((4, 5), [[[1], [7]], [[0], [2]]], [2], [0], [0], 2, [1, 3]),
    _scatter(),
    *(_scatter(f"STABLEHLO_{name}") for name in ("ADD", "MULTIPLY", "MAXIMUM", "MINIMUM")),
    *(_window(name) for name in ("STABLEHLO_ADD", "MUL", "MAXIMUM", "STABLEHLO_MINIMUM")),
    Case(
        "REDUCE_WINDOW",
        [(N, 4), (), *np.array([[2, 2], [2, 1], [1, 2]], np.int64)],
        options("ReduceWindow", reduceFunction=4),
        fixed={2, 3, 4},
    ),
]
#: These kernels take only integers.
INTEGER_CASES = [
    Case("STABLEHLO_AND", [(N, 4), (N, 4)]),
    Case("STABLEHLO_SHIFT_LEFT", [(N, 1, 1, 1), (N, 1, 1, 1)]),
    *(
        Case(
            "REDUCE_WINDOW",
            [(N, 4), (), *np.array([[1, 2]] * 3, np.int64)],
            options("ReduceWindow", reduceFunction=number),
            fixed={2, 3, 4},
        )
        for number in (5, 6)
    ),
]
