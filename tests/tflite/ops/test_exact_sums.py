"""Sums whose terms cancel, with a step of the result that is far below the rounding of float32."""

import numpy as np
import pytest

from tests.support import ints, op_counts
from tests.tflite.support import check, constant, options, single_op, tensor


def cancelling(rows, count, dtype=np.int8, spread=60):
    """Rows of levels that add up to 0, though no two of them need cancel."""
    half = ints(rows, count // 2, low=-spread, high=spread, dtype=np.int64)
    quarters = half.reshape(rows, -1, 2).sum(axis=-1)
    return np.concatenate([half, -quarters, np.zeros_like(quarters)], axis=1).astype(dtype)


def check_exact(content, *feeds):
    converted = check(content, *feeds)
    assert (report := converted.verify(list(feeds))).ok, report


@pytest.mark.parametrize("op_type", ["MEAN", "SUM"])
@pytest.mark.parametrize(("type", "spread", "step"), [("INT8", 60, 8e-9), ("INT16", 16000, 2e-6)])
def test_reductions(op_type, type, spread, step):
    x, y = tensor((None, None), type, 0.0351), tensor((None,), type, step)
    content = single_op(op_type, [x, constant([-1])], y, options("Reducer"))
    check_exact(content, *([cancelling(rows, n, type.lower(), spread)] for rows, n in ((40, 32), (9, 100))))


@pytest.mark.parametrize(("op_type", "sign"), [("ADD", -1), ("SUB", 1)])
def test_additions(op_type, sign):
    x, y = tensor((None,), "INT8", 0.0351, 3), tensor((None,), "INT8", 0.0351 * 3, 0)
    content = single_op(op_type, [x, y], tensor((None,), "INT8", 2.2e-7), options(op_type.title()))
    levels = np.arange(-40, 40, dtype=np.int8)
    check_exact(content, [3 * levels + 3, sign * levels], [levels[:7], levels[7:14]])


@pytest.mark.parametrize("op_type", ["FULLY_CONNECTED", "CONV_2D", "BATCH_MATMUL"])
def test_layers(op_type):
    shape = (1, 1, 64) if op_type == "CONV_2D" else (64,)
    x, y = tensor((None, *shape), "INT8", 0.0351), tensor((None, *shape[:-1], 2), "INT8", 2e-8)
    weights = constant(np.full((2, *shape), 7, np.int8), scale=0.0113)
    operands, table = {
        "FULLY_CONNECTED": ([x, weights, None], options("FullyConnected")),
        "CONV_2D": ([x, weights, constant([0, 1], scale=0.0351 * 0.0113)], options("Conv2D", strideW=1, strideH=1)),
        "BATCH_MATMUL": ([x, weights], options("BatchMatMul", adjY=True)),
    }[op_type]
    check_exact(single_op(op_type, operands, y, table), *([cancelling(n, 64).reshape(n, *shape)] for n in (40, 3)))


def test_an_ordinary_mean_stays_between_its_pair():
    content = single_op("MEAN", [tensor((2, 49), "INT8", 0.03), constant([1])], tensor((2,), "INT8", 0.004))
    assert op_counts(check(content).proto)["ReduceMean"] == 1
