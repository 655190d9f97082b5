from pathlib import Path

import numpy as np
import pytest

import yobx
from tests.support import floats, ints, op_counts
from tests.tflite.ops.cases import CASES, INTEGER_CASES, KINDS
from tests.tflite.support import check, constant, convert, file_of, options, single_op, tensor
from yobx.frontend.runs import SourceError
from yobx.tflite.graph import Op
from yobx.tflite.loading.reader import read_model
from yobx.tflite.running.program import Kernels, Program

#: LiteRT's kernels for diagonals read these types as float32, and write past their results.
NOT_FOR_DIAGONALS = ("float16", "float64", "uint32", "bool", "string", "complex64")


def runs_in_litert(content, feed):
    """It tries the file in another process, since some kernels crash on a type that they lack or on an empty tensor."""
    model = read_model(Path("case.tflite"), content)
    pairs = [np.stack([x.real, x.imag], -1) if np.iscomplexobj(x) else x for x in feed]
    try:
        Program(model, model.graphs[0], content).run(pairs, [Kernels.REFERENCE])
    except SourceError:
        return False
    return True


def first_case(op_type):
    return next(case for case in CASES if case.op_type == op_type)


@pytest.mark.parametrize("case", CASES + INTEGER_CASES, ids=str)
def test_op(case):
    content, feeds = case.build("int32" if case in INTEGER_CASES else "float32")
    check(content, *feeds)


@pytest.mark.parametrize(
    ("op_type", "kind"),
    [
        *((op_type, "int8") for op_type in ("PAD", "PADV2", "SPLIT", "SPACE_TO_BATCH_ND", "MATRIX_DIAG", "SELECT_V2")),
        *((op_type, "complex64") for op_type in ("SHAPE", "STRIDED_SLICE", "DYNAMIC_UPDATE_SLICE")),
        ("TILE", "string"),
        ("SCATTER_ND", "bool"),
    ],
)
def test_op_on_another_type(op_type, kind):
    content, feeds = first_case(op_type).build(kind)
    check(content, *feeds, steps=0)


@pytest.mark.slow
@pytest.mark.parametrize("case", CASES + INTEGER_CASES, ids=str)
def test_op_on_each_type_that_litert_takes(case):
    checked = 0
    for kind, feeds_settings in [*((kind, False) for kind in KINDS), ("float32", True), ("int8", True)]:
        content, feeds = case.build(kind, feeds_settings, sizes=(3, 5, 1, 0))
        # LiteRT's Python API garbles a string that is a scalar.
        is_garbled = kind == "string" and () in [x for x in case.inputs if isinstance(x, tuple)]
        if is_garbled or ("DIAG" in case.op_type and kind in NOT_FOR_DIAGONALS):
            continue
        if runs_in_litert(content, feeds[0]):
            tolerances = {"rtol": 4e-3, "atol": 4e-3} if kind == "float16" else {}  # LiteRT rounds each partial sum.
            check(content, *(feed for feed in feeds if runs_in_litert(content, feed)), steps=0, **tolerances)
            checked += 1
    assert checked


def test_concatenation_rescales_uint8():
    parts = [tensor((None, 2), "UINT8", 0.1, 3), tensor((None, 4), "UINT8", 0.02, 200)]
    check(single_op("CONCATENATION", parts, tensor((), "UINT8", 0.07, 90), options("Concatenation", axis=1)))


def test_levels_are_copied_whatever_their_scales():
    parts = [tensor((), "INT8", 0.3, 5), tensor((), "INT8", 0.02, -9)]
    check(
        single_op("SPLIT", [constant(0), tensor((2, None), "INT8", 0.1)], parts, options("Split", numSplits=2)), steps=0
    )


def test_constant_levels_are_padded_with_the_zero_point():
    x, y = constant(ints(3, dtype=np.int8), scale=0.1, zero_point=5), tensor((), "INT8", 0.1, 5)
    check(single_op("PAD", [x, tensor((1, 2), "INT32")], y), [np.array([[1, 2]], np.int32)], steps=0)


@pytest.mark.parametrize("bounds", [(0.0, 300.0, 0.1), (1.0, 1.0, 0.5), (7, -9, -4)])
def test_range_adds_its_step_repeatedly(bounds):
    feed = [constant(bound).constant for bound in bounds]
    *operands, result = (tensor((), feed[0].dtype.name.upper()) for _ in range(4))
    check(single_op("RANGE", operands, result), feed, rtol=0, atol=0)


