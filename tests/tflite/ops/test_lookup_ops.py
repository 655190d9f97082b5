import numpy as np
import pytest

import yobx
from tests.support import floats, ints, texts
from tests.tflite.support import check, constant, convert, file_of, options, single_op, tensor
from yobx.tflite.graph import Graph, Op, Quantization
from yobx.tflite.schema import TYPE_CODES

ROWS = 40
IDS = [np.array([3, 0, 39, 3], np.int32)], [np.array([7], np.int32)]


def quantized_table(kind):
    levels, scales = ints(ROWS, 64, low=-7, high=8, dtype=np.int8), floats(ROWS, low=0.1, high=1)
    if kind == "blocks":
        table = constant(levels, "INT4")
        scales = floats(2 * ROWS, low=0.1, high=1).astype(np.float16).astype(np.float32)
        table.quantization = Quantization(scales, np.zeros(2 * ROWS, np.int64), block_size=32)
        return table
    return {
        "per tensor": constant(levels, scale=0.3),
        "per row": constant(levels, scale=scales),
        "int4": constant(levels, "INT4", scale=scales),
        "uint8": constant(levels.view(np.uint8), scale=0.3),
        "asymmetric": constant(levels, scale=scales, zero_point=ints(ROWS)),
        "per column": constant(levels, scale=floats(64, low=0.1, high=1), axis=1),
    }[kind]


def assert_gathers_levels(proto):
    (table,) = (x.name for x in proto.graph.initializer if np.prod(x.dims) == ROWS * 64 and x.data_type in (2, 3))
    assert [node.op_type for node in proto.graph.node if table in node.input] == ["Gather"]


@pytest.mark.parametrize("kind", ["per tensor", "per row", "int4", "uint8", "blocks"])
def test_embedding_lookup_dequantizes_only_its_rows(kind):
    content = single_op("EMBEDDING_LOOKUP", [tensor((None,), "INT32"), quantized_table(kind)], tensor())
    assert_gathers_levels(check(content, *IDS).proto)


@pytest.mark.parametrize(("kind", "axis"), [("per tensor", 0), ("asymmetric", 0), ("per column", 0), ("per row", -1)])
def test_gather_from_a_dequantized_table_dequantizes_only_its_rows(kind, axis):
    ids, table, y = tensor((None, 1), "INT32"), tensor((ROWS, 64)), tensor()
    ops = [
        Op("DEQUANTIZE", [quantized_table(kind)], [table]),
        Op("GATHER", [table, ids], [y], options("Gather", axis=axis)),
    ]
    assert_gathers_levels(check(file_of([ids], [y], ops), *([feed[:, None]] for (feed,) in IDS)).proto)


@pytest.mark.parametrize("combiner", [0, 1, 2])
def test_sparse_embedding_lookup(combiner):
    operands = [tensor((None,), "INT32"), tensor((None, 3), "INT32"), tensor((3,), "INT32"), tensor((None,))]
    table = options("EmbeddingLookupSparse", combiner=combiner)
    content = single_op("EMBEDDING_LOOKUP_SPARSE", [*operands, constant(floats(ROWS, 2, 3))], tensor(), table)
    indices = np.array([[0, 1, 0], [0, 1, 3], [1, 0, 2], [2, 1, 1]], np.int32)
    check(content, [*IDS[0], indices, np.array([3, 2, 4], np.int32), floats(4, low=0.5)])


def table_file(keys, values, default, is_filled=True):
    keys, values = constant(keys), constant(values)
    table = options("Hashtable", tableId=3, keyDtype=TYPE_CODES[keys.type], valueDtype=TYPE_CODES[values.type])
    handle, same = tensor((1,), "RESOURCE"), tensor((1,), "RESOURCE")
    setup = Graph([], [], [Op("HASHTABLE", [], [same], table), Op("HASHTABLE_IMPORT", [same, keys, values], [])])
    x, y, size = tensor((None,), keys.type), tensor((), values.type), tensor((), "INT64")
    ops = [
        Op("CALL_ONCE", [], [], options("CallOnce", initSubgraphIndex=1)),
        Op("HASHTABLE", [], [handle], table),
        Op("HASHTABLE_FIND", [handle, x, constant(default)], [y]),
        Op("HASHTABLE_SIZE", [handle], [size]),
    ]
    return file_of([x], [y, size], ops[not is_filled :], [setup])


def test_hash_table_keeps_the_first_value_of_a_key():
    numbers, words = np.array([5, -2, 5, 2**40]), texts("b", "é", "a", "b")
    check(table_file(words, numbers, np.array([-1])), [texts("b", "", "é", "a", "z")])
    check(table_file(numbers, words, texts("?")), [np.array([5, 0, 2**40])])


def test_lookup_in_a_table_that_nothing_fills_is_refused():
    with pytest.raises(yobx.ConversionError, match="nothing fills its table"):
        convert(table_file(texts("a"), np.array([1]), np.array([0]), is_filled=False))


@pytest.mark.parametrize(("projection", "shape"), [(1, (None, 2)), pytest.param(2, (None,), marks=pytest.mark.slow)])
def test_lsh_projection(projection, shape):
    operands = [constant(floats(3, 5)), tensor(shape, "INT32"), tensor((None,))]
    check(single_op("LSH_PROJECTION", operands, tensor((), "INT32"), options("LSHProjection", type=projection)))