def test_broadcast_args():
    content = single_op("BROADCAST_ARGS", [tensor((None,), "INT32"), tensor((None,), "INT32")], tensor((), "INT32"))
    check(content, [np.array([4, 1, 0], np.int32), np.array([3, 1], np.int32)])


@pytest.mark.parametrize(
    ("source", "shape", "target"),
    [("FLOAT32", (None,), "UINT8"), ("INT16", (None, 2), "INT32"), ("INT64", (None,), "COMPLEX64")],
)
def test_bitcast(source, shape, target):
    feeds = [[abs(ints(3, dtype=np.int64))]] if source == "INT64" else []
    check(single_op("BITCAST", [tensor(shape, source)], tensor((), target)), *feeds, rtol=0, atol=0)


@pytest.mark.parametrize("op_type", ["UNSORTED_SEGMENT_MAX", "STABLEHLO_MAXIMUM", "BUCKETIZE", "WHERE"])
def test_nan_and_infinity(op_type):
    content, feeds = first_case(op_type).build("float32")
    for seed, x in enumerate(feeds[0]):
        x.reshape(-1)[seed : seed + 5] = [np.nan, np.inf, 0, -np.inf, np.nan]
    check(content, feeds[0])


@pytest.mark.parametrize(("algorithm", "words", "type"), [(0, 2, "UINT32"), (1, 3, "INT64"), (2, 2, "INT32")])
def test_random_bits(algorithm, words, type):
    results = [tensor((words,), "UINT64"), tensor((3, 3), type)]
    table = options("StablehloRngBitGenerator", algorithm=algorithm)
    content = single_op("STABLEHLO_RNG_BIT_GENERATOR", [tensor((words,), "UINT64")], results, table)
    check(content, [np.array([2**63 + 12345, 2**32 - 2, 77], np.uint64)[:words]])


@pytest.mark.parametrize("kind", [{}, {"type": "INT8", "scale": 0.05, "zero_point": 3}], ids=["float", "int8"])
def test_convolution_between_block_shuffles_becomes_dilated(kind):
    x, batched, convolved, y = tensor((None, 6, 6, 2), **kind), *(tensor(**kind) for _ in range(3))
    if kind:
        weights, bias = constant(ints(4, 3, 3, 2, dtype=np.int8), scale=0.01), constant(ints(4), scale=0.05 * 0.01)
    else:
        weights, bias = constant(floats(4, 3, 3, 2)), constant(floats(4))
    ops = [
        Op("SPACE_TO_BATCH_ND", [x, constant([2, 2]), constant([[2, 2], [2, 2]])], [batched]),
        Op("CONV_2D", [batched, weights, bias], [convolved], options("Conv2D", padding=1, strideW=1, strideH=1)),
        Op("BATCH_TO_SPACE_ND", [convolved, constant([2, 2]), constant([[0, 0], [0, 0]])], [y]),
    ]
    assert "Reshape" not in op_counts(check(file_of([x], [y], ops), atol=1e-5).proto)


def test_op_without_a_kernel_in_litert_is_refused():
    with pytest.raises(yobx.ConversionError, match="LiteRT has no kernel"):
        convert(single_op("STABLEHLO_TANH", [tensor((2,))], tensor((2,))))


@pytest.mark.parametrize(
    ("op_type", "others", "settings", "reason"),
    [
        ("CONCATENATION", [], options("Concatenation", fusedActivationFunction=1), "reject or ignore"),
        ("STRIDED_SLICE", [[0, 0], [1, 1], [1, 1]], options("StridedSlice", ellipsisMask=3), "two ellipses"),
        ("STRIDED_SLICE", [[0, 0], [1, 1], [1, 1]], options("StridedSlice", newAxisMask=4), "after its last"),
        ("STRIDED_SLICE", [[0, 0], [1, 1], [1, 1]], options("StridedSlice", offset=True), "reads past them"),
        ("RESIZE_BILINEAR", [[3, 3]], options("ResizeBilinear", alignCorners=True, halfPixelCenters=True), "both"),
        ("MAX_POOL_2D", [], options("Pool2D", padding=2, strideW=1, strideH=1, filterWidth=1, filterHeight=1), "VALID"),
    ],
)
def test_options_without_a_meaning_are_refused(op_type, others, settings, reason):
    with pytest.raises(yobx.UnsupportedOpsError, match=reason):
        convert(single_op(op_type, [tensor((1, 2, 2, 3)), *map(constant, others)], tensor(), settings))
